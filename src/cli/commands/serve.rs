//! `offshoot serve`.

use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use anyhow::Result;

use crate::cli::exit::Exit;
use crate::cli::session::Session;
use crate::mcp::{self, Server};

#[derive(clap::Args)]
pub struct ServeArgs {
    /// Serve Streamable HTTP at /mcp and SSE at /sse. A port alone means loopback
    #[arg(long, value_name = "ADDR", value_parser = address)]
    http: Option<SocketAddr>,
}

pub fn address(text: &str) -> Result<SocketAddr, String> {
    if let Ok(port) = text.trim_start_matches(':').parse() {
        return Ok((Ipv4Addr::LOCALHOST, port).into());
    }
    let found = text.to_socket_addrs().ok().and_then(|all| all.min_by_key(SocketAddr::is_ipv6));
    found.ok_or_else(|| "expected a port, or an address such as 127.0.0.1:8900".into())
}

pub fn run(args: ServeArgs, session: &Session) -> Result<Exit> {
    let server = Server(Arc::new(session.agents()));
    block_on(async {
        match args.http {
            Some(address) => mcp::http::serve(server, address, session.home.clone()).await,
            None => server.serve_stdio().await,
        }
    })
}

pub fn block_on(server: impl Future<Output = Result<()>>) -> Result<Exit> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = runtime.block_on(server);
    // A call that is still waiting has nobody to answer.
    runtime.shutdown_background();
    served.map(|()| Exit::Success)
}
