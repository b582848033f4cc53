//! `offshoot doctor`.

use anyhow::Result;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::render;
use crate::cli::screen::{BAD, BOLD, DIM, GOOD, PLAIN, WARN};
use crate::cli::session::Session;
use crate::install::doctor::{self, Finding, Level};

pub fn run(session: &Session) -> Result<Exit> {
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
