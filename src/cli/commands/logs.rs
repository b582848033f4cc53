//! `offshoot logs`.

use anyhow::Result;

use crate::agents::Position;
use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::cli::{progress, render};
use crate::request::arguments::Until;

#[derive(clap::Args)]
pub struct LogsArgs {
    /// An id, the start of one, a name, or `last`
    #[arg(default_value = "last")]
    child: String,

    /// Go on printing until the child ends
    #[arg(short, long)]
    follow: bool,
}

pub fn run(args: LogsArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let ids = [agents.resolve(&args.child)?];
    let (mut position, mut is_last_pass) = (Position::default(), !args.follow);
    loop {
        let entries = agents.transcript(&ids[0], &mut position)?;
        entries.iter().try_for_each(|entry| session.print(entry, render::entry))?;
        if entries.is_empty() {
            if is_last_pass {
                return Ok(Exit::Success);
            }
            let (cards, is_met) = progress::glance(&agents, &ids, Until::All)?;
            is_last_pass = cards[0].status.has_ended();
            if is_met && !is_last_pass {
                // The wait returns at once for as long as the child needs its parent.
                std::thread::sleep(progress::FRAME);
            }
        }
    }
}
