//! Limits on turns, tokens and money.

use serde_json::{Value, json};

use super::{assert_done, assert_failed, changed_paths, child, model_for};
use crate::support::{Agent, Gate, Step, Usage, World, eventually};

/// Runs a child that would go on for 30 replies, under a limit that three of them exceed.
#[track_caller]
fn assert_stopped_by(agent: Agent, world: &World, limits: Value) {
    let model = model_for(agent, world);
    let usage = Usage { input: 20_000, cached: 0, output: 1000 };
    // The pause stands for a real model's delay, in which a supervisor has time to act.
    let step = Step::shell("echo again >> log.txt; sleep 0.2").using(usage);
    let task = model.script("child", vec![step; 30]);
    let server = world.server();

    let card = server.run(child(agent, &task, json!({"limits": limits})));

    assert_failed(&card, "budget");
    let replies = model.requests("child").len();
    assert!((2..=5).contains(&replies), "{replies} replies: {card:#}");
    assert_eq!(changed_paths(&server.evidence(&card)), ["log.txt"]);
}

each_agent!(turns_are_limited);
fn turns_are_limited(agent: Agent, world: World) {
    assert_stopped_by(agent, &world, json!({"turns": 2}));
}

each_agent!(tokens_are_limited);
fn tokens_are_limited(agent: Agent, world: World) {
    assert_stopped_by(agent, &world, json!({"tokens": 50_000}));
}

#[test]
#[ignore = "needs the npm tools"]
fn money_is_limited_for_claude() {
    assert_stopped_by(Agent::Claude, &World::new(), json!({"usd": 0.25}));
}

#[test]
#[ignore = "needs the npm tools"]
fn a_money_limit_is_refused_for_codex_which_reports_no_cost() {
    let world = World::new();
    let model = model_for(Agent::Codex, &world);

    let arguments = child(Agent::Codex, "Say hello.", json!({"limits": {"usd": 1}}));
    let refusal = world.server().refusal("spawn_agent", arguments);

    assert!(refusal.contains("limits.usd"), "{refusal}");
    assert!(model.all_requests().is_empty());
}

#[test]
#[ignore = "needs the npm tools"]
fn what_a_stopped_child_cost_counts_against_its_parent() {
    let world = World::new();
    let (model, gate) = (model_for(Agent::Claude, &world), Gate::default());
    let usage = Usage { input: 20_000, cached: 0, output: 1000 };
    let steps = [Step::shell("true").using(usage), Step::say("Never.").after(&gate)];
    let server = world.server();
    let card = server.spawn(child(Agent::Claude, &model.script("child", steps), json!({})));
    eventually("its cost is known", || {
        server.evidence(&card)["usage"]["usd"].as_f64() > Some(0.05)
    });
    server.call("cancel_agent", json!({"ids": [card["id"]]}));
    gate.open();

    world.settings("max_usd = 0.05");
    let refusal = server.refusal("spawn_agent", child(Agent::Claude, "Go.", json!({})));
    assert!(refusal.contains("`max_usd`"), "{refusal}");
}

#[test]
#[ignore = "needs the npm tools"]
fn children_that_run_together_share_one_cap_on_money() {
    let world = World::new();
    world.settings("max_usd = 1.0");
    let (model, gate) = (model_for(Agent::Claude, &world), Gate::default());
    let usage = Usage { input: 20_000, cached: 0, output: 1000 };
    let step = Step::shell("sleep 0.2").using(usage).after(&gate);
    let (server, task) = (world.server(), model.script("child", vec![step; 30]));
    let cards = [(); 3].map(|()| server.spawn(child(Agent::Claude, &task, json!({}))));
    eventually("all have begun", || model.requests("child").len() == 3);
    gate.open();

    let cards = cards.map(|card| server.wait(&card));
    cards.iter().for_each(|card| assert_failed(card, "budget"));
    let usd: f64 = cards.iter().map(|card| card["usage"]["usd"].as_f64().unwrap()).sum();
    assert!((1.0..1.7).contains(&usd), "{usd}");
}

each_agent!(a_queued_child_makes_no_request_once_its_parents_cap_is_reached);
fn a_queued_child_makes_no_request_once_its_parents_cap_is_reached(agent: Agent, world: World) {
    world.settings("max_running = 1\nmax_tokens = 110");
    let (model, gate) = (model_for(agent, &world), Gate::default());
    let server = world.server();
    let [_, second] = ["first", "second"].map(|name| {
        server.spawn(child(
            agent,
            &model.script(name, [Step::say("Done.").after(&gate)]),
            json!({}),
        ))
    });
    gate.open();
    assert_failed(&server.wait(&second), "budget");
    assert!(model.requests("second").is_empty());
}

each_agent!(a_child_that_ends_on_its_last_turn_is_done);
fn a_child_that_ends_on_its_last_turn_is_done(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let task = model.script("child", [Step::shell("true"), Step::say("Just in time.")]);

    let card = world.server().run(child(agent, &task, json!({"limits": {"turns": 2}})));

    assert_done(&card);
    assert_eq!(card["summary"], "Just in time.");
}
