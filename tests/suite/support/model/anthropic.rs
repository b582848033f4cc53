//! The Anthropic Messages API, as Claude Code uses it.

use serde_json::{Value, json};

use super::step::{Action, Step};
use super::{Entry, text};

pub fn entries(body: &Value) -> Vec<Entry> {
    let mut entries = Vec::new();
    for message in body["messages"].as_array().into_iter().flatten() {
        match &message["content"] {
            _ if message["role"] == "assistant" => entries.push(Entry::Reply),
            Value::Array(blocks) => entries.extend(blocks.iter().map(|block| {
                if block["type"] == "tool_result" {
                    Entry::ToolResult(text(&block["content"]))
                } else {
                    Entry::User(text(block))
                }
            })),
            content => entries.push(Entry::User(text(content))),
        }
    }
    entries
}

/// The events of one streamed reply. `serial` makes its ids unique.
pub fn reply(request: &Value, step: &Step, serial: usize) -> Vec<Value> {
    let call = |index: usize, name: &str, input: Value| {
        let id = format!("toolu_{serial}_{index}");
        (
            json!({"type": "tool_use", "id": id, "name": name, "input": {}}),
            json!({"type": "input_json_delta", "partial_json": input.to_string()}),
        )
    };
    let blocks = match &step.action {
        Action::Say(text) => {
            vec![(json!({"type": "text", "text": ""}), json!({"type": "text_delta", "text": text}))]
        }
        Action::Shell(command) => vec![call(0, "Bash", json!({"command": command}))],
        Action::Create { path, text } => {
            vec![call(0, "Write", json!({"file_path": path, "content": text}))]
        }
        // Claude Code edits only a file that it has read.
        Action::Replace { path, old, new } => vec![
            call(0, "Read", json!({"file_path": path})),
            call(1, "Edit", json!({"file_path": path, "old_string": old, "new_string": new})),
        ],
        Action::Native { tool, arguments } => vec![call(0, tool, arguments.clone())],
        Action::Offshoot { tool, arguments } => {
            vec![call(0, &format!("mcp__offshoot__{tool}"), arguments.clone())]
        }
        Action::Fail { .. } => unreachable!("a failure has no stream"),
    };

    // As with the real API, the count of output tokens is complete only at the end.
    let mut events = vec![json!({"type": "message_start", "message": {
        "id": format!("msg_{serial}"), "type": "message", "role": "assistant",
        "model": request["model"], "content": [], "stop_reason": null, "stop_sequence": null,
        "usage": {
            "input_tokens": step.usage.input, "cache_read_input_tokens": step.usage.cached,
            "cache_creation_input_tokens": 0, "output_tokens": 1,
        },
    }})];
    for (index, (block, delta)) in blocks.into_iter().enumerate() {
        events.push(json!({"type": "content_block_start", "index": index, "content_block": block}));
        events.push(json!({"type": "content_block_delta", "index": index, "delta": delta}));
        events.push(json!({"type": "content_block_stop", "index": index}));
    }
    let stop = if matches!(step.action, Action::Say(_)) { "end_turn" } else { "tool_use" };
    events.push(json!({
        "type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": null},
        "usage": {"output_tokens": step.usage.output},
    }));
    events.push(json!({"type": "message_stop"}));
    events
}
