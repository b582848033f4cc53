//! A model endpoint that refuses or is gone, and a child that is stopped.

use std::net::SocketAddr;

use rustix::net::{AddressFamily, SocketType};
use serde_json::{Value, json};

use super::{assert_done, assert_failed, changed_paths, child, model_for};
use crate::support::{Agent, Gate, Step, World, eventually};

/// An error in a shape that both CLIs read.
fn error(status: u16, kind: &str, message: &str) -> Step {
    Step::fail(status, json!({"type": "error", "error": {"type": kind, "message": message}}))
}

/// Runs a child that writes a file and then meets the error, and checks that the file is kept.
#[track_caller]
fn card_after(agent: Agent, world: &World, error: Step) -> Value {
    let model = model_for(agent, world);
    let task = model.script("child", [Step::create("partial.txt", "half\n"), error]);
    let server = world.server();
    let card = server.run(child(agent, &task, json!({"checks": ["true"]})));
    assert_eq!(changed_paths(&server.evidence(&card)), ["partial.txt"], "{card:#}");
    assert_ne!(card["verdict"], "verified");
    card
}

each_agent!(a_rejected_login_fails_as_auth);
fn a_rejected_login_fails_as_auth(agent: Agent, world: World) {
    let card = card_after(agent, &world, error(401, "authentication_error", "invalid key"));
    assert_failed(&card, "auth");
    assert!(card["detail"].as_str().unwrap().contains(agent.name()), "no remedy: {card:#}");
}

each_agent!(a_rate_limit_fails_as_rate_limited);
fn a_rate_limit_fails_as_rate_limited(agent: Agent, world: World) {
    let card = card_after(agent, &world, error(429, "rate_limit_error", "slow down"));
    assert_failed(&card, "rate_limited");
}

each_agent!(a_rejected_request_fails_with_the_providers_words);
fn a_rejected_request_fails_with_the_providers_words(agent: Agent, world: World) {
    let card = card_after(agent, &world, error(400, "invalid_request_error", "unlucky prompt"));
    assert_failed(&card, "backend_error");
    assert!(card["detail"].as_str().unwrap().contains("unlucky prompt"), "{card:#}");
}

each_agent!(work_cut_short_by_a_usage_limit_can_be_resumed);
fn work_cut_short_by_a_usage_limit_can_be_resumed(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let limit = error(429, "usage_limit_reached", "The usage limit has been reached");
    let task = model.script("child", [Step::create("partial.txt", "half\n"), limit]);
    let server = world.server();
    let card = server.run(child(agent, &task, json!({})));
    assert_failed(&card, "rate_limited");

    let text = model.script("later", [Step::shell("cp partial.txt rest.txt"), Step::say("Whole.")]);
    let card = server.wait(&server.call("message_agent", json!({"id": card["id"], "text": text})));

    assert_done(&card);
    assert_eq!(changed_paths(&server.evidence(&card)), ["partial.txt", "rest.txt"]);
    assert!(model.last_request("later").contains(&task));
}

each_agent!(a_dead_endpoint_ends_the_child);
fn a_dead_endpoint_ends_the_child(agent: Agent, world: World) {
    // Bound but not listening, so that connections are refused and no other test gets the port.
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
    rustix::net::bind(&socket, &SocketAddr::from(([127, 0, 0, 1], 0))).unwrap();
    let address = SocketAddr::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
    agent.install_logged_out(&world, &format!("http://{address}"));
    world.env(agent.key_variable(), agent.api_key());

    let card = world.server().run(child(agent, "Say hello.", json!({})));

    assert_failed(&card, "backend_error");
}

each_agent!(a_model_that_never_answers_meets_the_time_limit);
fn a_model_that_never_answers_meets_the_time_limit(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let task = model.script("child", [Step::say("Too late.").after(&Gate::default())]);
    let card = world.server().run(child(agent, &task, json!({"limits": {"seconds": 2}})));
    assert_failed(&card, "timeout");
}

each_agent_and_mechanism!(cancelling_ends_the_running_command_and_keeps_the_work);
fn cancelling_ends_the_running_command_and_keeps_the_work(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    // Both CLIs put a command in a session of its own, where a group kill misses it.
    let name = format!("sleeper-{}", world.root.file_name().unwrap().display());
    world.write("work.sh", format!("echo half > partial.txt; sh -c 'sleep 80; true' {name}\n"));
    let task = model.script("child", [Step::shell("sh work.sh")]);
    let is_running = || {
        let processes = std::fs::read_dir("/proc").unwrap().flatten();
        let mut commands = processes.flat_map(|entry| std::fs::read(entry.path().join("cmdline")));
        commands.any(|command| String::from_utf8_lossy(&command).contains(&name))
    };
    let server = world.server();
    let card = server.spawn(child(agent, &task, json!({})));
    eventually("the command starts", is_running);

    let reply = server.call("cancel_agent", json!({"ids": [card["id"]]}));

    assert_eq!(reply["agents"][0]["status"], "cancelled", "{reply:#}");
    assert!(!is_running());
    assert_eq!(changed_paths(&server.evidence(&card)), ["partial.txt"]);
}
