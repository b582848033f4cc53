//! Serving a child that was given Offshoot itself. It has only what it was given to pass on.

use std::time::Duration;

use anyhow::{Result, bail};

use super::Agents;
use crate::git::Oid;
use crate::os;
use crate::refusal::{Code, Refusal};
use crate::request::{Plan, SpawnArgs};
use crate::store::Record;
use crate::supervisor::PARENT_VARIABLE;
use crate::workspace::{self, Workspace};

/// Its server lives for one turn, so its children go soon after it does.
const ABANDON_AFTER: Duration = Duration::from_secs(20);

/// The child that this server serves.
pub struct Spawner {
    pub record: Record,
    pub plan: Plan,
}

pub fn not_for_a_child(what: &str, remedy: &str) -> Refusal {
    Refusal::new(Code::NotAllowed, format!("a child cannot {what}"), remedy)
}

impl Agents {
    pub(super) fn spawner(&self) -> Result<Option<Spawner>> {
        let Some(id) = os::variable(PARENT_VARIABLE) else {
            if os::variable(workspace::MARKER).is_some() {
                bail!(not_for_a_child(
                    "use Offshoot unless `inputs.mcp` gave it that",
                    "Do the task yourself"
                ));
            }
            return Ok(None);
        };
        let store = self.store()?;
        let record = store.get(&id.into())?;
        Ok(Some(Spawner { plan: store.home.agent(&record.id).plan()?, record }))
    }

    /// Whether the caller may know of `record`.
    pub(super) fn concerns_caller(&self, record: &Record) -> bool {
        os::variable(PARENT_VARIABLE).is_none_or(|id| record.descends_from(&id.into()))
    }

    /// Narrows a plan to its spawner's depth, scope and remaining budget.
    pub(super) fn confine_to(
        &self,
        spawner: &Spawner,
        plan: &mut Plan,
        args: &SpawnArgs,
    ) -> Result<()> {
        let Spawner { record, plan: outer } = spawner;
        let (store, depth) = (self.store()?, record.spawners.len() as u32 + 2);
        if depth > outer.max_depth {
            bail!(not_for_a_child(
                &format!("spawn at depth {depth}: `max_depth` is {}", outer.max_depth),
                "Do the task yourself"
            ));
        }
        let others = store.descendants(record)?;
        if others.iter().filter(|it| !it.status.has_ended()).count() >= plan.max_running {
            bail!(not_for_a_child(
                "have more than `max_running` children at once",
                "Await one first"
            ));
        }
        let (asked, had) = (&plan.confinement, &outer.confinement);
        for (field, is_within) in [
            ("env", asked.variables.iter().all(|it| had.variables.contains(it))),
            ("network", asked.hosts.iter().all(|it| had.hosts.iter().any(|rule| rule.covers(it)))),
            ("ignored", plan.ignored.iter().all(|it| outer.ignored.contains(it))),
            ("mcp", plan.mcp.iter().all(|it| outer.mcp.contains(it))),
            ("inherit", plan.inherit.iter().all(|it| outer.inherit.contains(it))),
            (
                "diff",
                args.inputs.diff.is_none()
                    || outer.inherit.contains(&crate::request::Inherit::History),
            ),
        ] {
            if !is_within {
                bail!(
                    not_for_a_child(
                        &format!("pass on in `inputs.{field}` what it was not given"),
                        "Leave it out"
                    )
                    .unset(&format!("inputs.{field}"))
                );
            }
        }
        if outer.backend != plan.backend && !plan.backend.is_script() {
            bail!(
                not_for_a_child(
                    "use a `backend` whose login it was not given",
                    "Use your own, or shell"
                )
                .unset("backend")
            );
        }

        // What a running child may still use is set aside for it.
        let (mut tokens, mut usd) = (record.usage.tokens(), record.usage.usd.unwrap_or(0.0));
        for other in &others {
            let is_reserved =
                !other.status.has_ended() && other.spawners.last() == Some(&record.id);
            let budget = is_reserved
                .then(|| store.home.agent(&other.id).plan())
                .transpose()?
                .map(|it| it.budget);
            tokens +=
                budget.as_ref().and_then(|it| it.tokens).unwrap_or(0).max(other.usage.tokens());
            usd += budget.and_then(|it| it.usd).unwrap_or(0.0).max(other.usage.usd.unwrap_or(0.0));
        }
        let budget = &mut plan.budget;
        if !plan.backend.is_script() {
            // Unless it asks for an amount, a child gets half, so that there is some for a sibling.
            budget.tokens = outer
                .budget
                .tokens
                .map(|limit| limit.saturating_sub(tokens))
                .map(|left| budget.tokens.unwrap_or(left / 2).min(left))
                .or(budget.tokens);
            budget.usd = outer
                .budget
                .usd
                .map(|limit| limit - usd)
                .map(|left| budget.usd.unwrap_or(left / 2.0).min(left))
                .or(budget.usd);
            budget.turns =
                [budget.turns, outer.budget.turns.map(|it| it.saturating_sub(record.usage.turns))]
                    .into_iter()
                    .flatten()
                    .min();
        }
        if budget.tokens == Some(0)
            || budget.turns == Some(0)
            || budget.usd.is_some_and(|left| left <= 0.0)
        {
            bail!(not_for_a_child(
                "spawn with none of its own `limits` left",
                "Finish with what you have"
            ));
        }
        budget.time =
            budget.time.min(Duration::from_secs(record.deadline.saturating_sub(os::now())));
        // Its spawner holds a place while it waits, so queueing could be for ever.
        (plan.max_running, plan.abandon_after) = (usize::MAX, ABANDON_AFTER);
        Ok(())
    }
}

impl Spawner {
    /// Its permitted changes as they stand.
    pub fn tree(&self) -> Result<Oid> {
        match self.record.workspace.as_deref().map(Workspace::from) {
            Some(workspace) => Ok(workspace.capture(&self.plan, "Snapshot")?.commit),
            None => Ok(self.record.result().clone()),
        }
    }

    pub fn rights(&self) -> crate::host::Rights {
        let mut rights = self.plan.rights.clone();
        rights.has_inherited_history =
            rights.reads_history() && self.plan.inherit.contains(&crate::request::Inherit::History);
        rights.readable_within.push(self.plan.files.clone());
        rights.writable_within.push(self.plan.writable().clone());
        let role = self.plan.role.as_ref();
        if !role.is_some_and(|it| it.searches_web) {
            rights.denied_tools.push("WebSearch".into());
        }
        if let Some(role) = role {
            rights.denied_commands.extend(role.denied_commands().map(str::to_owned));
            rights
                .denied_tools
                .extend(role.denied_tools.iter().filter(|it| it.starts_with("mcp__")).cloned());
        }
        rights
    }
}
