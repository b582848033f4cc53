//! Follow-ups, resuming and rebasing.

use serde_json::json;

use super::{assert_has, await_output, each, merge};
use crate::support::World;

#[test]
fn an_ended_child_resumes_with_its_files_from_another_server() {
    let world = World::new();
    world.write(".gitignore", "*.log\n");
    let inputs = json!({"files": ["src"]});
    let card = world.server().run(json!({"task": "echo one > src/new; echo notes > src/my.log", "inputs": inputs, "checks": ["test ! -e src/bad"]}));
    assert_eq!(card["verdict"], "verified");
    let client = world.server();
    merge(&client, &[&card], json!({}));
    let text = "sleep 0.3; cat src/new src/my.log README.md $OFFSHOOT_INPUTS/notes/hint; echo two > src/new; touch src/bad";
    let more = json!({"files": ["README.md"], "notes": {"hint": "psst"}});
    let resumed =
        client.call("message_agent", json!({"id": card["id"], "text": text, "inputs": more}));
    assert_eq!(resumed.get("verdict"), None);
    let ended = client.wait(&card);
    assert_eq!(
        (&ended["summary"], &ended["verdict"]),
        (&json!("one\nnotes\n# Sample\npsst"), &json!("refuted"))
    );
    client.call("message_agent", json!({"id": card["id"], "text": "rm src/bad"}));
    assert_eq!(client.wait(&card)["merged"], false);
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], true);
    assert_eq!(world.read("src/new"), "two\n");
}

#[test]
fn a_message_to_a_running_script_is_queued_and_the_card_says_so() {
    let world = World::new();
    let client = world.server();
    let card = client.spawn(json!({"task": "echo ready; sleep 1; echo first > log"}));
    await_output(&client, &card, "ready");
    let reply = client
        .call("message_agent", json!({"id": card["id"], "text": "echo second >> log; cat log"}));
    assert_eq!(reply["queued_messages"], 1);
    assert_has(&reply["detail"], "queued");
    assert_eq!(client.wait(&card)["summary"], "first\nsecond");
}

#[test]
fn a_hundred_messages_around_the_end_of_a_turn_arrive_once_and_in_order() {
    let world = World::new();
    let client = world.server();
    let card =
        client.spawn(json!({"task": "touch log", "inputs": {"files": []}, "write": ["log"]}));
    for number in 1..=100 {
        client.call(
            "message_agent",
            json!({"id": card["id"], "text": format!("echo {number} >> log; cat log")}),
        );
        std::thread::sleep(std::time::Duration::from_millis(number * 7 % 90));
    }
    assert_eq!(client.wait(&card)["summary"], world.sh("seq 100"));
}

#[test]
fn a_rebase_hands_the_conflict_to_the_child() {
    let world = World::new();
    let client = world.server();
    let card =
        client.run(json!({"task": "echo child > src/a.rs; echo x > made", "checks": ["true"]}));
    world.sh("echo parent > src/a.rs; echo newer > README.md");
    assert_eq!(each(&merge(&client, &[&card], json!({}))["conflicts"], "path"), ["src/a.rs"]);

    client.call(
        "message_agent",
        json!({"id": card["id"], "text": "cat README.md src/a.rs", "rebase": true}),
    );
    let unresolved = client.wait(&card);
    ["newer", "<<<<<<<", "parent", "child"]
        .iter()
        .for_each(|it| assert_has(&unresolved["summary"], it));
    assert_has(&unresolved["cause"], "a conflict remains in src/a.rs");

    client.call("message_agent", json!({"id": card["id"], "text": "echo both > src/a.rs"}));
    assert_eq!(client.wait(&card)["verdict"], "verified");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(["made", "src/a.rs"]));
    assert_eq!(world.sh("cat README.md src/a.rs"), "newer\nboth");
}

#[test]
fn no_kind_of_conflict_is_verified_until_the_child_settles_it() {
    for (child, parent) in [
        ("echo child > README.md", "echo parent > README.md"),
        ("printf '\\0child' > README.md", "printf '\\0parent' > README.md"),
        ("echo child > README.md", "rm README.md"),
    ] {
        let world = World::new();
        let client = world.server();
        let card = client.run(json!({"task": child, "checks": ["true"]}));
        world.sh(parent);
        for _ in 0..2 {
            client.call("message_agent", json!({"id": card["id"], "text": "grep -ras --exclude-dir=.git child . | tr -d '\\0'", "rebase": true}));
            let ended = client.wait(&card);
            assert_has(&ended["cause"], "a conflict remains");
            assert_has(&ended["summary"], "README.md:child");
        }
        let from = json!({"task": "true", "fork": "fresh", "backend": "shell", "inputs": {"files": []}, "from": card["id"]});
        assert_has(client.refusal("spawn_agent", from), "unresolved conflict");
        client.call("message_agent", json!({"id": card["id"], "text": "echo settled > README.md; rm -rf OFFSHOOT-CONFLICTS"}));
        assert_eq!(client.wait(&card)["verdict"], "verified", "{child}");
    }
}

#[test]
fn a_file_that_a_message_adds_is_the_real_one_not_a_blind_overwrite() {
    let world = World::new();
    let client = world.server();
    let card = client
        .run(json!({"task": "echo blind >> README.md", "inputs": {"files": ["src", "!src/b.rs"]}}));
    let add =
        |file| json!({"id": card["id"], "text": "cat README.md", "inputs": {"files": [file]}});
    assert_has(client.refusal("message_agent", add("src/b.rs")), "always wins");
    client.call("message_agent", add("README.md"));
    let ended = client.wait(&card);
    assert_eq!((&ended["summary"], &ended["changed"]), (&json!("# Sample"), &json!(0)));
}

#[test]
fn a_resumed_child_is_bound_by_the_settings_as_they_are_now() {
    let world = World::with_sandbox("off");
    world.settings("allow.env = [\"AUTHOR\"]");
    world.env("AUTHOR", "Some Author");
    let (client, task) = (
        world.server(),
        format!("echo $AUTHOR | tee made; cat {}/.gitconfig; true", world.home.display()),
    );
    let card = client.run(json!({"task": task, "inputs": {"env": ["AUTHOR"]}}));
    assert!(
        card["changed"] == 1
            && card["summary"].as_str().unwrap().starts_with("Some Author\n[user]"),
        "{card}"
    );
    world.settings("sandbox = \"auto\"\nallow.env = []");
    client.call("message_agent", json!({"id": card["id"], "text": task}));
    assert_eq!(client.wait(&card).get("summary"), None);
}
