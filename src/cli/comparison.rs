//! Running a check in the user's checkout and in the sandbox, and explaining any difference.

use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use serde::Serialize;

use super::exit::reword;
use super::render;
use super::screen::{BAD, BOLD, DIM, GOOD, PLAIN, Screen, WARN, one_line};
use crate::agents::Rehearsed;
use crate::request::replies::Check;
use crate::text;

const OUTPUT_BYTES: usize = 1600;
const MOST_LACKS: usize = 5;

#[derive(Serialize)]
pub struct Comparison {
    /// `None` if the user would not have it run.
    pub in_place: Option<Check>,
    pub in_sandbox: Check,
    pub sandbox: &'static str,
    /// What the sandbox lacked, where that may explain a failure.
    pub lacked: Vec<String>,
}

/// Runs the user's own command as the user would, with no sandbox.
pub fn run_in_place(command: &str, directory: &Path) -> Result<Check> {
    // A file rather than a pipe, which a build's daemon could hold open.
    let (mut file, started) = (tempfile::tempfile()?, Instant::now());
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", command]).current_dir(directory).env("PWD", directory).stdin(Stdio::null());
    let status = shell
        .stdout(file.try_clone()?)
        .stderr(file.try_clone()?)
        .status()
        .context("cannot start sh")?;
    let (length, mut output) = (file.metadata()?.len(), Vec::new());
    file.seek(std::io::SeekFrom::Start(length.saturating_sub(2 * OUTPUT_BYTES as u64)))?;
    file.read_to_end(&mut output)?;
    Ok(Check {
        command: command.into(),
        exit_code: status.code().unwrap_or(128),
        output: text::tail(&text::without_colours(&output), OUTPUT_BYTES),
        seconds: (started.elapsed().as_secs_f64() * 100.0).round() / 100.0,
        ..Check::default()
    })
}

impl Comparison {
    pub fn new(in_place: Option<Check>, rehearsed: Rehearsed) -> Self {
        let Rehearsed { check, sandbox, mut lacked, .. } = rehearsed;
        lacked.truncate(MOST_LACKS);
        Self { in_place, in_sandbox: check, sandbox, lacked }
    }

    /// Whether a verdict from the sandbox would be the user's own.
    pub fn agrees(&self) -> bool {
        let passes_in_place = self.in_place.as_ref().is_none_or(Check::passed);
        passes_in_place == (self.in_sandbox.exit_code == 0)
            && self.in_sandbox.inconclusive.is_none()
    }

    pub fn show(&self, screen: &mut Screen) {
        screen.line(BOLD, one_line(&self.in_sandbox.command, 200));
        let in_sandbox = format!("in the sandbox ({})", self.sandbox);
        let runs = self.in_place.iter().map(|it| ("in your checkout", it));
        for (place, check) in runs.chain([(in_sandbox.as_str(), &self.in_sandbox)]) {
            let (style, mark) = if check.exit_code == 0 { (GOOD, '✓') } else { (BAD, '✗') };
            screen.put(style, format!("  {mark} ")).put(PLAIN, place);
            screen.line(
                DIM,
                format!(
                    "  exit {} in {:.1}s{}",
                    check.exit_code,
                    check.seconds,
                    render::after_setup(check)
                ),
            );
            render::failure_output(screen, check);
        }
        let passes_in_place = self.in_place.as_ref().map(Check::passed);
        match (passes_in_place, self.in_sandbox.exit_code == 0) {
            (Some(false), false) => screen.line(WARN, "  It fails in your checkout too, so a child is verified only if it makes it pass."),
            (Some(false), true) => screen.line(
                WARN,
                "  It fails only in your checkout, so it depends on something there that a clean copy lacks.",
            ),
            (Some(true), false) if self.lacked.is_empty() => screen.line(
                WARN,
                "  It fails only in the sandbox, and asked in vain for no file or host. It may need one of your variables: see `allow.env` and `project.env`.",
            ),
            (_, true) if !self.lacked.is_empty() => screen.line(WARN, "  It passes without these, but may skip tests that need them."),
            _ => screen,
        };
        for lack in &self.lacked {
            screen.line(WARN, format!("  The sandbox lacked {}.", reword(lack)));
        }
        if let Some(doubt) = &self.in_sandbox.inconclusive {
            screen.line(
                WARN,
                format!("  No child could be verified by it, since {}.", reword(doubt)),
            );
        }
    }
}
