//! Claude Code's stream-JSON events.

use serde_json::{Value, json};

use crate::backend::{BackendKind, Dialogue, Effects, Event, count, string};
use crate::evidence::{Entry, SHELL_TOOL};
use crate::request::replies::{Reason, Usage};
use crate::store::Failure;

/// The request for the cost so far, and its id.
const COST: &str = "get_session_cost";

#[derive(Default)]
pub struct Stream {
    /// Messages that the CLI has not yet echoed. A result that comes before the echo is not final.
    unheard: usize,
    /// The finished responses, and the one in progress by its id.
    settled: Usage,
    current: (String, Usage),
    last_text: String,
}

impl Dialogue for Stream {
    fn say(&mut self, text: &str, effects: &mut Effects) {
        self.unheard += 1;
        // `client_composed` keeps `@path` and a leading `/` from being expanded.
        let message = json!({ "role": "user", "content": text });
        effects.send(&json!({ "type": "user", "message": message, "client_composed": true }));
    }

    fn hear(&mut self, lines: &[u8], effects: &mut Effects) {
        for event in effects.parse(lines) {
            match (event["type"].as_str(), event["subtype"].as_str()) {
                (Some("system"), Some("init")) => {
                    effects.events.push(Event::SessionId(string(&event["session_id"])))
                }
                (Some("system"), Some("api_retry")) => retry(&event, effects),
                (Some("assistant"), _) => self.assistant(&event["message"], effects),
                (Some("user"), _) if event["isReplay"] == true => {
                    self.unheard = self.unheard.saturating_sub(1)
                }
                (Some("user"), _) => {
                    tool_results(&event["message"], effects);
                    // Unasked, the CLI tells its cost only at the end, and never if it is stopped.
                    let request = json!({ "subtype": COST });
                    effects.send(&json!({ "type": "control_request", "request_id": COST, "request": request }));
                }
                (Some("control_response"), _) if event["response"]["request_id"] == COST => {
                    self.cost(&string(&event["response"]["response"]["text"]), effects)
                }
                (Some("control_request"), _) => permit(&event, effects),
                (Some("result"), _) => self.result(&event, effects),
                _ => {}
            }
        }
    }

    fn account(&self) -> String {
        self.last_text.clone()
    }
}

impl Stream {
    fn assistant(&mut self, message: &Value, effects: &mut Effects) {
        // The CLI reports an API error as a message of its own making.
        let synthetic = message["model"] == "<synthetic>";
        for block in message["content"].as_array().into_iter().flatten() {
            match block["type"].as_str() {
                Some("text") if synthetic => effects.notice(string(&block["text"])),
                Some("text") => {
                    self.last_text = string(&block["text"]);
                    effects.record(Entry::Text { text: self.last_text.clone() });
                }
                Some("tool_use") => {
                    let tool = if block["name"] == "Bash" {
                        SHELL_TOOL.into()
                    } else {
                        string(&block["name"])
                    };
                    effects.record(Entry::ToolCall {
                        id: string(&block["id"]),
                        tool,
                        input: block["input"].clone(),
                    });
                }
                _ => {}
            }
        }
        if !synthetic {
            // Each block of a response repeats the response's usage.
            let (id, usage) = (string(&message["id"]), &message["usage"]);
            if id != self.current.0 {
                self.settled = self.settled + self.current.1;
            }
            let usage = Usage {
                input_tokens: count(&usage["input_tokens"])
                    .saturating_add(count(&usage["cache_creation_input_tokens"])),
                cached_input_tokens: count(&usage["cache_read_input_tokens"]),
                output_tokens: count(&usage["output_tokens"]),
                turns: 1,
                usd: None,
            };
            self.current = (id, usage);
            effects.events.push(Event::Usage(self.settled + usage));
        }
    }

