//! What a run comes to. Its verdict rests on its own checks, run on the tree that it would merge.

use std::cmp::Reverse;

use anyhow::Result;

use super::crew::Crew;
use crate::evidence::{self, Interrupted};
use crate::git::Oid;
use crate::os::files;
use crate::request::replies::{Check, Reason, Status, Verdict};
use crate::store::{Failure, Record, Store};
use crate::workspace::Captured;
use crate::{supervisor, text};

#[derive(Default)]
pub struct Outcome {
    /// The tree, and the children whose results it is made of.
    work: Option<(Oid, Vec<Record>)>,
    failure: Option<Failure>,
    remark: String,
}

/// How far a child can be relied on, by observation alone. Greater is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    is_verified: bool,
    is_done: bool,
    checks_passed: usize,
    has_changes: bool,
    violations: Reverse<usize>,
}

impl Standing {
    pub fn of(store: &Store, child: &Record) -> Result<Self> {
        let checks = evidence::observed(&store.home.agent(&child.id))?.checks;
        Ok(Self {
            is_verified: is_verified(child),
            is_done: child.status == Status::Done,
            checks_passed: checks.iter().filter(|it| it.passed()).count(),
            has_changes: child.changed > 0,
            violations: Reverse(child.violations),
        })
    }

    /// Those of `children` that share the best standing, in order.
    pub fn leaders(store: &Store, children: Vec<Record>) -> Result<Vec<Record>> {
        let standings =
            children.iter().map(|it| Self::of(store, it)).collect::<Result<Vec<_>>>()?;
        let best = standings.iter().max().copied();
        Ok(children
            .into_iter()
            .zip(standings)
            .filter(|it| Some(it.1) == best)
            .map(|it| it.0)
            .collect())
    }
}

pub fn is_verified(child: &Record) -> bool {
    child.verdict == Some(Verdict::Verified)
}

/// Whether a child is done and passed all of the run's checks, if it has any.
pub fn is_sound(crew: &Crew, child: &Record) -> Result<bool> {
    let standing = Standing::of(crew.store, child)?;
    Ok(standing.is_done && standing.checks_passed == crew.plan.checks.len())
}

/// A child's failure as the run's.
pub fn failure_of(child: &Record) -> Option<Failure> {
    let Failure { reason, detail } = child.failure.as_ref()?;
    Some(Failure::new(*reason, format!("{} ({}): {detail}", child.step(), child.id)))
}

impl Outcome {
    pub fn of(child: &Record, why: &str) -> Self {
        Self {
            work: Some((child.result().clone(), vec![child.clone()])),
            failure: failure_of(child),
            remark: format!("chose {} ({}): {why}", child.step(), child.id),
        }
    }

    pub fn combining(tree: Oid, children: Vec<Record>) -> Self {
        let remark = format!("combined the work of {} steps", children.len());
        Self { work: Some((tree, children)).filter(|it| !it.1.is_empty()), failure: None, remark }
    }

    pub fn failing(self, failure: impl Into<Option<Failure>>) -> Self {
        Self { failure: failure.into().or(self.failure), ..self }
    }

    /// Puts the result on record and ends the run.
    pub fn conclude(mut self, crew: &mut Crew) -> Result<()> {
        crew.halt(|_| true)?;
        if let Some(stop) = crew.stop.take() {
            // Stopping at a limit takes nothing from a result that is whole and has passed.
            if stop.reason != Reason::Cancelled && self.stands(crew)? {
                self.remark = format!("{}; {stop}", self.remark);
            } else {
                self.failure = Some(stop);
            }
        }
        if let Err(error) = self.keep(crew) {
            let interruption = crew.interruption().filter(|_| error.is::<Interrupted>());
            let other = || Failure::new(Reason::SetupFailed, format!("{error:#}"));
            self.failure = Some(interruption.unwrap_or_else(other));
        }
        let (store, id) = (crew.store, &crew.run.id);
        for child in
            crew.latest.iter().filter(|it| self.failure.is_some() && it.status != Status::Done)
        {
            store.update(&child.id, |it| {
                it.membership.iter_mut().for_each(|it| it.is_halted = true)
            })?;
        }
        let usage = store.usage_of(&store.members(id)?)?;
        let remark = self.work.is_some().then(|| text::clip(&self.remark, 1000));
        remark.iter().try_for_each(|it| crew.log(it.clone()))?;
        store.update(id, |run| {
            run.usage = usage;
            run.workflow.iter_mut().for_each(|it| it.remark.clone_from(&remark));
        })?;
        supervisor::finish(store, id, self.failure).map(drop)
    }

