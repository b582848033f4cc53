//! The command line.

mod gc;
mod serve;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::sandbox::{self, HostRule};
use crate::store::Home;
use crate::supervisor;

#[derive(Parser)]
#[command(name = "offshoot", version, about)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the MCP server, on standard input and output unless --http is given
    Serve(serve::ServeArgs),
    /// Clean up now, or remove the given children with any changes that are not merged
    Gc { ids: Vec<String> },

    /// Run one child to its end
    #[command(hide = true)]
    Supervise { id: String, state: PathBuf, settings: PathBuf },
    /// Join a child to an MCP server outside its sandbox
    #[command(hide = true)]
    Relay { socket: PathBuf },
    /// Stand outside one sandbox
    #[command(hide = true)]
    Warden,
    /// Open a bubblewrap sandbox's ports, then run a program
    #[command(hide = true)]
    Enter {
        #[arg(long)]
        forward: Vec<HostRule>,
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
    let outcome = match Cli::parse().command {
        Command::Serve(args) => serve::run(args),
        Command::Gc { ids } => gc::run(&ids),
        Command::Supervise { id, state, settings } => {
            supervisor::main(Home { settings, state }, &id.into())
        }
        Command::Relay { socket } => supervisor::relay(&socket),
        Command::Warden => sandbox::warden::main(),
        Command::Enter { forward, command } => sandbox::bubblewrap::enter(&forward, &command),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("offshoot: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
