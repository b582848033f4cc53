//! `offshoot merge`.

use anyhow::Result;
use serde_json::json;

use crate::agents::Call;
use crate::cli::exit::{Exit, reword};
use crate::cli::render;
use crate::cli::screen::{BAD, DIM, GOOD, PLAIN, Screen, one_line};
use crate::cli::session::{Session, arguments, resolve_all};
use crate::request::replies::Merge;

#[derive(clap::Args)]
pub struct MergeArgs {
    /// Ids, their starts, names, or `last`; merged in this order
    #[arg(value_name = "CHILD", required = true)]
    children: Vec<String>,

    /// Merge and check, but write nothing
    #[arg(long)]
    dry_run: bool,

    /// Merge despite a status, a verdict or a failed check; never despite a conflict
    #[arg(long)]
    force: bool,

    /// Take these children's merges back out
    #[arg(long)]
    undo: bool,
}

pub fn run(args: MergeArgs, session: &Session) -> Result<Exit> {
    let agents = session.agents();
    let request = arguments(json!({
        "ids": resolve_all(&agents, &args.children)?,
        "dry_run": args.dry_run, "force": args.force, "undo": args.undo,
    }))?;
    let merge = agents.merge(&request, &Call::direct())?;
    session.print(&merge, |screen, merge| report(screen, merge, args.undo))?;
    Ok(Exit::unless(!merge.would_merge.unwrap_or(merge.merged)))
}

fn report(screen: &mut Screen, merge: &Merge, is_undo: bool) {
    let verb = match (merge.would_merge, merge.merged, is_undo) {
        (Some(true), _, false) => Some("Would merge"),
        (Some(true), _, true) => Some("Would undo"),
        (None, true, false) => Some("Merged"),
        (None, true, true) => Some("Undone"),
        _ => None,
    };
    if let Some(verb) = verb {
        screen.put(GOOD.bold(), verb).line(DIM, format!(" in {}", merge.repo));
        merge
            .files
            .iter()
            .for_each(|it| _ = screen.line(PLAIN, format!("  {}", one_line(it, 400))));
    } else {
        screen.line(BAD.bold(), if is_undo { "Not undone" } else { "Not merged" });
    }
    for conflict in &merge.conflicts {
        screen.put(BAD, "  conflict ").put(PLAIN, one_line(&conflict.path, 400));
        screen.line(DIM, format!("  {}", one_line(&conflict.why, 400)));
        screen.quote(PLAIN, conflict.hunks.as_deref().unwrap_or_default());
    }
    render::checks(screen, &merge.checks);
    for note in merge.cut.iter().flatten().chain(&merge.detail) {
        screen.line(DIM, format!("  {}", reword(note)));
    }
}
