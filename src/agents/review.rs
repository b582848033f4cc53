//! The request for an independent review of the current branch.

use anyhow::Result;
use serde_json::{Value, json};

use super::Agents;

/// Commit messages would serve better, but they are the author's own account.
const USUAL_REQUIREMENTS: &str = "None were stated. The change must be correct, must not break \
    existing behaviour or weaken security, and must leave nothing half done.";

/// Whatever is left out takes its usual value.
#[derive(Default)]
pub struct Review {
    pub base: Option<String>,
    pub requirements: Option<String>,
    pub files: Vec<String>,
    pub commands: Vec<String>,
}

impl Agents {
    /// The arguments of the `spawn_agent` call that makes `review`.
    pub fn review_request(&self, mut review: Review) -> Result<Value> {
        if review.files.iter().all(|glob| glob.starts_with('!')) {
            review.files.insert(0, "**".into());
        }
        let base = review.base.map_or_else(|| self.trunk().map(str::to_owned), Ok)?;
        let requirements = review.requirements.as_deref().unwrap_or(USUAL_REQUIREMENTS);
        Ok(json!({
            "task": "Review this change against the requirements.",
            "fork": "fresh",
            "role": "reviewer",
            "inputs": {
                "files": review.files,
                "diff": base,
                "notes": { "requirements": requirements },
                "commands": review.commands,
            },
        }))
    }
}
