//! `offshoot completions`.

use std::io::Write;

use anyhow::Result;
use clap::CommandFactory;

use crate::cli::Cli;
use crate::cli::exit::Exit;

#[derive(clap::Args)]
pub struct CompletionsArgs {
    shell: clap_complete::Shell,
}

pub fn run(args: CompletionsArgs) -> Result<Exit> {
    // The generators would offer hidden commands too.
    let all = Cli::command();
    let mut public = clap::Command::new("offshoot")
        .args(all.get_arguments())
        .subcommands(all.get_subcommands().filter(|it| !it.is_hide_set()).cloned());
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut public, "offshoot", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Success)
}
