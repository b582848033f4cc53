//! The arguments of the tools that follow a spawn.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::MoreInputs;
use super::replies::Status;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitArgs {
    #[schemars(length(min = 1, max = 100))]
    pub ids: Vec<String>,
    /// Default all.
    pub until: Option<Until>,
    /// Seconds. Default: just under your own limit.
    #[schemars(range(min = 0))]
    pub timeout: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Until {
    All,
    Any,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CollectArgs {
    pub id: String,
    /// One part in full, a page at a time. Omit for the overview.
    pub part: Option<Part>,
    /// Only this file or glob of diff or violations; one input by name.
    pub path: Option<String>,
    /// Only lines holding this text, each with a cursor to read on from.
    pub search: Option<String>,
    pub cursor: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Part {
    Diff,
    Violations,
    Result,
    Checks,
    Inputs,
    Commands,
    Transcript,
    Messages,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MergeArgs {
    /// Merged in this order, all or none.
    #[schemars(length(min = 1, max = 100))]
    pub ids: Vec<String>,
    /// Merge and check, but write nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Merge despite a status, verdict or failed check. Never despite a conflict.
    #[serde(default)]
    pub force: bool,
    /// Take these children's merges back out.
    #[serde(default)]
    pub undo: bool,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageArgs {
    pub id: String,
    pub text: String,
    pub inputs: Option<MoreInputs>,
    /// Move an ended child onto your current tree, to resolve a conflict.
    #[serde(default)]
    pub rebase: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelArgs {
    #[schemars(length(min = 1, max = 100))]
    pub ids: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListArgs {
    pub status: Option<Status>,
    pub name: Option<String>,
    pub team: Option<String>,
    /// This run's children, which are otherwise left out.
    pub run: Option<String>,
    /// Only children that are running, uncollected or have unmerged changes.
    #[serde(default)]
    pub pending: bool,
    pub repo: Option<String>,
    pub cursor: Option<String>,
}
