//! What the tools return.

use std::ops::Add;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Fork;
use super::workflow::Pattern;

/// What a reply's JSON may take of the 32 KB that one call returns.
pub const REPLY_BYTES: usize = 30_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Queued,
    Running,
    Checking,
    Done,
    Failed,
    Cancelled,
}

impl Status {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Done | Self::Failed | Self::Cancelled)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    Cancelled,
    Timeout,
    Budget,
    Auth,
    RateLimited,
    BackendError,
    InvalidResult,
    Crashed,
    Abandoned,
    SetupFailed,
    CaptureFailed,
    Rejected,
    Conflict,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Verified,
    Refuted,
    Unchecked,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// Not counting those read from the cache.
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub output_tokens: u64,
    /// Model requests.
    pub turns: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens
            .saturating_add(self.cached_input_tokens)
            .saturating_add(self.output_tokens)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            cached_input_tokens: self.cached_input_tokens.saturating_add(other.cached_input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            turns: self.turns.saturating_add(other.turns),
            usd: self.usd.into_iter().chain(other.usd).reduce(Add::add),
        }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Card {
    pub id: String,
    pub name: Option<String>,
    pub fork: Fork,
    pub backend: String,
    /// Present for a run.
    pub pattern: Option<Pattern>,
    pub team: Option<String>,
    pub status: Status,
    pub reason: Option<Reason>,
    /// What went wrong and what to do, or what the child is waiting for.
    pub detail: Option<String>,
    pub verdict: Option<Verdict>,
    /// Why the verdict is not `verified`.
    pub cause: Option<String>,
    /// The start of the child's own account: a claim, not an observation.
    pub summary: Option<String>,
    /// The working tree that was snapshotted, and that a merge writes to.
    pub repo: Option<String>,
    pub changed: usize,
    pub violations: usize,
    pub usage: Option<Usage>,
    /// Messages that the child will get when its turn ends.
    pub queued_messages: Option<usize>,
    /// What the child is waiting to hear from you. Answer with message_agent.
    pub question: Option<String>,
    /// Everyone in its team is waiting.
    pub stalled: Option<bool>,
    /// On a spawn: running siblings that may write the same files.
    pub overlaps: Option<Vec<String>>,
    pub collected: bool,
    pub merged: bool,
}

#[derive(Serialize, JsonSchema)]
pub struct Awaited {
    pub timed_out: bool,
    pub agents: Vec<Card>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Cards {
    pub agents: Vec<Card>,
    pub next_cursor: Option<String>,
}

/// Without `part`: the card and the evidence. With it: `text` and `next_cursor`.
#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
pub struct Collected {
    #[serde(flatten)]
    pub overview: Option<Overview>,
    pub text: Option<String>,
    pub next_cursor: Option<String>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Overview {
    #[serde(flatten)]
    pub card: Card,
    pub claimed: Claimed,
    pub observed: Observed,
    /// For a run: its children, in the order in which they started.
    pub children: Option<Vec<Compared>>,
    pub context: Context,
    pub snapshot: String,
    pub commit: Option<String>,
    /// What was cut to fit, and the part that has it in full.
    pub cut: Option<Vec<String>>,
}

/// One child of a run, as observed.
#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Compared {
    pub id: String,
    pub step: String,
    /// Its result is, or is part of, the run's.
    pub chosen: Option<bool>,
    pub backend: String,
    pub status: Status,
    pub verdict: Option<Verdict>,
    pub cause: Option<String>,
    pub score: Option<f64>,
    pub checks_passed: usize,
    /// Files.
    pub changed: usize,
    /// Lines.
    pub added: u64,
    pub removed: u64,
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
}

/// What the child said.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Claimed {
    pub summary: String,
    /// Valid under `output_schema`.
    pub result: Option<Value>,
}

/// What Offshoot saw for itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Observed {
    pub changes: Vec<Change>,
    /// For a child started `from` another: the changes that it started with, which a merge also brings.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<Change>,
    pub violations: Vec<Violation>,
    /// New git-ignored files: kept as evidence, never merged.
    pub ignored: Vec<String>,
    pub checks: Vec<Check>,
    /// What the child tried to reach in vain, each with the setting that would allow it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_hosts: Vec<RefusedHost>,
    /// Locations in a review's findings that do not exist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_locations: Vec<String>,
    pub usage: Usage,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Change {
    pub path: String,
    pub change: ChangeKind,
    /// The path before a rename.
    pub from: Option<String>,
    /// Lines; absent for a binary file.
    pub added: Option<u64>,
    pub removed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChangeKind {
    Added,
    Modified,
    Deleted,
    Renamed,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Violation {
    pub path: String,
    pub change: ChangeKind,
    pub why: String,
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Check {
    pub command: String,
    /// Where it ran, from the repository root.
    pub directory: Option<String>,
    /// The project's setup, if that ran first.
    pub setup: Option<String>,
    /// Then the exit code and the output are the setup's, and the command did not run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub setup_failed: bool,
    /// 124 after a time-out.
    pub exit_code: i32,
    /// The useful part; `part: checks` has it all.
    pub output: String,
    pub seconds: f64,
    /// For a failed check: whether it fails without the child's changes too.
    pub failed_on_snapshot: Option<bool>,
    /// Why this run says nothing about the result.
    pub inconclusive: Option<String>,
    /// For a failed check: what the sandbox withheld from it, not shown to be the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub refused_hosts: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RefusedHost {
    pub host: String,
    pub remedy: String,
}

impl From<&String> for RefusedHost {
    fn from(host: &String) -> Self {
        let remedy = "add it to `allow.network` in Offshoot's settings and to `inputs.network`";
        Self { host: host.clone(), remedy: remedy.into() }
    }
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Context {
    pub fidelity: Fidelity,
    /// For a native full fork: whether it repeats its parent's prompt prefix.
    pub prefix_kept: Option<bool>,
    pub note: Option<String>,
    pub role: Option<String>,
    pub sandbox: String,
    /// The caller's directory, from the repository root.
    pub directory: String,
    /// The child whose result this one started from. A merge brings both.
    pub from: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fidelity {
    #[default]
    None,
    Native,
    Rendered,
}

#[serde_with::skip_serializing_none]
#[derive(Default, Serialize, JsonSchema)]
pub struct Merge {
    /// Whether the parent's tree now holds the changes (or, with `undo`, no longer does).
    pub merged: bool,
    /// In a dry run: whether the same call would merge.
    pub would_merge: Option<bool>,
    pub detail: Option<String>,
    pub repo: String,
    pub files: Vec<String>,
    pub conflicts: Vec<Conflict>,
    pub checks: Vec<Check>,
    /// What was cut to fit.
    pub cut: Option<Vec<String>>,
}

#[serde_with::skip_serializing_none]
#[derive(Serialize, JsonSchema)]
pub struct Conflict {
    pub path: String,
    /// The child whose change could not be applied.
    pub id: Option<String>,
    pub why: String,
    pub hunks: Option<String>,
}
