//! Running a plan's checks on a result, and remembering how they went.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::command::{Attention, Interrupted};
use super::diagnosis::Lack;
use super::trial::{Outcome, Trial};
use crate::context::manifest::Item;
use crate::git::Oid;
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::Check;
use crate::store::{Home, Log};
use crate::workspace::{Order, Purpose};

pub struct Runner<'a> {
    pub home: &'a Home,
    pub plan: &'a Plan,
    pub attention: Attention<'a>,
}

/// Commands that have run, and what was lent to them.
pub struct Checked {
    pub checks: Vec<Check>,
    pub lent: Vec<Item>,
}

impl Runner<'_> {
    /// Runs the plan's checks on `result`, and on `before` too if one fails.
    pub fn check(&self, before: &Oid, result: &Oid, log: impl Fn(usize) -> Log) -> Result<Checked> {
        let changed: Vec<_> = self.plan.repository.edits(before, result)?.into_keys().collect();
        let trial = Trial { changed: &changed, ..self.trial(result) };
        let memory = self.memory(result)?;
        let mut outcome = self.hold(&trial, &log)?;
        for ran in outcome.runs.iter_mut().filter(|it| it.check.exit_code == 0) {
            ran.check.inconclusive = outcome.doubt.clone().or(ran.check.inconclusive.take());
        }
        // A failure is compared only with a traced run, so only a pass is worth remembering.
        if outcome.runs.iter().all(|it| it.check.exit_code == 0) {
            files::save(&memory, &outcome)?;
        } else {
            self.compare(&mut outcome, &trial, &self.baseline(before)?, &log)?;
        }
        Ok(outcome.into())
    }

    /// Like [`check`](Self::check), but trusts an earlier run that passed on the very same tree
    /// and dependencies.
    pub fn confirm(&self, before: &Oid, result: &Oid) -> Result<Vec<Check>> {
        let earlier = self.recall(&self.memory(result)?, result)?.filter(|it| it.doubt.is_none());
        match earlier.map(Checked::from) {
            Some(Checked { checks, .. }) if checks.iter().all(Check::passed) => Ok(checks),
            _ => self.with_scratch_logs(|log| Ok(self.check(before, result, log)?.checks)),
        }
    }

    /// Runs `commands` in order, in the caller's directory of one new copy of the whole of `commit`.
    pub fn run(
        &self,
        commit: &Oid,
        commands: &[String],
        log: impl Fn(usize) -> Log,
    ) -> Result<Checked> {
        let trial = Trial { commands, directory: &self.plan.directory, ..self.trial(commit) };
        Ok(self.hold(&trial, &log)?.into())
    }

    /// Runs the plan's checks on a tree on which they are known to pass outside the sandbox. Gives
    /// each with all that it lacked, the likeliest cause first.
    pub fn explain(&self, commit: &Oid) -> Result<Vec<(Check, Vec<Lack>)>> {
        self.with_scratch_logs(|log| {
            let outcome = self.investigate(&self.trial(commit), log)?;
            let explained = outcome.runs.into_iter().enumerate().map(|(position, mut ran)| {
                let mut causes = self.blamed(&ran.lacks, &ran.check, &ran.report(position, log)?);
                causes.extend(ran.experiment.into_iter().flat_map(|it| it.lacks));
                if ran.check.exit_code == 0 {
                    // A test may have been skipped for want of one of the project's files.
                    causes.clear();
                    ran.lacks.retain(|it| it.stand_in().is_some());
                }
                let root = &self.plan.repository.root;
                ran.lacks.retain(|it| it.is_worth_a_hint(root) && !causes.contains(it));
                ran.check.inconclusive = outcome.doubt.clone();
                Ok((ran.check, [causes, ran.lacks].concat()))
            });
            explained.collect()
        })
    }

    fn trial<'a>(&'a self, commit: &'a Oid) -> Trial<'a> {
        let (commands, directory) = (&self.plan.checks, self.plan.check_directory());
        Trial { commit, commands, directory, changed: &[], is_traced: false, stand_ins: &[] }
    }

    pub(super) fn order<'a>(&'a self, commit: &'a Oid) -> Order<'a> {
        Order { plan: self.plan, snapshot: commit, purpose: Purpose::Commands }
    }

    /// How the checks go on `before`. Siblings that fail at the same time share one run.
    fn baseline(&self, before: &Oid) -> Result<Outcome> {
        let memory = self.memory(before)?;
        let _turn = self.wait_for_lock(&memory.with_extension("lock"))?;
        if let Some(outcome) = self.recall(&memory, before)? {
            return Ok(outcome);
        }
        let outcome = self.with_scratch_logs(|log| self.investigate(&self.trial(before), log))?;
        files::save(&memory, &outcome)?;
        Ok(outcome)
    }

    /// Checks whose record a power loss has damaged are run again.
    fn recall(&self, memory: &Path, commit: &Oid) -> Result<Option<Outcome>> {
        let Ok(Some(outcome)) = files::load::<Outcome>(memory) else { return Ok(None) };
        Ok(outcome.origin.is_current(&self.order(commit))?.then_some(outcome))
    }

    fn wait_for_lock(&self, path: &Path) -> Result<std::fs::File> {
        files::create_private_dir(&self.home.checks())?;
        loop {
            match files::try_lock(path)? {
                Some(lock) => return Ok(lock),
                None if (self.attention.is_wanted)() => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                None => bail!(Interrupted),
            }
        }
    }

    /// Where the outcome of the plan's checks on `commit` is remembered.
    fn memory(&self, commit: &Oid) -> Result<PathBuf> {
        let Plan { repository, checks, confinement, budget, rights, project, ignored, .. } =
            self.plan;
        let (content, refs) = rayon::join(
            || anyhow::Ok((repository.tree_of(commit)?, repository.annex_of(commit)?)),
            || repository.refs(),
        );
        let place = (&repository.root, self.plan.check_directory());
        let given =
            (confinement, budget.check_time, rights, ignored, project, self.plan.warm_bytes);
        Ok(self
            .home
            .remembered_checks(serde_json::to_vec(&(place, content?, refs?, checks, given))?))
    }

    pub(super) fn with_scratch_logs<T>(
        &self,
        run: impl FnOnce(&dyn Fn(usize) -> Log) -> Result<T>,
    ) -> Result<T> {
        let scratch = tempfile::TempDir::new_in(self.home.scratch())?;
        run(&|position| Log(scratch.path().join(position.to_string())))
    }
}

impl From<Outcome> for Checked {
    fn from(outcome: Outcome) -> Self {
        Self { checks: outcome.runs.into_iter().map(|it| it.check).collect(), lent: outcome.lent }
    }
}

impl Check {
    /// The command that the exit code is of.
    pub fn what_ran(&self) -> &str {
        self.setup.as_ref().filter(|_| self.setup_failed).unwrap_or(&self.command)
    }

    pub fn passed(&self) -> bool {
        self.exit_code == 0 && self.inconclusive.is_none()
    }

    pub fn failed(&self) -> bool {
        self.exit_code != 0 && self.inconclusive.is_none()
    }
}
