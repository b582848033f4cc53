//! Starting a run, and steering one.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::spawn::{Draft, fingerprint};
use super::{Agents, Call, given, nested, planning};
use crate::context::manifest::{self, Item};
use crate::git::Repository;
use crate::host::Caller;
use crate::os::{self, files};
use crate::project::Defaults;
use crate::refusal::{Code, Refusal};
use crate::request::arguments::MessageArgs;
use crate::request::replies::{Card, Reason, Status};
use crate::request::workflow::WorkflowArgs;
use crate::request::{Fork, SpawnArgs};
use crate::store::{AgentFiles, AgentId, Failure, Membership, Record, Tenure, Workflow};
use crate::supervisor;
use crate::workflow::{Cast, Casting, Recipe};

impl Agents {
    pub fn run_workflow(&self, args: &WorkflowArgs, call: &Call) -> Result<Card> {
        ensure!(
            self.spawner()?.is_none(),
            nested::not_for_a_child("run a workflow", "Use spawn_agent")
        );
        let base = Casting(args).base()?;
        let repository = self.repository(&call.caller, base.repo.as_deref());
        let repository = repository.map_err(|error| Cast::Worker.blame(error))?;
        let recipe = Recipe::new(args, &base, &Defaults::load(&repository.root)?.checks)?;
        let print = fingerprint(&WorkflowArgs { wait: None, ..args.clone() }, &repository)?;
        let id = match self.repeated(args.key.as_deref(), &print, &repository)? {
            Some(id) => id,
            None => {
                let id = AgentId::generate()?;
                let run = self.prepare(&id, args, &recipe, &repository, &call.caller);
                let discard = |_: &_| drop(files::remove_tree(&self.home.agent(&id).0));
                let mut run = run.inspect_err(discard)?;
                run.record.fingerprint = print;
                self.commence(run, args.key.as_deref())?
            }
        };
        self.card_after(id, args.wait, call)
    }

    /// Plans every cast from one snapshot and one cut of the conversation, and drafts the run.
    fn prepare(
        &self,
        id: &AgentId,
        args: &WorkflowArgs,
        recipe: &Recipe,
        repository: &Repository,
        caller: &Caller,
    ) -> Result<Draft> {
        let (casting, files) = (Casting(args), self.store()?.home.agent(id));
        let mut forked_tokens = 0;
        let mut cast = |cast: Cast, snapshot| {
            let draft = || {
                let args = casting.arguments(cast, recipe)?;
                given::check_text("task", &args.task, &args.inputs)?;
                self.draft(&args, repository.clone(), caller, snapshot)
            };
            let mut draft = draft().map_err(|error| cast.blame(error))?;
            // Children that start together must be affordable together.
            let Draft { record, plan, forking } = &draft;
            let (spend, copies) = (self.store()?.spend(&record.account)?, recipe.copies(cast));
            let spare = plan.caps.admit(&spend, 1)?.saturating_sub(forked_tokens);
            if let Some(forking) = forking.as_ref().filter(|_| copies > 0) {
                forking.check_budget(spare / copies).map_err(|error| cast.blame(error))?;
                forked_tokens += forking.tokens * copies;
            }
            casting.appoint(cast, &mut draft.plan);
            keep_cast(&mut draft, &cast.files(&files))?;
            anyhow::Ok(draft)
        };
        let Draft { mut record, mut plan, .. } = cast(Cast::Worker, None)?;
        for other in recipe.other_casts() {
            let other = cast(other, Some(record.snapshot.clone()))?.plan;
            // If any of its children may write, a run that changes nothing is not verified.
            if plan.writable().is_empty() {
                plan.write = Some(other.writable().clone());
            }
        }
        if let Some(score) = args.score.as_ref().map(std::slice::from_ref) {
            given::check_commands("score", score).map_err(without_corrections)?;
            given::check_allowed(&plan.rights, "score", score)?;
            if !plan.backend.is_script() {
                // Each level is a full fork of the one before.
                let fork = SpawnArgs { fork: Fork::Full, ..casting.base()? };
                planning::check_fork(&fork, &self.settings(repository)?)
                    .and_then(|()| plan.role.iter().try_for_each(|role| role.admit(&fork)))
                    .map_err(without_corrections)?;
            }
        }
        files::save(&files.recipe(), recipe)?;
        files::replace(&files.inputs().join("task"), &recipe.goal)?;
        manifest::add(&files, [Item::new("task", "task", recipe.goal.as_bytes(), None)])?;
        (record.id, record.name, record.inbox) = (id.clone(), args.name.clone(), Vec::new());
        (record.status, record.deadline) = (Status::Running, deadline(recipe.time()));
        // Its usage is its children's, which the caps count already.
        (record.account, record.fork_tokens) = (id.to_string(), 0);
        record.workflow = Some(Workflow::new(args.pattern, record.lineage.len()));
        Ok(Draft { record, plan, forking: None })
    }

