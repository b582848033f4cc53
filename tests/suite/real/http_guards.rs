//! Who may talk to the HTTP server.

use std::io::BufRead;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::http::Message;
use crate::support::{HttpServer, World};

const BEARER: (&str, &str) = ("authorization", "Bearer a-token-for-this-test");

fn serve(world: &World) -> HttpServer {
    world.env("OFFSHOOT_TOKEN", "a-token-for-this-test");
    HttpServer::start(world)
}

/// A well-formed request to `target`, such as `POST /mcp`, with `headers` laid over the usual ones.
fn request(server: &HttpServer, target: &str, headers: &[(&str, &str)]) -> Message {
    let host = format!("127.0.0.1:{}", server.port);
    let usual = [
        ("host", host.as_str()),
        ("accept", "application/json, text/event-stream"),
        ("content-type", "application/json"),
    ];
    let hello = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {
        "protocolVersion": "2025-11-25", "capabilities": {},
        "clientInfo": {"name": "offshoot-tests", "version": "0"},
    }});
    let body = if target.starts_with("POST") { hello.to_string() } else { String::new() };
    Message::new(&format!("{target} HTTP/1.1"), &[&usual, headers].concat(), body)
}

fn status(server: &HttpServer, target: &str, headers: &[(&str, &str)]) -> u16 {
    request(server, target, headers).send(server.port).0.subject().parse().unwrap()
}

/// Checks the status of both transports' entrances, and of posting to a live SSE session.
#[track_caller]
fn assert_status_everywhere(server: &HttpServer, headers: &[(&str, &str)], expected: u16) {
    let (_, mut events) = request(server, "GET /sse", &[BEARER]).send(server.port);
    let mut lines = (&mut events).lines().map(Result::unwrap);
    let endpoint = lines.find_map(|line| Some(line.strip_prefix("data:")?.trim().to_owned()));
    let session = format!("POST {}", endpoint.expect("the stream names its endpoint"));
    for target in ["POST /mcp", "GET /sse", &session] {
        let status = status(server, target, headers);
        let status = if status == 202 { 200 } else { status };
        assert_eq!(status, expected, "{target} with {headers:?}");
    }
}

#[test]
fn only_the_token_gets_in() {
    let world = World::new();
    let server = serve(&world);
    assert_status_everywhere(&server, &[BEARER], 200);
    assert_status_everywhere(&server, &[], 401);
    for wrong in ["Bearer", "Bearer wrong", "Bearer a-token", "Bearer a-token-for-this-test-2"] {
        assert_status_everywhere(&server, &[("authorization", wrong)], 401);
    }
}

#[test]
fn a_foreign_host_is_refused_even_with_the_token() {
    let world = World::new();
    let server = serve(&world);
    let local = format!("localhost:{}", server.port);
    assert_status_everywhere(&server, &[BEARER, ("host", &local)], 200);
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example:80"] {
        assert_status_everywhere(&server, &[BEARER, ("host", host)], 403);
    }
}

#[test]
fn a_foreign_origin_is_refused_even_with_the_token() {
    let world = World::new();
    let server = serve(&world);
    assert_status_everywhere(&server, &[BEARER, ("origin", "http://localhost:6274")], 200);
    for origin in ["https://other.example", "http://localhost.other.example", "null"] {
        assert_status_everywhere(&server, &[BEARER, ("origin", origin)], 403);
    }
}

#[test]
fn with_no_token_given_one_is_made_and_kept() {
    let world = World::new();
    let first = HttpServer::start(&world);
    let file = world.state.join("token");
    let token = world.read(&file).trim().to_owned();
    assert!(token.len() >= 32, "{token}");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o077, 0);

    for server in [first, HttpServer::start(&world)] {
        let bearer = format!("Bearer {token}");
        assert_eq!(status(&server, "POST /mcp", &[("authorization", &bearer)]), 200);
        assert_eq!(status(&server, "POST /mcp", &[]), 401);
    }
}