    /// `report` is for people, and its first amount is the total.
    fn cost(&mut self, report: &str, effects: &mut Effects) {
        let amount = report.split_once('$').and_then(|it| it.1.split_whitespace().next());
        let usd = amount.and_then(|it| it.replace(',', "").parse::<f64>().ok());
        if usd.is_some_and(f64::is_finite) && usd > self.settled.usd {
            self.settled.usd = usd;
            effects.events.push(Event::Usage(self.settled + self.current.1));
        }
    }

    fn result(&mut self, event: &Value, effects: &mut Effects) {
        // These totals cover the whole process, and are exact where the streamed ones were not.
        let mut total = self.settled + std::mem::take(&mut self.current).1;
        if let Some(models) = event["modelUsage"].as_object().filter(|models| !models.is_empty()) {
            let sum = |key: &str| {
                models.values().map(|model| count(&model[key])).fold(0, u64::saturating_add)
            };
            total.input_tokens = sum("inputTokens").saturating_add(sum("cacheCreationInputTokens"));
            total.cached_input_tokens = sum("cacheReadInputTokens");
            total.output_tokens = sum("outputTokens");
        }
        total.usd = event["total_cost_usd"].as_f64().or(total.usd);
        self.settled = total;
        effects.events.push(Event::Usage(total));

        let subtype = event["subtype"].as_str().unwrap_or_default();
        let outcome = match (subtype, event["is_error"].as_bool(), event["result"].as_str()) {
            ("success", Some(false), _) if self.unheard > 0 => return,
            ("success", Some(false), Some(answer)) => Ok(answer.to_owned()),
            ("error_max_turns", ..) => {
                Err(Failure::new(Reason::Budget, "`limits.turns` was reached"))
            }
            ("error_max_budget_usd", ..) => Err(Failure::new(
                Reason::Budget,
                "`limits.usd`, or `max_usd` for its parent, was reached",
            )),
            (_, _, message) => {
                let message =
                    message.map_or_else(|| format!("{subtype} {}", event["errors"]), str::to_owned);
                Err(BackendKind::Claude.failure(event["api_error_status"].as_u64(), &message))
            }
        };
        effects.events.push(Event::Ended(outcome));
    }
}

fn retry(event: &Value, effects: &mut Effects) {
    let (status, error) = (event["error_status"].as_u64(), string(&event["error"]));
    effects.notice(format!("retrying after an API error: {} {error}", event["error_status"]));
    // The first retry reads the login again. After that, waiting mends nothing.
    if status == Some(401) && count(&event["attempt"]) >= 2 {
        effects
            .events
            .push(Event::Ended(Err(BackendKind::Claude.failure(status, &format!("401 {error}")))));
    }
}

fn tool_results(message: &Value, effects: &mut Effects) {
    let blocks = message["content"].as_array().into_iter().flatten();
    for block in blocks.filter(|block| block["type"] == "tool_result") {
        let text = match &block["content"] {
            Value::Array(parts) => parts.iter().map(|part| string(&part["text"])).collect(),
            other => string(other),
        };
        let is_error = block["is_error"] == true;
        let exit_code =
            text.strip_prefix("Exit code ").and_then(|rest| rest.lines().next()?.parse().ok());
        let exit_code = exit_code.filter(|_| is_error);
        effects.record(Entry::ToolResult {
            id: string(&block["tool_use_id"]),
            text,
            is_error,
            exit_code,
        });
    }
}

/// Offshoot's sandbox is the boundary, so the CLI's own questions are all answered yes.
fn permit(event: &Value, effects: &mut Effects) {
    let (request, id) = (&event["request"], &event["request_id"]);
    let response = if request["subtype"] == "can_use_tool" {
        let allow = json!({ "behavior": "allow", "updatedInput": request["input"] });
        json!({ "subtype": "success", "request_id": id, "response": allow })
    } else {
        json!({ "subtype": "error", "request_id": id, "error": "not supported" })
    };
    effects.send(&json!({ "type": "control_response", "response": response }));
}
