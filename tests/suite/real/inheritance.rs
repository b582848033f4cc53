//! What a child has of its parent: rights, memory, skills, servers and roles.

use serde_json::{Value, json};

use super::{assert_done, assert_failed, child, model_for, object_in};
use crate::support::programs::finish;
use crate::support::{Agent, Gate, Step, Usage, World, codex_settings, eventually};

each_agent!(nothing_merges_for_a_parent_that_may_not_edit);
fn nothing_merges_for_a_parent_that_may_not_edit(host: Agent, world: World) {
    let model = model_for(host, &world);
    host.register(&world);
    let card = world.server().run(json!({"task": "echo x > made"}));
    for may_edit in [false, true] {
        let merge = Step::offshoot("merge_agent", json!({"ids": [card["id"]]}));
        let mut command = host.command(&world);
        match host {
            Agent::Claude => command.args([
                "--allowedTools=mcp__offshoot",
                "-p",
                "--permission-mode",
                if may_edit { "acceptEdits" } else { "plan" },
            ]),
            Agent::Codex => command.args([
                "exec",
                "--sandbox",
                if may_edit { "workspace-write" } else { "read-only" },
            ]),
        };
        finish(command.arg(model.script("host", [merge, Step::say("Tried.")]))).success();
        assert_eq!(
            world.repo.join("made").exists(),
            may_edit,
            "{:?}",
            model.last_request("host").tool_results()
        );
    }
}

#[test]
#[ignore = "needs the npm tools"]
fn claudes_deny_rules_bind_its_claude_child() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    Agent::Claude.register(&world);
    world.write(
        ".claude/settings.json",
        json!({"permissions": {"deny": ["Read(./src/b.rs)", "Bash(touch:*)"]}}).to_string(),
    );
    let task = model
        .script("child", [Step::shell("ls src"), Step::shell("touch made"), Step::say("Done.")]);
    let spawn = child(Agent::Claude, &task, json!({"wait": 60}));
    Agent::Claude.converse(
        &world,
        &model.script("host", [Step::offshoot("spawn_agent", spawn), Step::say("Done.")]),
    );
    assert_eq!(object_in(model.last_request("host").tool_results()[0])["changed"], 0);
    let request = model.last_request("child");
    assert!(
        request.tool_results()[0].contains("a.rs") && !request.tool_results()[0].contains("b.rs")
    );
    assert!(request.tool_results()[1].contains("denied"), "{:?}", request.tool_results());
}

