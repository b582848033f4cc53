//! A raw JSON-RPC client of a stdio server. It sends what it is given, however wrong.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

use serde_json::{Value, json};

use super::waiting::PATIENCE;

/// The contract's limit on one reply.
const REPLY_LIMIT: usize = 32 * 1024;

/// The two generations of the protocol.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Era {
    /// Opens with `initialize`.
    Handshake,
    /// Carries the version and capabilities in every request.
    Stateless,
}

/// A server process and the connection to it. Dropping it kills the server, as hosts do.
pub struct Client {
    era: Era,
    server: Mutex<Child>,
    connection: Mutex<Connection>,
}

struct Connection {
    input: ChildStdin,
    lines: Receiver<String>,
    last_id: u64,
}

impl Client {
    /// Starts a server and opens the conversation.
    pub fn start(command: &mut Command, era: Era) -> Self {
        let client = Self::launch(command, era).expect("the server starts");
        if era == Era::Handshake {
            let hello = json!({
                "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client_info(),
            });
            let reply = client.request("initialize", hello);
            assert!(reply["result"].is_object(), "initialize failed: {reply}");
            let ready = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
            writeln!(client.connection.lock().unwrap().input, "{ready}").unwrap();
        }
        client
    }

    pub(super) fn launch(command: &mut Command, era: Era) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut server = command.spawn()?;
        let (sender, lines) = mpsc::channel();
        let output = BufReader::new(server.stdout.take().unwrap());
        thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        // Through `eprintln!`, so that the log is shown only for a test that fails.
        let log = BufReader::new(server.stderr.take().unwrap());
        thread::spawn(|| log.lines().map_while(Result::ok).for_each(|l| eprintln!("server: {l}")));
        let connection = Connection { input: server.stdin.take().unwrap(), lines, last_id: 0 };
        Ok(Self { era, server: Mutex::new(server), connection: Mutex::new(connection) })
    }

    pub(super) fn exchange(&self, method: &str, params: Value) -> Result<Value, String> {
        Ok(self.exchange_all(method, vec![params])?.remove(0))
    }

    fn exchange_all(&self, method: &str, all: Vec<Value>) -> Result<Vec<Value>, String> {
        let mut connection = self.connection.lock().map_err(|error| error.to_string())?;
        let ids = connection.last_id + 1..=connection.last_id + all.len() as u64;
        connection.last_id = *ids.end();
        for (id, mut params) in ids.clone().zip(all) {
            if self.era == Era::Stateless {
                let meta = &mut params["_meta"];
                meta["io.modelcontextprotocol/protocolVersion"] = json!("2026-07-28");
                meta["io.modelcontextprotocol/clientInfo"] = client_info();
                let capabilities = "io.modelcontextprotocol/clientCapabilities";
                meta[capabilities] = meta.get(capabilities).cloned().unwrap_or(json!({}));
            }
            let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
            let sent = connection.input.write_all(format!("{request}\n").as_bytes());
            sent.map_err(|error| format!("the server is gone: {error}"))?;
        }
        let (deadline, mut replies) = (Instant::now() + PATIENCE, Vec::new());
        while replies.len() < ids.clone().count() {
            let left = deadline.saturating_duration_since(Instant::now());
            let line = connection.lines.recv_timeout(left).map_err(|e| format!("no reply: {e}"))?;
            let message: Value =
                serde_json::from_str(&line).map_err(|_| format!("not JSON on stdout: {line}"))?;
            let is_awaited = message["id"].as_u64().is_some_and(|id| ids.contains(&id));
            replies.extend((is_awaited && message.get("method").is_none()).then_some(message));
        }
        replies.sort_by_key(|reply| reply["id"].as_u64());
        Ok(replies)
    }

    /// Sends a request and gives the whole response, with its `result` or `error`.
    #[track_caller]
    pub fn request(&self, method: &str, params: Value) -> Value {
        match self.exchange(method, params) {
            Ok(response) => response,
            Err(error) => panic!("{method}: {error}"),
        }
    }

    #[track_caller]
    fn tool_result(&self, tool: &str, arguments: Value) -> Value {
        let mut reply = self.request("tools/call", json!({"name": tool, "arguments": arguments}));
        let size = reply.to_string().len();
        assert!(size <= REPLY_LIMIT, "{tool} replied with {size} bytes");
        assert!(reply["result"].is_object(), "{tool} gave a protocol error: {reply}");
        reply["result"].take()
    }

    /// Calls a tool that must succeed, and gives its structured content.
    #[track_caller]
    pub fn call(&self, tool: &str, arguments: Value) -> Value {
        let mut result = self.tool_result(tool, arguments);
        assert!(result["isError"] != true, "{tool} was refused: {}", result["content"][0]["text"]);
        assert!(result["structuredContent"].is_object(), "{tool} gave no object: {result}");
        result["structuredContent"].take()
    }

    /// Calls a tool on a server that may be killed before it answers.
    #[cfg(target_os = "linux")]
    pub fn attempt(&self, tool: &str, arguments: Value) -> Option<Value> {
        self.exchange("tools/call", json!({"name": tool, "arguments": arguments})).ok()
    }

    /// Calls a tool that must refuse, and gives the text of the refusal.
    #[track_caller]
    pub fn refusal(&self, tool: &str, arguments: Value) -> String {
        let result = self.tool_result(tool, arguments);
        assert!(result["isError"] == true, "{tool} was not refused: {result}");
        result["content"][0]["text"].as_str().expect("a refusal has text").to_owned()
    }

    /// Sends the spawns all before any reply is read, as a host does with parallel calls.
    pub fn spawn_together(&self, spawns: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let call = |it| json!({"name": "spawn_agent", "arguments": with_spawn_defaults(it)});
        let replies =
            self.exchange_all("tools/call", spawns.into_iter().map(call).collect()).unwrap();
        replies.into_iter().map(|mut it| it["result"]["structuredContent"].take()).collect()
    }

    /// Spawns a child: a fresh shell with the whole tree, unless the arguments say otherwise.
    #[track_caller]
    pub fn spawn(&self, arguments: Value) -> Value {
        self.call("spawn_agent", with_spawn_defaults(arguments))
    }

    /// The text of the refusal of what `spawn` would send.
    #[track_caller]
    pub fn spawn_refusal(&self, arguments: Value) -> String {
        self.refusal("spawn_agent", with_spawn_defaults(arguments))
    }

    /// Awaits a child until it has ended, and gives its card.
    #[track_caller]
    pub fn wait(&self, card: &Value) -> Value {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut reply = self.call("await_agent", json!({"ids": [card["id"]], "timeout": 20}));
            let card = reply["agents"][0].take();
            if matches!(card["status"].as_str(), Some("done" | "failed" | "cancelled")) {
                return card;
            }
            assert!(Instant::now() < deadline, "the child never ended: {card}");
        }
    }

    /// Spawns a child as `spawn` does, and gives its card once it has ended.
    #[track_caller]
    pub fn run(&self, arguments: Value) -> Value {
        self.wait(&self.spawn(arguments))
    }

    #[track_caller]
    pub fn evidence(&self, card: &Value) -> Value {
        self.call("collect_evidence", json!({"id": card["id"]}))
    }

    /// One part of the evidence, with all its pages joined.
    #[track_caller]
    pub fn part(&self, card: &Value, part: &str) -> String {
        let mut arguments = json!({"id": card["id"], "part": part});
        let mut text = String::new();
        loop {
            let mut page = self.call("collect_evidence", arguments.clone());
            text += page["text"].as_str().expect("a page has text");
            if page["next_cursor"].is_null() {
                return text;
            }
            arguments["cursor"] = page["next_cursor"].take();
        }
    }

    /// Kills the server with no warning, and waits until it is gone.
    pub fn kill(&self) {
        if let Ok(mut server) = self.server.lock() {
            let _ = server.kill();
            let _ = server.wait();
        }
    }

    pub fn pid(&self) -> u32 {
        self.server.lock().unwrap().id()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.kill();
    }
}

fn with_spawn_defaults(mut arguments: Value) -> Value {
    let fill = |slot: &mut Value, default: Value| {
        if slot.is_null() {
            *slot = default;
        }
    };
    fill(&mut arguments["fork"], json!("fresh"));
    fill(&mut arguments["backend"], json!("shell"));
    fill(&mut arguments["inputs"]["files"], json!(["**"]));
    arguments
}

fn client_info() -> Value {
    json!({"name": "offshoot-tests", "version": "0"})
}