    /// Answers the question of a run's child, or resumes a run that stopped short. `None` while
    /// its supervisor is on its way out.
    pub(super) fn message_run(&self, run: &Record, args: &MessageArgs) -> Result<Option<Card>> {
        let (store, id) = (self.store()?, &run.id);
        let refuse = |state: &str, remedy| {
            Refusal::new(Code::WrongState, format!("run {id} {state}"), remedy)
        };
        if args.rebase {
            bail!(refuse("cannot be rebased", "Rebase the child that it chose, and merge that"));
        }
        if !run.status.has_ended() {
            let Some(asker) = store.members(id)?.into_iter().find(|it| it.question().is_some())
            else {
                let remedy = "To steer one of its children, get their ids from collect_evidence";
                bail!(refuse("is running, and has asked nothing", remedy));
            };
            self.message(
                &MessageArgs { id: asker.id.to_string(), ..args.clone() },
                &Call::direct(),
            )?;
            return self.card_after(id.clone(), None, &Call::direct()).map(Some);
        }
        if run.status == Status::Done {
            bail!(refuse("is done", "Spawn a child `from` it, or message the child that it chose"));
        }
        if args.inputs.as_ref().is_some_and(|it| !it.is_empty()) {
            bail!(refuse("takes no more `inputs`", "Leave them out").unset("inputs"));
        }
        let members = store.members(id)?;
        let any = |is: fn(&Membership) -> bool| {
            members.iter().find(|it| it.membership.as_ref().is_some_and(is))
        };
        if let Some(child) = any(|it| it.has_left) {
            let state = format!("cannot go on, since {} was resumed without it", child.id);
            bail!(refuse(&state, "Start a new run `from` that child"));
        }
        let is_final = |it: &Failure| {
            matches!(it.reason, Reason::Rejected | Reason::Conflict | Reason::InvalidResult)
        };
        if run.failure.as_ref().is_some_and(is_final) && any(|it| it.is_halted).is_none() {
            bail!(refuse("has no step left to take", "Start a new run `from` it"));
        }
        let files = store.home.agent(id);
        let Some(tenure) = Tenure::try_take(&files)? else { return Ok(None) };
        // Its checks and its score run under this plan.
        files.save_plan(&self.current_plan(id)?)?;
        let time = files::load::<Recipe>(&files.recipe())?.map(|it| it.time()).unwrap_or_default();
        let was_ended = store.update(id, |run| {
            let Some(workflow) = run.workflow.as_mut().filter(|_| run.status.has_ended()) else {
                return false;
            };
            workflow.renew(run.usage, &args.text);
            run.reopen();
            (run.status, run.deadline) = (Status::Running, deadline(time));
            true
        })?;
        if !was_ended {
            return Ok(None);
        }
        supervisor::launch(store, id, tenure)?;
        self.card_after(id.clone(), None, &Call::direct()).map(Some)
    }
}

fn keep_cast(draft: &mut Draft, files: &AgentFiles) -> Result<()> {
    draft.write_into(files)?;
    files::save(&files.template(), &draft.record)
}

/// The clock counts whole seconds, so it is rounded up.
fn deadline(time: Duration) -> u64 {
    os::now() + time.as_secs() + 1
}

/// For a refusal whose corrections would name a spawn's fields.
fn without_corrections(error: anyhow::Error) -> Refusal {
    let refusal = Refusal::from(error);
    Refusal {
        problem: format!("for search, {}", refusal.problem),
        corrections: Vec::new(),
        ..refusal
    }
}
