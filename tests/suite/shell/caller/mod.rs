//! A check finds what the caller would, and says so where it cannot.

mod defaults;
mod diagnosis;
mod directory;
mod history;
mod ignored;
mod tools;

use serde_json::{Value, json};

use super::rights::{call_as, spawn};
use crate::support::{Client, World};

/// The card of a harmless edit under one check.
fn checked(client: &Client, check: &str) -> Value {
    client.run(json!({"task": "touch harmless", "checks": [check]}))
}

#[track_caller]
fn assert_verdict(client: &Client, card: &Value, verdict: &str) {
    assert_eq!(card["verdict"], verdict, "{card}\n{}", client.part(card, "checks"));
}

/// What a check prints after `task`. It must pass.
#[track_caller]
fn seen_by_check(client: &Client, task: &str, check: &str) -> String {
    output_of(client, &client.run(json!({"task": task, "checks": [check]})))
}

#[track_caller]
fn output_of(client: &Client, card: &Value) -> String {
    assert_verdict(client, card, "verified");
    let (part, command) = (
        client.part(card, "checks"),
        client.evidence(card)["observed"]["checks"][0]["command"].take(),
    );
    let output = part.strip_prefix(&format!("$ {}\n", command.as_str().unwrap())).unwrap();
    output.trim_end().trim_end_matches("[exit code 0]").trim_end().to_owned()
}

/// Runs a child of a Claude Code that has these deny rules.
fn run_denied(world: &World, client: &Client, rules: &[&str], arguments: Value) -> Value {
    let settings = json!({"permissions": {"deny": rules}});
    world.write(world.home.join(".claude/settings.json"), settings.to_string());
    call_as(client, &json!({"claudecode/toolUseId": "t"}), "spawn_agent", spawn(arguments))
}
