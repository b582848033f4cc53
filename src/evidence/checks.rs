//! Running a caller's commands in the sandbox, on a clean copy of one tree.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::excerpt::Excerpt;
use super::{Lines, Redactor};
use crate::git::Oid;
use crate::os::fifo::Fifo;
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::Check;
use crate::sandbox::{Launch, Sandbox, Signal};
use crate::store::{Home, Log};
use crate::workspace::{Lease, Order, Origin, Purpose, outside_copy};

const TIMED_OUT: i32 = 124;

/// How a long operation learns that it is no longer wanted.
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    /// `is_wanted` is asked when this rings, and every `interval`.
    pub bell: Option<&'a Fifo>,
    pub interval: Duration,
    pub is_wanted: &'a dyn Fn() -> bool,
}

#[derive(Debug)]
pub struct Interrupted;

impl fmt::Display for Interrupted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

/// One run of some commands, and what it rested on beside the tree.
#[derive(Serialize, Deserialize)]
struct Outcome {
    checks: Vec<Check>,
    origin: Origin,
    frozen_copy: Option<String>,
}

pub struct Runner<'a> {
    pub home: &'a Home,
    pub plan: &'a Plan,
    pub attention: Attention<'a>,
}

impl Runner<'_> {
    /// Runs the plan's checks on `result`, and on `before` too if one fails.
    pub fn check(
        &self,
        before: &Oid,
        result: &Oid,
        log: impl Fn(usize) -> Log,
    ) -> Result<Vec<Check>> {
        let outcome = self.observe(result, log)?;
        self.compare(outcome, before)
    }

    /// Like [`check`](Self::check), but trusts an earlier run that passed on the very same tree
    /// and dependencies.
    pub fn confirm(&self, before: &Oid, result: &Oid) -> Result<Vec<Check>> {
        match self.recall(result)? {
            Some(checks) if checks.iter().all(Check::passed) => Ok(checks),
            _ => self.with_scratch_logs(|log| self.check(before, result, log)),
        }
    }

    /// Runs the plan's checks, and remembers how they went.
    fn observe(&self, commit: &Oid, log: impl Fn(usize) -> Log) -> Result<Outcome> {
        let outcome = self.outcome(commit, &self.plan.checks, log)?;
        files::save(&self.memory(commit)?, &outcome)?;
        Ok(outcome)
    }

    /// Checks whose record a power loss has damaged are run again.
    fn recall(&self, commit: &Oid) -> Result<Option<Vec<Check>>> {
        let Ok(Some(Outcome { checks, origin, .. })) = files::load(&self.memory(commit)?) else {
            return Ok(None);
        };
        Ok(origin.is_current(&self.order(commit))?.then_some(checks))
    }

    fn order<'a>(&'a self, commit: &'a Oid) -> Order<'a> {
        Order { plan: self.plan, snapshot: commit, purpose: Purpose::Commands }
    }

    fn compare(&self, outcome: Outcome, before: &Oid) -> Result<Vec<Check>> {
        let Outcome { mut checks, frozen_copy, .. } = outcome;
        if checks.iter().all(|check| check.exit_code == 0) {
            return Ok(checks);
        }
        // Siblings that fail at the same time wait here for one run between them.
        let _turn = self.wait_for_lock(&self.memory(before)?.with_extension("lock"))?;
        let baseline = match self.recall(before)? {
            Some(baseline) => baseline,
            None => self.with_scratch_logs(|log| self.observe(before, log))?.checks,
        };
        for (check, earlier) in checks.iter_mut().zip(baseline).filter(|it| it.0.exit_code != 0) {
            check.failed_on_snapshot = Some(earlier.exit_code != 0);
            if earlier.exit_code != 0 && went_direct(&check.output) && went_direct(&earlier.output)
            {
                let why = "it tries to reach the network directly; only hosts in `inputs.network` can be reached, through $HTTPS_PROXY";
                check.inconclusive.get_or_insert(why.into());
            }
            // The child may have mended what still fails in the copy.
            if let Some(copy) = frozen_copy.as_ref().filter(|_| earlier.exit_code != 0) {
                check.inconclusive.get_or_insert_with(|| tested_a_copy(copy));
            }
            // If it could start before the child's changes, they are what broke it.
            if matches!(check.exit_code, 126 | 127) && earlier.exit_code == check.exit_code {
                check.inconclusive =
                    Some("it could not start: a command was not found or cannot be run".into());
            }
        }
        Ok(checks)
    }

    fn wait_for_lock(&self, path: &std::path::Path) -> Result<std::fs::File> {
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

    fn memory(&self, commit: &Oid) -> Result<std::path::PathBuf> {
        let Plan { repository, checks, confinement, budget, rights, .. } = self.plan;
        let content = (repository.tree_of(commit)?, repository.annex_of(commit)?);
        let key = (
            &repository.root,
            content,
            checks,
            confinement,
            budget.check_time,
            rights,
            &self.plan.ignored,
            self.plan.warm_bytes,
        );
        Ok(self.home.remembered_checks(serde_json::to_vec(&key)?))
    }

    fn with_scratch_logs<T>(
        &self,
        run: impl FnOnce(&dyn Fn(usize) -> Log) -> Result<T>,
    ) -> Result<T> {
        let scratch = tempfile::TempDir::new_in(self.home.scratch())?;
        run(&|position| Log(scratch.path().join(position.to_string())))
    }

    /// Runs `commands` in order in one new workspace that holds the whole of `commit`.
    pub fn run(
        &self,
        commit: &Oid,
        commands: &[String],
        log: impl Fn(usize) -> Log,
    ) -> Result<Vec<Check>> {
        Ok(self.outcome(commit, commands, log)?.checks)
    }

    fn outcome(
        &self,
        commit: &Oid,
        commands: &[String],
        log: impl Fn(usize) -> Log,
    ) -> Result<Outcome> {
        let workspace = Lease::obtain(self.home, &self.order(commit))?;
        let (repository, is_mounted) =
            (&self.plan.repository, self.plan.confinement.mechanism.has_mounts());
        let borrowed_copy = workspace.loans()?.into_iter().find_map(|it| it.frozen_copy);
        let frozen_copy = borrowed_copy.or_else(|| outside_copy(&repository.root, is_mounted));
        let run_all = || {
            let sandbox = Sandbox::new(&self.plan.confinement, repository, &workspace, self.home)?;
            let mut checks = Vec::new();
            for (position, command) in commands.iter().enumerate() {
                let altered =
                    if position == 0 { None } else { workspace.altered(repository)?.pop() };
                let mut check = self.run_one(&sandbox, command, &log(position))?;
                if let (Some(path), 0) = (altered, check.exit_code) {
                    check.inconclusive = Some(format!(
                        "an earlier check changed {path}, so this one did not run on the result; \
                         join the two with && if that is meant"
                    ));
                }
                if let Some(copy) = frozen_copy.as_ref().filter(|_| check.exit_code == 0) {
                    check.inconclusive = Some(tested_a_copy(copy));
                }
                checks.push(check);
            }
            Ok(Outcome { checks, origin: workspace.origin()?, frozen_copy })
        };
        let outcome = run_all();
        workspace.give_back_later();
        outcome
    }

    fn run_one(&self, sandbox: &Sandbox, command: &str, log: &Log) -> Result<Check> {
        let launch = Launch::new("/bin/sh".as_ref(), ["-c", &format!("exec 2>&1; {command}")]);
        let (started, limit) = (Instant::now(), self.plan.budget.check_time);
        let mut process = sandbox.start(launch)?;
        process.close_input();
        let redactor = Redactor::new(self.plan.confinement.secrets())?;
        let (mut log, mut lines, mut excerpt) =
            (log.restart()?, Lines::default(), Excerpt::default());
        let mut keep = |output: Vec<u8>| {
            let output = redactor.clean(&output);
            excerpt.add(&output);
            log.add(&output)
        };
        let (mut timed_out, mut next_look) = (false, started + self.attention.interval);
        let exit = loop {
            let wake = (!timed_out).then(|| next_look.min(started + limit));
            match process.next(wake, self.attention.bell)? {
                Signal::Stdout(chunk) | Signal::Stderr(chunk) => keep(lines.complete(&chunk))?,
                Signal::Exited(exit) => break exit,
                Signal::Bell | Signal::Deadline if !(self.attention.is_wanted)() => {
                    bail!(Interrupted)
                }
                Signal::Bell | Signal::Deadline if started.elapsed() >= limit => {
                    timed_out = true;
                    process.stop();
                }
                Signal::Bell | Signal::Deadline => {
                    next_look = Instant::now() + self.attention.interval
                }
            }
        };
        keep(lines.rest())?;
        if timed_out {
            keep(
                format!("\n[stopped after {} s, the `limits.check_seconds`]\n", limit.as_secs())
                    .into(),
            )?;
        }
        let exit_code = if timed_out { TIMED_OUT } else { exit.code };
        let output = excerpt.finish(exit_code == 0);
        Ok(Check {
            command: String::from_utf8_lossy(&redactor.clean(command.as_bytes())).into_owned(),
            exit_code,
            inconclusive: (exit_code != 0)
                .then(|| lacked_network(&output, &exit.refused))
                .flatten(),
            output,
            seconds: (started.elapsed().as_secs_f64() * 100.0).round() / 100.0,
            failed_on_snapshot: None,
            refused_hosts: exit.refused,
        })
    }
}

