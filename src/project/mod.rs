//! A project's own defaults: `[project]` in its `.offshoot/config.toml`.
//!
//! The file comes with a clone, so it is not trusted. Its commands run only in the sandbox, and its
//! list of ignored paths counts only once the user has approved that very list.

mod discovery;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use discovery::{find_tests, worktree_includes};

use crate::git::Repository;
use crate::os::files;
use crate::settings;
use crate::store::Home;

/// The table as it is written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Defaults {
    /// For a writing child whose call names none. They run at the root.
    pub checks: Vec<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub setup: Vec<String>,
    pub ignored: Vec<String>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
}

/// What of the defaults applies to one child.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Project {
    /// The child's checks are the project's, not the call's.
    pub gave_checks: bool,
    pub setup: Vec<String>,
    /// The approved paths that exist.
    pub ignored: Vec<String>,
    /// The paths that would be lent, if the list were approved.
    pub unapproved: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub fn settings_file(root: &Path) -> PathBuf {
    root.join(".offshoot/config.toml")
}

pub fn is_approved(home: &Home, repository: &Repository, ignored: &[String]) -> Result<bool> {
    let approved: Vec<String> = files::load(&approval(home, repository))?.unwrap_or_default();
    Ok(ignored.is_empty() || approved == ignored)
}

pub fn approve(home: &Home, repository: &Repository, ignored: &[String]) -> Result<()> {
    files::save(&approval(home, repository), &ignored)
}

/// Linked worktrees share one.
fn approval(home: &Home, repository: &Repository) -> PathBuf {
    home.approval(repository.common_dir.as_os_str().as_encoded_bytes())
}

impl Defaults {
    /// The defaults in the user's tree.
    pub fn load(root: &Path) -> Result<Self> {
        Ok(settings::Settings::of_repository(root)?.project.unwrap_or_default())
    }
}

fn one_or_more<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    let commands = match toml::Value::deserialize(from)? {
        toml::Value::String(one) => Ok(vec![one]),
        other => other.try_into(),
    };
    commands.map_err(|_| serde::de::Error::custom("expected a command, or a list of commands"))
}

/// People write numbers and booleans without quotes.
fn variables<'de, D: serde::Deserializer<'de>>(
    from: D,
) -> Result<BTreeMap<String, String>, D::Error> {
    use toml::Value::{Boolean, Integer, String as Text};
    let literal = |(name, value): (String, toml::Value)| {
        let is_name = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
            && name.starts_with(|it: char| !it.is_ascii_digit());
        match value {
            _ if !is_name => Err(format!("{name:?} is not a variable's name")),
            _ if name.starts_with("OFFSHOOT") => Err(format!("{name} is Offshoot's own")),
            Text(text) if !text.contains('\0') => Ok((name, text)),
            Integer(_) | Boolean(_) => Ok((name, value.to_string())),
            _ => Err(format!("the value of {name} must be a text in quotes")),
        }
    };
    let stated = BTreeMap::<String, toml::Value>::deserialize(from)?;
    stated.into_iter().map(literal).collect::<Result<_, _>>().map_err(serde::de::Error::custom)
}
