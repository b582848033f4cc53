//! Running one of a caller's commands in a sandbox, and keeping its output.

use std::fmt;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Result, bail};

use super::diagnosis::states_failure;
use super::excerpt::Excerpt;
use super::{Lines, Redactor};
use crate::os::fifo::Fifo;
use crate::request::Plan;
use crate::request::replies::Check;
use crate::sandbox::trace::Trace;
use crate::sandbox::{Launch, Sandbox, Signal};
use crate::store::Log;
use crate::workspace::Workspace;

pub(super) const TIMED_OUT: i32 = 124;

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

pub struct Ended {
    pub check: Check,
    pub trace: Trace,
    /// It reported a failed test before any host was refused, so no refusal caused that.
    pub failed_first: bool,
}

/// Runs commands in one sandbox.
pub struct Shell<'a> {
    pub plan: &'a Plan,
    pub sandbox: &'a Sandbox,
    pub attention: Attention<'a>,
}

impl Shell<'_> {
    /// Runs the project's `setup` at the root, up to the first command that fails.
    pub fn set_up(&self, log: &Log) -> Result<Ended> {
        let commands = &self.plan.project.setup;
        let steps: Vec<_> = commands.iter().map(|it| format!("(\n{it}\n)")).collect();
        let mut ended = self.run(&steps.join(" && "), Path::new(""), log)?;
        ended.check.command = commands.join(" && ");
        Ok(ended)
    }

    /// `directory` is from the root.
    pub fn run(&self, command: &str, directory: &Path, log: &Log) -> Result<Ended> {
        // The user's directory may be empty or ignored, and so not in the tree. It is made from
        // inside, since the way to it may be a child's link.
        let location: std::path::PathBuf =
            self.sandbox.tree().join(directory).components().collect();
        let script = format!(
            r#"exec 2>&1; [ -d "$1" ] || mkdir -p "$1"; cd "$1" || exit; shift; {command}"#
        );
        let launch =
            Launch::new("/bin/sh".as_ref(), ["-c", &script, "sh", &location.to_string_lossy()]);
        let launch = launch.with_inner_variables(&self.sandbox.tools.project_variables);
        let (started, limit) = (Instant::now(), self.plan.budget.check_time);
        let mut process = self.sandbox.start(launch)?;
        process.close_input();
        let redactor = Redactor::new(self.plan.confinement.secrets())?;
        let (mut log, mut lines, mut excerpt) =
            (log.restart()?, Lines::default(), Excerpt::default());
        let mut failed_at = None;
        let mut keep = |output: Vec<u8>| {
            if failed_at.is_none() && !output.is_empty() {
                failed_at = Some(SystemTime::now()).filter(|_| states_failure(&output));
            }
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
        let check = Check {
            command: redactor.clean_text(command),
            directory: Some(crate::text::directory(directory)),
            exit_code,
            output: crate::text::without_colours(excerpt.finish(exit_code == 0).as_bytes()),
            seconds: (started.elapsed().as_secs_f64() * 100.0).round() / 100.0,
            refused_hosts: exit.refused,
            ..Check::default()
        };
        let failed_first =
            failed_at.zip(exit.first_refused_at).is_some_and(|(failed, refused)| failed < refused);
        Ok(Ended { check, trace: exit.trace, failed_first })
    }
}

/// Whether the project has a `setup`, and the dependencies are missing or are not this tree's.
pub fn needs_setup(plan: &Plan, workspace: &Workspace, sandbox: &Sandbox) -> Result<bool> {
    if plan.project.setup.is_empty() {
        return Ok(false);
    }
    let root = &plan.repository.root;
    let is_installed = workspace.has_dependencies()? || sandbox.tools.has_environment_for(root);
    Ok(!is_installed
        || workspace.lacks_dependencies_for(plan.check_directory())?
        || workspace.has_other_dependencies(root)?)
}
