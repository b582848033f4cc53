//! `offshoot ls`.

use anyhow::Result;
use serde_json::json;

use crate::agents::{Call, Listed};
use crate::cli::exit::Exit;
use crate::cli::render;
use crate::cli::screen::{self, BOLD, DIM, PLAIN, Screen, one_line};
use crate::cli::session::{Session, arguments};
use crate::{os, text};

#[derive(clap::Args)]
pub struct LsArgs {
    /// Only children in this state
    #[arg(long, value_parser = ["queued", "running", "checking", "done", "failed", "cancelled"])]
    status: Option<String>,

    /// Only children whose name holds this text
    #[arg(long)]
    name: Option<String>,

    /// Only the members of this team
    #[arg(long)]
    team: Option<String>,

    /// Only children that are running, uncollected or have unmerged changes
    #[arg(long)]
    pending: bool,

    /// At most this many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 30)]
    limit: usize,
}

pub fn run(args: LsArgs, session: &Session) -> Result<Exit> {
    let filter = json!({ "status": args.status, "name": args.name, "team": args.team, "pending": args.pending });
    let count = args.limit.saturating_add(1);
    let mut children = session.agents().roster(arguments(filter)?, count, &Call::direct())?;
    let has_more = children.len() > args.limit;
    children.truncate(args.limit);
    if session.json {
        screen::print_json(&json!({ "agents": children, "more": has_more }))?;
    } else if children.is_empty() {
        Screen::default().line(DIM, "No children. `offshoot run` starts one.").remark();
    } else {
        let heading = ["ID", "STATE", "BACKEND", "CHANGES", "COST", "AGE", "TASK"];
        let heading = heading.map(|it| (DIM, it.to_owned())).into();
        let rows: Vec<_> = [heading].into_iter().chain(children.iter().map(row)).collect();
        Screen::default().table(&rows).print()?;
        if has_more {
            Screen::default().line(DIM, "There are more; --limit shows them.").remark();
        }
    }
    Ok(Exit::Success)
}

fn row(Listed { card, task, parent, created_at, .. }: &Listed) -> Vec<(anstyle::Style, String)> {
    let changes = match card.changed {
        0 => "-".into(),
        _ if card.merged => "merged".into(),
        files => render::count(files, "file"),
    };
    let about = card.name.as_ref().map_or(task.clone(), |name| format!("{name}: {task}"));
    let kind = card.pattern.map(text::label).or(card.team.as_ref().map(|it| format!("team {it}")));
    let about = kind.map_or(about.clone(), |kind| format!("[{kind}] {about}"));
    let about = if parent.is_some() { format!("└ {about}") } else { about };
    vec![
        (BOLD, card.id.clone()),
        render::state(card),
        (PLAIN, card.backend.clone()),
        (PLAIN, changes),
        (PLAIN, card.usage.as_ref().map_or("-".into(), render::cost)),
        (PLAIN, render::duration(os::now().saturating_sub(*created_at))),
        (PLAIN, one_line(&about, 50)),
    ]
}
