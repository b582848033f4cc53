//! One run of a child: turns, each followed by capture, until its result stands or fails.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};

use super::secure;
use super::turn::Turn;
use super::vigil::Vigil;
use crate::context::manifest::{self, Item};
use crate::context::prompt;
use crate::evidence::{self, Attention, Checked, Runner};
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::{Check, Reason, Status, Usage};
use crate::sandbox::Sandbox;
use crate::store::{AgentFiles, AgentId, Failure, Store};
use crate::text;
use crate::workspace::Lease;

pub struct Run<'a> {
    pub(super) store: &'a Store,
    pub(super) id: &'a AgentId,
    pub(super) agent: AgentFiles,
    pub(super) vigil: &'a Vigil<'a>,
    pub(super) plan: Plan,
    /// Kept from turn to turn, so that a repair builds warm.
    pub(super) site: Option<(Lease, Sandbox)>,
    pub(super) script: PathBuf,
    pub(super) time_left: Duration,
    pub(super) spent: Usage,
    pub(super) queued_at_millis: u128,
    repairs_left: u32,
}

impl<'a> Run<'a> {
    pub fn new(store: &'a Store, id: &'a AgentId, plan: Plan, vigil: &'a Vigil) -> Self {
        Self {
            store,
            id,
            agent: store.home.agent(id),
            vigil,
            site: None,
            script: PathBuf::new(),
            time_left: plan.budget.time,
            spent: Usage::default(),
            queued_at_millis: super::outage::millis(),
            repairs_left: plan.budget.repairs,
            plan,
        }
    }

    /// Tells the next child to wait for this one's worktree instead of making another.
    pub fn promise_worktree(&self) -> Option<std::fs::File> {
        self.site.as_ref()?.0.promise_return()
    }

    /// Answers the inbox and checks the result. An error that is a [`Failure`] is the child's own.
    pub fn carry_out(&mut self) -> Result<()> {
        let mut feedback = String::new();
        // A script cannot read a complaint, and running it again would repeat its edits.
        let mut may_restate = !self.plan.backend.is_script();
        loop {
            let answer = self.take_turn(std::mem::take(&mut feedback))?;
            if !self.store.get(self.id)?.inbox.is_empty() {
                continue;
            }
            match self
                .plan
                .output_schema
                .as_ref()
                .map(|schema| evidence::result::extract(schema, &answer))
            {
                None => {}
                Some(Ok(result)) => self.keep_result(result)?,
                Some(Err(problem)) if std::mem::take(&mut may_restate) => {
                    feedback = prompt::invalid_result(&self.plan, &problem);
                    continue;
                }
                Some(Err(problem)) => {
                    bail!(Failure::new(
                        Reason::InvalidResult,
                        format!("its result fails `output_schema`: {problem}")
                    ))
                }
            }
            let checks = self.check()?;
            if self.repairs_left == 0
                || !checks.iter().any(Check::failed)
                || self.exhaustion().is_some()
            {
                return Ok(());
            }
            self.repairs_left -= 1;
            feedback = prompt::failed_checks(checks.iter().filter(|it| it.failed()))?
                + &prompt::result_format(&self.plan);
            files::replace(&self.agent.inputs().join("feedback"), &feedback)?;
            manifest::add(
                &self.agent,
                [Item::new("feedback", "feedback", feedback.as_bytes(), None)],
            )?;
        }
    }

    /// The limit that leaves no room for another turn.
    fn exhaustion(&self) -> Option<Failure> {
        let (budget, spent) = (&self.plan.budget, &self.spent);
        let limits = [
            ("turns", budget.turns.is_some_and(|limit| spent.turns >= limit)),
            ("tokens", budget.tokens.is_some_and(|limit| spent.tokens() >= limit)),
            ("usd", budget.usd.zip(spent.usd).is_some_and(|(limit, usd)| usd >= limit)),
        ];
        let (name, _) = limits.into_iter().find(|(_, reached)| *reached)?;
        Some(Failure::new(Reason::Budget, format!("`limits.{name}` was reached")))
    }

