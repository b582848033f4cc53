//! The older HTTP+SSE transport, which rmcp does not have: replies go down one event stream, and
//! requests are posted to the address that the stream names first.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::StatusCode;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::{StreamExt, stream};
use rmcp::ServiceExt;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};

use super::Server;
use crate::os;

struct Streams {
    server: Server,
    inboxes: Mutex<HashMap<String, UnboundedSender<ClientJsonRpcMessage>>>,
}

impl Streams {
    fn inboxes(&self) -> MutexGuard<'_, HashMap<String, UnboundedSender<ClientJsonRpcMessage>>> {
        self.inboxes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Ends a connection when its event stream is dropped.
struct Connection(Arc<Streams>, String);

impl Drop for Connection {
    fn drop(&mut self) {
        self.0.inboxes().remove(&self.1);
    }
}

pub fn routes(server: Server) -> Router {
    Router::new()
        .route("/sse", get(open))
        .route("/sse/{connection}", post(receive))
        .layer(DefaultBodyLimit::max(super::http::MAX_BODY_BYTES))
        .with_state(Arc::new(Streams { server, inboxes: Mutex::default() }))
}

async fn open(State(streams): State<Arc<Streams>>) -> Result<impl IntoResponse, StatusCode> {
    let name = os::random_hex::<16>().map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    let ((inbox, requests), (outbox, replies)) = (unbounded(), unbounded::<ServerJsonRpcMessage>());
    streams.inboxes().insert(name.clone(), inbox);
    let server = streams.server.clone();
    tokio::spawn(async move {
        if let Ok(service) = server.serve((outbox, requests)).await {
            let _ = service.waiting().await;
        }
    });
    let endpoint = Event::default().event("endpoint").data(format!("/sse/{name}"));
    let connection = Connection(streams, name);
    let replies = replies.map(move |reply| {
        let _ = &connection;
        Event::default().event("message").json_data(reply)
    });
    Ok(Sse::new(stream::iter([Ok(endpoint)]).chain(replies)).keep_alive(KeepAlive::default()))
}

async fn receive(
    State(streams): State<Arc<Streams>>,
    Path(name): Path<String>,
    Json(message): Json<ClientJsonRpcMessage>,
) -> StatusCode {
    match streams.inboxes().get(&name).map(|inbox| inbox.unbounded_send(message).is_ok()) {
        Some(true) => StatusCode::ACCEPTED,
        _ => StatusCode::NOT_FOUND,
    }
}
