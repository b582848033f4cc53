//! Registering Offshoot with its hosts, taking that back, and checking that it all works.
//!
//! Each host lists the settings that it needs as data. Installing, uninstalling and `doctor` all
//! read that one list.

mod claude;
mod codex;
pub mod doctor;
pub mod document;
mod edit;
mod json;
mod toml;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::Serialize;

pub use edit::{Change, Direction, Edit};

use self::edit::{Content, Setting};
use crate::backend::BackendKind;
use crate::host;
use crate::store::Home;

/// The name that the server is registered under.
const NAME: &str = "offshoot";
/// Codex shows its model a skill's path and no description, so the name says what it is for.
const SKILL_NAME: &str = "delegate-with-offshoot";
const SKILL: &str = include_str!("../../skills/delegate-with-offshoot/SKILL.md");

/// Longer than a child's default limit and its checks, so that one call can wait for both.
const CALL_SECONDS: u32 = 3600;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Host {
    Claude,
    Codex,
}

pub enum Scope {
    User,
    /// Files in this working tree, to be committed and shared.
    Project(PathBuf),
}

/// What a host is told about the server.
pub struct Server {
    pub home: Home,
    /// The tools that change nothing of the user's, and so need no approval.
    pub harmless_tools: Vec<&'static str>,
}

impl Host {
    pub const ALL: [Self; 2] = [Self::Claude, Self::Codex];

    pub fn title(self) -> &'static str {
        match self {
            Self::Claude => "Claude Code",
            Self::Codex => "Codex",
        }
    }

    fn backend(self) -> BackendKind {
        match self {
            Self::Claude => BackendKind::Claude,
            Self::Codex => BackendKind::Codex,
        }
    }

    fn program(self) -> Option<PathBuf> {
        which::which(self.backend().to_string()).ok()
    }

    /// An editor's extension or a desktop app keeps settings without putting a program on PATH.
    pub fn is_present(self) -> bool {
        let directory = match self {
            Self::Claude => host::claude::directory(),
            Self::Codex => host::codex::directory(),
        };
        directory.is_dir() || self.program().is_some()
    }

    /// Whether the host has Offshoot as a plugin, beside which a registration would double the tools.
    pub fn has_plugin(self) -> Result<bool> {
        Ok(self == Self::Claude && claude::has_plugin()?)
    }

    /// The first edit is the one that registers the server.
    pub fn edits(self, scope: &Scope, server: &Server) -> Result<Vec<Edit>> {
        let command = scope.command()?;
        match self {
            Self::Claude => Ok(claude::edits(scope, &command, server)),
            Self::Codex => codex::edits(scope, &command, server),
        }
    }
}

impl Scope {
    /// A host started from a desktop may not have the user's PATH, but a shared file cannot name
    /// one machine's directories.
    fn command(&self) -> Result<String> {
        if let Self::Project(_) = self {
            return Ok(NAME.into());
        }
        let own = std::env::current_exe()?.canonicalize()?;
        // A package manager's link outlives the version that it points to.
        let link = which::which(NAME).ok().filter(|it| it.canonicalize().is_ok_and(|it| it == own));
        let path = std::path::absolute(link.unwrap_or(own))?;
        Ok(path.to_str().context("the path of this program is not UTF-8")?.to_owned())
    }
}

/// Lets every child and check reach the usual package registries.
pub fn registries(home: &Home) -> Edit {
    let setting = Setting::including("always.network", ["registries"]);
    Edit { file: home.settings.clone(), content: Content::Settings(vec![setting]) }
}

fn skill(directory: &Path) -> Edit {
    let file = directory.join("skills").join(SKILL_NAME).join("SKILL.md");
    Edit { file, content: Content::Whole(SKILL) }
}
