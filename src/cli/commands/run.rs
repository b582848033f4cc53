//! `offshoot run`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::ArgGroup;
use serde_json::{Value, json};

use crate::agents::{Agents, Call};
use crate::cli::exit::Exit;
use crate::cli::inputs::{self, ChildFlags, InputFlags};
use crate::cli::screen::PLAIN;
use crate::cli::session::{Session, arguments};
use crate::cli::{progress, render};
use crate::request::SpawnArgs;
use crate::request::replies::Card;

#[derive(clap::Args)]
#[command(group(ArgGroup::new("whitelist").required(true).multiple(true)))]
#[command(mut_arg("files", |files| files.group("whitelist")))]
pub struct RunArgs {
    /// What to do, or - to read it from standard input. For the shell backend, a script
    task: String,

    /// A command that Offshoot runs on the result, for the verdict [default: the project's]
    #[arg(short, long, value_name = "COMMAND")]
    check: Vec<String>,

    /// Leave out the project's default checks
    #[arg(long, conflicts_with = "check")]
    no_checks: bool,

    /// Limit each check's running time [default: 600]
    #[arg(long, value_name = "N")]
    check_seconds: Option<u32>,

    /// Extra turns after a failed check [default: 0]
    #[arg(long, value_name = "N")]
    repairs: Option<u32>,

    /// Files that it may change or create [default: those that it can read]
    #[arg(short, long, value_name = "GLOB")]
    write: Vec<String>,

    /// Let it change nothing
    #[arg(long, conflicts_with = "write")]
    read_only: bool,

    /// A JSON Schema for its result
    #[arg(long, value_name = "PATH")]
    schema: Option<PathBuf>,

    /// Print its id and leave it running
    #[arg(short, long)]
    detach: bool,

    #[command(flatten)]
    inputs: InputFlags,

    /// Let it read the whole tree
    #[arg(short, long, group = "whitelist")]
    all_files: bool,

    /// Let it read no file
    #[arg(long, group = "whitelist", conflicts_with_all = ["all_files", "files"])]
    no_files: bool,

    /// A git-ignored path to bring along, such as .env
    #[arg(long, value_name = "PATH")]
    ignored: Vec<String>,

    /// A variable, of those that the settings allow
    #[arg(long, value_name = "NAME")]
    env: Vec<String>,

    /// A host, of those that the settings allow
    #[arg(long, value_name = "HOST")]
    network: Vec<String>,

    /// An MCP server, of those that the settings allow
    #[arg(long, value_name = "NAME")]
    mcp: Vec<String>,

    /// What it would otherwise go without
    #[arg(long, value_parser = ["history", "memory", "skills"])]
    inherit: Vec<String>,

    #[command(flatten)]
    child: ChildFlags,

    /// A built-in role, or one of your Claude Code or Codex agents
    #[arg(long)]
    role: Option<String>,

    /// Start from this ended child's result
    #[arg(long, value_name = "CHILD")]
    from: Option<String>,

    /// How much of that child's conversation it gets
    #[arg(long, value_parser = ["fresh", "full"], requires = "from")]
    fork: Option<String>,

    /// Let it message the other children of this team
    #[arg(long, value_name = "NAME")]
    team: Option<String>,

    /// A repeat with the same key returns the same child
    #[arg(long)]
    key: Option<String>,
}

pub fn run(args: RunArgs, session: &Session) -> Result<Exit> {
    let (agents, detach) = (session.starter()?, args.detach);
    let spawn = request(args, &agents)?;
    start(session, &agents, detach, || agents.spawn(&spawn, &Call::direct()))
}

/// Sets a child going, and prints its evidence at the end, or its id at once.
pub fn start(
    session: &Session,
    agents: &Agents,
    detach: bool,
    start: impl FnOnce() -> Result<Card>,
) -> Result<Exit> {
    if detach {
        session.print(&start()?, |screen, card| _ = screen.line(PLAIN, &card.id))?;
        return Ok(Exit::Success);
    }
    let (child, exit) = progress::accompany(agents, start)?;
    session.print(&child, render::evidence)?;
    Ok(exit)
}

fn request(mut args: RunArgs, agents: &Agents) -> Result<SpawnArgs> {
    if args.all_files {
        args.inputs.files.insert(0, "**".into());
    }
    let mut inputs = args.inputs.to_json(agents)?;
    (inputs["env"], inputs["network"]) = (args.env.into(), args.network.into());
    (inputs["mcp"], inputs["inherit"]) = (args.mcp.into(), args.inherit.into());
    inputs["ignored"] = args.ignored.into();
    let schema = args.schema.map(|path| {
        let parsed = serde_json::from_str::<Value>(&inputs::read_file(&path)?);
        parsed.with_context(|| format!("{} is not JSON", path.display()))
    });
    arguments(args.child.apply(json!({
        "task": inputs::text_or_input(args.task)?,
        "fork": args.fork.as_deref().unwrap_or("fresh"),
        "inputs": inputs,
        "write": (args.read_only || !args.write.is_empty()).then_some(args.write),
        "checks": (args.no_checks || !args.check.is_empty()).then_some(args.check),
        "output_schema": schema.transpose()?,
        "role": args.role,
        "from": args.from.map(|child| agents.resolve(&child)).transpose()?,
        "key": args.key,
        "team": args.team,
        "limits": { "repairs": args.repairs, "check_seconds": args.check_seconds },
    })))
}
