//! `offshoot doctor`.

use anyhow::Result;
use serde_json::json;

use crate::cli::comparison::{Comparison, run_in_place};
use crate::cli::exit::Exit;
use crate::cli::render;
use crate::cli::screen::{BAD, BOLD, DIM, GOOD, PLAIN, WARN};
use crate::cli::session::Session;
use crate::git::Repository;
use crate::install::doctor::{self, Finding, Level};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Instead, run this command in your checkout and in the sandbox, and explain any difference
    #[arg(short, long, value_name = "COMMAND")]
    check: Vec<String>,
}

pub fn run(args: DoctorArgs, session: &Session) -> Result<Exit> {
    if args.check.is_empty() { examine(session) } else { compare(&args.check, session) }
}

fn compare(commands: &[String], session: &Session) -> Result<Exit> {
    Repository::discover(&session.directory)?;
    // In place first: that may build or fetch what the sandbox is then lent.
    let in_place = commands.iter().map(|it| run_in_place(it, &session.directory));
    let in_place = in_place.collect::<Result<Vec<_>>>()?.into_iter().map(Some);
    let rehearsed = session.agents().rehearse(commands, None)?;
    let comparisons: Vec<_> =
        in_place.zip(rehearsed).map(|(one, other)| Comparison::new(one, other)).collect();
    session.print(&json!({ "comparisons": comparisons }), |screen, _| {
        comparisons.iter().for_each(|it| it.show(screen));
    })?;
    Ok(Exit::unless(!comparisons.iter().all(Comparison::agrees)))
}

fn examine(session: &Session) -> Result<Exit> {
    let findings = doctor::examine(&session.directory, &super::install::server(session));
    let problems = findings.iter().filter(|it| it.level == Level::Problem).count();
    session.print(&json!({ "findings": findings }), |screen, _| {
        let width = findings.iter().map(|it| it.subject.len()).max().unwrap_or(0);
        let indent = " ".repeat(width + 4);
        for Finding { subject, level, detail, fix } in &findings {
            match level {
                Level::Ok => screen.put(GOOD, "✓ "),
                Level::Note => screen.put(WARN, "! "),
                Level::Problem => screen.put(BAD, "✗ "),
            };
            screen.put(BOLD, format!("{subject:width$}  "));
            screen.line(PLAIN, detail.replace('\n', &format!("\n{indent}")));
            fix.iter().for_each(|fix| _ = screen.line(DIM, format!("{indent}{fix}.")));
        }
        match problems {
            0 => screen.end().line(GOOD.bold(), "No problems."),
            some => screen.end().line(BAD.bold(), format!("{}.", render::count(some, "problem"))),
        };
    })?;
    Ok(Exit::unless(problems > 0))
}
