//! Tests that drive real outside programs. Only the model is scripted.

mod budgets;
mod conformance;
mod conversations;
mod examples;
mod failures;
mod forks;
mod hosts;
mod http_guards;
mod inheritance;
mod inspector;
mod isolation;
mod logins;
mod projects;
mod records;
mod toolchains;
mod workflows;

use serde_json::{Value, json};

use crate::support::{Agent, Model, World};

/// Starts a model, and installs an agent CLI that is logged in to it.
fn model_for(agent: Agent, world: &World) -> Model {
    let model = Model::start();
    agent.install(world, &model);
    model
}

/// Spawn arguments for a fresh child with the whole tree, with `more` laid over them.
fn child(agent: Agent, task: &str, more: Value) -> Value {
    let mut arguments = json!({
        "task": task, "fork": "fresh", "backend": agent.name(), "inputs": {"files": ["**"]},
    });
    arguments.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    arguments
}

#[track_caller]
fn assert_done(card: &Value) {
    assert_eq!(card["status"], "done", "{card:#}");
}

#[track_caller]
fn assert_failed(card: &Value, reason: &str) {
    assert_eq!((&card["status"], &card["reason"]), (&json!("failed"), &json!(reason)), "{card:#}");
}

/// The paths that a child's result changes, from its evidence.
#[track_caller]
fn changed_paths(evidence: &Value) -> Vec<&str> {
    let changes = evidence["observed"]["changes"].as_array().expect("evidence lists changes");
    let mut paths: Vec<_> = changes.iter().map(|change| change["path"].as_str().unwrap()).collect();
    paths.sort_unstable();
    paths
}

/// The JSON object in a tool result, as a host showed it to its model.
#[track_caller]
fn object_in(result: &str) -> Value {
    let json = &result[result.find('{').unwrap_or_default()..];
    let first = serde_json::Deserializer::from_str(json).into_iter().next();
    first.and_then(Result::ok).unwrap_or_else(|| panic!("no JSON object in: {result}"))
}
