//! The Codex app server's JSON-RPC.

use serde_json::{Value, json};

use crate::backend::{BackendKind, Dialogue, Effects, Event, count, string};
use crate::evidence::{Entry, SHELL_TOOL};
use crate::request::replies::Usage;

pub fn hello() -> Value {
    let client = json!({ "name": "offshoot", "version": env!("CARGO_PKG_VERSION") });
    json!({ "id": "initialize", "method": "initialize", "params": { "clientInfo": client } })
}

#[derive(Default)]
pub struct AppServer {
    /// The request that opens the thread.
    opening: (&'static str, Value),
    greeted: bool,
    thread: Option<String>,
    /// Items that wait for the thread to open.
    held: Vec<Value>,
    /// Messages sent but not yet acknowledged.
    in_flight: usize,
    /// A message is in the history, and no response has begun since.
    unanswered: bool,
    in_turn: bool,
    responding: bool,
    requests: u64,
    usage: Usage,
    /// The thread's running total at the last report, to tell a repeat from news.
    reported: Value,
    last_text: String,
}

impl Dialogue for AppServer {
    fn say(&mut self, text: &str, effects: &mut Effects) {
        if !std::mem::replace(&mut self.greeted, true) {
            effects.send(&hello());
        }
        self.held.push(json!({ "type": "message", "role": "user", "content": [{ "type": "input_text", "text": text }] }));
        self.advance(effects);
    }

    fn hear(&mut self, lines: &[u8], effects: &mut Effects) {
        for message in effects.parse(lines) {
            match (message["method"].as_str(), message.get("id")) {
                (None, Some(id)) => self.reply(id.as_str().unwrap_or_default(), &message, effects),
                (Some(method), None) => self.notification(method, &message["params"], effects),
                (_, id) => effects.send(
                    &json!({ "id": id, "error": { "code": -32601, "message": "not supported" } }),
                ),
            }
        }
    }

