//! `offshoot install`, and what `uninstall` shares with it.

use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, bail};
use clap::ValueEnum;
use serde_json::json;

use crate::cli::exit::Exit;
use crate::cli::screen::{self, BOLD, DIM, GOOD, PLAIN, Screen, ask};
use crate::cli::session::Session;
use crate::git::Repository;
use crate::install::{self, Change, Direction, Edit, Host, Scope, Server};
use crate::mcp::tools;
use crate::os::files;
use crate::refusal::{Code, Refusal};

#[derive(clap::Args)]
pub struct InstallArgs {
    #[command(flatten)]
    selection: Selection,

    /// Let children and checks reach the usual package registries
    #[arg(long)]
    registries: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only this host [default: each one that is found]
    #[arg(long, value_enum)]
    pub host: Vec<HostName>,

    /// Your own settings, or files in this repository for everyone who works on it
    #[arg(long, value_enum, default_value = "user")]
    pub scope: ScopeName,

    /// Do not ask
    #[arg(short, long)]
    yes: bool,

    /// Show the changes, and make none
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum HostName {
    Claude,
    Codex,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ScopeName {
    User,
    Project,
}

pub fn server(session: &Session) -> Server {
    let harmless = tools::ALL.iter().filter(|tool| !tool.needs_approval());
    Server { home: session.home.clone(), harmless_tools: harmless.map(|it| it.name).collect() }
}

pub fn run(args: InstallArgs, session: &Session) -> Result<Exit> {
    let selection = &args.selection;
    let found = selection.hosts(Host::is_present);
    if found.is_empty() {
        let remedy = "Install one, or name it with --host";
        bail!(Refusal::new(Code::BackendMissing, "found neither Claude Code nor Codex", remedy));
    }
    let mut hosts = Vec::new();
    for host in found {
        if selection.host.is_empty() && host.has_plugin()? {
            let note = format!("{} already has Offshoot as a plugin.", host.title());
            Screen::default().line(DIM, note).remark();
        } else {
            hosts.push(host);
        }
    }
    let (mut edits, registries) =
        (selection.edits(&hosts, session)?, install::registries(&session.home));
    let are_closed = registries.change(Direction::Install)?.is_some();
    let question = "Let children reach package registries (crates.io, npm, PyPI and so on)?\n\
        Builds can then fetch dependencies, but a child could also send data there.";
    let are_wanted = args.registries || are_closed && selection.can_ask() && ask(question, false)?;
    edits.extend(are_wanted.then_some(registries));
    if !selection.carry_out(&edits, Direction::Install, session)? || session.json {
        return Ok(Exit::Success);
    }
    let mut screen = Screen::default();
    let names = hosts.iter().map(|it| it.title()).collect::<Vec<_>>().join(" and ");
    screen.put(GOOD.bold(), "Installed.");
    if !hosts.is_empty() {
        screen.put(
            PLAIN,
            format!(" Restart {names}, then ask for an independent review of your branch."),
        );
    }
    screen.end();
    if selection.scope == ScopeName::Project {
        screen.line(
            DIM,
            "A host loads a project's servers once you trust it, and needs `offshoot` on PATH.",
        );
    }
    if are_closed && !are_wanted {
        screen.line(DIM, "Children cannot reach package registries; `--registries` lets them.");
    }
    screen.line(DIM, "`offshoot doctor` checks the set-up.").print()?;
    Ok(Exit::Success)
}

impl Selection {
    /// The hosts that were named, or else those that `is_usual` picks.
    pub fn hosts(&self, is_usual: impl Fn(Host) -> bool) -> Vec<Host> {
        let is_named = |host| {
            self.host.contains(match host {
                Host::Claude => &HostName::Claude,
                Host::Codex => &HostName::Codex,
            })
        };
        let hosts = Host::ALL.into_iter();
        hosts.filter(|it| is_named(*it) || self.host.is_empty() && is_usual(*it)).collect()
    }

    pub fn edits(&self, hosts: &[Host], session: &Session) -> Result<Vec<Edit>> {
        let scope = match self.scope {
            ScopeName::User => Scope::User,
            ScopeName::Project => Scope::Project(Repository::discover(&session.directory)?.root),
        };
        let edits = hosts.iter().map(|host| host.edits(&scope, &server(session)));
        Ok(edits.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    fn can_ask(&self) -> bool {
        !self.yes && !self.dry_run && std::io::stdin().is_terminal()
    }

    /// Shows the changes and, with the user's consent, makes them. Says whether it made any.
    pub fn carry_out(
        &self,
        edits: &[Edit],
        direction: Direction,
        session: &Session,
    ) -> Result<bool> {
        // Every file is read first, so that a broken one stops all of it.
        let changes = edits.iter().filter_map(|edit| edit.change(direction).transpose());
        let changes = changes.collect::<Result<Vec<_>>>()?;
        let mut is_agreed = !changes.is_empty() && !self.dry_run;
        if !session.json {
            describe(&changes).print()?;
        }
        if is_agreed && !self.yes {
            if !self.can_ask() {
                bail!(Refusal::invalid("there is no terminal to ask on", "Pass --yes to go ahead"));
            }
            is_agreed = ask("Make these changes?", true)?;
        }
        if is_agreed {
            edits.iter().try_for_each(|edit| edit.apply(direction))?;
        }
        if session.json {
            screen::print_json(&json!({ "applied": is_agreed, "changes": changes }))?;
        } else if !is_agreed && !changes.is_empty() {
            Screen::default().line(PLAIN, "Nothing was changed.").print()?;
        }
        Ok(is_agreed)
    }
}

fn describe(changes: &[Change]) -> Screen {
    let mut screen = Screen::default();
    for Change { file, steps, .. } in changes {
        let short = file.strip_prefix(files::user_home()).map(|rest| Path::new("~").join(rest));
        screen.line(BOLD, short.as_ref().unwrap_or(file).display());
        steps.iter().for_each(|step| _ = screen.line(PLAIN, format!("  {step}")));
    }
    screen.line(PLAIN, if changes.is_empty() { "Nothing to change." } else { "" });
    screen
}
