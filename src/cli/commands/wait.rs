//! `offshoot wait`.

use anyhow::Result;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::session::{Session, resolve_all};
use crate::cli::{progress, render};
use crate::request::arguments::Until;
use crate::request::replies::Card;

#[derive(clap::Args)]
pub struct WaitArgs {
    /// Ids, their starts, names, or `last`
    #[arg(value_name = "CHILD", default_value = "last")]
    children: Vec<String>,

    /// Return when the first one ends
    #[arg(long)]
    any: bool,

    /// Give up after this long, leaving them running
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
}

pub fn run(args: WaitArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let ids = resolve_all(&agents, &args.children)?;
    let until = if args.any { Until::Any } else { Until::All };
    let is_met = progress::follow(&agents, &ids, until, progress::deadline(args.timeout))?;
    let children = ids.iter().map(|id| agents.overview(id)).collect::<Result<Vec<_>>>()?;
    let cards: Vec<_> = children.iter().map(|child| &child.card).collect();
    session.print(&json!({ "timed_out": !is_met, "agents": cards }), |screen, _| {
        cards.iter().for_each(|card| render::card(screen, card));
    })?;
    let needs_you = |card: &Card| card.question.is_some() || card.stalled.is_some();
    let ended = children.iter().filter(|it| it.card.status.has_ended() || needs_you(&it.card));
    Ok(ended.map(Exit::of).max().filter(|_| is_met).unwrap_or(Exit::TimedOut))
}
