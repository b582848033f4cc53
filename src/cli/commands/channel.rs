//! `offshoot channel`, which a child runs inside its sandbox.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};

use crate::mcp::channel::Channel;
use crate::team::wire::{AskArgs, Line, ReceiveArgs, Request, SOCKET_VARIABLE, SendArgs};

#[derive(clap::Args)]
pub struct ChannelArgs {
    #[arg(long, env = SOCKET_VARIABLE, hide = true)]
    socket: PathBuf,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Ask the parent, and print its answer. Fails if none comes
    Ask {
        question: String,
        /// [default: 600]
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
    },
    /// Send a message to the team
    Send {
        text: String,
        /// A peer's name or id [default: all]
        #[arg(long, value_name = "PEER")]
        to: Option<String>,
    },
    /// Wait for messages, and print each as a line of JSON. Fails if none comes
    Receive {
        /// [default: 600]
        #[arg(long, value_name = "SECONDS")]
        timeout: Option<u32>,
    },
    /// Offer the same as MCP tools
    #[command(hide = true)]
    Serve {
        #[arg(long)]
        team: bool,
    },
}

pub fn run(ChannelArgs { socket, action }: ChannelArgs) -> Result<()> {
    let request = match action {
        Action::Ask { question, timeout } => Request::Ask(AskArgs { question, timeout }),
        Action::Send { text, to } => Request::Send(SendArgs { text, to }),
        Action::Receive { timeout } => Request::Receive(ReceiveArgs { timeout }),
        Action::Serve { team } => {
            let channel = Channel { socket, has_team: team };
            return super::serve::block_on(channel.serve_stdio()).map(drop);
        }
    };
    let reply = Line::open(&socket, &request)?.reply()?.map_err(|refusal| anyhow!(refusal))?;
    let messages = reply["messages"].as_array().filter(|it| !it.is_empty());
    match (request, reply["answer"].as_str(), messages) {
        (Request::Send(_), ..) => {}
        (_, Some(answer), _) => println!("{answer}"),
        (.., Some(messages)) => messages.iter().for_each(|message| println!("{message}")),
        _ => bail!("{}", reply["note"].as_str().unwrap_or("no message came")),
    }
    Ok(())
}
