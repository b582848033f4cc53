//! The task as a `sh` script. Its standard output is its account of itself.

use std::collections::VecDeque;

use super::{Dialogue, Effects, Stage};
use crate::evidence::Entry;
use crate::request::replies::Reason;
use crate::sandbox::Launch;
use crate::store::Failure;

pub const PROGRAM: &str = "/bin/sh";

/// Kept of each end of the output. The transcript keeps more.
const KEPT_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Script {
    reads_prompt: bool,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    cut: bool,
}

pub fn prepare(stage: &Stage) -> (Launch, Box<dyn Dialogue>) {
    let launch = Launch::new(PROGRAM.as_ref(), [stage.script.to_string_lossy()]);
    (launch.with_inner_variables(stage.variables), Box::new(Script::default()))
}

impl Script {
    /// A command that takes its prompt on standard input, and is otherwise read like a script.
    pub fn prompted() -> Self {
        Self { reads_prompt: true, ..Self::default() }
    }
}

impl Dialogue for Script {
    fn say(&mut self, text: &str, effects: &mut Effects) {
        if self.reads_prompt {
            effects.input.extend(text.as_bytes());
        }
    }

    fn hear(&mut self, lines: &[u8], effects: &mut Effects) {
        for piece in
            String::from_utf8_lossy(lines).split_inclusive('\n').collect::<Vec<_>>().chunks(200)
        {
            effects.record(Entry::Text { text: piece.concat() });
        }
        let (start, rest) = lines.split_at(lines.len().min(KEPT_BYTES - self.head.len()));
        self.head.extend(start);
        self.tail.extend(rest);
        let excess = self.tail.len().saturating_sub(KEPT_BYTES);
        self.cut |= self.tail.drain(..excess).len() > 0;
    }

    fn exited(&mut self, code: i32, stderr: &str) -> Result<String, Failure> {
        if code == 0 {
            return Ok(self.account());
        }
        let detail =
            format!("it exited with code {code}. {}", crate::text::tail(stderr.trim(), 500));
        Err(Failure::new(
            if code > 128 { Reason::Crashed } else { Reason::BackendError },
            detail.trim(),
        ))
    }

    fn account(&self) -> String {
        let mark = if self.cut { "\n[…cut; see `part: transcript`]\n" } else { "" };
        let (older, newer) = self.tail.as_slices();
        String::from_utf8_lossy(&[&self.head, mark.as_bytes(), older, newer].concat()).into_owned()
    }
}
