//! The caller's directory.

use serde_json::json;

use super::{assert_verdict, checked};
use crate::shell::rights::{call_as, spawn};
use crate::shell::{assert_has, merge};
use crate::support::World;

fn monorepo(world: &World) {
    world.write("test.sh", "true\n");
    world.write("api/test.sh", "grep -q good code/a\n");
    world.write("api/code/a", "good\n");
    world.commit("Add the API");
}

each_mechanism!(checks_commands_and_the_child_start_where_the_caller_is);
fn checks_commands_and_the_child_start_where_the_caller_is(world: World) {
    monorepo(&world);
    let client = world.server_in("api");
    let broken = client.run(json!({"task": "echo bad > code/a", "checks": ["sh test.sh"]}));
    assert_verdict(&client, &broken, "refuted");
    let evidence = client.evidence(&broken);
    assert_eq!(evidence["observed"]["checks"][0]["directory"], "api");
    assert_eq!(evidence["context"]["directory"], "api");

    let inputs = json!({"commands": ["cat code/a"]});
    let task = "cat $OFFSHOOT_INPUTS/commands/1.txt; touch new";
    let good = client.run(json!({"task": task, "inputs": inputs, "checks": ["sh test.sh"]}));
    assert_has(&good["summary"], "good");
    world.write("api/code/a", "bad\n");
    let from_the_root = merge(&world.server(), &[&good], json!({}));
    assert_eq!(from_the_root["merged"], false, "its checks keep their directory");
}

#[test]
fn a_child_that_lacks_the_directory_starts_at_the_top_and_its_checks_do_not() {
    let world = World::new();
    monorepo(&world);
    world.sh("mkdir api/empty");
    let client = world.server_in("api/empty");
    let card = client.run(json!({
        "task": "ls; touch src/new", "inputs": {"files": ["src"]}, "checks": ["test -f ../test.sh && test -d ../code"],
    }));
    assert_eq!((&card["summary"], &card["verdict"]), (&json!("src"), &json!("verified")), "{card}");
}

#[test]
fn a_merge_runs_the_same_command_in_each_childs_directory() {
    let world = World::new();
    monorepo(&world);
    let cards = [".", "api"].map(|it| checked(&world.server_in(it), "sh test.sh"));
    world.write("api/code/a", "bad\n");
    assert_eq!(merge(&world.server(), &[&cards[0], &cards[1]], json!({}))["merged"], false);
}

#[test]
fn a_call_can_say_where_it_is_from() {
    let world = World::new();
    monorepo(&world);
    let client = world.server();
    assert_eq!(client.run(json!({"task": "cat code/a", "repo": "api"}))["summary"], "good");
    let state = json!({"sandboxCwd": format!("file://{}/api/code", world.repo.display())});
    let codex = json!({"threadId": "t", "codex/sandbox-state": state});
    assert_eq!(
        call_as(&client, &codex, "spawn_agent", spawn(json!({"task": "ls"})))["summary"],
        "a"
    );
    assert_eq!(
        client.evidence(&checked(&client, "true"))["observed"]["checks"][0]["directory"],
        "."
    );
}

#[test]
fn a_glob_from_the_callers_directory_is_refused_with_the_one_from_the_root() {
    let world = World::new();
    monorepo(&world);
    let client = world.server_in("api");
    for (call, corrected) in [
        (json!({"write": ["code/", "README.md"]}), r#""write":["api/code/","README.md"]"#),
        (json!({"write": ["code/new"]}), r#""write":["api/code/new"]"#),
        (json!({"write": ["../src"]}), r#""write":["src"]"#),
        (json!({"inputs": {"files": ["code"]}}), r#""files":["api/code"]"#),
        (json!({"inputs": {"files": ["**", "!code"]}}), r#""files":["**","!api/code"]"#),
    ] {
        assert_has(client.refusal("spawn_agent", spawn(call)), corrected);
    }
    assert_eq!(client.run(json!({"task": "touch code/b", "write": ["api/code"]}))["changed"], 1);
}
