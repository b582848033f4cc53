//! `offshoot gc`.

use anyhow::Result;

use crate::cli::exit::Exit;
use crate::cli::render::count;
use crate::cli::screen::{BAD, DIM, PLAIN};
use crate::cli::session::{Session, resolve_all};

#[derive(clap::Args)]
pub struct GcArgs {
    /// Delete these ended children, even if their changes are not merged
    #[arg(value_name = "CHILD")]
    children: Vec<String>,
}

pub fn run(args: GcArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let swept = agents.gc(&resolve_all(&agents, &args.children)?)?;
    session.print(&swept, |screen, swept| {
        let (removed, freed) =
            (count(swept.removed.len(), "record"), swept.freed_bytes as f64 / 1e6);
        screen.line(PLAIN, format!("Deleted {removed}, and freed {freed:.1} MB."));
        if swept.unmerged > 0 {
            let kept = count(swept.unmerged, "record");
            screen.line(
                DIM,
                format!("Kept {kept} with unmerged work; `offshoot gc CHILD` deletes one."),
            );
        }
        swept.problems.iter().for_each(|problem| _ = screen.line(BAD, problem));
    })?;
    Ok(Exit::unless(!swept.problems.is_empty()))
}
