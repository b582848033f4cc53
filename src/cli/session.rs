//! What every command starts from.

use std::path::PathBuf;

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::screen::{self, Screen};
use crate::agents::Agents;
use crate::request::{schema, validate};
use crate::store::Home;

pub struct Session {
    pub home: Home,
    pub directory: PathBuf,
    pub json: bool,
}

impl Session {
    pub fn new(directory: Option<PathBuf>, json: bool) -> Result<Self> {
        let directory = directory.unwrap_or_else(|| ".".into());
        let directory = directory
            .canonicalize()
            .with_context(|| format!("cannot open {}", directory.display()))?;
        Ok(Self { home: Home::locate()?, directory, json })
    }

    /// The core, for a command that starts nothing.
    pub fn agents(&self) -> Agents {
        Agents::new(self.home.clone(), self.directory.clone())
    }

    /// The core, for a command whose children must outlive it.
    pub fn starter(&self) -> Result<Agents> {
        Agents::for_person(self.home.clone(), self.directory.clone())
    }

    /// Prints `reply` as JSON, or as `render` lays it out.
    pub fn print<T: Serialize>(
        &self,
        reply: &T,
        render: impl FnOnce(&mut Screen, &T),
    ) -> Result<()> {
        if self.json {
            return screen::print_json(reply);
        }
        let mut screen = Screen::default();
        render(&mut screen, reply);
        screen.print()
    }
}

/// A tool's arguments, under the same checks as a call of that tool. A `null` is left out.
pub fn arguments<A: JsonSchema + DeserializeOwned>(fields: Value) -> Result<A> {
    let checked = validate::check(&schema::input::<A>(), serde_json::from_value(fields)?)?;
    Ok(serde_json::from_value(checked)?)
}

pub fn resolve_all(agents: &Agents, children: &[String]) -> Result<Vec<String>> {
    children.iter().map(|child| agents.resolve(child)).collect()
}
