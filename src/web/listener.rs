//! The socket that every HTTP route is served on, and its guards.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderName, StatusCode, Uri, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use crate::os::{self, files};
use crate::store::Home;

pub struct Listener {
    socket: tokio::net::TcpListener,
    pub guard: Guard,
    /// Where the user finds the token.
    pub token_source: String,
}

pub struct Guard {
    pub token: String,
    pub address: SocketAddr,
}

impl Listener {
    pub async fn bind(address: SocketAddr, home: Home) -> Result<Self> {
        let (token, token_source) = token(home)?;
        let socket = tokio::net::TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}"))?;
        Ok(Self { guard: Guard { token, address: socket.local_addr()? }, socket, token_source })
    }

    /// Serves `public` routes, which must hold nothing of the user's, and `private` ones, which
    /// take the token.
    pub async fn serve(self, public: Router, private: Router) -> Result<()> {
        let guard = Arc::new(self.guard);
        let private = private.layer(from_fn_with_state(guard.clone(), check_token));
        let routes = public.merge(private).layer(from_fn_with_state(guard, check_origin));
        Ok(axum::serve(self.socket, routes).await?)
    }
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

fn text(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// A web page may reach loopback, directly or by a name that it rebinds.
async fn check_origin(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let is_ours = |name: &str| {
        name.parse::<Uri>().is_ok_and(|uri| uri.host().is_some_and(|it| guard.answers_to(it)))
    };
    if text(&request, header::HOST).is_some_and(is_ours)
        && text(&request, header::ORIGIN).is_none_or(is_ours)
    {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "The Host or Origin is not this server's address.\n").into_response()
}

async fn check_token(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let offered = text(&request, header::AUTHORIZATION)
        .and_then(|it| it.split_once(' '))
        .filter(|it| it.0.eq_ignore_ascii_case("bearer"));
    if offered.is_some_and(|(_, it)| it.trim().as_bytes().ct_eq(guard.token.as_bytes()).into()) {
        return next.run(request).await;
    }
    let challenge = [(header::WWW_AUTHENTICATE, "Bearer")];
    (StatusCode::UNAUTHORIZED, challenge, "Send `Authorization: Bearer <token>`.\n").into_response()
}

impl Guard {
    fn answers_to(&self, host: &str) -> bool {
        let own = self.address.ip();
        match host.trim_matches(['[', ']']).parse::<std::net::IpAddr>() {
            Ok(ip) => ip.is_loopback() || ip == own || own.is_unspecified(),
            Err(_) => host.eq_ignore_ascii_case("localhost"),
        }
    }
}
