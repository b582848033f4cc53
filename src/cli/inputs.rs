//! The flags that several commands share, as the fields of a tool call.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::session::resolve_all;
use crate::agents::Agents;
use crate::settings;

#[derive(clap::Args)]
#[command(next_help_heading = "Inputs")]
pub struct InputFlags {
    /// Files that the child can read: a glob from the repository root, or !GLOB to leave some out
    #[arg(short, long, value_name = "GLOB")]
    pub files: Vec<String>,

    /// A named text
    #[arg(long, value_name = "NAME=TEXT", value_parser = named)]
    note: Vec<(String, String)>,

    /// A named text, read from a file
    #[arg(long, value_name = "NAME=PATH", value_parser = named)]
    note_file: Vec<(String, String)>,

    /// The changes since this revision's merge base, uncommitted ones included
    #[arg(long, value_name = "REV")]
    diff: Option<String>,

    /// A command whose output the child gets
    #[arg(long, value_name = "COMMAND")]
    command: Vec<String>,

    /// An ended child whose result, diff and checks it gets
    #[arg(long, value_name = "CHILD")]
    agent: Vec<String>,
}

impl InputFlags {
    pub fn to_json(&self, agents: &Agents) -> Result<Value> {
        let mut notes: BTreeMap<_, _> = self.note.iter().cloned().collect();
        for (name, path) in &self.note_file {
            notes.insert(name.clone(), read_file(path.as_ref())?);
        }
        Ok(json!({
            "files": self.files,
            "notes": notes,
            "diff": self.diff,
            "commands": self.command,
            "agents": resolve_all(agents, &self.agent)?,
        }))
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Child")]
pub struct ChildFlags {
    /// claude, codex, shell or a configured backend [default: the first agent CLI installed]
    #[arg(short, long)]
    backend: Option<String>,

    /// The backend's name for a model [default: the one in your own settings]
    #[arg(short, long)]
    model: Option<String>,

    /// A label, which other commands take in place of the id
    #[arg(short, long)]
    pub name: Option<String>,

    /// Limit its running time [default: 1800]
    #[arg(long, value_name = "N")]
    seconds: Option<u32>,

    /// Limit its model requests
    #[arg(long, value_name = "N")]
    turns: Option<u32>,

    /// Limit its tokens
    #[arg(long, value_name = "N")]
    tokens: Option<u64>,

    /// Limit its cost, in US dollars
    #[arg(long, value_name = "N")]
    usd: Option<f64>,
}

impl ChildFlags {
    /// Adds these flags to the fields of a spawn.
    pub fn apply(self, mut spawn: Value) -> Value {
        (spawn["backend"], spawn["model"]) = (self.backend.into(), self.model.into());
        spawn["name"] = self.name.into();
        let limits = &mut spawn["limits"];
        (limits["seconds"], limits["turns"]) = (self.seconds.into(), self.turns.into());
        (limits["tokens"], limits["usd"]) = (self.tokens.into(), self.usd.into());
        spawn
    }
}

fn named(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected a name, then `=`, then its value")?;
    Ok((name.into(), value.into()))
}

pub fn read_file(path: &Path) -> Result<String> {
    settings::read_text(path)?.with_context(|| format!("{} does not exist", path.display()))
}

/// `text`, or standard input if it is `-`.
pub fn text_or_input(text: String) -> Result<String> {
    if text != "-" {
        return Ok(text);
    }
    let text = std::io::read_to_string(std::io::stdin()).context("cannot read standard input")?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}
