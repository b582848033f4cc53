//! The real Gemini CLI under the settings in `examples/backends`, against a scripted model.

use std::sync::{Arc, Mutex};

use serde_json::json;

use super::{assert_holds, exits};
use crate::support::http::{Listener, Message};
use crate::support::{World, programs};

const KEY: &str = "dummy-gemini-key-for-the-scripted-model";

/// Has the CLI write a file and run a command, then reports.
fn answer(request: &Message) -> Message {
    let call = |name, args| json!({"functionCall": {"name": name, "args": args}});
    let part = match String::from_utf8_lossy(&request.body).matches("\"functionResponse\"").count()
    {
        0 => call("write_file", json!({"file_path": "src/c.rs", "content": "pub fn c() {}\n"})),
        1 => call("run_shell_command", json!({"command": "cat src/*.rs README.md"})),
        _ => json!({"text": "Added c."}),
    };
    let reply = json!({"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]});
    Message::response(200, "text/event-stream", format!("data: {reply}\n\n"))
}

fn makes_a_verified_change(mechanism: &str) {
    let world = World::with_sandbox(mechanism);
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    let model = Listener::start(move |request| {
        seen.lock().unwrap().push(request.clone());
        answer(&request)
    });
    world.env("PATH", programs::path_with_tools());
    world.env("GEMINI_API_KEY", KEY);
    world.write(world.home.join(".gemini/GEMINI.md"), "The user's own memory");
    world.settings(include_str!("../../../examples/backends/gemini.toml"));
    let login = json!({"security": {"auth": {"selectedType": "gemini-api-key"}}});
    world.write(world.home.join(".gemini/settings.json"), login.to_string());
    world.settings("backends.gemini.files = ['~/.gemini/settings.json']");
    let port = model.port;
    world.settings(&format!(
        "[backends.gemini]\nnetwork = ['localhost:{port}']\nset.GOOGLE_GEMINI_BASE_URL = 'http://127.0.0.1:{port}'"
    ));

    let shown =
        exits(0, &world, "run -b gemini -f src -c 'test -f src/c.rs' 'Add the function c.'");

    assert_holds(&shown, &["verified", "│ Added c.", "A src/c.rs"]);
    let last = requests.lock().unwrap().pop().unwrap();
    assert_eq!(last.headers["x-goog-api-key"], KEY);
    let body = String::from_utf8(last.body).unwrap();
    assert_holds(&body, &["Add the function c.", "pub fn b()", "README.md: No such file"]);
    assert!(!body.contains("own memory"));
}

#[test]
#[ignore = "needs the npm tools"]
fn gemini_makes_a_verified_change_under_landlock() {
    makes_a_verified_change("landlock");
}

#[test]
#[ignore = "needs the npm tools and bubblewrap"]
fn gemini_makes_a_verified_change_under_bubblewrap() {
    makes_a_verified_change("bubblewrap");
}
