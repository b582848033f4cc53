//! Running a caller's commands in the sandbox, on a clean copy of one tree.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::excerpt::Excerpt;
use super::{Lines, Redactor};
use crate::git::Oid;
use crate::os::fifo::Fifo;
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::Check;
use crate::sandbox::{Launch, Sandbox, Signal};
use crate::store::{Home, Log};
use crate::workspace::{Lease, Order, Purpose};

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
        let checks = self.run(result, &self.plan.checks, log)?;
        files::save(&self.memory(result)?, &checks)?;
        self.compare(checks, before)
    }

    /// Like [`check`](Self::check), but trusts an earlier run that passed on the very same tree.
    pub fn confirm(&self, before: &Oid, result: &Oid) -> Result<Vec<Check>> {
        match recall(&self.memory(result)?) {
            Some(checks) if checks.iter().all(Check::passed) => Ok(checks),
            _ => self.with_scratch_logs(|log| self.check(before, result, log)),
        }
    }

    fn compare(&self, mut checks: Vec<Check>, before: &Oid) -> Result<Vec<Check>> {
        if checks.iter().all(|check| check.exit_code == 0) {
            return Ok(checks);
        }
        // Siblings that fail at the same time wait here for one run between them.
        let memory = self.memory(before)?;
        let _turn = self.wait_for_lock(&memory.with_extension("lock"))?;
        let baseline = match recall(&memory) {
            Some(baseline) => baseline,
            None => {
                let baseline =
                    self.with_scratch_logs(|log| self.run(before, &self.plan.checks, log))?;
                files::save(&memory, &baseline)?;
                baseline
            }
        };
        for (check, earlier) in checks.iter_mut().zip(baseline).filter(|it| it.0.exit_code != 0) {
            check.failed_on_snapshot = Some(earlier.exit_code != 0);
            if earlier.exit_code != 0 && went_direct(&check.output) && went_direct(&earlier.output)
            {
                let why = "it tries to reach the network directly; only hosts in `inputs.network` can be reached, through $HTTPS_PROXY";
                check.inconclusive.get_or_insert(why.into());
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
        let workspace = Lease::obtain(
            self.home,
            &Order { plan: self.plan, snapshot: commit, purpose: Purpose::Commands },
        )?;
        let (repository, frozen) =
            (&self.plan.repository, workspace.loans()?.into_iter().find_map(|it| it.frozen_copy));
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
                if let Some(copy) = frozen.as_ref().filter(|_| check.exit_code == 0) {
                    check.inconclusive = Some(format!(
                        "it may have tested a copy of the project that is installed in {copy}; install that as editable or linked"
                    ));
                }
                checks.push(check);
            }
            Ok(checks)
        };
        let checks = run_all();
        workspace.give_back_later();
        checks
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

/// Checks whose record a power loss has damaged are run again.
fn recall(memory: &std::path::Path) -> Option<Vec<Check>> {
    files::load(memory).ok().flatten()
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
