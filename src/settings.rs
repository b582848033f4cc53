//! The user's `config.toml`, narrowed by the repository's.

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::backend::Configured;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::{Caps, Fork};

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
        let mut settings: Self = read_toml(file)?;
        for path in settings.allow.repos.iter_mut().chain(&mut settings.always.read) {
            *path = files::expand_home(path);
        }
        Ok(settings)
    }

    pub fn caps(&self) -> Caps {
        Caps { children: self.max_children, tokens: self.max_tokens, usd: self.max_usd }
    }

    /// Applies the repository's own file, of which only the stricter values count.
    pub fn narrowed_by(mut self, root: &Path) -> Result<Self> {
        let file = root.join(".offshoot/config.toml");
        let stated: toml::Table = read_toml(&file)?;
        let theirs = Self::load(&file)?;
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
        if self.sandbox == SandboxChoice::Off && stated.contains_key("sandbox") {
            self.sandbox = theirs.sandbox;
        }
        let silent_on = |key: &str| stated.get("allow").and_then(|allow| allow.get(key)).is_none();
        let (ours, theirs) = (&mut self.allow, theirs.allow);
        ours.forks.retain(|fork| theirs.forks.contains(fork));
        ours.env.retain(|name| silent_on("env") || theirs.env.contains(name));
        ours.network.retain(|host| silent_on("network") || theirs.network.contains(host));
        ours.mcp.retain(|server| silent_on("mcp") || theirs.mcp.contains(server));
        ours.repos.retain(|path| silent_on("repos") || theirs.repos.contains(path));
        self.always.network.retain(|host| silent_on("network") || theirs.network.contains(host));
        Ok(self)
    }
}

/// Reads a TOML file that a person wrote. A missing file is an empty one.
pub fn read_toml<T: DeserializeOwned>(file: &Path) -> Result<T> {
    let text = read_text(file)?.unwrap_or_default();
    Ok(toml::from_str(&text).map_err(|error| broken(file, error))?)
}

/// Reads a JSON file that a person wrote. A missing or blank file is `null`.
pub fn read_json(file: &Path) -> Result<serde_json::Value> {
    match read_text(file)?.filter(|text| !text.trim().is_empty()) {
        Some(text) => Ok(serde_json::from_str(&text).map_err(|error| broken(file, error))?),
        None => Ok(serde_json::Value::Null),
    }
}

/// Reads text as editors save it: UTF-8, or whatever a byte-order mark says.
pub fn read_text(file: &Path) -> Result<Option<String>> {
    let bytes = files::if_present(std::fs::read(file)).map_err(|error| broken(file, error))?;
    Ok(bytes.map(|bytes| encoding_rs::UTF_8.decode(&bytes).0.into_owned()))
}

pub fn broken(file: &Path, error: impl std::fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidSettings, format!("{}: {error}", file.display()), "Correct that file")
}
