//! What a failed check says of a result: whether it failed before the child's changes too, and
//! whether the sandbox is why.

use std::path::Path;

use anyhow::Result;

use super::Runner;
use super::command::TIMED_OUT;
use super::diagnosis::{Lack, Report};
use super::trial::{self, Experiment, Outcome, Ran, Trial};
use crate::request::replies::Check;
use crate::store::Log;

const MOST_HINTS: usize = 3;
const MOST_STAND_INS: usize = 10;

type Logs<'a> = &'a dyn Fn(usize) -> Log;

impl Runner<'_> {
    /// Completes each failed check of `outcome`, which `trial` gave.
    pub(super) fn compare(
        &self,
        outcome: &mut Outcome,
        trial: &Trial,
        baseline: &Outcome,
        logs: Logs,
    ) -> Result<()> {
        let can_trace = self.plan.confinement.mechanism.can_trace();
        let (mut retraced, mut with_stand_ins) = (None, None);
        for (position, (ran, earlier)) in outcome.runs.iter_mut().zip(&baseline.runs).enumerate() {
            if ran.check.exit_code == 0 {
                continue;
            }
            let mut report = ran.report(position, logs)?;
            let witness = if !can_trace {
                &*ran
            } else if may_lack_more(ran, earlier, &report) {
                self.once(&mut retraced, &Trial { is_traced: true, ..*trial }, position)?
            } else {
                earlier
            };
            report.went_on = witness.went_on;
            let lacks = lacks_of(ran, earlier, witness);
            let mut cause = self.blamed(&lacks, &ran.check, &report).into_iter().next();
            if let (None, Some(experiment)) = (&cause, &earlier.experiment) {
                // What mended the snapshot must do the same for the result, or the child broke more.
                let stand_ins = baseline.stand_ins();
                let again = self.once(
                    &mut with_stand_ins,
                    &Trial { stand_ins: &stand_ins, ..*trial },
                    position,
                )?;
                cause = experiment
                    .lacks
                    .first()
                    .cloned()
                    .filter(|_| again.check.exit_code == experiment.exit_code);
            }

            let hints = lacks.iter().filter(|it| {
                it.is_worth_a_hint(&self.plan.repository.root) && cause.as_ref() != Some(it)
            });
            // The check has shown that it passes without those that it lacked on the snapshot.
            let hints =
                hints.filter(|it| earlier.check.exit_code != 0 || !earlier.lacks.contains(it));
            let check = &mut ran.check;
            check.hints = hints.take(MOST_HINTS).map(|it| it.describe(self.plan)).collect();
            check.failed_on_snapshot = Some(earlier.check.exit_code != 0);
            let lacking = cause.map(|it| it.describe(self.plan));
            check.inconclusive = excuse(check, &earlier.check, lacking, outcome.doubt.as_deref());
        }
        Ok(())
    }

    /// One command's part in a trial that is held at most once.
    fn once<'a>(
        &self,
        held: &'a mut Option<Outcome>,
        trial: &Trial,
        position: usize,
    ) -> Result<&'a Ran> {
        let outcome = match held.take() {
            Some(outcome) => outcome,
            None => self.with_scratch_logs(|logs| self.hold(trial, logs))?,
        };
        Ok(&held.insert(outcome).runs[position])
    }

    /// Those of `lacks` that the report of a failed check shows to be its cause.
    pub(super) fn blamed(&self, lacks: &[Lack], check: &Check, report: &Report) -> Vec<Lack> {
        let is_cause = |lack: &&Lack| {
            // An installer has no other business with a host.
            check.setup_failed && matches!(lack, Lack::Host(_) | Lack::DirectNetwork(_))
                || lack.signs(&self.plan.repository.root).is_some_and(|it| report.blames(&it))
        };
        lacks.iter().filter(is_cause).cloned().collect()
    }

    /// Holds a trial under the tracer. A failure that does not say what it lacked is then tried
    /// with empty files in the place of those that it sought, which lends nothing.
    pub(super) fn investigate(&self, trial: &Trial, logs: Logs) -> Result<Outcome> {
        let is_traced = self.plan.confinement.mechanism.can_trace();
        let mut outcome = self.hold(&Trial { is_traced, ..*trial }, logs)?;
        let mut unexplained = Vec::new();
        for (position, ran) in outcome.runs.iter().enumerate() {
            if !matches!(ran.check.exit_code, 0 | TIMED_OUT) {
                let report = ran.report(position, logs)?;
                if self.blamed(&ran.lacks, &ran.check, &report).is_empty() {
                    unexplained.push((position, report.is_silent()));
                }
            }
        }
        let lacks = unexplained.iter().flat_map(|(position, _)| &outcome.runs[*position].lacks);
        let stand_ins: Vec<&Path> = lacks.filter_map(Lack::stand_in).take(MOST_STAND_INS).collect();
        if stand_ins.is_empty() {
            return Ok(outcome);
        }
        let second = self.with_scratch_logs(|logs| {
            self.hold(&Trial { stand_ins: &stand_ins, ..*trial }, logs)
        })?;
        for (position, is_silent) in unexplained {
            let (ran, exit_code) =
                (&mut outcome.runs[position], second.runs[position].check.exit_code);
            if exit_code == 0 || is_silent && exit_code != ran.check.exit_code {
                let lacks =
                    ran.lacks.iter().filter(|it| it.stand_in().is_some()).cloned().collect();
                ran.experiment = Some(Experiment { lacks, exit_code });
            }
        }
        Ok(outcome)
    }
}

impl Ran {
    pub(super) fn report(&self, position: usize, logs: Logs) -> Result<Report> {
        let mut report = trial::report(&logs(if self.check.setup_failed { 0 } else { position }))?;
        (report.went_on, report.failed_first) = (self.went_on, self.failed_first);
        Ok(report)
    }
}

impl Outcome {
    /// The stand-ins that changed the outcome of any of its commands.
    fn stand_ins(&self) -> Vec<&Path> {
        let lacks = self.runs.iter().flat_map(|it| &it.experiment).flat_map(|it| &it.lacks);
        lacks.filter_map(Lack::stand_in).take(MOST_STAND_INS).collect()
    }
}

/// The snapshot's trace serves for a check that fails there too. The result needs its own only
/// where it may have asked for something new, such as a package.
fn may_lack_more(ran: &Ran, earlier: &Ran, report: &Report) -> bool {
    let is_known = |lack: &Lack| {
        matches!(lack, Lack::Variable(_))
            || earlier.lacks.contains(lack)
            || lack.is_within(&earlier.outputs)
    };
    ran.check.exit_code != TIMED_OUT
        && (!ran.lacks.iter().all(is_known)
            || earlier.check.exit_code == 0 && report.suggests_refusal())
}

/// What the result's run lacked, as the traced run `witness` of the same command saw it. What the
/// check made for itself on the snapshot is no lack: if that is missing now, the child is why.
fn lacks_of(ran: &Ran, earlier: &Ran, witness: &Ran) -> Vec<Lack> {
    let is_variable = |lack: &&Lack| matches!(lack, Lack::Variable(_));
    let observed =
        witness.lacks.iter().filter(|it| !is_variable(it) && !it.is_within(&earlier.outputs));
    observed.chain(ran.lacks.iter().filter(is_variable)).cloned().collect()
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
