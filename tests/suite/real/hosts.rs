//! The real Claude Code and Codex as callers.

use serde_json::{Value, json};

use super::{assert_done, changed_paths, child, model_for, object_in};
use crate::support::{Agent, Gate, HttpServer, Model, Step, World};

/// Has a host spawn, await and collect, and gives the card, evidence and diff that its model saw.
fn delegate(host: Agent, world: &World, model: &Model, spawn: Value) -> [Value; 3] {
    let prompt = model.script(
        "host",
        [
            Step::offshoot("spawn_agent", spawn),
            Step::offshoot("await_agent", json!({"ids": ["$ID"], "timeout": 60})),
            Step::offshoot("collect_evidence", json!({"id": "$ID"})),
            Step::offshoot("collect_evidence", json!({"id": "$ID", "part": "diff"})),
            Step::say("Collected."),
        ],
    );
    assert_eq!(host.converse(world, &prompt), "Collected.");
    let request = model.last_request("host");
    let seen: Vec<_> = request.tool_results().into_iter().map(object_in).collect();
    let [_, awaited, evidence, diff] = seen.try_into().unwrap();
    [awaited["agents"][0].clone(), evidence, diff["text"].clone()]
}

fn collects_the_edit(host: Agent, agent: Agent, world: &World) {
    let model = model_for(host, world);
    agent.install(world, &model);
    host.register(world);
    world.write("src/a.rs", "pub fn a() {}\npub fn uncommitted() {}\n");
    let task = model.script(
        "child",
        [
            Step::replace("src/a.rs", "pub fn uncommitted() {}", "pub fn renamed() {}"),
            Step::create("src/c.rs", "pub fn c() {}\n"),
            Step::say("Renamed one and added one."),
        ],
    );

    let [card, evidence, diff] = delegate(host, world, &model, child(agent, &task, json!({})));

    assert_done(&card);
    assert_eq!(card["backend"], agent.name());
    assert_eq!(card["summary"], "Renamed one and added one.");
    assert_eq!(changed_paths(&evidence), ["src/a.rs", "src/c.rs"]);
    assert_eq!(evidence["observed"]["violations"], json!([]), "the CLI left files of its own");
    let mechanism = evidence["context"]["sandbox"].as_str().unwrap();
    assert!(world.read(world.state.join("config.toml")).contains(mechanism), "{mechanism}");
    let diff = diff.as_str().unwrap();
    assert!(diff.contains("-pub fn uncommitted() {}\n+pub fn renamed() {}\n"), "{diff}");
    assert!(diff.contains("+pub fn c() {}\n"), "{diff}");
    assert_eq!(world.read("src/a.rs"), "pub fn a() {}\npub fn uncommitted() {}\n");
    assert_eq!(world.git(&["status", "--porcelain"]), " M src/a.rs");
}

each_agent_and_mechanism!(claude_collects_the_edit_of);
fn claude_collects_the_edit_of(agent: Agent, world: World) {
    collects_the_edit(Agent::Claude, agent, &world);
}

each_agent_and_mechanism!(codex_collects_the_edit_of);
fn codex_collects_the_edit_of(agent: Agent, world: World) {
    collects_the_edit(Agent::Codex, agent, &world);
}

each_agent!(the_default_backend_is_the_callers_own);
fn the_default_backend_is_the_callers_own(host: Agent, world: World) {
    let model = model_for(Agent::Claude, &world);
    Agent::Codex.install(&world, &model);
    host.register(&world);
    let task = model.script("child", [Step::say("Here.")]);

    let spawn = json!({"task": task, "fork": "fresh", "inputs": {"files": []}});
    let [card, ..] = delegate(host, &world, &model, spawn);

    assert_done(&card);
    assert_eq!(card["backend"], host.name());
}

