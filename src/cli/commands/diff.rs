//! `offshoot diff`.

use std::io::{IsTerminal, Write};

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::request::arguments::Part;

#[derive(clap::Args)]
pub struct DiffArgs {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    child: String,

    /// Only this file, directory or glob, from the repository root
    path: Option<String>,

    /// Show what was left out of the result instead
    #[arg(long)]
    violations: bool,
}

pub fn run(args: DiffArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let part = if args.violations { Part::Violations } else { Part::Diff };
    let patch =
        agents.part(&agents.resolve(&args.child)?, part, args.path.as_deref())?.read_all()?;
    if session.json || std::io::stdout().is_terminal() {
        let text = patch.to_str_lossy();
        session.print(&json!({ "text": text }), |screen, _| _ = screen.patch(&text))?;
    } else {
        // A patch must apply, so a pipe gets its exact bytes.
        std::io::stdout().write_all(&patch)?;
    }
    Ok(Exit::Success)
}
