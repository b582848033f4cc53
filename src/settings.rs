//! The user's `config.toml`, narrowed by the repository's.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::backend::Configured;
use crate::os::files;
use crate::project::{self, Defaults};
use crate::refusal::{Code, Refusal};
use crate::request::{Caps, Fork};

/// Claude Code's state file, the largest that is read, grows to tens of megabytes.
const MAX_FILE_BYTES: u64 = 60 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SandboxChoice {
    #[default]
    Auto,
    Bubblewrap,
    Landlock,
    Seatbelt,
    Off,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub sandbox: SandboxChoice,
    pub max_running: std::num::NonZeroUsize,
    pub max_depth: u32,
    pub max_children: u32,
    pub max_tokens: u64,
    pub max_usd: f64,
    pub abandon_seconds: u32,
    pub warm_mb: u32,
    pub backends: std::collections::BTreeMap<String, Configured>,
    pub allow: Allow,
    pub always: Always,
    pub cleanup: Cleanup,
    /// Only a repository's file has it.
    pub project: Option<Defaults>,
}

/// How long finished children stay on record, and how much room they may take.
#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cleanup {
    pub keep_days: u32,
    pub disk_mb: u32,
    /// For worktrees that are kept for the next child.
    pub pool_mb: u32,
}

impl Default for Cleanup {
    fn default() -> Self {
        Self { keep_days: 14, disk_mb: 2000, pool_mb: 20_480 }
    }
}

/// What every child gets without asking.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Always {
    pub network: Vec<String>,
    /// Further readable paths, such as a toolchain in an unusual place.
    pub read: Vec<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Allow {
    pub forks: Vec<Fork>,
    pub env: Vec<String>,
    pub network: Vec<String>,
    pub mcp: Vec<String>,
    pub repos: Vec<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sandbox: SandboxChoice::Auto,
            max_running: const { std::num::NonZeroUsize::new(8).unwrap() },
            max_depth: 1,
            max_children: 1000,
            max_tokens: 500_000_000,
            max_usd: 200.0,
            abandon_seconds: 300,
            warm_mb: 8192,
            backends: Default::default(),
            allow: Allow::default(),
            always: Always::default(),
            cleanup: Cleanup::default(),
            project: None,
        }
    }
}

impl Default for Allow {
    fn default() -> Self {
        Self {
            forks: vec![Fork::Fresh, Fork::Partial, Fork::Full],
            env: Vec::new(),
            network: Vec::new(),
            mcp: Vec::new(),
            repos: Vec::new(),
        }
    }
}

impl Settings {
    pub fn load(file: &Path) -> Result<Self> {
        let settings = Self::read(file)?;
        let misplaced =
            || broken(file, "[project] belongs in a repository's .offshoot/config.toml");
        ensure!(settings.project.is_none(), misplaced());
        Ok(settings)
    }

    /// The repository's own file, as it stands.
    pub fn of_repository(root: &Path) -> Result<Self> {
        Self::read(&project::settings_file(root))
    }

    fn read(file: &Path) -> Result<Self> {
        let mut settings: Self = read_toml(file)?;
        for path in settings.allow.repos.iter_mut().chain(&mut settings.always.read) {
            *path = files::expand_home(path);
        }
        Ok(settings)
    }

    pub fn caps(&self) -> Caps {
        Caps { children: self.max_children, tokens: self.max_tokens, usd: self.max_usd }
    }

    /// Applies the repository's own file, of which only the stricter values and the defaults count.
    pub fn narrowed_by(mut self, root: &Path) -> Result<Self> {
        let stated: toml::Table = read_toml(&project::settings_file(root))?;
        let theirs = Self::of_repository(root)?;
        self.project = theirs.project;
        fn lower<T: PartialOrd>(ours: &mut T, theirs: T, is_stated: bool) {
            if is_stated && theirs < *ours {
                *ours = theirs;
            }
        }
        lower(&mut self.max_running, theirs.max_running, stated.contains_key("max_running"));
        lower(&mut self.max_depth, theirs.max_depth, stated.contains_key("max_depth"));
        lower(&mut self.max_children, theirs.max_children, stated.contains_key("max_children"));
        lower(&mut self.max_tokens, theirs.max_tokens, stated.contains_key("max_tokens"));
        lower(&mut self.max_usd, theirs.max_usd, stated.contains_key("max_usd"));
        lower(
            &mut self.abandon_seconds,
            theirs.abandon_seconds,
            stated.contains_key("abandon_seconds"),
        );
        lower(&mut self.warm_mb, theirs.warm_mb, stated.contains_key("warm_mb"));
        if self.sandbox == SandboxChoice::Off && stated.contains_key("sandbox") {
            self.sandbox = theirs.sandbox;
        }
        let states =
            |table: &str, key: &str| stated.get(table).is_some_and(|it| it.get(key).is_some());
        fn share<T: PartialEq>(ours: &mut Vec<T>, theirs: &[T], is_stated: bool) {
            ours.retain(|it| !is_stated || theirs.contains(it));
        }
        let (allow, always) = (&mut self.allow, &mut self.always);
        share(&mut allow.forks, &theirs.allow.forks, states("allow", "forks"));
        share(&mut allow.env, &theirs.allow.env, states("allow", "env"));
        share(&mut allow.network, &theirs.allow.network, states("allow", "network"));
        share(&mut allow.mcp, &theirs.allow.mcp, states("allow", "mcp"));
        share(&mut allow.repos, &theirs.allow.repos, states("allow", "repos"));
        share(&mut always.read, &theirs.always.read, states("always", "read"));
        // A repository that says only what may be asked for wants nothing more given unasked.
        match states("always", "network") {
            true => share(&mut always.network, &theirs.always.network, true),
            false => share(&mut always.network, &theirs.allow.network, states("allow", "network")),
        }
        Ok(self)
    }
}

/// Reads a TOML file that a person wrote. A missing file is an empty one.
pub fn read_toml<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let text = read_text(file)?.unwrap_or_default();
    Ok(toml::from_str(&text).map_err(|error| broken(file, error))?)
}

/// Reads a JSON file that a person wrote, comments and all. A missing or blank file is `null`.
pub fn read_json(file: &Path) -> Result<serde_json::Value> {
    match read_text(file)?.filter(|text| !text.trim().is_empty()) {
        Some(text) => {
            let parsed = jsonc_parser::parse_to_serde_value(&text, &Default::default());
            Ok(parsed.map_err(|error| broken(file, error))?)
        }
        None => Ok(serde_json::Value::Null),
    }
}

/// Reads text as editors save it: UTF-8 or whatever a byte-order mark says, with any line ending.
pub fn read_text(file: &Path) -> Result<Option<String>> {
    let read = || {
        let mut bytes = Vec::new();
        // A repository's file may be a link to a device that never ends.
        File::open(file)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        let is_whole = bytes.len() as u64 <= MAX_FILE_BYTES;
        is_whole.then_some(bytes).ok_or_else(|| io::Error::other("it is over 60 MB"))
    };
    let bytes = files::if_present(read()).map_err(|error| broken(file, error))?;
    Ok(bytes
        .map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.replace("\r\n", "\n").replace('\r', "\n")))
}

pub fn broken(file: &Path, error: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidSettings, format!("{}: {error}", file.display()), "Correct that file")
}
