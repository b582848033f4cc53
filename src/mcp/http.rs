//! The HTTP transports.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Router;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};

use super::{Server, sse};
use crate::store::Home;
use crate::web::Listener;

/// Room for a 2 MB task in which every character is escaped.
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;

pub async fn serve(server: Server, address: SocketAddr, home: Home) -> Result<()> {
    let listener = Listener::bind(address, home).await?;
    // The server keeps no state, so it needs no sessions; the listener checks hosts for both routes.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .disable_allowed_hosts()
        .with_max_request_body_bytes(MAX_BODY_BYTES);
    let handler = server.clone();
    let streamable = StreamableHttpService::new(
        move || Ok(handler.clone()),
        Arc::new(LocalSessionManager::default()),
        config,
    );
    let routes = Router::new().route_service("/mcp", streamable).merge(sse::routes(server));
    let (address, source) = (listener.guard.address, &listener.token_source);
    eprintln!(
        "Offshoot serves http://{address}/mcp and, for SSE clients, /sse. The bearer token is in {source}."
    );
    listener.serve(Router::new(), routes).await
}
