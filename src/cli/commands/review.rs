//! `offshoot review`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use crate::agents::{Call, Review};
use crate::cli::exit::Exit;
use crate::cli::inputs::{self, ChildFlags};
use crate::cli::screen::{BAD, BOLD, DIM, GOOD, PLAIN, Screen, WARN, one_line};
use crate::cli::session::{Session, arguments};
use crate::cli::{progress, render};
use crate::request::arguments::Part;
use crate::request::replies::Overview;

#[derive(clap::Args)]
pub struct ReviewArgs {
    /// What the change must do, or - to read it from standard input [default: no defects]
    requirements: Option<String>,

    /// Read the requirements from a file
    #[arg(short, long, value_name = "PATH", conflicts_with = "requirements")]
    requirements_file: Option<PathBuf>,

    /// The branch to compare with [default: the remote's default branch, else main or master]
    #[arg(long, value_name = "REV")]
    diff: Option<String>,

    /// Files that the reviewer can read and see changes to [default: all]
    #[arg(short, long, value_name = "GLOB")]
    files: Vec<String>,

    /// A command whose output the reviewer gets, such as the tests
    #[arg(long, value_name = "COMMAND")]
    command: Vec<String>,

    #[command(flatten)]
    child: ChildFlags,
}

pub fn run(mut args: ReviewArgs, session: &Session) -> Result<Exit> {
    let agents = session.starter()?;
    let requirements = match &args.requirements_file {
        Some(path) => Some(inputs::read_file(path)?),
        None => args.requirements.map(inputs::text_or_input).transpose()?,
    };
    let review =
        Review { base: args.diff, requirements, files: args.files, commands: args.command };
    args.child.name.get_or_insert("review".into());
    let spawn = arguments(args.child.apply(agents.review_request(review)?))?;
    let (mut child, exit) = progress::accompany(&agents, || agents.spawn(&spawn, &Call::direct()))?;
    if exit != Exit::Success {
        session.print(&child, render::evidence)?;
        return Ok(exit);
    }
    // The overview leaves out a long result.
    let result = agents.part(&child.card.id, Part::Result, None)?.read_all()?;
    child.claimed.result = Some(serde_json::from_slice(&result)?);
    session.print(&child, report)?;
    Ok(Exit::unless(!findings(&child).is_empty()))
}

fn findings(child: &Overview) -> &[Value] {
    let result = child.claimed.result.as_ref();
    result.and_then(|it| it["findings"].as_array()).map_or(&[], Vec::as_slice)
}

fn report(screen: &mut Screen, child: &Overview) {
    for finding in findings(child) {
        let field = |name: &str| finding[name].as_str().unwrap_or_default();
        let style = match field("severity") {
            "critical" | "high" => BAD,
            "medium" => WARN,
            _ => DIM,
        };
        screen.put(style.bold(), one_line(field("severity"), 20));
        screen.put(BOLD, format!("  {}", one_line(field("location"), 200)));
        let is_unknown = child.observed.unknown_locations.iter().any(|it| it == field("location"));
        screen.line(WARN, if is_unknown { "  (no such place)" } else { "" });
        screen.quote(PLAIN, field("issue")).quote(DIM, field("reason")).end();
    }
    match findings(child).len() {
        0 => screen.put(GOOD.bold(), "No findings"),
        some => screen.put(BOLD, render::count(some, "finding")),
    };
    let card = &child.card;
    let cost = card.usage.map(|it| format!(", {}", render::cost(&it))).unwrap_or_default();
    screen.line(DIM, format!(" from {} ({}{cost})", card.id, card.backend));
}
