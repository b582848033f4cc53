//! Everything that a supervisor needs to run one child. It holds no credential.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spawn::Limits;
use super::{Fork, Globs, Inherit};
use crate::backend::{BackendKind, Configured};
use crate::context::Heritage;
use crate::git::{Oid, Repository};
use crate::host::Rights;
use crate::project::Project;
use crate::refusal::{Code, Refusal};
use crate::role::Role;
use crate::sandbox::Confinement;
use crate::store::{AgentId, Spend};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub repository: Repository,
    /// The caller's directory, from the root.
    #[serde(default)]
    pub directory: PathBuf,
    #[serde(default)]
    pub project: Project,
    pub fork: Fork,
    pub backend: BackendKind,
    pub configured: Option<(String, Configured)>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub role: Option<Role>,
    pub heritage: Heritage,
    /// The caller's vendor, whose memory and skills `inherit` means.
    pub host: Option<BackendKind>,
    pub inherit: Vec<Inherit>,
    pub mcp: Vec<String>,
    /// The git-ignored paths that the caller named.
    pub ignored: Vec<String>,
    /// The largest dependency or build directory that comes unasked.
    pub warm_bytes: u64,
    pub rights: Rights,
    pub files: Globs,
    /// `None` follows `files`.
    pub write: Option<Globs>,
    pub checks: Vec<String>,
    pub output_schema: Option<Value>,
    pub budget: Budget,
    pub confinement: Confinement,
    pub from: Option<AgentId>,
    pub max_running: usize,
    pub max_depth: u32,
    pub caps: Caps,
    /// How long it may go on with no server that cares for it.
    pub abandon_after: Duration,
}

impl Plan {
    pub fn writable(&self) -> &Globs {
        self.write.as_ref().unwrap_or(&self.files)
    }

    /// The project's own checks are written for the root, wherever a call comes from.
    pub fn check_directory(&self) -> &Path {
        if self.project.gave_checks { Path::new("") } else { &self.directory }
    }

    /// Whether the child is given the snapshot's file at `path`.
    pub fn shows(&self, path: &[u8]) -> bool {
        self.files.matches(path) && self.rights.can_read(path)
    }

    /// One who judges work must not hear from its author, who is often the parent.
    pub fn has_channel(&self) -> bool {
        !self.role.as_ref().is_some_and(|role| role.reviews)
    }

    pub fn shows_in_diff(&self, path: &[u8]) -> bool {
        self.files.shows_in_diff(path) && self.rights.can_read(path)
    }
}

/// What all of one parent's children may use in a day.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Caps {
    pub children: u32,
    pub tokens: u64,
    pub usd: f64,
}

impl Caps {
    /// The cap on spend that leaves no room for another request.
    pub fn reached(&self, spend: &Spend) -> Option<&'static str> {
        let caps =
            [("max_tokens", spend.tokens >= self.tokens), ("max_usd", spend.usd >= self.usd)];
        caps.into_iter().find_map(|(name, is_reached)| is_reached.then_some(name))
    }

    /// Refuses a further run if there is no room for it. Returns the tokens that are left.
    pub fn admit(&self, spend: &Spend, new_children: u32) -> Result<u64> {
        let is_crowded = new_children > 0 && spend.children + new_children > self.children;
        if let Some(name) = is_crowded.then_some("max_children").or(self.reached(spend)) {
            let Spend { children, tokens, usd, .. } = spend;
            let problem = format!(
                "this parent has reached `{name}`: {children} children, {tokens} tokens and ${usd:.2} in 24 hours"
            );
            bail!(Refusal::new(
                Code::NotAllowed,
                problem,
                "Ask the user to raise it in Offshoot's settings"
            ));
        }
        Ok((self.tokens - spend.tokens).saturating_sub(spend.promised_tokens))
    }
}

/// The named inputs that come with a task or a message, checked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Given {
    /// Patterns that a message adds to the whitelist.
    pub files: Vec<String>,
    pub notes: BTreeMap<String, String>,
    /// The revision as the caller named it, and its merge base.
    pub diff: Option<(String, Oid)>,
    pub commands: Vec<String>,
    pub agents: Vec<AgentId>,
}

/// Limits on one run. A resumed child gets them anew; repairs share them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Budget {
    pub time: Duration,
    pub check_time: Duration,
    pub turns: Option<u32>,
    pub tokens: Option<u64>,
    pub usd: Option<f64>,
    pub repairs: u32,
}

impl Budget {
    /// Refuses a limit that `backend` cannot measure.
    pub fn new(limits: &Limits, backend: BackendKind) -> Result<Self> {
        for (name, asked, measurable) in [
            ("turns", limits.turns.is_some(), backend.is_agent()),
            ("tokens", limits.tokens.is_some(), backend.is_agent()),
            ("usd", limits.usd.is_some(), backend == BackendKind::Claude),
        ] {
            if asked && !measurable {
                let field = format!("limits.{name}");
                let problem = format!("the {backend} backend cannot measure `{field}`");
                let other = if backend.is_agent() { "tokens" } else { "seconds" };
                let remedy = format!("Use `limits.{other}`");
                bail!(Refusal::new(Code::Unsupported, problem, remedy).unset(&field));
            }
        }
        if limits.usd == Some(0.0) {
            bail!(Refusal::invalid("`limits.usd` is 0", "Allow some spend").set("limits.usd", 1));
        }
        let seconds =
            |asked: Option<u32>, usual| Duration::from_secs(asked.unwrap_or(usual).into());
        Ok(Self {
            time: seconds(limits.seconds, 1800),
            check_time: seconds(limits.check_seconds, 600),
            turns: limits.turns,
            tokens: limits.tokens,
            usd: limits.usd,
            repairs: limits.repairs.unwrap_or(0),
        })
    }
}
