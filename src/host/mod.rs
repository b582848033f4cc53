//! Who is calling.

pub mod claude;
pub mod codex;

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value};

use crate::backend::BackendKind;
use crate::git::Repository;

#[derive(Clone, Debug)]
pub enum Caller {
    Claude(claude::Call),
    Codex(codex::Call),
    /// Any other client, such as Inspector.
    Unknown,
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

    /// How long a call may take before the host gives up on it or moves it to the background.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(match self {
            Self::Claude(_) => 110,
            Self::Codex(_) => 240,
            Self::Unknown => 50,
        })
    }

    /// Where the caller is now, if it may have left the worktree that the server started in.
    pub fn directory(&self, start: &Repository) -> Option<PathBuf> {
        match self {
            _ if !start.has_linked_worktrees() => None,
            Self::Claude(call) => call.directory(),
            Self::Codex(call) => call.directory(),
            Self::Unknown => None,
        }
    }
}

/// The hosts' own files, which no child may read.
pub fn directories() -> [PathBuf; 3] {
    [claude::directory(), claude::state_file(), codex::directory()]
}
