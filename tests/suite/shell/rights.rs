//! A child never has more than its parent, its role or the settings allow.

use serde_json::{Value, json};

use super::{assert_has, each};
use crate::support::{Client, World};

/// The result of a call with a host's `_meta`: its reply, or the text of its refusal.
pub(super) fn call_as(client: &Client, meta: &Value, tool: &str, arguments: Value) -> Value {
    let mut result =
        client.request("tools/call", json!({"name": tool, "arguments": arguments, "_meta": meta}))
            ["result"]
            .take();
    if result["isError"] == true {
        result["content"][0]["text"].take()
    } else {
        result["structuredContent"].take()
    }
}

pub(super) fn spawn(more: Value) -> Value {
    let mut call = json!({"task": "true", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "wait": 60});
    call.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    call
}

/// Each host, denied reading `secret/` and any `.env`, and editing `docs/`.
fn restricted_hosts(world: &World) -> [Value; 2] {
    let rules = ["Read(./secret/**)", "Read(*.env)", "Edit(/docs/**)", "Bash(curl *)"];
    world.write(
        world.home.join(".claude/settings.json"),
        json!({"permissions": {"deny": rules}}).to_string(),
    );
    let path = |inside: &str, access| json!({"path": {"type": "path", "path": world.repo.join(inside)}, "access": access});
    let glob = json!({"path": {"type": "glob_pattern", "pattern": world.repo.join("**/*.env")}, "access": "deny"});
    let entries = [path("", "write"), path("secret", "deny"), path("docs", "read"), glob];
    let profile = json!({"file_system": {"entries": entries}, "network": "restricted"});
    [
        json!({"claudecode/toolUseId": "t"}),
        json!({"threadId": "t", "codex/sandbox-state": {"permissionProfile": profile}}),
    ]
}

#[test]
fn what_the_parent_may_not_read_or_edit_is_denied_everywhere() {
    let world = World::new();
    world.sh("mkdir secret docs; echo MARKER | tee secret/key src/prod.env; echo doc > docs/page");
    let (hosts, client) = (restricted_hosts(&world), world.server());
    let unbound = client.run(json!({"task": "echo x > docs/page"}));
    let look = "cat secret/key src/prod.env docs/page; true";
    for host in &hosts {
        let inputs = json!({"files": ["**"], "diff": "HEAD", "commands": [look]});
        let task = format!(
            "{look}; cat $OFFSHOOT_INPUTS/*/* $OFFSHOOT_INPUTS/diff.patch; echo x | tee docs/page new.env src/a.rs"
        );
        let card = call_as(
            &client,
            host,
            "spawn_agent",
            spawn(json!({"task": task, "inputs": inputs, "checks": [look]})),
        );
        let evidence = client.evidence(&card);
        assert!(
            card["summary"].to_string().contains("doc") && !evidence.to_string().contains("MARKER"),
            "{evidence}"
        );
        assert_eq!(each(&evidence["observed"]["violations"], "path"), ["docs/page", "new.env"]);
        assert_has(
            call_as(&client, host, "merge_agent", json!({"ids": [unbound["id"]], "force": true})),
            "docs/page, which the caller may not edit",
        );
        assert_has(
            call_as(
                &client,
                host,
                "spawn_agent",
                spawn(json!({"inputs": {"files": ["**"], "inherit": ["history"]}})),
            ),
            "needs the whole tree",
        );
    }
    for more in [
        json!({"task": "true && curl x"}),
        json!({"checks": ["curl x"]}),
        json!({"inputs": {"files": [], "commands": ["curl x"]}}),
    ] {
        assert_has(call_as(&client, &hosts[0], "spawn_agent", spawn(more)), "Bash(curl *)");
    }
    world.settings("allow.network = [\"example.test\"]");
    assert_has(
        call_as(
            &client,
            &hosts[1],
            "spawn_agent",
            spawn(json!({"inputs": {"files": [], "network": ["example.test"]}})),
        ),
        "itself has no network",
    );
}

#[test]
fn nothing_merges_in_plan_mode_until_it_is_left() {
    let world = World::new();
    let client = world.server();
    let merge = json!({"ids": [client.run(json!({"task": "echo x > made"}))["id"]]});
    let call =
        json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "t"}]}});
    let planning = json!({"type": "user", "permissionMode": "plan"});
    let (file, host) =
        (world.home.join(".claude/projects/p/s.jsonl"), json!({"claudecode/toolUseId": "t"}));
    world.write(&file, format!("{planning}\n{call}\n"));
    assert_has(call_as(&client, &host, "merge_agent", merge.clone()), "plan mode");
    world.write(
        &file,
        format!("{planning}\n{}\n{call}\n", json!({"attachment": {"type": "plan_mode_exit"}})),
    );
    assert_eq!(call_as(&client, &host, "merge_agent", merge)["merged"], true);
}

