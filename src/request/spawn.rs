//! The arguments of `spawn_agent`. Doc comments here are what the calling model reads.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SpawnArgs {
    /// What to do. For the shell backend, a sh script.
    pub task: String,
    /// Your conversation: fresh gives none, partial a slice, full all of it.
    pub fork: Fork,
    /// The whitelist. The child can read nothing else.
    pub inputs: Inputs,
    /// Globs it may change or create; [] is read-only. Default: inputs.files.
    pub write: Option<Vec<String>>,
    /// Shell commands run on the result, in your directory, for the verdict. Default: the project's.
    pub checks: Option<Vec<String>>,
    /// JSON Schema for the child's result.
    pub output_schema: Option<Map<String, Value>>,
    /// explore, plan, general, reviewer, researcher, designer, or an agent file's name.
    pub role: Option<String>,
    /// claude, codex, shell or a configured one. Default: your own.
    pub backend: Option<String>,
    pub model: Option<String>,
    /// Start from this ended child's result, and fork its conversation instead.
    pub from: Option<String>,
    #[serde(default)]
    pub limits: Limits,
    /// A label.
    #[schemars(length(max = 100))]
    pub name: Option<String>,
    /// Children of one team can message each other, and share a directory.
    #[schemars(length(max = 60))]
    pub team: Option<String>,
    /// A repeat with the same key returns the same child.
    #[schemars(length(max = 200))]
    pub key: Option<String>,
    /// Another repository or worktree.
    pub repo: Option<String>,
    /// Seconds to wait for the end. Default 0.
    #[schemars(range(min = 0))]
    pub wait: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Fork {
    Fresh,
    Partial,
    Full,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Inputs {
    /// Globs from the repository root. ["**"] is all, [] none, "!x" excludes.
    pub files: Vec<String>,
    /// Named texts.
    #[serde(default)]
    pub notes: BTreeMap<String, String>,
    /// A revision: changes from its merge base, uncommitted ones included.
    pub diff: Option<String>,
    /// Run first on the whole tree; the child gets the output.
    #[serde(default)]
    pub commands: Vec<String>,
    /// Ended children whose results, diffs and checks it gets.
    #[serde(default)]
    pub agents: Vec<String>,
    /// Git-ignored paths to bring, such as .env.
    #[serde(default)]
    pub ignored: Vec<String>,
    /// Variable names, of those that the settings allow.
    #[serde(default)]
    pub env: Vec<String>,
    /// Hosts, of those that the settings allow.
    #[serde(default)]
    pub network: Vec<String>,
    /// MCP servers, of those that the settings allow.
    #[serde(default)]
    pub mcp: Vec<String>,
    #[serde(default)]
    pub inherit: Vec<Inherit>,
    /// For partial: the last N user turns.
    #[schemars(range(min = 1))]
    pub turns: Option<u32>,
    /// For partial, in place of turns.
    #[serde(default)]
    pub messages: Vec<Utterance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Inherit {
    History,
    Memory,
    Skills,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Utterance {
    pub role: Speaker,
    pub text: String,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Speaker {
    User,
    Assistant,
}

/// More inputs, as in spawn_agent.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct MoreInputs {
    pub files: Vec<String>,
    pub notes: BTreeMap<String, String>,
    pub diff: Option<String>,
    pub commands: Vec<String>,
    pub agents: Vec<String>,
}

impl MoreInputs {
    pub fn is_empty(&self) -> bool {
        let Self { files, notes, diff, commands, agents } = self;
        [files, commands, agents].iter().all(|it| it.is_empty())
            && notes.is_empty()
            && diff.is_none()
    }
}

impl From<MoreInputs> for Inputs {
    fn from(MoreInputs { files, notes, diff, commands, agents }: MoreInputs) -> Self {
        Self { files, notes, diff, commands, agents, ..Self::default() }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Default 1800.
    #[schemars(range(min = 1))]
    pub seconds: Option<u32>,
    /// Model requests.
    #[schemars(range(min = 1))]
    pub turns: Option<u32>,
    #[schemars(range(min = 1))]
    pub tokens: Option<u64>,
    #[schemars(range(min = 0))]
    pub usd: Option<f64>,
    /// Extra turns after a failed check. Default 0.
    pub repairs: Option<u32>,
    /// For each check. Default 600.
    #[schemars(range(min = 1))]
    pub check_seconds: Option<u32>,
}
