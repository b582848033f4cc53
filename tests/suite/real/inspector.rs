//! MCP Inspector's command line, over every transport and in both eras.

use serde_json::{Value, json};

use super::{assert_done, changed_paths};
use crate::support::programs::{self, Finished, finish};
use crate::support::{Era, HttpServer, World};

const TOKEN: &str = "a-token-for-this-test";

struct Inspector {
    /// Absent for stdio, where Inspector starts a new server for each call.
    server: Option<HttpServer>,
    transport: &'static str,
    era: Era,
    world: World,
}

impl Inspector {
    fn new(transport: &'static str, era: Era) -> Self {
        let world = World::new();
        world.env("OFFSHOOT_TOKEN", TOKEN);
        let server = (transport != "stdio").then(|| HttpServer::start(&world));
        Self { server, transport, era, world }
    }

    fn run(&self, args: &[&str]) -> Finished {
        let mut command = programs::node_tool(&self.world, "mcp-inspector");
        command.arg("--cli");
        match &self.server {
            Some(server) => {
                command.args([&server.url(self.transport), "--transport", self.transport]).args([
                    "--header",
                    &format!("Authorization: Bearer {TOKEN}"),
                    "--stored-auth-only",
                ])
            }
            None => command.arg(programs::offshoot()).args([
                "serve",
                "-e",
                &format!("OFFSHOOT_HOME={}", self.world.state.display()),
            ]),
        };
        let era = if self.era == Era::Stateless { "modern" } else { "legacy" };
        finish(command.args(["--protocol-era", era, "--format", "json"]).args(args))
    }

    #[track_caller]
    fn call(&self, tool: &str, arguments: Value) -> Value {
        let arguments = arguments.to_string();
        let args = ["--method", "tools/call", "--tool-name", tool, "--tool-args-json", &arguments];
        let mut output: Value = serde_json::from_str(&self.run(&args).success()).unwrap();
        output["result"]["structuredContent"].take()
    }
}

fn lists_and_runs(transport: &'static str, era: Era) {
    let inspector = Inspector::new(transport, era);

    let listing = inspector.run(&["--method", "tools/list", "--strict"]);
    assert_eq!(listing.stderr, "");
    let listing: Value = serde_json::from_str(&listing.success()).unwrap();
    let findings = &listing["schemaFindings"];
    assert!(findings.is_null() || *findings == json!([]), "{findings:#}");
    let tools = listing["result"]["tools"].as_array().unwrap();
    for name in ["spawn_agent", "await_agent", "collect_evidence", "list_agents", "cancel_agent"] {
        assert!(tools.iter().any(|tool| tool["name"] == name), "{name} is not listed");
    }

    // The child outlasts the call that spawns it, and so, over stdio, the server too.
    let spawn = json!({
        "task": "sleep 1; echo inspected > new.txt; echo Wrote it.", "fork": "fresh",
        "backend": "shell", "inputs": {"files": ["**"]}, "checks": ["test -f new.txt"],
    });
    let id = inspector.call("spawn_agent", spawn)["id"].take();
    let awaited = inspector.call("await_agent", json!({"ids": [id], "timeout": 45}));
    assert_done(&awaited["agents"][0]);
    let evidence = inspector.call("collect_evidence", json!({"id": id}));
    assert_eq!(changed_paths(&evidence), ["new.txt"]);
    assert_eq!(evidence["observed"]["checks"][0]["exit_code"], 0);
    assert_eq!(evidence["claimed"]["summary"].as_str().unwrap().trim(), "Wrote it.");
}

#[test]
#[ignore = "needs the npm tools"]
fn stdio_with_a_handshake() {
    lists_and_runs("stdio", Era::Handshake);
}

#[test]
#[ignore = "needs the npm tools"]
fn stdio_stateless() {
    lists_and_runs("stdio", Era::Stateless);
}

#[test]
#[ignore = "needs the npm tools"]
fn streamable_http_with_a_handshake() {
    lists_and_runs("http", Era::Handshake);
}

#[test]
#[ignore = "needs the npm tools"]
fn streamable_http_stateless() {
    lists_and_runs("http", Era::Stateless);
}

#[test]
#[ignore = "needs the npm tools"]
fn sse_with_a_handshake() {
    lists_and_runs("sse", Era::Handshake);
}

#[test]
#[ignore = "needs the npm tools"]
fn sse_stateless() {
    lists_and_runs("sse", Era::Stateless);
}
