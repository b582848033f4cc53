//! `offshoot show`.

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::render;
use crate::cli::screen::PLAIN;
use crate::cli::session::Session;

#[derive(clap::Args)]
pub struct ShowArgs {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    child: String,

    /// One part of the evidence, in full
    #[arg(short, long)]
    #[arg(value_parser = ["inputs", "result", "checks", "violations", "commands", "diff", "transcript", "messages"])]
    part: Option<String>,

    /// One input by name, or some files of the diff or violations
    #[arg(long, requires = "part")]
    path: Option<String>,
}

pub fn run(args: ShowArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let id = agents.resolve(&args.child)?;
    match args.part {
        None => session.print(&agents.overview(&id)?, render::evidence)?,
        Some(part) => {
            let source =
                agents.part(&id, serde_json::from_value(part.into())?, args.path.as_deref());
            let bytes = source?.read_all()?;
            let text = bytes.to_str_lossy();
            session.print(&json!({ "text": text }), |screen, _| {
                text.lines().for_each(|line| _ = screen.line(PLAIN, line));
            })?;
        }
    }
    Ok(Exit::Success)
}
