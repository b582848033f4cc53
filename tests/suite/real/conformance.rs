//! The protocol's own conformance scenarios, those that need no fixture tools.

use serde_json::json;

use crate::support::http::Listener;
use crate::support::programs::{self, finish};
use crate::support::{Era, HttpServer, World};

const ALWAYS: [&str; 4] = ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"];

/// Scenarios that apply once the server advertises a capability.
const BY_CAPABILITY: [(&str, &str); 3] = [
    ("resources", "resources-list"),
    ("prompts", "prompts-list"),
    ("completions", "completion-complete"),
];

#[test]
#[ignore = "needs the npm tools"]
fn the_applicable_scenarios_pass() {
    let world = World::new();
    world.env("OFFSHOOT_TOKEN", "a-token-for-this-test");
    let server = HttpServer::start(&world);
    // The suite cannot send a token. This adds one, and leaves Host and Origin as they came.
    let port = server.port;
    let proxy = Listener::start(move |mut request| {
        request.headers.insert("authorization".into(), "Bearer a-token-for-this-test".into());
        request.fetch(port)
    });
    let url = format!("http://127.0.0.1:{}/mcp", proxy.port);

    let discovered = world.server_speaking(Era::Stateless).request("server/discover", json!({}));
    let capabilities = discovered["result"]["capabilities"].as_object().unwrap();
    let advertised = BY_CAPABILITY.iter().filter(|(name, _)| capabilities.contains_key(*name));
    for scenario in ALWAYS.into_iter().chain(advertised.map(|(_, scenario)| *scenario)) {
        let mut command = programs::node_tool(&world, "conformance");
        command.args(["server", "--url", &url, "--scenario", scenario]).current_dir(&world.home);
        let report = finish(&mut command).success();
        assert!(report.contains(" 0 failed") && !report.contains("Passed: 0/"), "{report}");
    }
}
