//! The OpenAI Responses API, as Codex uses it.

use serde_json::{Value, json};

use super::step::{Action, Step};
use super::{Entry, text};

pub fn entries(body: &Value) -> Vec<Entry> {
    let entry = |item: &Value| match (item["type"].as_str()?, item["role"].as_str()) {
        ("message", Some("user")) => Some(Entry::User(text(&item["content"]))),
        ("message", Some("assistant")) | ("function_call" | "custom_tool_call", _) => {
            Some(Entry::Reply)
        }
        ("function_call_output" | "custom_tool_call_output", _) => {
            Some(Entry::ToolResult(text(&item["output"])))
        }
        // What a native subagent is told by its parent.
        ("agent_message", _) => Some(Entry::User(item["content"].to_string())),
        _ => None,
    };
    body["input"].as_array().into_iter().flatten().filter_map(entry).collect()
}

/// The events of one streamed reply. `serial` makes its ids unique.
pub fn reply(request: &Value, step: &Step, serial: usize) -> Vec<Value> {
    // Most models reach Codex's tools from a script, and only the older ones call them directly.
    let direct = request["tools"]
        .as_array()
        .is_some_and(|tools| tools.iter().any(|tool| tool["name"] == "exec_command"));
    let call_id = format!("call_{serial}");
    let function = |name: &str, arguments: &Value| {
        let arguments = arguments.to_string();
        json!({"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments})
    };
    let custom = |name: &str, input: &str| json!({"type": "custom_tool_call", "call_id": call_id, "name": name, "input": input});
    let native = |name: &str, input: Value| match &input {
        _ if !direct => custom("exec", &format!("text(await tools.{name}({input}));")),
        Value::String(input) => custom(name, input),
        _ => function(name, &input),
    };
    let patch = |body: String| {
        native("apply_patch", json!(format!("*** Begin Patch\n{body}*** End Patch\n")))
    };

    let mut item = match &step.action {
        Action::Say(text) => json!({
            "type": "message", "role": "assistant", "phase": "final_answer",
            "content": [{"type": "output_text", "text": text}],
        }),
        Action::Shell(command) => {
            native("exec_command", json!({"cmd": command, "yield_time_ms": 30_000}))
        }
        Action::Create { path, text } => {
            let lines: String = text.lines().map(|line| format!("+{line}\n")).collect();
            patch(format!("*** Add File: {path}\n{lines}"))
        }
        Action::Replace { path, old, new } => {
            patch(format!("*** Update File: {path}\n@@\n-{old}\n+{new}\n"))
        }
        Action::Native { tool, arguments } if tool.contains('.') => {
            let (namespace, name) = tool.split_once('.').unwrap();
            let mut call = function(name, arguments);
            call["namespace"] = json!(namespace);
            call
        }
        Action::Native { tool, arguments } => native(tool, arguments.clone()),
        Action::Offshoot { tool, arguments } => {
            let mut call = function(tool, arguments);
            call["namespace"] = json!("mcp__offshoot");
            call
        }
        Action::Fail { .. } => unreachable!("a failure has no stream"),
    };
    item["id"] = json!(format!("item_{serial}"));

    let id = format!("resp_{serial}");
    let input = step.usage.input + step.usage.cached;
    let usage = json!({
        "input_tokens": input, "input_tokens_details": {"cached_tokens": step.usage.cached},
        "output_tokens": step.usage.output, "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": input + step.usage.output,
    });
    vec![
        json!({"type": "response.created", "response": {"id": id}}),
        json!({"type": "response.output_item.done", "output_index": 0, "item": item}),
        json!({"type": "response.completed", "response": {"id": id, "usage": usage}}),
    ]
}
