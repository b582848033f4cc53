//! Running a plan's checks on a result, and finding out what a failure says of that result.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};

use super::command::{Attention, Interrupted, TIMED_OUT};
use super::diagnosis::{Lack, Report};
use super::trial::{self, Outcome, Ran, Trial};
use crate::context::manifest::Item;
use crate::git::Oid;
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::Check;
use crate::store::{Home, Log};
use crate::workspace::{Order, Purpose};

const MOST_HINTS: usize = 3;
const MOST_STAND_INS: usize = 10;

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
        let mut changed = self.plan.repository.edits(before, result)?;
        changed.retain(|_, entry| entry.is_some());
        let changed: Vec<_> = changed.into_keys().collect();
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
            self.compare(&mut outcome, &trial, before, &log)?;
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
            let outcome = self.traced(&self.trial(commit), log)?;
            let explained = outcome.runs.into_iter().enumerate().map(|(position, mut ran)| {
                let causes = self.causes(&ran, &self.report(&ran, &ran, position, log)?);
                ran.lacks.retain(|it| it.is_worth_a_hint() && !causes.contains(it));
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

    /// Says of each failed check whether it failed `before` too, and whether the sandbox is why.
    fn compare(
        &self,
        outcome: &mut Outcome,
        trial: &Trial,
        before: &Oid,
        log: &dyn Fn(usize) -> Log,
    ) -> Result<()> {
        let (baseline, can_trace) =
            (self.baseline(before)?, self.plan.confinement.mechanism.can_trace());
        let mut again = None;
        for (position, (ran, earlier)) in outcome.runs.iter_mut().zip(&baseline.runs).enumerate() {
            if ran.check.exit_code == 0 {
                continue;
            }
            let failed_before = earlier.check.exit_code != 0;
            // The snapshot's trace serves for a check that fails there too. The result is traced
            // only where it may have asked for something new, such as a package.
            let is_known = |lack: &Lack| {
                matches!(lack, Lack::Variable(_))
                    || earlier.lacks.contains(lack)
                    || lack.is_within(&earlier.outputs)
            };
            let may_lack_more = !ran.lacks.iter().all(is_known)
                || !failed_before && self.report(ran, ran, position, log)?.suggests_refusal();
            let is_retraced = can_trace && may_lack_more && ran.check.exit_code != TIMED_OUT;
            if is_retraced && again.is_none() {
                let trial = Trial { is_traced: true, ..*trial };
                again = Some(self.with_scratch_logs(|log| self.hold(&trial, log))?);
            }
            let mut traced = match &again {
                Some(again) if is_retraced => again.runs[position].clone(),
                _ if can_trace && failed_before => earlier.clone(),
                _ => ran.clone(),
            };
            // What the check made for itself before, it is the child's fault that it lacks now.
            traced
                .lacks
                .retain(|it| !it.is_within(&earlier.outputs) && !matches!(it, Lack::Variable(_)));
            traced
                .lacks
                .extend(ran.lacks.iter().filter(|it| matches!(it, Lack::Variable(_))).cloned());
            traced.proven.clone_from(&earlier.proven);
            traced.check.setup_failed = ran.check.setup_failed;
            let cause =
                self.causes(&traced, &self.report(ran, &traced, position, log)?).into_iter().next();

            let hints =
                traced.lacks.iter().filter(|it| it.is_worth_a_hint() && cause.as_ref() != Some(it));
            ran.check.hints = hints.take(MOST_HINTS).map(|it| it.describe(self.plan)).collect();
            ran.check.failed_on_snapshot = Some(failed_before);
            let lacking = cause.map(|it| it.describe(self.plan));
            ran.check.inconclusive =
                excuse(&ran.check, &earlier.check, lacking, outcome.doubt.as_deref());
        }
        Ok(())
    }

    /// The output of `ran`, with what `traced` showed of the same command's course.
    fn report(
        &self,
        ran: &Ran,
        traced: &Ran,
        position: usize,
        log: &dyn Fn(usize) -> Log,
    ) -> Result<Report> {
        let mut report = trial::report(&log(if ran.check.setup_failed { 0 } else { position }))?;
        (report.went_on, report.failed_first) = (traced.went_on, ran.failed_first);
        Ok(report)
    }

    /// The lacks of `ran` that are shown to have caused the failure in `report`.
    fn causes(&self, ran: &Ran, report: &Report) -> Vec<Lack> {
        let is_cause = |lack: &&Lack| {
            // An installer has no other business with a host.
            ran.check.setup_failed && matches!(lack, Lack::Host(_) | Lack::DirectNetwork)
                || ran.proven.contains(lack)
                || lack.signs(&self.plan.repository.root).is_some_and(|it| report.blames(&it))
        };
        ran.lacks.iter().filter(is_cause).cloned().collect()
    }

    /// How the checks go on `before`. Siblings that fail at the same time share one run.
    fn baseline(&self, before: &Oid) -> Result<Outcome> {
        let memory = self.memory(before)?;
        let _turn = self.wait_for_lock(&memory.with_extension("lock"))?;
        if let Some(outcome) = self.recall(&memory, before)? {
            return Ok(outcome);
        }
        let outcome = self.with_scratch_logs(|log| self.traced(&self.trial(before), log))?;
        files::save(&memory, &outcome)?;
        Ok(outcome)
    }

    /// Runs a trial under the tracer. A failure that does not say what it lacked is then tried
    /// with empty files in the place of those that it sought, which lends nothing.
    fn traced(&self, trial: &Trial, log: &dyn Fn(usize) -> Log) -> Result<Outcome> {
        let is_traced = self.plan.confinement.mechanism.can_trace();
        let mut outcome = self.hold(&Trial { is_traced, ..*trial }, log)?;
        let mut unexplained = Vec::new();
        for (position, ran) in outcome.runs.iter().enumerate() {
            if !matches!(ran.check.exit_code, 0 | TIMED_OUT) {
                let report = self.report(ran, ran, position, log)?;
                if self.causes(ran, &report).is_empty() {
                    unexplained.push((position, report.is_silent()));
                }
            }
        }
        let lacks = unexplained.iter().flat_map(|(position, _)| &outcome.runs[*position].lacks);
        let stand_ins: Vec<&Path> = lacks.filter_map(Lack::stand_in).take(MOST_STAND_INS).collect();
        if stand_ins.is_empty() {
            return Ok(outcome);
        }
        let second = self
            .with_scratch_logs(|log| self.hold(&Trial { stand_ins: &stand_ins, ..*trial }, log))?;
        for (position, is_silent) in unexplained {
            let (ran, code) = (&mut outcome.runs[position], second.runs[position].check.exit_code);
            if code == 0 || is_silent && code != ran.check.exit_code {
                ran.proven =
                    ran.lacks.iter().filter(|it| it.stand_in().is_some()).cloned().collect();
            }
        }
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

    fn with_scratch_logs<T>(
        &self,
        run: impl FnOnce(&dyn Fn(usize) -> Log) -> Result<T>,
    ) -> Result<T> {
        let scratch = tempfile::TempDir::new_in(self.home.scratch())?;
        run(&|position| Log(scratch.path().join(position.to_string())))
    }
}

/// Why a failure says nothing of the result, if it does not. `earlier` is the same check on the
/// snapshot, `lacking` what it was shown to need, and `doubt` why it may have run other code.
fn excuse(
    check: &Check,
    earlier: &Check,
    lacking: Option<String>,
    doubt: Option<&str>,
) -> Option<String> {
    let who = if check.setup_failed { "`project.setup`" } else { "it" };
    match lacking {
        Some(lack) => Some(format!("{who} needs {lack}")),
        None if earlier.exit_code == 0 => None,
        None if matches!(check.exit_code, 126 | 127) && earlier.exit_code == check.exit_code => {
            Some(format!("{who} could not start: a command was not found or cannot be run"))
        }
        None if check.setup_failed && earlier.setup_failed => {
            Some(format!("{who} fails without the child's changes too"))
        }
        // The child may have mended what still fails in an old copy.
        None => doubt.map(Into::into),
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
