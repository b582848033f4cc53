//! Forks, judged by comparing the parent's model requests with the child's.

use serde_json::{Value, json};

use super::{assert_done, child, model_for, object_in};
use crate::support::programs::finish;
use crate::support::{Agent, Client, Entry, Era, Model, Request, Step, World};

/// A real host whose conversation can be continued.
struct Host<'a> {
    agent: Agent,
    world: &'a World,
    model: Model,
}

impl<'a> Host<'a> {
    fn new(agent: Agent, world: &'a World) -> Self {
        let model = model_for(Agent::Claude, world);
        Agent::Codex.install(world, &model);
        agent.register(world);
        Self { agent, world, model }
    }

    /// One turn in which the model says and looks at things that hold `word`.
    fn chat(&self, word: &str, how: &[&str]) {
        let steps =
            [Step::shell(&format!("echo {word}-$((1+1))")), Step::say(&format!("{word}-answer"))];
        self.turn(&format!("{word}-prompt {}", self.model.script(word, steps)), how);
    }

    fn turn(&self, prompt: &str, how: &[&str]) {
        let mut command = self.agent.command(self.world);
        match self.agent {
            Agent::Claude => {
                command.args(["--allowedTools=mcp__offshoot,Bash,Agent", "--model=sonnet", "-p"])
            }
            Agent::Codex => command.args(["exec", "--sandbox", "workspace-write"]),
        };
        finish(command.args(how).arg(prompt)).success();
    }

    fn resume(&self) -> &'static [&'static str] {
        if self.agent == Agent::Claude { &["--continue"] } else { &["resume", "--last"] }
    }

    /// A turn that spawns a child and waits for it. Gives what the call returned.
    fn spawn(&self, backend: Agent, mut more: Value, how: &[&str]) -> String {
        let task = self
            .model
            .script("child", [Step::shell("echo edit > made"), Step::say(r#"{"ok": true}"#)]);
        more["wait"] = json!(60);
        let steps = [
            Step::shell("echo last-$((1+1))"),
            Step::offshoot("spawn_agent", child(backend, &task, more)),
            Step::say("after-the-call"),
        ];
        self.turn(&format!("last-prompt {}", self.model.script("parent", steps)), how);
        self.model.last_request("parent").tool_results().pop().unwrap().to_owned()
    }

    fn fork(&self, backend: Agent, more: Value, how: &[&str]) -> (Value, Request) {
        let card = object_in(&self.spawn(backend, more, how));
        assert_done(&card);
        assert_eq!(card["changed"], 1, "{card}");
        (self.world.server().evidence(&card), self.model.requests("child").remove(0))
    }

    /// Asserts that the child's request starts with the request that the call answered.
    #[track_caller]
    fn assert_shares_prefix(&self, child: &Request) {
        let parent = &self.model.requests("parent")[1];
        let (parent, child) = (cacheable(&parent.body), cacheable(&child.body));
        for key in ["model", "system", "tools", "instructions", "prompt_cache_key"] {
            assert_eq!(child[key], parent[key], "{key} differs");
        }
        let history = |body: &Value| {
            body.get("messages").unwrap_or(&body["input"]).as_array().unwrap().clone()
        };
        history(&parent)
            .iter()
            .zip(history(&child))
            .for_each(|(theirs, ours)| assert_eq!(*theirs, ours));
        assert!(history(&child).len() > history(&parent).len());
    }
}

/// A request without what a prompt cache does not look at.
fn cacheable(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.iter().filter(|(key, _)| *key != "cache_control");
            // A lone text block and a string are the same content.
            let plain = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
                ("content", Some(text)) => (key.clone(), json!([{"type": "text", "text": text}])),
                _ => (key.clone(), cacheable(value)),
            };
            kept.map(plain).collect()
        }
        Value::Array(items) => {
            let is_billing = |it: &Value| {
                it["text"].as_str().is_some_and(|it| it.starts_with("x-anthropic-billing"))
            };
            items
                .iter()
                .filter(|it| it["defer_loading"] != true && !is_billing(it))
                .map(cacheable)
                .collect()
        }
        other => other.clone(),
    }
}

#[track_caller]
fn assert_knows(request: &Request, known: &[&str], unknown: &[&str]) {
    known.iter().for_each(|word| {
        assert!(request.contains(word), "{word} is missing: {:#?}", request.entries)
    });
    unknown.iter().for_each(|word| assert!(!request.contains(word), "{word} leaked"));
}

