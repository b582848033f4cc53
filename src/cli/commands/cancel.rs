//! `offshoot cancel`.

use anyhow::Result;
use serde_json::json;

use crate::agents::Call;
use crate::cli::exit::Exit;
use crate::cli::render;
use crate::cli::session::{Session, arguments, resolve_all};

#[derive(clap::Args)]
pub struct CancelArgs {
    /// Ids, their starts, names, or `last`
    #[arg(value_name = "CHILD", required = true)]
    children: Vec<String>,
}

pub fn run(args: CancelArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let request = arguments(json!({ "ids": resolve_all(&agents, &args.children)? }))?;
    let cards = agents.cancel(&request, &Call::direct())?;
    session.print(&cards, |screen, it| it.agents.iter().for_each(|it| render::card(screen, it)))?;
    let have_ended = cards.agents.iter().all(|card| card.status.has_ended());
    Ok(if have_ended { Exit::Success } else { Exit::TimedOut })
}