fn tested_a_copy(record: &str) -> String {
    format!(
        "it may have tested a copy of the project, which {record} lists; install that as editable or linked, inside the repository"
    )
}

/// Whether a failure reads as one of the network. A refusal alone is not enough, since many
/// tools call home in passing.
fn lacked_network(output: &str, refused: &[String]) -> Option<String> {
    let output = output.to_lowercase();
    let says = |phrases: &str| phrases.split(',').any(|phrase| output.contains(phrase));
    let names_host =
        refused.iter().any(|it| it.rsplit_once(':').is_some_and(|(host, _)| output.contains(host)));
    let blames_refusal = names_host
        || output.trim().is_empty()
        || says("403,proxy,tunnel,connect,network,permission denied");
    if !refused.is_empty() && blames_refusal {
        return Some(format!(
            "it was refused {}; allow that in `allow.network` and name it in `inputs.network`",
            refused.join(", ")
        ));
    }
    None
}

/// A connection that ignores the proxy fails without Offshoot seeing it.
fn went_direct(output: &str) -> bool {
    let signs = "network is unreachable,enetunreach,failure in name resolution,could not resolve host,eai_again";
    signs.split(',').any(|sign| output.to_lowercase().contains(sign))
}

impl Check {
    pub fn passed(&self) -> bool {
        self.exit_code == 0 && self.inconclusive.is_none()
    }

    pub fn failed(&self) -> bool {
        self.exit_code != 0 && self.inconclusive.is_none()
    }
}
