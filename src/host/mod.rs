//! Who is calling: its conversation, directory, model and rights.

pub mod claude;
pub mod codex;
mod conversation;
mod patterns;
mod rights;
pub mod servers;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde_json::{Map, Value};

pub use conversation::{Conversation, Said};
pub use rights::Rights;

use crate::backend::BackendKind;
use crate::git::Repository;

#[derive(Clone, Debug)]
pub enum Caller {
    Claude(claude::Call),
    Codex(codex::Call),
    /// Any other client, such as Inspector.
    Unknown,
}

/// A model and how hard it thinks.
#[derive(Clone, Debug, Default)]
pub struct Mind {
    pub model: Option<String>,
    pub effort: Option<String>,
}

impl Caller {
    /// Tells the host from the `_meta` of its tool call.
    pub fn identify(meta: &Map<String, Value>) -> Self {
        let claude = claude::Call::read(meta).map(Self::Claude);
        claude.or_else(|| codex::Call::read(meta).map(Self::Codex)).unwrap_or(Self::Unknown)
    }

    pub fn own_backend(&self) -> Option<BackendKind> {
        match self {
            Self::Claude(_) => Some(BackendKind::Claude),
            Self::Codex(_) => Some(BackendKind::Codex),
            Self::Unknown => None,
        }
    }

    /// What its spend is counted under, if that outlasts one server.
    pub fn account(&self) -> Option<String> {
        match self {
            Self::Claude(_) => claude::session_id(),
            Self::Codex(call) => Some(call.session_id.clone()),
            Self::Unknown => None,
        }
    }

    /// As far as it can be told without waiting for the transcript.
    pub fn mind(&self) -> Mind {
        match self {
            Self::Claude(_) => claude::latest_mind(),
            Self::Codex(call) => call.mind.clone(),
            Self::Unknown => Mind::default(),
        }
    }

    /// How long a call may take before the host gives up on it or moves it to the background.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Claude(_) => 110,
            Self::Codex(_) => 240,
            Self::Unknown => 50,
        })
    }

    /// Where the caller is now. It may have left the directory that the server started in.
    pub fn directory(&self) -> Option<PathBuf> {
        match self {
            Self::Claude(call) => call.directory(),
            Self::Codex(call) => call.directory(),
            Self::Unknown => None,
        }
    }

    /// The conversation up to this very call. `None` if it is not on disk.
    pub fn conversation(&self, scratch: &Path) -> Result<Option<Conversation>> {
        match self {
            Self::Claude(call) => call.conversation(),
            Self::Codex(call) => call.conversation(scratch),
            Self::Unknown => Ok(None),
        }
    }

    /// `project` is where the host was started.
    pub fn rights(&self, project: &Path, repository: &Repository) -> Result<Rights> {
        match self {
            Self::Claude(_) => claude::rights(project, repository),
            Self::Codex(call) => Ok(call.rights(&repository.root)),
            Self::Unknown => Ok(Rights::default()),
        }
    }

    pub fn is_planning(&self) -> bool {
        matches!(self, Self::Claude(call) if call.is_planning())
    }
}

/// The hosts' own files, which no child may read.
pub fn directories() -> [PathBuf; 3] {
    [claude::directory(), claude::state_file(), codex::directory()]
}

fn text_of(value: &Value) -> Option<String> {
    value.as_str().map(str::to_owned)
}
