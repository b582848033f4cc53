//! The HTTP transports, behind one guard.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;

use super::{Server, sse};
use crate::os::{self, files};
use crate::store::Home;

/// Room for a 2 MB task in which every character is escaped.
pub(super) const MAX_BODY_BYTES: usize = 16 << 20;

struct Guard {
    token: String,
    address: SocketAddr,
}

pub async fn serve(server: Server, address: SocketAddr, home: Home) -> Result<()> {
    let (token, source) = token(home)?;
    let listener = tokio::net::TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    let address = listener.local_addr()?;
    // The server keeps no state, so it needs no sessions; the guard checks hosts for both routes.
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
    let guard = middleware::from_fn_with_state(Arc::new(Guard { token, address }), guard);
    let routes =
        Router::new().route_service("/mcp", streamable).merge(sse::routes(server)).layer(guard);
    eprintln!(
        "Offshoot serves http://{address}/mcp and, for SSE clients, /sse. The bearer token is in {source}."
    );
    Ok(axum::serve(listener, routes).await?)
}

/// The token, and where the user finds it.
fn token(home: Home) -> Result<(String, String)> {
    if let Some(token) = os::variable("OFFSHOOT_TOKEN").filter(|it| !it.trim().is_empty()) {
        return Ok((token.trim().into(), "$OFFSHOOT_TOKEN".into()));
    }
    let home = home.create()?;
    let _turn = files::lock(&home.lock("token"))?;
    let stored = crate::settings::read_text(&home.token())?.unwrap_or_default();
    let token =
        if stored.trim().is_empty() { os::random_hex::<32>()? } else { stored.trim().into() };
    files::replace(&home.token(), &token)?;
    Ok((token, home.token().display().to_string()))
}

async fn guard(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    match guard.objection(request.headers()) {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

impl Guard {
    fn objection(&self, headers: &HeaderMap) -> Option<Response> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let is_ours = |name: &str| {
            name.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|it| self.answers_to(it)))
        };
        // A web page may reach loopback, directly or by a name that it rebinds.
        if !text(header::HOST).is_some_and(is_ours) || !text(header::ORIGIN).is_none_or(is_ours) {
            return Some(
                (StatusCode::FORBIDDEN, "The Host or Origin is not this server's address.\n")
                    .into_response(),
            );
        }
        let offered = text(header::AUTHORIZATION)
            .and_then(|it| it.split_once(' '))
            .filter(|it| it.0.eq_ignore_ascii_case("bearer"));
        let is_known = offered
            .is_some_and(|(_, token)| token.trim().as_bytes().ct_eq(self.token.as_bytes()).into());
        let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
        (!is_known).then(|| {
            (StatusCode::UNAUTHORIZED, challenge, "Send `Authorization: Bearer <token>`.\n")
                .into_response()
        })
    }

    fn answers_to(&self, host: &str) -> bool {
        let own = self.address.ip();
        match host.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == own || own.is_unspecified(),
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        }
    }
}
