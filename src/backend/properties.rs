//! Whatever a CLI prints, its reader neither panics nor takes it for success.

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::{Value, json};

use super::{BackendKind, Dialogue, Effects, Event, claude, codex};
use crate::evidence::Lines;

const ANSWER: &str = "Done.";

/// A reader that has been given its task, and a turn that it takes for a success at the last line.
fn turn(backend: BackendKind) -> (Box<dyn Dialogue>, Vec<Value>) {
    let (mut dialogue, events): (Box<dyn Dialogue>, _) = if backend == BackendKind::Claude {
        let call =
            json!({"type": "tool_use", "id": "t", "name": "Bash", "input": {"command": "ls"}});
        let output = json!({"type": "tool_result", "tool_use_id": "t", "content": [{"text": "a"}]});
        let usage = json!({"input_tokens": 1, "output_tokens": 2, "cache_read_input_tokens": 3});
        let events = vec![
            json!({"type": "system", "subtype": "init", "session_id": "s"}),
            json!({"type": "user", "isReplay": true}),
            json!({"type": "assistant", "message": {"id": "1", "content": [call], "usage": usage}}),
            json!({"type": "user", "message": {"content": [output]}}),
            json!({"type": "assistant", "message": {"id": "2", "content": [], "usage": usage}}),
            json!({"type": "result", "subtype": "success", "is_error": false, "result": ANSWER,
                "total_cost_usd": 0.1, "modelUsage": {"m": {"inputTokens": 1, "outputTokens": 2}}}),
        ];
        (Box::new(claude::dialogue::Stream::default()), events)
    } else {
        let note = |method: &str, params: Value| json!({"method": method, "params": params});
        let command = json!({"item": {"type": "commandExecution", "id": "c", "command": "ls", "exitCode": 0}});
        let usage = json!({"inputTokens": 3, "cachedInputTokens": 1, "outputTokens": 2});
        let events = vec![
            json!({"id": "initialize", "result": {}}),
            json!({"id": "thread/start 1", "result": {"thread": {"id": "t"}}}),
            json!({"id": "thread/inject_items 2", "result": {}}),
            note("item/started", command.clone()),
            note("item/completed", command),
            note("thread/tokenUsage/updated", json!({"tokenUsage": {"total": 1, "last": usage}})),
            note("item/completed", json!({"item": {"type": "agentMessage", "text": ANSWER}})),
            note("thread/tokenUsage/updated", json!({"tokenUsage": {"total": 2, "last": usage}})),
            note("turn/completed", json!({"turn": {"status": "completed"}})),
        ];
        (Box::new(codex::dialogue::AppServer::new(("thread/start", json!({})), Vec::new())), events)
    };
    dialogue.say("Task", &mut Effects::default());
    (dialogue, events)
}

fn printed(events: &[Value]) -> Vec<u8> {
    events.iter().flat_map(|event| format!("{event}\n").into_bytes()).collect()
}

/// The answer of a CLI that prints `output` in pieces of `size` and then exits with 0.
fn answer(mut dialogue: Box<dyn Dialogue>, output: &[u8], size: usize) -> Option<String> {
    let (mut lines, mut effects) = (Lines::default(), Effects::default());
    output.chunks(size).for_each(|chunk| dialogue.hear(&lines.complete(chunk), &mut effects));
    dialogue.hear(&lines.rest(), &mut effects);
    let ended = effects.events.into_iter().find_map(|event| match event {
        Event::Ended(outcome) => Some(outcome),
        _ => None,
    });
    ended.unwrap_or_else(|| dialogue.exited(0, "")).ok()
}

fn agents() -> impl Strategy<Value = BackendKind> {
    prop_oneof![Just(BackendKind::Claude), Just(BackendKind::Codex)]
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        Just(json!(u64::MAX)),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        ".{0,12}".prop_map(Value::from),
    ];
    leaf.prop_recursive(3, 12, 3, |inner| {
        let fields = prop::collection::vec(("type|id|method|text|[a-z]{1,4}", inner.clone()), 0..3);
        let items = prop::collection::vec(inner, 0..3);
        prop_oneof![items.prop_map(Value::from), fields.prop_map(Value::from_iter)]
    })
}

/// The JSON pointer of every part of `value`.
fn pointers(value: &Value, at: String) -> Vec<String> {
    let parts: Vec<_> = match value {
        Value::Object(fields) => fields.iter().map(|(key, it)| (key.clone(), it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().map(|(n, it)| (n.to_string(), it)).collect()
        }
        _ => Vec::new(),
    };
    let inside = parts.into_iter().flat_map(|(key, it)| pointers(it, format!("{at}/{key}")));
    inside.chain([at.clone()]).collect()
}

proptest! {
    #![proptest_config(crate::seeded(512))]

    #[test]
    fn a_turn_succeeds_only_if_whole(backend in agents(), cut: Index, size in 1..500_usize) {
        let (dialogue, events) = turn(backend);
        let output = printed(&events);
        prop_assert_eq!(answer(dialogue, &output, size), Some(ANSWER.into()));
        prop_assert_eq!(answer(turn(backend).0, &output[..cut.index(output.len() - 1)], size), None);
    }

    #[test]
    fn unknown_records_neither_spoil_nor_end_a_turn(
        backend in agents(), at: Index, unknown in any_json(), noise: Vec<u8>,
    ) {
        let (dialogue, events) = turn(backend);
        let (before, after) = events.split_at(at.index(events.len()));
        let start = [printed(before), printed(&[unknown]), noise, b"\n".into()].concat();
        prop_assert_eq!(answer(dialogue, &start, 100), None);
        let whole = [start, printed(after)].concat();
        prop_assert_eq!(answer(turn(backend).0, &whole, 100), Some(ANSWER.into()));
    }

    #[test]
    fn damaged_fields_pass_for_success_only_if_the_end_says_so(
        backend in agents(), damage in prop::collection::vec((any::<Index>(), any_json()), 1..12),
    ) {
        let (dialogue, events) = turn(backend);
        let mut events = Value::from(events);
        for (place, value) in damage {
            let places = pointers(&events, String::new());
            // The last place is the list itself.
            *events.pointer_mut(&places[place.index(places.len() - 1)]).unwrap() = value;
        }
        let events = events.as_array().unwrap();
        let end = &events[events.len() - 1];
        let says_so = end["subtype"] == "success" && end["is_error"] == false
            || end["params"]["turn"]["status"] == "completed";
        prop_assert!(answer(dialogue, &printed(events), 100).is_none() || says_so);
    }
}

#[test]
fn an_end_that_is_too_long_or_too_deep_is_no_success() {
    for backend in [BackendKind::Claude, BackendKind::Codex] {
        for padding in
            [format!("\"{}\"", "x".repeat(13 << 20)), "[".repeat(9999) + &"]".repeat(9999)]
        {
            let (dialogue, mut events) = turn(backend);
            let end = events.pop().unwrap().to_string();
            let end = format!("{{\"padding\":{padding},{}\n", &end[1..]);
            assert_eq!(answer(dialogue, &[printed(&events), end.into()].concat(), 1 << 16), None);
        }
    }
}
