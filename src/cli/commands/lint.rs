//! `offshoot lint`.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::cli::exit::Exit;
use crate::cli::render::count;
use crate::cli::screen::{BOLD, DIM, GOOD, PLAIN, Screen, WARN, one_line};
use crate::cli::session::Session;
use crate::lint::{self, Aspect, Report};

#[derive(clap::Args)]
pub struct LintArgs {
    /// Files to read, or directories to search for skills and agent instructions
    #[arg(value_name = "PATH", default_value = ".")]
    paths: Vec<PathBuf>,
}

pub fn run(args: LintArgs, session: &Session) -> Result<Exit> {
    std::env::set_current_dir(&session.directory).context("cannot enter the directory")?;
    let report = lint::lint(&args.paths)?;
    session.print(&report, render)?;
    Ok(Exit::unless(!report.findings.is_empty()))
}

fn render(screen: &mut Screen, Report { files, findings }: &Report) {
    for finding in findings {
        let name = |aspect: &Aspect| match aspect {
            Aspect::Context => "context (fresh or forked)",
            Aspect::Inputs => "inputs",
            Aspect::Output => "output format",
        };
        let missing = finding.missing.iter().map(name).collect::<Vec<_>>().join(", ");
        screen.put(BOLD, format!("{}:{}: ", finding.file.display(), finding.line));
        screen.line(WARN, format!("dispatches a subagent without stating its {missing}"));
        screen.quote(PLAIN, &one_line(&finding.sentence, 300));
        screen.put(DIM, "  add: ").line(PLAIN, &finding.suggestion).end();
    }
    let style = if findings.is_empty() { GOOD } else { BOLD };
    screen
        .line(style, format!("{} in {}.", count(findings.len(), "finding"), count(*files, "file")));
}
