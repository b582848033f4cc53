//! `offshoot uninstall`.

use anyhow::Result;

use super::install::{ScopeName, Selection};
use crate::cli::exit::Exit;
use crate::cli::screen::{GOOD, PLAIN, Screen};
use crate::cli::session::Session;
use crate::install::{self, Direction};

pub fn run(selection: Selection, session: &Session) -> Result<Exit> {
    let mut edits = selection.edits(&selection.hosts(|_| true), session)?;
    // A host that stays registered may still need the registries.
    if selection.host.is_empty() && selection.scope == ScopeName::User {
        edits.push(install::registries(&session.home));
    }
    if selection.carry_out(&edits, Direction::Uninstall, session)? && !session.json {
        let kept = format!(" Any children's work is still in {}.", session.home.state.display());
        Screen::default().put(GOOD.bold(), "Uninstalled.").line(PLAIN, kept).print()?;
    }
    Ok(Exit::Success)
}
