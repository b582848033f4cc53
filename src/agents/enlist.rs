//! Starting one of a run's children, as a copy of its cast.

use anyhow::{Context, Result, anyhow, bail};

use super::Agents;
use super::spawn::Draft;
use crate::context::Forking;
use crate::git::Oid;
use crate::host::Caller;
use crate::os::{self, files};
use crate::request::replies::Reason;
use crate::request::{Budget, Fork, Inputs, Plan};
use crate::store::{AgentId, Failure, Membership, Record};
use crate::workflow::{Cast, Order};

impl Agents {
    /// `replaced` is the child that this one starts again for. `bound` lowers its limits.
    pub fn enlist(
        &self,
        run: &Record,
        order: &Order,
        replaced: Option<&Record>,
        bound: impl Fn(&mut Budget),
    ) -> Result<AgentId> {
        let store = self.store()?;
        let cast = order.cast.files(&store.home.agent(&run.id));
        let mut plan = self.narrowed(cast.plan()?)?;
        let mut record: Record =
            files::load(&cast.template())?.context("the run's cast is missing")?;
        bound(&mut plan.budget);
        adapt(&mut plan, order);
        if let Some((tree, _)) = &order.start {
            show_new_files(&mut plan, &run.snapshot, tree)?;
        }
        instruct(&mut record, run, order, &plan);

        let mut membership = Membership::new(&run.id, &order.step);
        if let Some(replaced) = replaced {
            membership = replaced.membership.clone().unwrap_or(membership);
            membership.restart(replaced);
        }
        (record.id, record.created_at) = (AgentId::generate()?, os::now());
        (record.name, record.membership) = (Some(order.step.clone()), Some(membership));
        // Its run is bounded by limits alone, so it is never abandoned.
        self.patron()?.adopt(&store.home, &mut record);

        let mut forking = None;
        match order.fork_of.as_ref().filter(|_| !plan.backend.is_script()) {
            Some(parent) => {
                (plan.fork, record.fork) = (Fork::Full, Fork::Full);
                let found = Forking::find(
                    (Fork::Full, &Inputs::default()),
                    (plan.backend, &plan.budget),
                    &Caller::Unknown,
                    Some((parent, store.home.agent(&parent.id))),
                    &store.home.scratch(),
                )?;
                record.fork_tokens = found.as_ref().map_or(0, |it| it.tokens);
                plan.model = found.as_ref().and_then(|it| it.mind()?.model).or(plan.model);
                forking = found;
                self.check_affordable(&record, &plan)?;
            }
            None => {
                self.check_affordable(&record, &plan)?;
                let own = store.home.agent(&record.id);
                files::copy_tree(&cast.0, &own.0)?;
                std::fs::remove_file(own.template())?;
            }
        }
        self.commence(Draft { record, plan, forking }, None)
    }

    /// A fork pays for its whole conversation in its first request, before any limit can stop it.
    fn check_affordable(&self, child: &Record, plan: &Plan) -> Result<()> {
        let spare = plan.caps.admit(&self.store()?.spend(&child.account)?, 1)?;
        let (room, name) = match plan.budget.tokens {
            Some(share) if share < spare => (share, "its share of `limits.tokens`"),
            _ => (spare, "what `max_tokens` leaves this parent"),
        };
        let (step, tokens) = (child.step(), child.fork_tokens);
        if tokens > room {
            let detail = format!("{step} would fork about {tokens} tokens, over {name} ({room})");
            bail!(Failure::new(Reason::Budget, detail));
        }
        Ok(())
    }
}

fn adapt(plan: &mut Plan, order: &Order) {
    if let Some(write) = &order.write {
        // Whatever a planner's globs say, the caller's own still bind each path.
        plan.rights.writable_within.push(plan.writable().clone());
        plan.write = Some(write.clone());
    }
    if order.is_partial {
        (plan.checks, plan.output_schema) = (Vec::new(), None);
    }
    plan.output_schema = order.output_schema.clone().or(plan.output_schema.take());
    if let Some((_, [only])) = order.start.as_ref().map(|(tree, children)| (tree, &children[..])) {
        plan.from = Some(only.id.clone());
    }
}

/// The run's earlier children may have created files that `write` allows and `files` does not name.
fn show_new_files(plan: &mut Plan, snapshot: &Oid, tree: &Oid) -> Result<()> {
    if plan.files.is_everything() {
        return Ok(());
    }
    let mut new = plan.repository.differences(snapshot, tree)?;
    new.retain(|it| it.old.is_none() && !plan.files.matches(&it.path));
    let literal = new.iter().map(|it| format!("./{}", globset::escape(&it.path.to_string())));
    let patterns: Vec<_> = plan.files.patterns().iter().cloned().chain(literal).collect();
    plan.files = patterns.try_into().map_err(|bad| anyhow!("{bad}"))?;
    Ok(())
}

fn instruct(record: &mut Record, run: &Record, order: &Order, plan: &Plan) {
    (record.origin, record.lineage) = (run.origin.clone(), run.forebears().to_vec());
    if let Some((tree, children)) = &order.start {
        record.snapshot = tree.clone();
        record.descend_from(children);
    }
    for task in &mut record.inbox {
        order.task.iter().for_each(|text| task.text.clone_from(text));
        let given = &mut task.given;
        given.agents.extend(order.agents.iter().cloned());
        given.notes.extend(order.notes.clone());
        given.notes.entry("step".into()).or_insert_with(|| order.step.clone());
        // What the parent says of the work is not for those who judge it.
        let word = run.workflow.as_ref().and_then(|it| it.message.clone());
        given
            .notes
            .extend(word.filter(|_| plan.has_channel()).map(|it| ("from-the-parent".into(), it)));
        if order.cast == Cast::Evaluator {
            given.diff = Some(("the start of the run".into(), run.snapshot.clone()));
        }
    }
}
