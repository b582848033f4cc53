//! Replies keep their size, and what does not fit can be paged or searched.

use serde_json::json;

use super::{assert_has, await_output, each, merge};
use crate::support::World;

#[test]
fn eight_loud_children_fit_one_reply_and_the_rest_is_paged() {
    let world = World::new();
    let client = world.server();
    let task = "echo x > made; yes 'a \"line\" of the output' | head -c 5000000; echo LAST";
    let cards: Vec<_> =
        (0..8).map(|_| client.spawn(json!({"task": task, "checks": ["true"]}))).collect();
    let ids: Vec<_> = cards.iter().map(|card| &card["id"]).collect();
    let reply = client.call("await_agent", json!({"ids": ids, "timeout": 100}));
    assert_eq!(each(&reply["agents"], "verdict"), ["verified"; 8]);
    assert!(reply["agents"][0].to_string().len() <= 2048);
    assert!(reply["agents"][0]["summary"].as_str().unwrap().ends_with("[…cut]"));
    assert_has(&client.evidence(&cards[0])["cut"], "part: result");
    assert_eq!(client.part(&cards[0], "result").len(), 5_000_005);
}

#[test]
fn many_changes_are_counted_in_full_and_listed_in_part() {
    let world = World::new();
    let client = world.server();
    let card = client.run(json!({"task": "mkdir out2; for n in $(seq 1500); do echo $n > src/file-$n; echo $n > out2/$n; done", "write": ["src"]}));
    let evidence = client.evidence(&card);
    assert_eq!((&evidence["changed"], &evidence["violations"]), (&json!(1500), &json!(1500)));
    assert_has(&evidence["cut"], "more changes");
    assert_eq!(client.part(&card, "diff").matches("diff --git").count(), 1500);
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], true);
}

#[test]
fn a_diff_can_be_narrowed_and_a_transcript_searched() {
    let world = World::new();
    let client = world.server();
    let card = client.run(json!({"task": "echo alpha > src/a.rs; echo beta > src/b.rs; seq 40000; echo N''eedle; echo after"}));
    let look = |mut arguments: serde_json::Value| {
        arguments["id"] = card["id"].clone();
        client.call("collect_evidence", arguments)["text"].as_str().unwrap().to_owned()
    };
    let narrowed = look(json!({"part": "diff", "path": "src/b.rs"}));
    assert!(narrowed.contains("+beta") && !narrowed.contains("alpha"), "{narrowed}");
    assert_has(look(json!({"part": "diff", "search": "ALPHA"})), "a/src/a.rs");
    let found = look(json!({"part": "transcript", "search": "needle"}));
    assert_eq!(found.lines().count(), 1, "{found}");
    assert_has(look(json!({"part": "transcript", "cursor": found.split(':').next()})), "after");
    assert_has(look(json!({"part": "inputs", "path": "task"})), "echo alpha");
}

#[test]
fn a_running_childs_work_can_be_looked_at() {
    let world = World::new();
    let client = world.server();
    let card = client.spawn(json!({"task": "echo early > src/a.rs; echo ready; sleep 600"}));
    await_output(&client, &card, "ready");
    assert_has(client.part(&card, "diff"), "+early");
    let evidence = client.evidence(&card);
    assert_eq!(
        (&evidence["status"], &evidence["changed"], evidence.get("verdict")),
        (&json!("running"), &json!(1), None)
    );
}

#[test]
fn a_credential_that_was_passed_in_is_stored_nowhere() {
    let world = World::new();
    world.settings("allow.env = [\"SERVICE_TOKEN\"]");
    world.env("SERVICE_TOKEN", "tok-0123456789");
    let client = world.server();
    let leak = "echo $SERVICE_TOKEN; echo $SERVICE_TOKEN >&2; echo key=$SERVICE_TOKEN > leak";
    let card = client.run(json!({"task": leak, "checks": [leak], "inputs": {"env": ["SERVICE_TOKEN"], "commands": [leak]}}));
    assert_eq!(
        (&card["summary"], &card["violations"]),
        (&json!("[redacted]"), &json!(1)),
        "{card}"
    );
    assert_has(client.part(&card, "violations"), "+key=[redacted]");
    let stored = "git cat-file --batch-all-objects --batch; find ../state -type f -not -path '*/work/*' -exec cat {} +";
    assert_eq!(world.sh(&format!("({stored}) | grep -ac tok-0123456789 || true")), "0");
}

#[test]
fn one_child_builds_on_another_and_a_third_judges_by_reference() {
    let world = World::new();
    let client = world.server();
    let first = client.run(json!({"task": "echo one > src/a.rs; echo my-claim; echo my-musings >&2", "checks": ["true"]}));
    let second =
        client.run(json!({"task": "echo two >> src/a.rs; cat src/a.rs", "from": first["id"]}));
    assert_eq!(second["summary"], "one\ntwo");
    let judge = client.run(json!({"task": "cat $OFFSHOOT_INPUTS/agents/*/*", "inputs": {"files": [], "agents": [first["id"]]}}));
    ["+one", "my-claim", "verified"].iter().for_each(|it| assert_has(&judge["summary"], it));
    assert!(!judge["summary"].to_string().contains("my-musings"));

    for order in
        [vec![vec![&second]], vec![vec![&first, &second]], vec![vec![&first], vec![&second]]]
    {
        order.iter().for_each(|call| assert_eq!(merge(&client, call, json!({}))["merged"], true));
        assert_eq!(world.read("src/a.rs"), "one\ntwo\n");
        merge(&client, &[&first, &second], json!({"undo": true}));
        assert_eq!(world.git(&["status", "-s"]), "");
    }
}

#[test]
fn the_list_recovers_forgotten_children_and_what_is_left_to_do() {
    let world = World::new();
    let client = world.server();
    let [merged, read, _] = ["merged", "read", "unread"]
        .map(|name| client.run(json!({"task": format!("echo x > {name}"), "name": name})));
    merge(&client, &[&merged], json!({}));
    client.evidence(&read);
    (0..31).for_each(|_| {
        drop(client.evidence(&client.run(json!({"task": "true", "inputs": {"files": []}}))))
    });
    let client = world.server();
    let pending = &client.call("list_agents", json!({"pending": true}))["agents"];
    assert_eq!(each(pending, "name"), ["unread", "read"]);
    assert_eq!((&pending[0]["collected"], &pending[1]["collected"]), (&json!(false), &json!(true)));
    let cursor = client.call("list_agents", json!({}))["next_cursor"].clone();
    let last = client.call("list_agents", json!({"cursor": cursor}));
    assert_eq!((last["agents"].as_array().unwrap().len(), last.get("next_cursor")), (4, None));
}