#[test]
fn history_arrives_only_when_named_and_without_other_branches() {
    let world = World::new();
    world.sh("git checkout -qb side; git commit -q --allow-empty -m Elsewhere; git checkout -q main; echo dirty > README.md");
    let card = world.server().run(json!({"task": "git log --all --format=%s; git status -s", "inputs": {"inherit": ["history"]}}));
    assert_eq!(card["summary"], "Snapshot\nStart", "{card}");
}

#[test]
fn forks_are_denied_by_either_settings_file_and_by_independent_roles() {
    let world = World::new();
    let client = world.server();
    for role in ["reviewer", "researcher", "designer"] {
        assert_has(
            client.refusal("spawn_agent", spawn(json!({"role": role, "fork": "full"}))),
            "does not allow: ",
        );
    }
    let review = |inputs| {
        client.refusal("spawn_agent", spawn(json!({"role": "reviewer", "inputs": inputs})))
    };
    assert_has(review(json!({"files": []})), "needs `inputs.diff`");
    assert_has(review(json!({"files": [], "diff": "HEAD"})), "requirements");
    assert_has(review(json!({"files": [], "inherit": ["memory"]})), "takes no `inputs.inherit`");
    world.write(".claude/agents/reviewer.md", "---\nforks: full, fresh\n---\nMine.");
    assert_has(
        client.refusal("spawn_agent", spawn(json!({"role": "reviewer", "fork": "full"}))),
        "does not allow",
    );
    world.write(".offshoot/config.toml", "allow.forks = [\"fresh\"]");
    assert_has(client.refusal("spawn_agent", spawn(json!({"fork": "full"}))), "`allow.forks`");
}