each_agent!(a_child_outlives_its_host_and_the_next_conversation_merges_it);
fn a_child_outlives_its_host_and_the_next_conversation_merges_it(host: Agent, world: World) {
    let model = model_for(host, &world);
    host.register(&world);
    let gate = Gate::default();
    let steps = [Step::create("late.txt", "late\n").after(&gate), Step::say("Wrote it.")];
    let spawn = child(host, &model.script("child", steps), json!({"checks": ["test -f late.txt"]}));
    host.converse(&world, &model.script("first", [Step::offshoot("spawn_agent", spawn)]));
    gate.open();

    let steps = [
        Step::offshoot("list_agents", json!({})),
        Step::offshoot("await_agent", json!({"ids": ["$ID"], "timeout": 60})),
        Step::offshoot("merge_agent", json!({"ids": ["$ID"]})),
    ];
    host.converse(&world, &model.script("second", steps));

    let merge = object_in(model.last_request("second").tool_results()[2]);
    assert_eq!(merge["merged"], true, "{merge:#}");
    assert_eq!(world.read("late.txt"), "late\n");
}

each_agent!(a_refusal_reaches_the_model_of);
fn a_refusal_reaches_the_model_of(host: Agent, world: World) {
    let model = model_for(host, &world);
    host.register(&world);
    let spawn = json!({"task": "Look.", "fork_turns": "none", "inputs": {"files": []}});
    let prompt = model.script("host", [Step::offshoot("spawn_agent", spawn), Step::say("Oh.")]);

    host.converse(&world, &prompt);

    let seen = model.last_request("host").tool_results().concat();
    assert!(seen.contains("fork_turns") && seen.contains("fresh"), "{seen}");
}

#[test]
#[ignore = "needs the npm tools"]
fn claude_in_a_linked_worktree_delegates_that_worktree() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    Agent::Claude.register(&world);
    let spawn = json!({
        "task": "cat place.txt", "fork": "fresh", "backend": "shell",
        "inputs": {"files": ["**"]}, "wait": 60,
    });
    world.write("place.txt", "the first checkout\n");
    let prompt = model.script(
        "host",
        [
            Step::native("EnterWorktree", json!({"name": "side"})),
            Step::shell("echo the linked worktree > place.txt"),
            Step::offshoot("spawn_agent", spawn),
            Step::say("Delegated."),
        ],
    );

    Agent::Claude.converse(&world, &prompt);

    let card = object_in(model.last_request("host").tool_results()[2]);
    assert_done(&card);
    assert_eq!(card["summary"].as_str().unwrap().trim(), "the linked worktree");
    assert_eq!(card["repo"], json!(world.repo.join(".claude/worktrees/side")));
}

#[test]
#[ignore = "needs the npm tools"]
fn claude_delegates_from_the_directory_that_its_shell_is_in() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    Agent::Claude.register(&world);
    let spawn = json!({
        "task": "ls", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "wait": 60,
    });
    let steps = [Step::shell("cd src"), Step::offshoot("spawn_agent", spawn), Step::say("Done.")];
    Agent::Claude.converse(&world, &model.script("host", steps));

    let card = object_in(model.last_request("host").tool_results()[1]);
    assert_eq!(card["summary"], "a.rs\nb.rs");
}

fn delegates_over(host: Agent, transport: &str, world: &World) {
    let model = model_for(host, world);
    let token = "a-token-for-this-test";
    world.env("OFFSHOOT_TOKEN", token);
    let server = HttpServer::start(world);
    host.register_url(world, transport, &server.url(transport), token);

    let spawn = json!({
        "task": "echo remote > new.txt", "fork": "fresh", "backend": "shell",
        "inputs": {"files": ["**"]},
    });
    let [card, evidence, diff] = delegate(host, world, &model, spawn);

    assert_done(&card);
    assert_eq!(changed_paths(&evidence), ["new.txt"]);
    assert!(diff.as_str().unwrap().contains("+remote\n"), "{diff}");
}

each_agent!(delegates_over_streamable_http);
fn delegates_over_streamable_http(host: Agent, world: World) {
    delegates_over(host, "http", &world);
}

#[test]
#[ignore = "needs the npm tools"]
fn claude_delegates_over_sse() {
    delegates_over(Agent::Claude, "sse", &World::new());
}
