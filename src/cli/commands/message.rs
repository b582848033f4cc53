//! `offshoot message`.

use anyhow::Result;
use serde_json::json;

use crate::agents::Call;
use crate::cli::exit::Exit;
use crate::cli::inputs::{self, InputFlags};
use crate::cli::session::{Session, arguments};

#[derive(clap::Args)]
pub struct MessageArgs {
    /// An id, the start of one, a name, or `last`
    child: String,

    /// What to tell it, or - to read it from standard input. For a shell child, its next script
    text: String,

    /// Move an ended child onto your current tree, to resolve a conflict
    #[arg(long)]
    rebase: bool,

    /// Print its id and leave it running
    #[arg(short, long)]
    detach: bool,

    #[command(flatten)]
    inputs: InputFlags,
}

pub fn run(args: MessageArgs, session: &Session) -> Result<Exit> {
    let agents = session.starter()?;
    let message = arguments(json!({
        "id": agents.resolve(&args.child)?,
        "text": inputs::text_or_input(args.text)?,
        "inputs": args.inputs.to_json(&agents)?,
        "rebase": args.rebase,
    }))?;
    super::run::start(session, &agents, args.detach, || agents.message(&message, &Call::direct()))
}