each_agent!(memory_and_skills_arrive_when_named);
fn memory_and_skills_arrive_when_named(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.write(world.home.join(".claude/CLAUDE.md"), "my-memory");
    world.write(
        world.home.join(".agents/skills/tidy/SKILL.md"),
        "---\ndescription: my-skill\n---\nskill-body",
    );
    let client = world.server();
    for (inherit, present, absent) in
        [("memory", "my-memory", "my-skill"), ("skills", "skill-body", "my-memory")]
    {
        let task = model
            .script(inherit, [Step::shell("cat $OFFSHOOT_INPUTS/skills/*/*"), Step::say("Read.")]);
        let card =
            client.run(child(agent, &task, json!({"inputs": {"files": [], "inherit": [inherit]}})));
        let request = model.last_request(inherit);
        assert!(request.contains(present) && !request.contains(absent), "{inherit}: {card}");
        assert!(client.part(&card, "inputs").contains(&format!(r#""kind":"{inherit}""#)));
    }
}

each_agent_and_mechanism!(a_named_server_is_reached_without_its_secrets);
fn a_named_server_is_reached_without_its_secrets(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    // Any real MCP server will do: this is an Offshoot with a state of its own.
    let server = json!({"command": "env", "args": ["-u", "OFFSHOOT_WORKSPACE", crate::support::programs::offshoot(), "serve"], "env": {"OFFSHOOT_HOME": world.root.join("second"), "ITS_KEY": "server-secret"}});
    world.write(
        world.home.join(".claude.json"),
        json!({"mcpServers": {"second": server}}).to_string(),
    );
    let (client, inputs) = (world.server(), json!({"inputs": {"files": [], "mcp": ["second"]}}));
    assert!(
        client.refusal("spawn_agent", child(agent, "Go.", inputs.clone())).contains("`allow.mcp`")
    );

    world.settings("allow.mcp = [\"second\"]");
    let call = Step::native(
        if agent == Agent::Claude { "mcp__second__list_agents" } else { "mcp__second.list_agents" },
        json!({}),
    );
    let task = model.script(
        "child",
        [
            call,
            Step::shell("env; grep -r server-secre[t] $HOME $HOME/../login"),
            Step::say("Done."),
        ],
    );
    let card = client.run(child(agent, &task, inputs));
    let request = model.last_request("child");
    assert_eq!(object_in(request.tool_results()[0]), json!({"agents": []}), "{card}");
    assert!(
        !request.contains("server-secret")
            && client.part(&card, "inputs").contains(r#""mcp":["second"]"#)
    );
}

each_agent!(a_servers_tools_that_the_parent_lacks_are_withheld);
fn a_servers_tools_that_the_parent_lacks_are_withheld(agent: Agent, world: World) {
    let model = model_for(Agent::Claude, &world);
    Agent::Codex.install(&world, &model);
    world.settings("allow.mcp = [\"second\"]");
    let arguments = json!([
        "-u",
        "OFFSHOOT_WORKSPACE",
        format!("OFFSHOOT_HOME={}/second", world.root.display()),
        crate::support::programs::offshoot(),
        "serve"
    ]);
    // Codex's own server of this name is not the one that a Claude Code parent means, and so on.
    let (claudes, codexs) =
        if agent == Agent::Claude { ("env", "false") } else { ("false", "env") };
    let servers = json!({"mcpServers": {"second": {"command": claudes, "args": arguments}}});
    world.write(world.home.join(".claude.json"), servers.to_string());
    let withhold = |rule: &str, filter: &str| {
        world.write(".claude/settings.json", json!({"permissions": {"deny": [rule]}}).to_string());
        codex_settings(
            &world,
            &format!("[mcp_servers.second]\ncommand = '{codexs}'\nargs = {arguments}\n{filter}"),
        );
    };
    let (client, task) = (world.server(), model.script("child", [Step::say("Done.")]));
    let (meta, other) = match agent {
        Agent::Claude => (json!({"claudecode/toolUseId": "t"}), Agent::Codex),
        Agent::Codex => (json!({"threadId": "t"}), Agent::Claude),
    };
    let spawn = |backend| {
        let arguments =
            child(backend, &task, json!({"inputs": {"files": [], "mcp": ["second"]}, "wait": 60}));
        let call = json!({"name": "spawn_agent", "arguments": arguments, "_meta": meta});
        client.request("tools/call", call).to_string()
    };

    withhold("mcp__second__cancel_agent", "disabled_tools = ['cancel_agent']");
    let reply = spawn(agent);
    assert!(reply.contains(r#""status":"done""#), "{reply}");
    let request = model.last_request("child");
    assert!(request.contains("a running child, or resume") && !request.contains("Stop children."));
    assert!(spawn(other).contains("some of whose tools the caller may not use"));
    withhold("mcp__second", "enabled = false");
    assert!(spawn(agent).contains("which the caller may not use"));
}

#[test]
#[ignore = "needs the npm tools"]
fn a_child_gains_no_tool_role_or_memory_through_its_own_child() {
    let world = World::new();
    let model = model_for(Agent::Claude, &world);
    Agent::Claude.register(&world);
    world.settings("allow.mcp = [\"offshoot\"]\nmax_depth = 2");
    world.write(".claude/agents/careful.md", "---\ndisallowedTools: Bash(touch *)\n---\n");
    world.write(world.home.join(".claude/CLAUDE.md"), "own-memory");
    world.write(world.home.join(".codex/AGENTS.md"), "other-memory");
    let inputs = json!({"files": [], "inherit": ["memory"]});
    let script = |task: &str, role: Value| {
        let call = json!({"task": task, "role": role, "fork": "fresh", "backend": "shell", "inputs": inputs, "wait": 60});
        Step::offshoot("spawn_agent", call)
    };
    let steps = [
        script("true", json!("researcher")),
        script("true", json!("careful")),
        script("touch made", Value::Null),
        script("cat $OFFSHOOT_INPUTS/memory/*", Value::Null),
        Step::say("Done."),
    ];
    let inputs = json!({"files": [], "inherit": ["memory"], "mcp": ["offshoot"]});
    let more = json!({"role": "careful", "inputs": inputs, "wait": 60});
    let spawn = child(Agent::Claude, &model.script("child", steps), more);
    let host = [Step::offshoot("spawn_agent", spawn), Step::say("Done.")];
    Agent::Claude.converse(&world, &model.script("host", host));

    let request = model.last_request("child");
    let expected = ["searches the web", "not one of", "Bash(touch *)", r#""summary":"own-memory""#];
    assert_eq!(request.tool_results().len(), expected.len());
    for (result, expected) in request.tool_results().into_iter().zip(expected) {
        assert!(result.contains(expected), "{result}");
    }
}

each_agent!(a_child_spawns_only_within_its_depth_scope_and_budget);
fn a_child_spawns_only_within_its_depth_scope_and_budget(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.settings("allow.mcp = [\"offshoot\"]\nmax_running = 1");
    let client = world.server();
    let stranger = client.run(json!({"task": "echo private"}));
    let script = |more: Value| {
        let mut call = json!({"task": "ls . src; cat src/new; echo x > src/a.rs; echo x > outside", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "wait": 60});
        call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        Step::offshoot("spawn_agent", call)
    };
    let greedy = model.script(
        "greedy",
        [
            Step::shell("true").using(Usage { input: 9000, cached: 0, output: 0 }),
            Step::shell("sleep 5"),
            Step::say("Done."),
        ],
    );
    let steps = [
        Step::shell("echo uncommitted > src/new"),
        script(json!({"checks": ["test ! -e README.md"]})),
        script(json!({"inputs": {"files": ["README.md"]}})),
        Step::offshoot("collect_evidence", json!({"id": stranger["id"]})),
        script(json!({"task": greedy, "backend": agent.name(), "limits": {"tokens": 1_000_000}})),
        Step::say("Done."),
    ];
    let spawn = child(
        agent,
        &model.script("child", steps),
        json!({"inputs": {"files": ["src"], "mcp": ["offshoot"]}, "limits": {"tokens": 5000}}),
    );

    assert_done(&client.run(spawn.clone()));
    assert!(model.last_request("child").tool_results()[1].contains("`max_depth` is 1"));

    world.settings("max_depth = 2");
    assert_failed(&client.run(spawn), "budget");
    let listed = client.call("list_agents", json!({}));
    let [greedy, script] = [&listed["agents"][0], &listed["agents"][1]];
    assert_failed(greedy, "budget");
    assert_eq!(script["summary"], ".:\nsrc\n\nsrc:\na.rs\nb.rs\nnew\nuncommitted");
    assert_eq!(
        (&script["violations"], &client.evidence(script)["observed"]["checks"][0]["exit_code"]),
        (&json!(1), &json!(0))
    );
    let request = model.last_request("child");
    assert!(
        request.tool_results()[2].contains("matches no file")
            && request.tool_results()[3].contains("unknown_agent")
    );
}

each_agent!(a_reviewer_gets_the_evidence_and_not_the_authors_account);
fn a_reviewer_gets_the_evidence_and_not_the_authors_account(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let client = world.server();
    let author = client.run(json!({"task": "echo 'pub fn c() {}' > src/c.rs; echo trust-me"}));
    let finding = |location| json!({"issue": "i", "location": location, "reason": "r", "severity": "low", "location_exists": true});
    let answer =
        json!({"findings": [finding("src/c.rs:1"), finding("src/a.rs:9"), finding("src/z.rs")]});
    let task = model.script("review", [Step::say(&answer.to_string())]);
    let inputs = json!({"files": ["src"], "agents": [author["id"]], "notes": {"requirements": "must-do-c"}, "commands": ["echo tests-$((1+1))"]});
    let evidence = client.evidence(&client.run(child(
        agent,
        &task,
        json!({"role": "reviewer", "inputs": inputs}),
    )));

    let request = model.last_request("review");
    assert!(
        ["+pub fn c", "must-do-c", "tests-2", "did not write this change"]
            .iter()
            .all(|it| request.contains(it))
            && !request.contains("trust-me")
    );
    assert_eq!(evidence["observed"]["unknown_locations"], json!(["src/a.rs:9", "src/z.rs"]));
    assert_eq!(evidence["claimed"]["result"]["findings"][1]["location_exists"], false);
}

each_agent!(only_the_researcher_gets_web_search_and_agent_files_work_as_roles);
fn only_the_researcher_gets_web_search_and_agent_files_work_as_roles(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.write(
        ".claude/agents/scout.md",
        "---\nname: scout\ntools: Read, WebSearch\n---\nmarkdown-instructions",
    );
    world.write(
        world.home.join(".codex/agents/sage.toml"),
        "developer_instructions = 'toml-instructions'",
    );
    // Codex offers its hosted search directly on this model.
    let options = |role| json!({"role": role, "model": if agent == Agent::Codex { "gpt-5.5" } else { "sonnet" }});
    let client = world.server();
    for (role, instructions) in [
        ("researcher", "primary sources"),
        ("scout", "markdown-instructions"),
        ("sage", "toml-instructions"),
    ] {
        assert_done(&client.run(child(
            agent,
            &model.script(role, [Step::say(r#"{"answer": "a"}"#)]),
            options(role),
        )));
        let request = model.last_request(role);
        let tools = request.body["tools"].as_array().unwrap();
        let searches =
            tools.iter().any(|tool| tool["name"] == "WebSearch" || tool["type"] == "web_search");
        assert!(request.contains(instructions) && searches == (role == "researcher"), "{role}");
    }
    if agent == Agent::Claude {
        let tools = model.last_request("scout").body["tools"].to_string();
        assert!(
            tools.contains(r#""name":"Read""#) && !tools.contains(r#""name":"Bash""#),
            "{tools}"
        );
    }
}

each_agent!(a_rate_limit_does_not_burn_through_the_queue);
fn a_rate_limit_does_not_burn_through_the_queue(agent: Agent, world: World) {
    let (model, gate) = (model_for(agent, &world), Gate::default());
    world.settings("max_running = 1");
    world.env("CLAUDE_CODE_MAX_RETRIES", "0");
    let limited = Step::fail(
        429,
        json!({"error": {"type": "usage_limit_reached", "message": "usage limit"}}),
    )
    .after(&gate);
    let client = world.server();
    let first = client.spawn(child(agent, &model.script("first", [limited]), json!({})));
    let second =
        client.spawn(child(agent, &model.script("second", [Step::say("Here.")]), json!({})));
    gate.open();
    assert_failed(&client.wait(&first), "rate_limited");
    eventually("the second is paused", || {
        client.evidence(&second)["detail"].to_string().contains("paused")
    });
    let other = client.run(json!({"task": "echo another backend"}));
    assert_eq!(other["summary"], "another backend", "a paused child holds no place");
    assert!(model.requests("second").is_empty());
    assert_done(&client.wait(&second));
}

each_agent!(a_parents_spend_is_capped_across_its_children);
fn a_parents_spend_is_capped_across_its_children(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    world.settings("max_tokens = 300");
    let client = world.server();
    let spawn = child(
        agent,
        &model.script("child", [Step::shell("true"), Step::shell("sleep 1"), Step::say("Done.")]),
        json!({}),
    );
    assert_done(&client.run(child(agent, &model.script("small", [Step::say("Done.")]), json!({}))));
    assert_failed(&client.run(spawn.clone()), "budget");
    assert!(client.refusal("spawn_agent", spawn).contains("`max_tokens`"));
}
