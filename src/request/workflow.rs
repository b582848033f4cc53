//! The arguments of `run_workflow`. Doc comments here are what the calling model reads.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Fields of `spawn_agent`, checked once they are laid over the base.
pub type Fields = Map<String, Value>;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct WorkflowArgs {
    pub pattern: Pattern,
    /// spawn_agent's arguments for the children that do the work: task, fork, inputs, checks and so on.
    pub agent: Fields,
    /// best_of: how many candidates. Default 3.
    #[schemars(range(min = 1, max = 16))]
    pub n: Option<usize>,
    /// best_of, in place of n: a candidate for each, overriding fields of agent.
    #[schemars(length(min = 1, max = 16))]
    pub variants: Option<Vec<Fields>>,
    /// best_of: end at the first verified candidate.
    pub stop_at_first: Option<bool>,
    /// best_of: a fresh child breaks ties from diffs and checks. {} or any of task, backend, model, limits.
    pub judge: Option<Fields>,
    /// retry: at most this many. Default 3.
    #[schemars(range(min = 1, max = 16))]
    pub attempts: Option<usize>,
    /// plan_*: any of task, backend, model, limits for the planner.
    pub planner: Option<Fields>,
    /// plan_build_evaluate: the same for the evaluator.
    pub evaluator: Option<Fields>,
    /// plan_build_evaluate: at most this many. Default 3.
    #[schemars(range(min = 1, max = 16))]
    pub rounds: Option<usize>,
    /// search (required): a command whose last line is a number; higher is better.
    pub score: Option<String>,
    /// search: children at each level. Default 3.
    #[schemars(range(min = 1, max = 8))]
    pub width: Option<usize>,
    /// search: levels. Default 2.
    #[schemars(range(min = 1, max = 8))]
    pub depth: Option<usize>,
    /// search: how many of the best are forked. Default: half of width.
    #[schemars(range(min = 1, max = 8))]
    pub keep: Option<usize>,
    /// For the run as a whole.
    #[serde(default)]
    pub limits: RunLimits,
    /// A label.
    #[schemars(length(max = 100))]
    pub name: Option<String>,
    /// A repeat with the same key returns the same run.
    #[schemars(length(max = 200))]
    pub key: Option<String>,
    /// Seconds to wait for the end. Default 0.
    #[schemars(range(min = 0))]
    pub wait: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pattern {
    BestOf,
    Retry,
    PlanExecute,
    PlanBuildEvaluate,
    Search,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RunLimits {
    /// Default 7200.
    #[schemars(range(min = 1))]
    pub seconds: Option<u32>,
    #[schemars(range(min = 1))]
    pub turns: Option<u32>,
    #[schemars(range(min = 1))]
    pub tokens: Option<u64>,
    #[schemars(range(min = 0))]
    pub usd: Option<f64>,
}