fn other(agent: Agent) -> Agent {
    if agent == Agent::Claude { Agent::Codex } else { Agent::Claude }
}

each_agent_and_mechanism!(a_full_fork_repeats_its_parents_request);
fn a_full_fork_repeats_its_parents_request(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    host.chat("first", &[]);
    let schema =
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "required": ["ok"]});
    let (evidence, request) =
        host.fork(agent, json!({"fork": "full", "output_schema": schema}), host.resume());

    host.assert_shares_prefix(&request);
    assert_knows(
        &request,
        &["first-2", "You are a child agent", "do only your task"],
        &["after-the-call"],
    );
    assert_eq!(
        (&evidence["context"]["fidelity"], &evidence["context"]["prefix_kept"]),
        (&json!("native"), &json!(true))
    );
    assert_eq!(
        (&evidence["claimed"]["result"], &evidence["usage"]["input_tokens"]),
        (&json!({"ok": true}), &json!(200))
    );

    let client = world.server();
    assert!(client.part(&evidence, "inputs").contains("carries whatever its parent read"));
    let text = host.model.script("more", [Step::shell("cat made"), Step::say(r#"{"ok": 2}"#)]);
    client.call("message_agent", json!({"id": evidence["id"], "text": text}));
    assert_done(&client.wait(&evidence));
    assert_knows(&host.model.last_request("more"), &["first-2", "echo edit > made"], &[]);
    assert!(host.model.last_request("more").tool_results().last().unwrap().contains("edit"));
}

each_agent!(a_full_fork_to_the_other_vendor_is_rendered);
fn a_full_fork_to_the_other_vendor_is_rendered(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    host.chat("first", &[]);
    let (evidence, request) = host.fork(other(agent), json!({"fork": "full"}), host.resume());
    assert_eq!(evidence["context"]["fidelity"], "rendered");
    assert_knows(
        &request,
        &["first-prompt", "first-2", "first-answer", "last-prompt", "last-2"],
        &["after-the-call"],
    );
}

each_agent!(a_partial_fork_has_the_last_turns_and_nothing_earlier);
fn a_partial_fork_has_the_last_turns_and_nothing_earlier(agent: Agent, world: World) {
    for (backend, fidelity) in [(agent, "native"), (other(agent), "rendered")] {
        let world = if backend == agent { &world } else { &World::new() };
        let host = Host::new(agent, world);
        world.write(
            agent.directory(world).join(if agent == Agent::Claude {
                "CLAUDE.md"
            } else {
                "AGENTS.md"
            }),
            "my-memory",
        );
        host.chat("first", &[]);
        host.chat("second", host.resume());
        let (evidence, request) = host.fork(
            backend,
            json!({"fork": "partial", "inputs": {"files": ["**"], "turns": 2}}),
            host.resume(),
        );
        assert_eq!(evidence["context"]["fidelity"], fidelity);
        assert_knows(
            &request,
            &["second-prompt", "second-2", "second-answer", "last-2"],
            &["first-prompt", "first-2", "first-answer", "my-memory", "spawn_agent"],
        );
        assert_eq!(request.tool_results().len(), if backend == agent { 2 } else { 0 });
    }
}

each_agent!(the_right_one_of_several_conversations_is_forked_and_left_unchanged);
fn the_right_one_of_several_conversations_is_forked_and_left_unchanged(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    host.chat("elder", &[]);
    let transcripts = || {
        world.sh("cat ../home/.claude/projects/*/*.jsonl ../home/.codex/sessions/*/*/*/* 2>/dev/null || true")
    };
    let gate = crate::support::Gate::default();
    let rival = host.model.script("rival", [Step::say("rival-answer").after(&gate)]);
    let (_, request) = std::thread::scope(|scope| {
        scope.spawn(|| host.turn(&format!("rival-prompt {rival}"), &[]));
        crate::support::eventually("the rival is live", || {
            !host.model.requests("rival").is_empty()
        });
        let forked = host.fork(agent, json!({"fork": "full"}), &[]);
        gate.open();
        forked
    });
    assert!(host.model.requests("rival")[0].at < request.at);
    assert_knows(&request, &["last-2"], &["elder-", "rival-"]);
    assert!(!transcripts().contains("You are a child agent"));
}

each_agent!(a_forked_parent_is_forked_with_what_it_inherited);
fn a_forked_parent_is_forked_with_what_it_inherited(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    host.chat("first", &[]);
    let thread = world.sh("ls ../home/.codex/sessions/*/*/*/ 2>/dev/null | cut -c29-64");
    let how =
        if agent == Agent::Claude { ["--continue", "--fork-session"] } else { ["fork", &thread] };
    let (_, request) = host.fork(agent, json!({"fork": "full"}), &how);
    host.assert_shares_prefix(&request);
    assert_knows(&request, &["first-2"], &[]);
}

#[test]
#[ignore = "needs the npm tools"]
fn turns_that_a_codex_user_went_back_on_are_not_forked() {
    for backend in [Agent::Codex, Agent::Claude] {
        let world = World::new();
        let host = Host::new(Agent::Codex, &world);
        host.chat("first", &[]);
        let thread = world.sh("ls ../home/.codex/sessions/*/*/*/ | cut -c29-64");
        let again = ["resume", &thread];
        for kept in ["second", "third"] {
            host.chat("regretted", &again);
            let turn = world.sh(r#"cat "$(ls -t ../home/.codex/sessions/*/*/*/* | head -1)" | grep -o '"turn_id":"[^"]*' | tail -1 | cut -c12-"#);
            let codex =
                Client::start(Agent::Codex.command(&world).arg("app-server"), Era::Stateless);
            let hello = json!({"clientInfo": {"name": "tests", "version": "0"}, "capabilities": {"experimentalApi": true}});
            for (method, params) in [
                ("initialize", hello),
                ("thread/resume", json!({"threadId": thread})),
                ("thread/revert", json!({"threadId": thread, "beforeTurnId": turn})),
            ] {
                let reply = codex.request(method, params);
                assert!(reply["result"].is_object(), "{reply}");
            }
            drop(codex);
            host.chat(kept, &again);
        }
        let (_, request) = host.fork(backend, json!({"fork": "full"}), &again);
        assert_knows(&request, &["first-2", "second-2", "third-2", "last-2"], &["regretted-"]);
        if backend == Agent::Codex {
            host.assert_shares_prefix(&request);
        }
    }
}

each_agent!(a_compacted_conversation_is_forked_as_its_model_sees_it);
fn a_compacted_conversation_is_forked_as_its_model_sees_it(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    let heavy = crate::support::Usage { input: 250_000, cached: 0, output: 10 };
    let steps = [
        Step::shell("echo early-$((1+1))"),
        Step::say("Done.").using(heavy),
        Step::say("the-summary"),
    ];
    host.turn(&host.model.script("early", steps), &[]);
    if agent == Agent::Claude {
        host.turn("/compact", host.resume());
    }
    let (_, request) = host.fork(agent, json!({"fork": "full"}), host.resume());
    host.assert_shares_prefix(&request);
    assert_knows(&request, &["last-2"], &["early-2"]);
}

each_agent!(without_a_transcript_the_error_suggests_messages);
fn without_a_transcript_the_error_suggests_messages(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    host.chat("elder", &[]);
    let unsaved = if agent == Agent::Claude { "--no-session-persistence" } else { "--ephemeral" };
    let refusal = host.spawn(agent, json!({"fork": "full"}), &[unsaved]);
    assert!(refusal.contains("no_transcript:") && refusal.contains("inputs.messages"), "{refusal}");

    let inputs = json!({"files": ["**"], "messages": [{"role": "user", "text": "told-directly"}]});
    let (evidence, request) =
        host.fork(agent, json!({"fork": "partial", "inputs": inputs}), &[unsaved]);
    assert_eq!(evidence["context"]["fidelity"], "rendered");
    assert_knows(&request, &["told-directly"], &["last-", "elder-"]);
}

each_agent!(a_fork_over_its_budget_is_refused_with_the_estimate);
fn a_fork_over_its_budget_is_refused_with_the_estimate(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    let spawn = child(agent, "Go.", json!({"fork": "full", "limits": {"tokens": 50_000}}));
    let heavy = crate::support::Usage { input: 1000, cached: 119_000, output: 10 };
    let steps = [
        Step::shell("true").using(heavy),
        Step::offshoot("spawn_agent", spawn).using(heavy),
        Step::say("Oh."),
    ];
    host.turn(&host.model.script("parent", steps), &[]);
    let request = host.model.last_request("parent");
    assert!(
        request.contains("too_large:") && request.contains("about 120000 tokens"),
        "{:?}",
        request.entries
    );
    assert_eq!(world.server().call("list_agents", json!({}))["agents"], json!([]));
}

each_agent!(another_model_still_forks_and_the_evidence_says_what_is_lost);
fn another_model_still_forks_and_the_evidence_says_what_is_lost(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    let model = if agent == Agent::Claude { "claude-haiku-4-5" } else { "gpt-5.5" };
    let (evidence, request) = host.fork(agent, json!({"fork": "full", "model": model}), &[]);
    assert_eq!(
        (&host.model.last_request("child").body["model"], &evidence["context"]["prefix_kept"]),
        (&json!(model), &json!(false))
    );
    assert_knows(&request, &["last-2"], &[]);
}

each_agent!(a_call_from_a_native_subagent_forks_that_subagent);
fn a_call_from_a_native_subagent_forks_that_subagent(agent: Agent, world: World) {
    let host = Host::new(agent, &world);
    let task = host.model.script("child", [Step::say("Here.")]);
    let spawn = child(agent, &task, json!({"fork": "full", "wait": 60}));
    let inner = host.model.script(
        "inner",
        [
            Step::shell("echo inner-$((1+1))"),
            Step::offshoot("spawn_agent", spawn),
            Step::say("Done."),
        ],
    );
    let steps = match agent {
        Agent::Claude => vec![Step::native(
            "Agent",
            json!({"description": "Go", "prompt": inner, "run_in_background": false}),
        )],
        Agent::Codex => vec![
            Step::native(
                "collaboration.spawn_agent",
                json!({"task_name": "go", "message": inner, "fork_turns": "none"}),
            ),
            Step::native("collaboration.wait_agent", json!({"timeout_ms": 60_000})),
        ],
    };
    host.turn(&format!("outer-prompt {}", host.model.script("outer", steps)), &[]);
    assert_knows(&host.model.last_request("child"), &["inner-2"], &["outer-prompt"]);
}

#[test]
#[ignore = "needs the npm tools"]
fn after_clear_only_the_new_conversation_is_forked() {
    let world = World::new();
    let host = Host::new(Agent::Claude, &world);
    let task = host.model.script("child", [Step::say("Here.")]);
    let spawn = child(Agent::Claude, &task, json!({"fork": "full", "wait": 60}));
    let later =
        host.model.script("parent", [Step::offshoot("spawn_agent", spawn), Step::say("Done.")]);
    let lines = ["before-clear", "/clear", &format!("after-clear {later}")].map(|text| {
        json!({"type": "user", "message": {"role": "user", "content": text}}).to_string()
    });
    world.write(world.root.join("turns"), lines.join("\n") + "\n");
    world.sh("claude -p --verbose --input-format stream-json --output-format stream-json --allowedTools=mcp__offshoot < ../turns");
    assert_knows(&host.model.last_request("child"), &["after-clear"], &["before-clear"]);
}

each_agent!(from_forks_a_childs_conversation_on_either_vendor);
fn from_forks_a_childs_conversation_on_either_vendor(agent: Agent, world: World) {
    let (model, client) = (Host::new(agent, &world).model, world.server());
    let task = model.script(
        "elder",
        [Step::shell("echo elder-$((1+1)) | tee made"), Step::say("elder-answer")],
    );
    let elder = client.run(child(agent, &task, json!({})));
    for (backend, fidelity) in [(agent, "native"), (other(agent), "rendered")] {
        let task = model.script(fidelity, [Step::shell("cat made"), Step::say("Seen.")]);
        let card = client.run(child(backend, &task, json!({"fork": "full", "from": elder["id"]})));
        assert_eq!(client.evidence(&card)["context"]["fidelity"], fidelity, "{card}");
        assert_knows(&model.requests(fidelity)[0], &["elder-2", "elder-answer"], &[]);
        assert!(
            matches!(model.last_request(fidelity).entries.iter().rfind(|it| matches!(it, Entry::ToolResult(_))), Some(Entry::ToolResult(text)) if text.contains("elder-2"))
        );
    }
}
