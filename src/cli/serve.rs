//! `offshoot serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::agents::Agents;
use crate::mcp::{self, Server};
use crate::store::Home;

#[derive(clap::Args)]
pub struct ServeArgs {
    /// The repository to serve [default: the current directory's]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,

    /// Serve Streamable HTTP at /mcp and SSE at /sse. A port alone means loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "expected a port, or an address such as 127.0.0.1:8900".into())
}

pub fn run(args: ServeArgs) -> Result<()> {
    let directory = args.repo.unwrap_or_else(|| ".".into());
    let directory =
        directory.canonicalize().with_context(|| format!("cannot open {}", directory.display()))?;
    let home = Home::locate()?;
    let server = Server(Arc::new(Agents::new(home.clone(), directory)));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(async {
        match args.http {
            Some(address) => mcp::http::serve(server, address, home).await,
            None => server.serve_stdio().await,
        }
    });
    // A call that is still waiting has nobody to answer.
    runtime.shutdown_background();
    served
}