    fn stands(&self, crew: &Crew) -> Result<bool> {
        match (&self.failure, self.only_child()) {
            (None, Some(child)) => is_sound(crew, child),
            _ => Ok(false),
        }
    }

    fn only_child(&self) -> Option<&Record> {
        self.work.as_ref().map(|it| &it.1).filter(|it| it.len() == 1).map(|it| &it[0])
    }

    fn keep(&self, crew: &Crew) -> Result<()> {
        let Crew { store, run, plan, files, .. } = crew;
        let (tree, children) = self.work.clone().unwrap_or((run.snapshot.clone(), Vec::new()));
        let repository = &plan.repository;
        // One commit on the snapshot, like any child's result, so that it can be cherry-picked.
        let commit = match self.only_child().filter(|it| it.snapshot == run.snapshot) {
            Some(child) => child.result().clone(),
            None => {
                let edits = repository.edits(&run.snapshot, &tree)?;
                repository.commit_edits(
                    &run.snapshot,
                    &edits,
                    &format!("Offshoot: {}\n", run.id),
                )?
            }
        };
        repository.keep_durably(&format!("{}/result", run.id), &commit)?;
        let mut captured =
            Captured { kept: commit.clone(), commit, violations: Vec::new(), ignored: Vec::new() };
        let mut checks = Vec::new();
        for child in &children {
            let observed = evidence::observed(&store.home.agent(&child.id))?;
            captured.violations.extend(observed.violations);
            checks = observed.checks;
        }
        let mut observed = evidence::observe(repository, run, &captured)?;
        let summary = self.claim(crew, &children)?;
        store.update(&run.id, |run| {
            (run.changed, run.violations) = (observed.changes.len(), observed.violations.len());
            (run.commit, run.kept) = (Some(captured.commit.clone()), Some(captured.kept));
            run.summary = text::clip(summary.trim_start(), 2000);
            run.choose(&children);
        })?;
        files::save(&files.outcome(), &observed)?;
        // A child's own checks are taken on trust only where they cannot make the run verified.
        if self.failure.is_none() && !plan.checks.is_empty() && !checks.iter().any(Check::failed) {
            store.update(&run.id, |run| run.status = Status::Checking)?;
            let log = |position| files.check_output(position);
            checks =
                crew.with_runner(&|| !crew.is_cancelled(), |runner| match checks.is_empty() {
                    true => runner.check(&run.snapshot, &captured.commit, log).map(|it| it.checks),
                    false => runner.confirm(&run.snapshot, &captured.commit),
                })?;
        }
        observed.checks = checks;
        files::save(&files.outcome(), &observed)
    }

    /// Takes over what the chosen children said, and returns it.
    fn claim(&self, crew: &Crew, children: &[Record]) -> Result<String> {
        files::if_present(std::fs::remove_file(crew.files.result()))?;
        let summary = match self.only_child().map(|it| crew.store.home.agent(&it.id)) {
            Some(child) => {
                files::if_present(std::fs::copy(child.result(), crew.files.result()))?;
                files::if_present(std::fs::read_to_string(child.summary()))?.unwrap_or_default()
            }
            None => children
                .iter()
                .map(|it| format!("{}: {}\n", it.step(), it.summary.trim()))
                .collect(),
        };
        files::replace(&crew.files.summary(), &summary)?;
        Ok(summary)
    }
}
