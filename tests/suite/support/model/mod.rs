//! A scripted model on loopback, speaking the APIs of both Claude Code and Codex.
//!
//! A conversation follows the script whose tag a user message named last. Its place in the script
//! is the number of replies since that message, so retries and forks need no state here, and one
//! server can play a host and all its children.

mod anthropic;
mod responses;
mod step;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

use super::http::{Listener, Message};
use step::Action;
pub use step::{Gate, Step, Usage};

const TAG_START: &str = "[[script:";
const TAG_END: &str = "]]";

pub struct Model {
    listener: Listener,
    shared: Arc<Mutex<Shared>>,
}

#[derive(Default)]
struct Shared {
    scripts: HashMap<String, Vec<Step>>,
    cues: Vec<(String, String)>,
    routes: HashMap<String, Value>,
    requests: Vec<Request>,
}

/// A request that the server received.
#[derive(Clone, Debug)]
pub struct Request {
    pub at: std::time::Instant,
    pub http: Message,
    pub body: Value,
    /// The script that answered it.
    pub script: Option<String>,
    /// The conversation that it carried, in either API's case.
    pub entries: Vec<Entry>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Entry {
    User(String),
    Reply,
    ToolResult(String),
}

impl Request {
    /// Whether the text is anywhere in the headers or the body.
    pub fn contains(&self, text: &str) -> bool {
        let quoted = json!(text).to_string();
        self.body.to_string().contains(&quoted[1..quoted.len() - 1])
            || self.http.headers.values().any(|value| value.contains(text))
    }

    /// The key or token that it carried.
    pub fn credential(&self) -> &str {
        let headers = &self.http.headers;
        let bearer = headers.get("authorization").and_then(|value| value.strip_prefix("Bearer "));
        bearer.or(headers.get("x-api-key").map(String::as_str)).unwrap_or_default()
    }

    /// What the CLI's tools gave back to the model, oldest first.
    pub fn tool_results(&self) -> Vec<&str> {
        let results = self.entries.iter().filter_map(|entry| match entry {
            Entry::ToolResult(text) => Some(text.as_str()),
            Entry::User(_) | Entry::Reply => None,
        });
        results.collect()
    }
}

impl Model {
    pub fn start() -> Self {
        let shared = Arc::<Mutex<Shared>>::default();
        let served = shared.clone();
        Self { listener: Listener::start(move |request| answer(&served, request)), shared }
    }