#[test]
fn agent_files_load_as_people_save_them_and_a_broken_one_stops_no_other() {
    let world = World::new();
    world.write(".claude/agents/broken.md", "---\nname: broken\ntools: [Read\nmodel: x\n---\n");
    world.write(".codex/agents/torn.toml", "name = 'torn'\nmodel = \n");
    let client = world.server();
    for text in [
        "\u{feff}---\r\nname: Looker\r\ncolor: red\r\ntools: Read, Grep\r\n---\r\nLook.",
        "\n---\nname: looker\ndescription: Use it when: \"this\" happens: often\ntools:\n  - Read\n---\n",
    ] {
        world.write(".claude/agents/team/file.md", text);
        let card = client.run(json!({"task": "echo x > made", "role": "looker"}));
        assert_eq!((&card["changed"], &card["violations"]), (&json!(0), &json!(1)), "{text}");
    }
    for (role, file, line) in [
        ("broken", "broken.md", "line "),
        ("torn", "torn.toml", "line 2"),
        ("missing", "broken.md", "line "),
    ] {
        let refusal = client.refusal("spawn_agent", spawn(json!({"role": role})));
        [file, line].iter().for_each(|it| assert_has(&refusal, it));
    }
    let card = client.run(json!({"task": r#"echo x > outside; echo '{"summary": ""}'"#, "role": "general", "inputs": {"files": ["src"]}}));
    assert_eq!((&card["status"], &card["violations"]), (&json!("done"), &json!(1)));
}

#[test]
fn a_parent_has_a_cap_on_children() {
    let world = World::new();
    world.settings("max_children = 2");
    let (servers, host) = ([world.server(), world.server()], json!({"threadId": "t"}));
    servers.iter().for_each(|client| {
        assert_eq!(call_as(client, &host, "spawn_agent", spawn(json!({})))["status"], "done")
    });
    assert_has(call_as(&servers[0], &host, "spawn_agent", spawn(json!({}))), "`max_children`");
    assert_eq!(
        call_as(&servers[0], &json!({"threadId": "u"}), "spawn_agent", spawn(json!({})))["status"],
        "done"
    );
}

#[test]
fn calls_that_come_together_do_not_pass_the_cap() {
    let world = World::new();
    world.settings("max_children = 2");
    let (servers, host) = ([(); 6].map(|()| world.server()), json!({"threadId": "t"}));
    std::thread::scope(|scope| {
        for client in &servers {
            scope.spawn(|| call_as(client, &host, "spawn_agent", spawn(json!({}))));
        }
    });
    assert_eq!(each(&servers[0].call("list_agents", json!({}))["agents"], "status"), ["done"; 2]);
}

#[test]
fn a_child_from_long_ago_counts_again_once_it_is_resumed() {
    let world = World::new();
    world.settings("max_children = 1");
    let client = world.server();
    let old = client.run(json!({"task": "true"}));
    let sql = "UPDATE agents SET record = json_set(record, '$.created_at', 1, '$.ended_at', ?)";
    let yesterday = std::time::UNIX_EPOCH.elapsed().unwrap().as_secs() as i64 - 90_000;
    super::load::database(&world).execute(sql, [yesterday]).unwrap();
    client.call("message_agent", json!({"id": old["id"], "text": "true"}));
    assert_has(client.spawn_refusal(json!({"task": "true"})), "`max_children`");
}

#[test]
fn a_review_of_a_child_that_shows_no_change_is_refused() {
    let world = World::new();
    let client = world.server();
    for task in ["true", "echo x > README.md"] {
        let author = client.run(json!({"task": task}));
        let inputs =
            json!({"files": ["src"], "agents": [author["id"]], "notes": {"requirements": "r"}});
        let review = json!({"task": "true", "role": "reviewer", "inputs": inputs});
        assert_has(client.spawn_refusal(review), "nothing to review");
    }
}

#[test]
fn a_file_named_like_a_built_in_role_only_narrows_it() {
    let world = World::new();
    world.write(".claude/agents/researcher.md", "---\ntools: Read Write\nwrite: '**'\n---\n");
    world.write(".claude/agents/writer.md", "---\ntools: Read Bash(echo a,b) Write\n---\n");
    world.write(".claude/settings.json", r#"{"permissions": {"deny": ["WebSearch"]}}"#);
    let (client, host) = (world.server(), json!({"claudecode/toolUseId": "t"}));
    for (role, changed) in [("researcher", 0), ("writer", 1)] {
        let call = spawn(json!({"task": r#"echo x > made; echo '{"answer": ""}'"#, "role": role}));
        assert_eq!(call_as(&client, &host, "spawn_agent", call)["changed"], changed, "{role}");
    }
}

/// A backend that answers with its prompt.
pub(super) const ECHO: &str = "[backends.echo]\ncommand = ['sh', '-c', 'echo $0 $GREETING; cat ~/.echorc -', '{model}']\nmodel = 'usual'\nset = { GREETING = 'hello' }\nfiles = ['~/.echorc']";

#[test]
fn a_configured_backend_gets_its_prompt_files_and_earlier_turns() {
    let world = World::new();
    world.settings(ECHO);
    world.write(world.home.join(".echorc"), "from-its-file\n");
    let client = world.server();
    let card = client.run(json!({"task": "the-task", "backend": "echo", "model": "chosen"}));
    assert_eq!(card["backend"], "echo");
    ["chosen hello\nfrom-its-file", "Your task:\nthe-task"]
        .iter()
        .for_each(|it| assert_has(client.part(&card, "result"), it));
    client.call("message_agent", json!({"id": card["id"], "text": "the-follow-up"}));
    client.wait(&card);
    ["the-task", "the-follow-up"]
        .iter()
        .for_each(|it| assert_has(client.part(&card, "result"), it));
}

#[test]
fn a_compressed_rollout_is_rendered_without_reasoning_and_an_unknown_format_is_refused() {
    let world = World::new();
    world.settings(ECHO);
    let item = |payload| json!({"type": "response_item", "payload": payload}).to_string() + "\n";
    let rollout = [
        json!({"type": "session_meta", "payload": {"id": "t"}}).to_string() + "\n",
        item(json!({"type": "message", "role": "user", "content": [{"text": "the-question"}]})),
        item(json!({"type": "reasoning", "content": [{"text": "hidden-thought"}]})),
        item(json!({"type": "custom_tool_call", "id": "script", "call_id": "c", "name": "exec"})),
        item(json!({"type": "message", "role": "assistant", "content": [{"text": "said-later"}]})),
    ];
    let compressed = ruzstd::encoding::compress_to_vec(
        rollout.concat().as_bytes(),
        ruzstd::encoding::CompressionLevel::Fastest,
    );
    let sessions = world.home.join(".codex/sessions/2027/01/01");
    world.write(sessions.join("rollout-1-t.jsonl.zst"), compressed);
    world.write(sessions.join("rollout-1-u.jsonl"), "{\"version\": 9}\nnot json\n");
    let (client, fork) = (world.server(), spawn(json!({"fork": "full", "backend": "echo"})));
    let card = call_as(
        &client,
        &json!({"threadId": "t", "callId": "exec-1", "itemId": "script"}),
        "spawn_agent",
        fork.clone(),
    );
    let prompt = client.part(&card, "result");
    assert!(
        prompt.contains("the-question")
            && !prompt.contains("hidden-thought")
            && !prompt.contains("said-later"),
        "{prompt}"
    );
    assert_has(
        call_as(&client, &json!({"threadId": "u", "callId": "c"}), "spawn_agent", fork),
        "no_transcript:",
    );
}
