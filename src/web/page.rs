//! The live page: its files, which hold no data, and the read-only API that they call.

use std::io::Read;
use std::sync::Arc;

use anyhow::Result;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderName, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Listener;
use crate::agents::{Agents, Call, Position};
use crate::os;
use crate::refusal::{Code, Refusal};
use crate::request::arguments::Part;

const MAX_CHILDREN: usize = 90;
const MAX_PART_BYTES: u64 = 2 << 20;

/// With Trusted Types required and no policy allowed, the browser itself refuses to parse any
/// string as markup.
const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::CACHE_CONTROL, "no-store"),
];

const SCRIPT: &str = "text/javascript; charset=utf-8";
const ASSETS: [(&str, &str, &str); 11] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/style.css", "text/css; charset=utf-8", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/main.js", SCRIPT, include_str!("assets/main.js")),
    ("/api.js", SCRIPT, include_str!("assets/api.js")),
    ("/dom.js", SCRIPT, include_str!("assets/dom.js")),
    ("/roster.js", SCRIPT, include_str!("assets/roster.js")),
    ("/child.js", SCRIPT, include_str!("assets/child.js")),
    ("/evidence.js", SCRIPT, include_str!("assets/evidence.js")),
    ("/company.js", SCRIPT, include_str!("assets/company.js")),
    ("/parts.js", SCRIPT, include_str!("assets/parts.js")),
];

/// The token is in the fragment, which no request carries. A cookie would go to every port.
pub fn url(listener: &Listener) -> String {
    let token = utf8_percent_encode(&listener.guard.token, NON_ALPHANUMERIC);
    format!("http://{}/#token={token}", listener.guard.address)
}

pub fn assets() -> Router {
    ASSETS.into_iter().fold(Router::new(), |routes, (path, kind, text)| {
        routes.route(path, get(async move || (HEADERS, [(header::CONTENT_TYPE, kind)], text)))
    })
}

pub fn api(agents: Agents) -> Router {
    Router::new()
        .route("/api/agents", get(roster))
        .route("/api/agents/{id}", get(overview))
        .route("/api/agents/{id}/transcript", get(transcript))
        .route("/api/agents/{id}/{part}", get(part))
        .with_state(Arc::new(agents))
}

type Core = State<Arc<Agents>>;

async fn roster(State(agents): Core) -> Response {
    answer(move || {
        let children = agents.roster(Default::default(), MAX_CHILDREN, &Call::direct())?;
        Ok(json!({ "now": os::now(), "more": children.len() == MAX_CHILDREN, "agents": children }))
    })
    .await
}

async fn overview(State(agents): Core, Path(id): Path<String>) -> Response {
    answer(move || agents.overview(&id)).await
}

async fn transcript(
    State(agents): Core,
    Path(id): Path<String>,
    Query(mut position): Query<Position>,
) -> Response {
    answer(move || {
        Ok(json!({ "entries": agents.transcript(&id, &mut position)?, "next": position }))
    })
    .await
}

#[derive(Deserialize)]
struct Narrowing {
    path: Option<String>,
}

async fn part(
    State(agents): Core,
    Path((id, part)): Path<(String, Part)>,
    Query(Narrowing { path }): Query<Narrowing>,
) -> Response {
    answer(move || {
        let (source, mut start) = (agents.part(&id, part, path.as_deref())?, Vec::new());
        let length = source.reader(0)?.take(MAX_PART_BYTES).read_to_end(&mut start)?;
        Ok(json!({ "text": String::from_utf8_lossy(&start), "cut": length as u64 == MAX_PART_BYTES }))
    })
    .await
}

async fn answer<T: Serialize + Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Response {
    let outcome = tokio::task::spawn_blocking(work).await.unwrap_or_else(|it| Err(it.into()));
    match outcome.map_err(Refusal::from) {
        Ok(reply) => (HEADERS, Json(reply)).into_response(),
        Err(refusal) => {
            let status = match refusal.code {
                Code::UnknownAgent => StatusCode::NOT_FOUND,
                Code::Internal => StatusCode::INTERNAL_SERVER_ERROR,
                _ => StatusCode::BAD_REQUEST,
            };
            (status, HEADERS, refusal.problem).into_response()
        }
    }
}
