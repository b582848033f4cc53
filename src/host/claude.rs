//! Claude Code as the caller.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};

use bstr::ByteSlice;
use serde_json::{Map, Value};

use crate::os::{self, files};

/// The row that holds a call reaches the disk up to a few hundred milliseconds after the call.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

/// A pending call is near the end of its transcript.
const TAIL_BYTES: u64 = 16 << 20;

pub fn directory() -> PathBuf {
    os::variable("CLAUDE_CONFIG_DIR").map_or_else(|| files::user_home().join(".claude"), Into::into)
}

pub fn state_file() -> PathBuf {
    os::variable("CLAUDE_CONFIG_DIR")
        .map_or_else(files::user_home, PathBuf::from)
        .join(".claude.json")
}

#[derive(Clone, Debug)]
pub struct Call {
    tool_use_id: String,
}

impl Call {
    pub fn read(meta: &Map<String, Value>) -> Option<Self> {
        Some(Self { tool_use_id: meta.get("claudecode/toolUseId")?.as_str()?.to_owned() })
    }

    /// The transcript is asked first, since a native subagent may be in a worktree of its own.
    pub fn directory(&self) -> Option<PathBuf> {
        let row = self.locate().map_or_else(session_record, |(_, row)| row);
        row["cwd"].as_str().map(PathBuf::from)
    }

    /// The transcript that holds this very call, and the call's row.
    fn locate(&self) -> Option<(PathBuf, Value)> {
        let deadline = Instant::now() + FLUSH_WAIT;
        let mut searched_until = None;
        loop {
            let started = SystemTime::now();
            let mut candidates = transcripts();
            candidates.retain(|(modified, _)| searched_until.is_none_or(|time| *modified >= time));
            candidates.sort_by_key(|(modified, _)| std::cmp::Reverse(*modified));
            let mut newest = candidates.into_iter().take(32);
            let found = newest.find_map(|(_, path)| self.row_in(&path).map(|row| (path, row)));
            if found.is_some() || Instant::now() > deadline {
                return found;
            }
            searched_until = Some(started - Duration::from_secs(1));
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn row_in(&self, transcript: &Path) -> Option<Value> {
        let mut file = File::open(transcript).ok()?;
        file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(TAIL_BYTES))).ok()?;
        let lines = BufReader::new(file).split(b'\n').map_while(Result::ok);
        let mentions = lines.filter(|line| line.contains_str(&self.tool_use_id));
        mentions.filter_map(|line| serde_json::from_slice(&line).ok()).find(|row: &Value| {
            let mut blocks = row["message"]["content"].as_array().into_iter().flatten();
            row["type"] == "assistant"
                && blocks.any(|block| block["id"] == self.tool_use_id.as_str())
        })
    }
}

/// What the Claude Code process that started this server says of itself.
fn session_record() -> Value {
    let file = directory().join(format!("sessions/{}.json", std::os::unix::process::parent_id()));
    files::load(&file).ok().flatten().unwrap_or_default()
}

/// Every conversation and native subagent, with when it was last written.
fn transcripts() -> Vec<(SystemTime, PathBuf)> {
    let is_transcript = |path: &PathBuf| path.extension().is_some_and(|it| it == "jsonl");
    let entries =
        files::children(&directory().join("projects")).flat_map(|it| files::children(&it));
    let (sessions, others): (Vec<_>, Vec<_>) = entries.partition(is_transcript);
    let subagents =
        others.iter().flat_map(|it| files::children(&it.join("subagents"))).filter(is_transcript);
    let dated = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
    sessions.into_iter().chain(subagents).filter_map(dated).collect()
}
