//! What Offshoot wants in one file, and how the file changes to have it or be rid of it.

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use serde::Serialize;
use serde_json::{Value, json};

use super::document::{self, Document};
use crate::os::files;
use crate::settings::broken;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Install,
    Uninstall,
}

pub struct Edit {
    pub(super) file: PathBuf,
    pub(super) content: Content,
}

pub(super) enum Content {
    /// A file that is Offshoot's alone.
    Whole(&'static str),
    /// A table that is Offshoot's alone, by its dotted key.
    Table(&'static str, Vec<Setting>),
    /// Settings among the user's own.
    Settings(Vec<Setting>),
}

pub(super) struct Setting {
    key: &'static str,
    want: Want,
}

enum Want {
    Exactly(Value),
    /// The user's own value stands.
    ByDefault(Value),
    /// A list, to which the user may have added.
    StartingWith(&'static str),
    Including(Vec<String>),
}

impl Setting {
    pub fn exactly(key: &'static str, value: impl Into<Value>) -> Self {
        Self { key, want: Want::Exactly(value.into()) }
    }

    pub fn by_default(key: &'static str, value: impl Into<Value>) -> Self {
        Self { key, want: Want::ByDefault(value.into()) }
    }

    pub fn starting_with(key: &'static str, first: &'static str) -> Self {
        Self { key, want: Want::StartingWith(first) }
    }

    pub fn including(key: &'static str, items: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { key, want: Want::Including(items.into_iter().map(Into::into).collect()) }
    }
}

/// What an edit does to its file as it is now.
#[derive(Serialize)]
pub struct Change {
    pub file: PathBuf,
    /// In words. A diff could show the keys and tokens on neighbouring lines.
    pub steps: Vec<String>,
    /// `None` deletes the file.
    #[serde(skip)]
    text: Option<String>,
}

impl Edit {
    /// `None` if the file is already as it should be.
    pub fn change(&self, direction: Direction) -> Result<Option<Change>> {
        let old = document::read(&self.file)?;
        let (table, settings) = match &self.content {
            Content::Whole(text) => return Ok(self.whole(old.as_deref(), text, direction)),
            Content::Table(table, settings) => (Some(*table), settings),
            Content::Settings(settings) => (None, settings),
        };
        let old = old.unwrap_or_default();
        let document = document::parse(&self.file, &old)?;
        let mut editor = Editor { file: &self.file, document, steps: Vec::new() };
        let table: Vec<_> = table.iter().flat_map(|it| it.split('.')).collect();
        if direction == Direction::Uninstall && !table.is_empty() {
            editor.remove(&table)?;
        } else {
            editor.check_is_local(&table)?;
            for Setting { key, want } in settings {
                let keys: Vec<_> = table.iter().copied().chain(key.split('.')).collect();
                match (direction, want) {
                    (Direction::Install, _) => editor.provide(&keys, want)?,
                    (Direction::Uninstall, Want::Including(items)) => editor.pull(&keys, items)?,
                    (Direction::Uninstall, _) => editor.remove(&keys)?,
                }
            }
        }
        let text = document::styled_like(&old, &editor.document.text());
        let is_empty = matches!(&*text.split_whitespace().collect::<String>(), "" | "{}");
        let text = (!is_empty || self.file.is_symlink()).then_some(text);
        let change = Change { file: self.file.clone(), steps: editor.steps, text };
        Ok(Some(change).filter(|it| !it.steps.is_empty()))
    }

    fn whole(&self, old: Option<&str>, text: &str, direction: Direction) -> Option<Change> {
        let new = (direction == Direction::Install).then_some(text);
        let step = match (old, new) {
            _ if old == new => return None,
            (None, _) => "write the skill",
            (_, None) => "delete the skill",
            _ => "replace the skill with this version's",
        };
        Some(Change {
            file: self.file.clone(),
            steps: vec![step.into()],
            text: new.map(Into::into),
        })
    }

    /// Reads the file anew, since a running host may have written it after the user was asked.
    pub fn apply(&self, direction: Direction) -> Result<()> {
        let Some(Change { file, text, .. }) = self.change(direction)? else { return Ok(()) };
        let outcome = match text {
            Some(text) => write(&file, &text),
            None => {
                fs::remove_file(&file).map(|()| remove_empty_directories(&file)).map_err(Into::into)
            }
        };
        outcome.with_context(|| format!("cannot change {}", file.display()))
    }
}

struct Editor<'a> {
    file: &'a Path,
    document: Box<dyn Document>,
    steps: Vec<String>,
}

impl Editor<'_> {
    /// The value at `keys`, or `null`. Refuses a file that has something else where a table belongs.
    fn get(&self, keys: &[&str]) -> Result<Value> {
        let mut value = self.document.value();
        for (depth, key) in keys.iter().enumerate() {
            if !value.is_object() && !value.is_null() {
                bail!(broken(self.file, format!("`{}` is not a table", keys[..depth].join("."))));
            }
            value = value[*key].take();
        }
        Ok(value)
    }

    fn list(&self, keys: &[&str]) -> Result<Option<Vec<Value>>> {
        let not_a_list = |_| broken(self.file, format!("`{}` is not a list", keys.join(".")));
        Ok(serde_json::from_value(self.get(keys)?).map_err(not_a_list)?)
    }

    /// A server with both a URL and a command would stop Codex from starting.
    fn check_is_local(&self, table: &[&str]) -> Result<()> {
        if !table.is_empty() && self.get(table)?.get("url").is_some() {
            let problem = format!("`{}` is already a server with a `url`", table.join("."));
            bail!(broken(self.file, problem));
        }
        Ok(())
    }

    fn provide(&mut self, keys: &[&str], want: &Want) -> Result<()> {
        let old = self.get(keys)?;
        let new = match want {
            Want::Exactly(value) if old != *value => value.clone(),
            Want::ByDefault(value) if old.is_null() => value.clone(),
            Want::StartingWith(first) if old[0] != *first => json!([first]),
            Want::Including(items) => return self.include(keys, items),
            _ => return Ok(()),
        };
        self.document.set(keys, &new);
        self.steps.push(format!("set {} = {new}", keys.join(".")));
        Ok(())
    }

    fn include(&mut self, keys: &[&str], items: &[String]) -> Result<()> {
        let listed = self.list(keys)?;
        if listed.is_none() {
            self.document.set(keys, &json!([]));
        }
        let mut added = Vec::new();
        for item in items.iter().map(String::as_str) {
            if !listed.iter().flatten().any(|it| it == item) && !added.contains(&item) {
                self.document.push(keys, item);
                added.push(item);
            }
        }
        if !added.is_empty() {
            self.steps.push(format!("add to {}: {}", keys.join("."), added.join(", ")));
        }
        Ok(())
    }

    fn pull(&mut self, keys: &[&str], items: &[String]) -> Result<()> {
        let listed = self.list(keys)?.unwrap_or_default();
        let ours =
            items.iter().map(String::as_str).filter(|item| listed.iter().any(|it| it == item));
        let ours: Vec<_> = ours.collect();
        if !ours.is_empty() {
            ours.iter().for_each(|item| self.document.pull(keys, item));
            self.steps.push(format!("remove from {}: {}", keys.join("."), ours.join(", ")));
            self.prune(keys)?;
        }
        Ok(())
    }

    fn remove(&mut self, keys: &[&str]) -> Result<()> {
        if !self.get(keys)?.is_null() {
            self.document.remove(keys);
            self.steps.push(format!("remove {}", keys.join(".")));
            self.prune(&keys[..keys.len() - 1])?;
        }
        Ok(())
    }

    /// Removes the lists and tables on the way to `keys` that are now empty.
    fn prune(&mut self, keys: &[&str]) -> Result<()> {
        for depth in (1..=keys.len()).rev() {
            if [json!([]), json!({})].contains(&self.get(&keys[..depth])?) {
                self.document.remove(&keys[..depth]);
            }
        }
        Ok(())
    }
}

/// Replaces a file in one step. It keeps its mode, and stays a link if it is one.
fn write(file: &Path, text: &str) -> Result<()> {
    let file = files::if_present(file.canonicalize())?.unwrap_or_else(|| file.to_owned());
    let directory = file.parent().context("a file needs a directory")?;
    fs::create_dir_all(directory)?;
    let old = files::if_present(file.metadata())?.map(|it| it.permissions());
    let mut new = tempfile::NamedTempFile::new_in(directory)?;
    new.as_file().set_permissions(old.unwrap_or(fs::Permissions::from_mode(0o600)))?;
    new.write_all(text.as_bytes())?;
    new.as_file().sync_all()?;
    Ok(new.persist(&file).map(drop)?)
}

/// Removes the directories that `write` may have made for `file`, as far as they are empty.
fn remove_empty_directories(file: &Path) {
    let is_ours = |directory: &&Path| {
        let name = directory.file_name().and_then(|it| it.to_str());
        matches!(name, Some(super::SKILL_NAME | "skills" | ".claude" | ".codex" | ".agents"))
    };
    let _ = file.ancestors().skip(1).take_while(is_ours).try_for_each(fs::remove_dir);
}
