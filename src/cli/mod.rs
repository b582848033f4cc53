//! The command line: parse, call the core, render.

mod commands;
mod comparison;
mod exit;
mod inputs;
mod progress;
mod render;
mod screen;
mod session;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand, ValueHint};

use self::commands::*;
use self::exit::Exit;
use self::session::Session;
use crate::sandbox::{self, HostRule};
use crate::store::Home;
use crate::supervisor;

const EXAMPLES: &str = "\
Examples:
  offshoot install       Register with Claude Code and Codex
  offshoot init          Make this project's tests the default check
  offshoot review        Have a fresh child review this branch
  offshoot run -a --check 'cargo test' 'Fix the failing test'
  offshoot diff last && offshoot merge last

A CHILD is an id, the start of one, a name, or `last`.";

#[derive(Parser)]
#[command(name = "offshoot", version, about, after_help = EXAMPLES)]
struct Cli {
    /// The directory to work from [default: the current one]
    #[arg(short = 'C', long, global = true, value_name = "DIR", display_order = 900)]
    #[arg(value_hint = ValueHint::DirPath)]
    repo: Option<PathBuf>,

    /// Print JSON
    #[arg(long, global = true, display_order = 901)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Start a child on a task, and wait for its evidence
    Run(Box<run::RunArgs>),
    /// Have a fresh child review this branch, uncommitted work included
    Review(review::ReviewArgs),
    /// Run a pattern of children, and wait for its outcome
    Workflow(workflow::WorkflowArgs),
    /// List this repository's children, newest first
    #[command(visible_alias = "list")]
    Ls(ls::LsArgs),
    /// Show what was observed of a child, beside what it claims
    Show(show::ShowArgs),
    /// Print a child's transcript
    Logs(logs::LogsArgs),
    /// Print a child's changes as a patch
    Diff(diff::DiffArgs),
    /// Wait for children to end
    Wait(wait::WaitArgs),
    /// Bring children's changes into your working tree, all or nothing
    Merge(merge::MergeArgs),
    /// Steer a running child, or resume an ended one
    Message(message::MessageArgs),
    /// Stop children, keeping their work
    Cancel(cancel::CancelArgs),
    /// Clean up now, or delete the named children
    Gc(gc::GcArgs),
    /// Watch the children on a live local page
    Ui(ui::UiArgs),
    /// Find this project's tests, try them in the sandbox, and make them its default checks
    Init(init::InitArgs),
    /// Register Offshoot with Claude Code and Codex
    Install(install::InstallArgs),
    /// Take back what `install` added
    Uninstall(install::Selection),
    /// Check git, the sandbox, logins and registration
    Doctor(doctor::DoctorArgs),
    /// Find instructions that dispatch a subagent without stating its context, inputs or output
    Lint(lint::LintArgs),
    /// Run the MCP server, on standard input and output unless --http is given
    Serve(serve::ServeArgs),
    /// Print a shell's completion script
    Completions(completions::CompletionsArgs),

    /// Run one child to its end
    #[command(hide = true)]
    Supervise { id: String, state: PathBuf, settings: PathBuf },
    /// Join a child to an MCP server outside its sandbox
    #[command(hide = true)]
    Relay { socket: PathBuf },
    /// From inside a child: talk to its parent or its team
    #[command(hide = true)]
    Channel(channel::ChannelArgs),
    /// Stand outside one sandbox
    #[command(hide = true)]
    Warden,
    /// Open a bubblewrap sandbox's ports, then run a program
    #[command(hide = true)]
    Enter {
        #[arg(long)]
        forward: Vec<HostRule>,
        #[arg(long)]
        trace: bool,
        #[arg(last = true)]
        command: Vec<OsString>,
    },
}

pub fn main() -> ExitCode {
    let level = crate::os::variable("OFFSHOOT_LOG").and_then(|it| it.parse().ok());
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_max_level(level.unwrap_or(tracing::Level::WARN))
        .init();
    let Cli { repo, json, command } = Cli::parse();
    let outcome = match command {
        Command::Supervise { id, state, settings } => {
            supervisor::main(Home { settings, state }, &id.into())
        }
        Command::Relay { socket } => supervisor::relay(&socket),
        Command::Channel(args) => channel::run(args),
        Command::Warden => sandbox::warden::main(),
        Command::Enter { forward, trace, command } => {
            sandbox::bubblewrap::enter(&forward, trace, &command)
        }
        command => {
            let reads_fields = matches!(command, Command::Workflow(_));
            let exit = Session::new(repo, json).and_then(|session| dispatch(command, &session));
            crate::workspace::await_returns();
            return exit.unwrap_or_else(|error| exit::report(error, json, reads_fields)).into();
        }
    };
    outcome.map_or_else(
        |error| {
            eprintln!("offshoot: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn dispatch(command: Command, session: &Session) -> Result<Exit> {
    match command {
        Command::Run(args) => run::run(*args, session),
        Command::Review(args) => review::run(args, session),
        Command::Workflow(args) => workflow::run(args, session),
        Command::Ls(args) => ls::run(args, session),
        Command::Show(args) => show::run(args, session),
        Command::Logs(args) => logs::run(args, session),
        Command::Diff(args) => diff::run(args, session),
        Command::Wait(args) => wait::run(args, session),
        Command::Merge(args) => merge::run(args, session),
        Command::Message(args) => message::run(args, session),
        Command::Cancel(args) => cancel::run(args, session),
        Command::Gc(args) => gc::run(args, session),
        Command::Ui(args) => ui::run(args, session),
        Command::Install(args) => install::run(args, session),
        Command::Uninstall(args) => uninstall::run(args, session),
        Command::Init(args) => init::run(args, session),
        Command::Doctor(args) => doctor::run(args, session),
        Command::Lint(args) => lint::run(args, session),
        Command::Serve(args) => serve::run(args, session),
        Command::Completions(args) => completions::run(args),
        Command::Supervise { .. }
        | Command::Relay { .. }
        | Command::Channel(_)
        | Command::Warden
        | Command::Enter { .. } => {
            unreachable!("`main` runs Offshoot's own helper processes")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_commands_in_the_docs_parse() {
        let root = PathBuf::from(env!("CARGO_MANIFEST_DIR"));
        let pages = crate::os::files::children(&root.join("docs")).chain([root.join("README.md")]);
        let pages = pages.filter(|it| it.is_file()).map(|it| std::fs::read_to_string(it).unwrap());
        let text: String = pages.collect();
        let lines = text.lines().map(|line| line.trim_start_matches("$ "));
        let lines = lines.filter(|line| line.starts_with("offshoot "));
        let lines: Vec<_> = lines.map(|line| shlex::split(line).unwrap()).collect();
        assert!(!lines.is_empty());
        for command in lines.iter().flat_map(|words| words.split(|it| it == "&&")) {
            if let Err(error) = Cli::try_parse_from(command) {
                panic!("{command:?}\n{error}");
            }
        }
    }
}