    /// Its siblings may have used up its parent's caps while it waited.
    fn require_room(&self) -> Result<()> {
        if self.plan.backend.is_agent() {
            let spend = self.store.spend(&self.store.get(self.id)?.account)?;
            if let Some(name) = self.plan.caps.reached(&spend) {
                bail!(Failure::new(Reason::Budget, format!("`{name}` for its parent was reached")));
            }
        }
        Ok(())
    }

    fn take_turn(&mut self, mut prompt: String) -> Result<String> {
        if let Some(failure) = self.vigil.reason_to_stop().or_else(|| self.exhaustion()) {
            bail!(failure);
        }
        let record = self.store.update(self.id, |record| {
            record.status = Status::Running;
            record.clone()
        })?;
        // A script is one message; an agent reads all that have come.
        let waiting = record.inbox.len();
        let mut count = if self.plan.backend.is_script() {
            waiting.min(prompt.is_empty().into())
        } else {
            waiting
        };
        for message in &record.inbox[..count] {
            self.widen(message)?;
            prompt += &self.deliver(message)?;
        }
        loop {
            let follows_outage = self.spent.turns == 0 && self.sit_out_outage()?;
            self.require_room()?;
            if self.site.is_none() {
                let is_first = self.agent.transcript().is_empty();
                self.set_up()?;
                prompt.insert_str(0, &self.orientation(is_first)?);
            }
            let turn =
                Turn::start(self, &prompt, std::mem::take(&mut count)).and_then(Turn::complete);
            secure(self.store, self.id)?;
            let turn = turn?;
            self.keep_account(&turn.account)?;
            let Some(failure) = turn.failure else { return Ok(turn.account) };
            // A child that only tried whether an outage was over goes back to waiting.
            if !(turn.has_newer_login
                || self.report_outage(&failure)? && follows_outage && self.spent.turns == 0)
            {
                bail!(failure);
            }
            prompt = prompt::CARRY_ON.into();
        }
    }

    /// Gives the workspace back, unless it holds work that could not be captured.
    pub fn vacate_site(&mut self) -> Result<()> {
        if self.store.get(self.id)?.workspace.is_none() {
            self.site.take().into_iter().for_each(|(lease, _)| lease.give_back());
        }
        Ok(())
    }

    fn keep_account(&self, account: &str) -> Result<()> {
        files::if_present(std::fs::remove_file(self.agent.result()))?;
        files::replace(&self.agent.summary(), account)?;
        self.store.update(self.id, |record| record.summary = text::clip(account.trim_start(), 2000))
    }

    fn keep_result(&self, mut result: serde_json::Value) -> Result<()> {
        if self.plan.role.as_ref().is_some_and(|role| role.reviews) {
            let mut observed = evidence::observed(&self.agent)?;
            observed.unknown_locations = evidence::locations::mark(
                &self.plan,
                &self.store.get(self.id)?,
                self.store,
                &mut result,
            )?;
            files::save(&self.agent.outcome(), &observed)?;
        }
        files::save(&self.agent.result(), &result)
    }

    fn check(&mut self) -> Result<Vec<Check>> {
        if self.plan.checks.is_empty() {
            return Ok(Vec::new());
        }
        let record = self.store.update(self.id, |record| {
            record.status = Status::Checking;
            record.clone()
        })?;
        if self.repairs_left == 0 {
            // Once it is clean again, the checks can have it.
            self.vacate_site()?;
        }
        let mut observed = evidence::observed(&self.agent)?;
        let Checked { checks, lent } = self.attending(|attention| {
            let runner = Runner { home: &self.store.home, plan: &self.plan, attention };
            runner.check(&record.snapshot, record.result(), |position| {
                self.agent.check_output(position)
            })
        })?;
        manifest::add_lent(&self.agent, lent, Some(manifest::FOR_CHECKS))?;
        observed.checks = checks;
        files::save(&self.agent.outcome(), &observed)?;
        Ok(observed.checks)
    }

    pub(super) fn attending<T>(&self, work: impl FnOnce(Attention) -> T) -> T {
        let is_wanted = &|| self.vigil.reason_to_stop().is_none();
        work(Attention { bell: Some(&self.vigil.bell), interval: self.vigil.interval(), is_wanted })
    }
}