    fn account(&self) -> String {
        self.last_text.clone()
    }
}

impl AppServer {
    pub fn new(opening: (&'static str, Value), history: Vec<Value>) -> Self {
        Self { opening, held: history, ..Self::default() }
    }

    /// The id names the method, so that a reply needs no table to be understood.
    fn request(&mut self, method: &str, params: Value, effects: &mut Effects) {
        self.requests += 1;
        effects.send(&json!({ "id": format!("{method} {}", self.requests), "method": method, "params": params }));
    }

    /// Text goes straight into the history, where `$skill` expands nothing and size has no limit.
    /// A running turn reads it with its next request; otherwise an empty turn is started.
    fn advance(&mut self, effects: &mut Effects) {
        let Some(thread) = self.thread.clone() else { return };
        if !self.held.is_empty() {
            let items = std::mem::take(&mut self.held);
            self.in_flight += 1;
            self.request(
                "thread/inject_items",
                json!({ "threadId": thread, "items": items }),
                effects,
            );
        }
        if self.unanswered && self.in_flight == 0 && !self.in_turn {
            (self.in_turn, self.unanswered) = (true, false);
            self.request("turn/start", json!({ "threadId": thread, "input": [] }), effects);
        }
    }

    fn reply(&mut self, id: &str, message: &Value, effects: &mut Effects) {
        if let Some(error) = message.get("error") {
            return effects.events.push(Event::Ended(Err(failure(error))));
        }
        match id.split(' ').next().unwrap_or_default() {
            "initialize" => {
                effects.send(&json!({ "method": "initialized" }));
                let (method, params) = std::mem::take(&mut self.opening);
                self.request(method, params, effects);
            }
            "thread/start" | "thread/resume" | "thread/fork" => {
                let thread = string(&message["result"]["thread"]["id"]);
                effects.events.push(Event::SessionId(thread.clone()));
                self.thread = Some(thread);
            }
            "thread/inject_items" => {
                (self.in_flight, self.unanswered) = (self.in_flight.saturating_sub(1), true)
            }
            _ => {}
        }
        self.advance(effects);
    }

    fn notification(&mut self, method: &str, params: &Value, effects: &mut Effects) {
        match method {
            "item/started" => self.item_started(&params["item"], effects),
            "item/completed" => self.item_completed(&params["item"], effects),
            "thread/tokenUsage/updated" => self.count_usage(&params["tokenUsage"], effects),
            "error" => effects.notice(string(&params["error"]["message"])),
            "turn/completed" if self.in_turn => {
                (self.in_turn, self.responding) = (false, false);
                let turn = &params["turn"];
                if turn["status"] != "completed" {
                    effects.events.push(Event::Ended(Err(failure(&turn["error"]))));
                } else if self.unanswered || self.in_flight > 0 {
                    self.advance(effects);
                } else {
                    effects.events.push(Event::Ended(Ok(self.last_text.clone())));
                }
            }
            _ => {}
        }
    }

    fn begin_response(&mut self, effects: &mut Effects) {
        if !std::mem::replace(&mut self.responding, true) {
            self.unanswered = false;
            self.usage.turns += 1;
            effects.events.push(Event::Usage(self.usage));
        }
    }

    fn item_started(&mut self, item: &Value, effects: &mut Effects) {
        let (tool, input) = match item["type"].as_str().unwrap_or_default() {
            "commandExecution" => (SHELL_TOOL.into(), json!({ "command": item["command"] })),
            "fileChange" => ("apply_patch".into(), item["changes"].clone()),
            "mcpToolCall" => (
                format!("mcp__{}__{}", string(&item["server"]), string(&item["tool"])),
                item["arguments"].clone(),
            ),
            "webSearch" => ("web_search".into(), item["query"].clone()),
            "contextCompaction" => return effects.notice("the conversation was compacted"),
            "agentMessage" | "reasoning" => return self.begin_response(effects),
            _ => return,
        };
        self.begin_response(effects);
        effects.record(Entry::ToolCall { id: string(&item["id"]), tool, input });
    }

    fn item_completed(&mut self, item: &Value, effects: &mut Effects) {
        let text = match item["type"].as_str().unwrap_or_default() {
            "agentMessage" => {
                self.last_text = string(&item["text"]);
                return effects.record(Entry::Text { text: self.last_text.clone() });
            }
            "commandExecution" => string(&item["aggregatedOutput"]),
            "fileChange" => string(&item["status"]),
            "mcpToolCall" => {
                json!({ "result": item["result"], "error": item["error"] }).to_string()
            }
            _ => return,
        };
        let (is_error, exit_code) = (item["status"] != "completed", item["exitCode"].as_i64());
        effects.record(Entry::ToolResult { id: string(&item["id"]), text, is_error, exit_code });
    }

    /// The total includes earlier runs and a forked parent, so only each `last` is added.
    fn count_usage(&mut self, report: &Value, effects: &mut Effects) {
        let is_news =
            std::mem::replace(&mut self.reported, report["total"].clone()) != report["total"];
        if !is_news || !self.in_turn {
            return;
        }
        let last = &report["last"];
        let cached = count(&last["cachedInputTokens"]);
        self.usage = self.usage
            + Usage {
                input_tokens: count(&last["inputTokens"]).saturating_sub(cached),
                cached_input_tokens: cached,
                output_tokens: count(&last["outputTokens"]),
                // A response that only ran code showed no item.
                turns: (!std::mem::take(&mut self.responding)).into(),
                usd: None,
            };
        effects.events.push(Event::Usage(self.usage));
    }
}

fn failure(error: &Value) -> crate::store::Failure {
    let status = match &error["codexErrorInfo"] {
        Value::String(kind) if kind == "unauthorized" => Some(401),
        Value::String(kind) if kind.ends_with("LimitExceeded") => Some(429),
        Value::Object(kinds) => kinds.values().find_map(|kind| kind["httpStatusCode"].as_u64()),
        _ => None,
    };
    BackendKind::Codex
        .failure(status, error["message"].as_str().unwrap_or("the turn did not complete"))
}
