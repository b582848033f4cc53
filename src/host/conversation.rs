//! A conversation in a CLI's own files, held as the places of its rows so that size costs no memory.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Mind, claude, codex};
use crate::backend::{BackendKind, Seed};
use crate::text;

/// One thing that happened, in no vendor's format. Hidden reasoning is never one.
pub enum Said {
    User(String),
    Assistant(String),
    Call { id: String, tool: String, input: String },
    Result { id: String, text: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowKind {
    /// What a user typed: the start of a turn.
    Prompt,
    /// A message, call or result within a turn.
    Exchange,
    /// Stands for everything before a compaction.
    Summary,
    /// What the host added: instructions, memory, its own bookkeeping.
    Context,
}

#[derive(Clone)]
pub(super) struct Row {
    pub kind: RowKind,
    pub file: usize,
    pub offset: u64,
    pub length: usize,
    /// A JSON pointer to the row within those bytes.
    pub within: &'static str,
}

pub struct Conversation {
    pub vendor: BackendKind,
    pub mind: Mind,
    /// The size of the last request, as the model counted it.
    pub reported_tokens: u64,
    /// Why a native fork cannot repeat the parent's prompt prefix.
    pub prefix_fault: Option<&'static str>,
    pub(super) files: Vec<File>,
    pub(super) rows: Vec<Row>,
    /// The call that it was cut at, if it was.
    pub(super) call: Option<String>,
    /// For Codex: each file's thread, its place under `CODEX_HOME` and how much of it counts.
    pub(super) rollouts: Vec<(String, std::path::PathBuf, u64)>,
    pub(super) is_slice: bool,
}

impl Conversation {
    pub(super) fn new(vendor: BackendKind, call: Option<&str>) -> Self {
        Self {
            vendor,
            mind: Mind::default(),
            reported_tokens: 0,
            prefix_fault: None,
            files: Vec::new(),
            rows: Vec::new(),
            call: call.map(str::to_owned),
            rollouts: Vec::new(),
            is_slice: false,
        }
    }

    /// A child's saved conversation. `place` is where its CLI kept it, from the child's home.
    pub fn of_child(vendor: BackendKind, file: &Path, place: &Path) -> Result<Option<Self>> {
        match vendor {
            BackendKind::Claude => claude::transcript::read(file, None),
            _ => codex::rollout::read_saved(file, place),
        }
    }

    /// Keeps the last `count` user turns, without the host's own additions. Returns how many
    /// there were, which is fewer in a short or compacted conversation.
    pub fn keep_last_turns(&mut self, count: usize) -> usize {
        let prompts = self.rows.iter().enumerate().filter(|(_, row)| row.kind == RowKind::Prompt);
        let starts: Vec<_> = prompts.map(|(position, _)| position).rev().take(count).collect();
        self.rows.drain(..starts.last().copied().unwrap_or(0));
        self.rows.retain(|row| matches!(row.kind, RowKind::Prompt | RowKind::Exchange));
        (self.is_slice, self.reported_tokens) = (true, 0);
        starts.len()
    }

    pub(super) fn value(&self, row: &Row) -> Result<Value> {
        let mut line = vec![0; row.length];
        self.files[row.file].read_exact_at(&mut line, row.offset)?;
        let mut line = text::parse_json(&line).context("the transcript changed as it was read")?;
        Ok(line.pointer_mut(row.within).map(Value::take).unwrap_or_default())
    }

    fn each(&self, mut visit: impl FnMut(Said) -> Result<()>) -> Result<()> {
        for row in self.rows.iter().filter(|row| row.kind != RowKind::Context) {
            let read = if self.vendor == BackendKind::Claude {
                claude::transcript::said
            } else {
                codex::rollout::said
            };
            read(&self.value(row)?).into_iter().try_for_each(&mut visit)?;
        }
        Ok(())
    }

    /// The ids of the calls that have their results.
    pub(super) fn answered_calls(&self) -> Result<HashSet<String>> {
        let (mut made, mut answered) = (HashSet::new(), HashSet::new());
        self.each(|said| {
            match said {
                Said::Call { id, .. } => drop(made.insert(id)),
                Said::Result { id, .. } => answered.extend(made.take(&id)),
                _ => {}
            }
            Ok(())
        })?;
        Ok(answered)
    }

    /// Visits what was said, leaving out any call or result that lacks the other.
    pub fn walk(&self, mut visit: impl FnMut(Said) -> Result<()>) -> Result<()> {
        let answered = self.answered_calls()?;
        self.each(|said| match &said {
            Said::Call { id, .. } | Said::Result { id, .. } if !answered.contains(id) => Ok(()),
            _ => visit(said),
        })
    }

    /// About how many tokens its first request would take.
    pub fn estimate(&self) -> Result<u64> {
        let mut bytes = 0;
        self.each(|said| {
            let (Said::User(text)
            | Said::Assistant(text)
            | Said::Call { input: text, .. }
            | Said::Result { text, .. }) = said;
            bytes += text.len() as u64;
            Ok(())
        })?;
        Ok(self.reported_tokens.max(bytes / 4))
    }

    /// Writes it for its own CLI into `home`, a directory that is laid over the child's home.
    pub fn write_native(&self, home: &Path) -> Result<Seed> {
        match self.vendor {
            BackendKind::Claude => claude::transcript::write(self, home),
            _ => codex::rollout::write(self, home),
        }
    }
}

/// Calls `visit` with the offset and bytes of each line, until it returns false.
pub(super) fn scan_lines(
    file: &File,
    mut visit: impl FnMut(u64, &[u8]) -> Result<bool>,
) -> Result<()> {
    let (mut reader, mut line, mut offset) =
        (BufReader::with_capacity(1 << 18, file), Vec::new(), 0);
    while reader.read_until(b'\n', &mut line)? > 0 && visit(offset, &line)? {
        offset += line.len() as u64;
        line.clear();
    }
    Ok(())
}

/// The text of a string or of a list of content blocks.
pub(super) fn flatten(content: &Value) -> String {
    let block = |block: &Value| match (block["text"].as_str(), block["type"].as_str()) {
        (Some(text), _) => Some(text.to_owned()),
        (_, Some(kind)) if kind.contains("image") || kind == "document" => {
            Some(format!("[{kind} not shown]"))
        }
        _ => None,
    };
    match content {
        Value::Array(blocks) => blocks.iter().filter_map(block).collect::<Vec<_>>().join("\n"),
        other => other.as_str().unwrap_or_default().to_owned(),
    }
}
