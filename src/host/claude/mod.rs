//! Claude Code as the caller.

mod rules;
pub(super) mod transcript;

use std::fs::File;
use std::io::{BufRead, BufReader, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::{Map, Value};

pub(super) use rules::rights;
pub use rules::split as split_rules;

use super::{Conversation, Mind, text_of};
use crate::os::{self, files};
use crate::text;

/// The row that holds a call reaches the disk up to a few hundred milliseconds after the call.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

/// By then a row that was on its way has come, so the call was written long before it was made.
const USUAL_FLUSH: Duration = Duration::from_millis(300);
/// How far a file's time may be behind the clock.
const TIME_SLACK: Duration = Duration::from_secs(2);

/// A pending call is near the end of its transcript, and that is among the latest written.
const TAIL_BYTES: u64 = 16 << 20;
const TRANSCRIPTS_SEARCHED: usize = 64;

pub fn directory() -> PathBuf {
    os::variable("CLAUDE_CONFIG_DIR").map_or_else(|| files::user_home().join(".claude"), Into::into)
}

pub fn state_file() -> PathBuf {
    os::variable("CLAUDE_CONFIG_DIR")
        .map_or_else(files::user_home, PathBuf::from)
        .join(".claude.json")
}

/// Where Claude Code keeps the conversations and memory of a directory.
pub fn project_directory(of: &Path) -> PathBuf {
    directory()
        .join("projects")
        .join(of.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-"))
}

#[derive(Clone, Debug)]
pub struct Call {
    tool_use_id: String,
    /// The transcript that holds this very call, and the call's row.
    place: OnceLock<Option<(PathBuf, Value)>>,
}

impl Call {
    pub fn read(meta: &Map<String, Value>) -> Option<Self> {
        Some(Self {
            tool_use_id: text_of(meta.get("claudecode/toolUseId")?)?,
            place: OnceLock::new(),
        })
    }

    /// The transcript is asked first, since a native subagent may be in a worktree of its own.
    pub fn directory(&self) -> Option<PathBuf> {
        // Where none is kept, the wait for its row would be in vain.
        let is_kept = match text_of(&session_record()["sessionId"]) {
            Some(id) => projects().any(|it| it.join(format!("{id}.jsonl")).exists()),
            None => projects().next().is_some(),
        };
        let row = is_kept
            .then(|| self.place())
            .flatten()
            .map_or_else(session_record, |(_, row)| row.clone());
        row["cwd"].as_str().map(PathBuf::from)
    }

    pub fn conversation(&self) -> Result<Option<Conversation>> {
        self.place().map_or(Ok(None), |(file, _)| transcript::read(file, Some(&self.tool_use_id)))
    }

    /// A subagent is in plan mode when its session is.
    pub fn is_planning(&self) -> bool {
        let file = self
            .place()
            .map(|(file, _)| transcript::session_of(file).unwrap_or_else(|| file.clone()));
        let stated =
            file.or_else(own_transcript).and_then(|file| transcript::ends_in_plan_mode(&file));
        stated.unwrap_or_else(|| option_values("--permission-mode") == ["plan"])
    }

    fn place(&self) -> Option<&(PathBuf, Value)> {
        self.place.get_or_init(|| self.search()).as_ref()
    }

    fn search(&self) -> Option<(PathBuf, Value)> {
        let (began, mut since, mut has_seen_old) = (Instant::now(), SystemTime::now(), false);
        // A fork of the session copies its rows, so the session's own file is asked first.
        let own = own_transcript();
        loop {
            let started = SystemTime::now();
            let takes_old = !has_seen_old && began.elapsed() > USUAL_FLUSH;
            let found = |path: PathBuf| self.row_in(&path).map(|row| (path, row));
            let found = own.clone().and_then(found).or_else(|| {
                let mut candidates = transcripts();
                candidates.retain(|(modified, _)| takes_old || *modified >= since - TIME_SLACK);
                candidates.sort_by_key(|(modified, _)| std::cmp::Reverse(*modified));
                candidates.into_iter().take(TRANSCRIPTS_SEARCHED).find_map(|(_, path)| found(path))
            });
            has_seen_old |= takes_old;
            if found.is_some() || has_seen_old && began.elapsed() > FLUSH_WAIT {
                return found;
            }
            since = started;
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    fn row_in(&self, transcript: &Path) -> Option<Value> {
        rows_near_end(transcript, TAIL_BYTES, &self.tool_use_id).find(|row| {
            let mut blocks = row["message"]["content"].as_array().into_iter().flatten();
            row["type"] == "assistant"
                && blocks.any(|block| block["id"] == self.tool_use_id.as_str())
        })
    }
}

/// The rows in the last `bytes` of a transcript that hold `needle`.
fn rows_near_end(transcript: &Path, bytes: u64, needle: &str) -> impl Iterator<Item = Value> {
    let tail = File::open(transcript).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        Ok(BufReader::with_capacity(1 << 16, file))
    });
    let lines = tail.into_iter().flat_map(|tail| tail.split(b'\n').map_while(Result::ok));
    lines.filter(move |line| line.contains_str(needle)).filter_map(|line| text::parse_json(&line))
}

/// What the Claude Code process that started this server says of itself.
fn session_record() -> Value {
    let file = directory().join(format!("sessions/{}.json", std::os::unix::process::parent_id()));
    files::load(&file).ok().flatten().unwrap_or_default()
}

/// The variable goes stale after `/clear`, so it is the second choice, and never used to fork.
pub(super) fn session_id() -> Option<String> {
    text_of(&session_record()["sessionId"]).or_else(|| os::variable("CLAUDE_CODE_SESSION_ID"))
}

fn own_transcript() -> Option<PathBuf> {
    let record = session_record();
    Some(
        project_directory(record["cwd"].as_str()?.as_ref())
            .join(format!("{}.jsonl", record["sessionId"].as_str()?)),
    )
}

pub(super) fn latest_mind() -> Mind {
    let rows = own_transcript()
        .and_then(|file| rows_near_end(&file, 1 << 19, "\"requestedModel\"").last());
    rows.as_ref().map_or_else(
        || Mind { model: option_values("--model").pop(), effort: None },
        transcript::mind_of,
    )
}

/// What follows each use of an option on the host's command line, where the system shows it.
fn option_values(option: &str) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{}/cmdline", std::os::unix::process::parent_id()))
        .unwrap_or_default();
    let (mut values, mut is_inside) = (Vec::new(), false);
    for word in line.to_str_lossy().split_terminator('\0') {
        if let Some(value) = word.strip_prefix(option).and_then(|rest| rest.strip_prefix('=')) {
            values.push(value.to_owned());
        } else if is_inside && !word.starts_with('-') {
            values.push(word.to_owned());
            // Only the lists of tools take several words.
            is_inside = option.starts_with("--disallowed");
            continue;
        }
        is_inside = word == option;
    }
    values
}

fn projects() -> impl Iterator<Item = PathBuf> {
    files::children(&directory().join("projects"))
}

/// Every conversation and native subagent, with when it was last written.
fn transcripts() -> Vec<(SystemTime, PathBuf)> {
    let is_transcript = |path: &PathBuf| path.extension().is_some_and(|it| it == "jsonl");
    let entries = projects().flat_map(|it| files::children(&it));
    let (sessions, others): (Vec<_>, Vec<_>) = entries.partition(is_transcript);
    let subagents =
        others.iter().flat_map(|it| files::children(&it.join("subagents"))).filter(is_transcript);
    let dated = |path: PathBuf| Some((path.metadata().ok()?.modified().ok()?, path));
    sessions.into_iter().chain(subagents).filter_map(dated).collect()
}