    pub fn port(&self) -> u16 {
        self.listener.port
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// Adds a script, and gives the prompt that makes a conversation follow it.
    pub fn script(&self, name: &str, steps: impl IntoIterator<Item = Step>) -> String {
        self.shared.lock().unwrap().scripts.insert(name.to_owned(), steps.into_iter().collect());
        format!("Follow {TAG_START}{name}{TAG_END}")
    }

    /// Adds a script for a prompt that cannot be changed: `words` in it stand for the tag.
    pub fn cue(&self, words: &str, steps: impl IntoIterator<Item = Step>) {
        let tag = self.script(words, steps);
        self.shared.lock().unwrap().cues.push((words.to_owned(), tag));
    }

    /// Answers a path outside the model APIs, such as a login endpoint, with fixed JSON.
    pub fn route(&self, path: &str, reply: Value) {
        self.shared.lock().unwrap().routes.insert(path.to_owned(), reply);
    }

    /// Every request so far, to any path.
    pub fn all_requests(&self) -> Vec<Request> {
        self.shared.lock().unwrap().requests.clone()
    }

    /// The requests that a script has answered or is answering.
    pub fn requests(&self, script: &str) -> Vec<Request> {
        let mut requests = self.all_requests();
        requests.retain(|request| request.script.as_deref() == Some(script));
        requests
    }

    /// The latest request of a script, which carries the whole conversation.
    #[track_caller]
    pub fn last_request(&self, script: &str) -> Request {
        self.requests(script).pop().unwrap_or_else(|| panic!("no request reached `{script}`"))
    }
}

fn answer(shared: &Mutex<Shared>, http: Message) -> Message {
    let path = http.subject().split('?').next().unwrap_or_default().to_owned();
    let body: Value = serde_json::from_slice(&http.body).unwrap_or_default();
    let is_anthropic = path.ends_with("/messages");
    let is_model = body.is_object() && (is_anthropic || path.ends_with("/responses"));
    let entries = match (is_model, is_anthropic) {
        (false, _) => Vec::new(),
        (true, true) => anthropic::entries(&body),
        (true, false) => responses::entries(&body),
    };
    let place = place(&entries, &shared.lock().unwrap().cues);
    let script = place.as_ref().map(|(name, _)| name.clone());
    let request = Request { at: std::time::Instant::now(), http, body, script, entries };

    let (serial, step, route) = {
        let mut shared = shared.lock().unwrap();
        shared.requests.push(request.clone());
        let step = place.and_then(|(name, index)| shared.scripts.get(&name)?.get(index).cloned());
        (shared.requests.len(), step, shared.routes.get(&path).cloned())
    };
    if !is_model {
        return match route {
            Some(reply) => json_response(200, &reply),
            None if path.ends_with("/count_tokens") => {
                json_response(200, &json!({"input_tokens": 100}))
            }
            // Makes Codex fall back from WebSockets at once.
            None if request.http.headers.contains_key("upgrade") => json_response(426, &json!({})),
            None => json_response(404, &json!({})),
        };
    }

    let mut step = step.unwrap_or_else(|| Step::say("The script has no more steps."));
    if let Some(gate) = &step.gate {
        gate.pass();
    }
    if step.credential.as_ref().is_some_and(|required| required != request.credential()) {
        let error = json!({"type": "authentication_error", "message": "the token has expired"});
        return json_response(401, &json!({"type": "error", "error": error}));
    }
    let id = last_id(&request).unwrap_or_else(|| "no-earlier-id".to_owned());
    match &mut step.action {
        Action::Fail { status, body } => return json_response(*status, body),
        Action::Say(text) => *text = text.replace("$ID", &id),
        Action::Offshoot { arguments, .. } => {
            *arguments = serde_json::from_str(&arguments.to_string().replace("$ID", &id)).unwrap();
        }
        _ => {}
    }
    let reply = if is_anthropic { anthropic::reply } else { responses::reply };
    let events = reply(&request.body, &step, serial);
    let frame = |event: &Value| format!("event: {}\ndata: {event}\n\n", text(&event["type"]));
    Message::response(200, "text/event-stream", events.iter().map(frame).collect::<String>())
}

/// The script that a conversation follows, and how many of its steps are done.
fn place(entries: &[Entry], cues: &[(String, String)]) -> Option<(String, usize)> {
    let mut place: Option<(String, usize)> = None;
    for entry in entries {
        match (entry, &mut place) {
            (Entry::Reply, Some((_, done))) => *done += 1,
            (Entry::User(text), place) => {
                let text =
                    cues.iter().fold(text.clone(), |it, (words, tag)| it.replace(words, tag));
                let tag = text.rsplit_once(TAG_START).and_then(|(_, end)| end.split_once(TAG_END));
                // A message that only quotes the current tag does not restart its script.
                if let Some((name, _)) = tag
                    && place.as_ref().is_none_or(|(current, _)| current != name)
                {
                    *place = Some((name.to_owned(), 0));
                }
            }
            _ => {}
        }
    }
    place
}

fn last_id(request: &Request) -> Option<String> {
    request.tool_results().into_iter().rev().find_map(|result| {
        // Codex quotes a command's output once more.
        let result = result.replace('\\', "");
        let (_, rest) = result.split_once("\"id\":")?;
        rest.split('"').nth(1).map(str::to_owned)
    })
}

fn json_response(status: u16, body: &Value) -> Message {
    Message::response(status, "application/json", body.to_string())
}

/// The text of a string, a content block, or a list of them.
fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(blocks) => blocks.iter().map(text).collect::<Vec<_>>().join("\n"),
        Value::Object(block) => block.get("text").map(text).unwrap_or_default(),
        _ => String::new(),
    }
}
