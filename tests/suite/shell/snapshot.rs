//! What a child starts from, and what is captured from it.

use serde_json::json;

use super::{assert_has, each, merge};
use crate::support::World;

each_mechanism!(a_child_sees_the_dirty_tree_and_its_diff_holds_none_of_it);
fn a_child_sees_the_dirty_tree_and_its_diff_holds_none_of_it(world: World) {
    world.sh("for n in assumed skipped doomed; do echo old > $n; done; git add .; git commit -qm One
        echo two > unpushed; git add .; git commit -qm Two
        echo staged > src/a.rs; git add src/a.rs; echo unstaged > src/b.rs; rm doomed; echo new > untracked
        git update-index --assume-unchanged assumed; git update-index --skip-worktree skipped
        echo hidden1 > assumed; echo hidden2 > skipped");
    let state =
        || world.sh("cksum .git/index .git/HEAD .git/config; git branch -av; git stash list");
    let (before, client) = (state(), world.server());
    let task = "cat unpushed src/a.rs src/b.rs untracked assumed skipped; test ! -e doomed && git status -s; echo x > made";
    let card = client.run(json!({"task": task}));
    assert_eq!(card["summary"], "two\nstaged\nunstaged\nnew\nhidden1\nhidden2", "{card}");
    let evidence = client.evidence(&card);
    assert_eq!(
        evidence["observed"]["changes"],
        json!([{"path": "made", "change": "added", "added": 1, "removed": 0}])
    );
    let range = [evidence["snapshot"].as_str().unwrap(), evidence["commit"].as_str().unwrap()];
    assert_eq!(world.git(&["diff", "--name-only", range[0], range[1]]), "made");
    assert_eq!(state(), before);
    assert_eq!(
        world.sh("git for-each-ref --format='%(refname:lstrip=3)' refs/offshoot"),
        "result\nsnapshot"
    );
}

#[test]
fn the_snapshot_is_fixed_before_the_call_returns() {
    let world = World::new();
    let client = world.server();
    let card = client.spawn(json!({"task": "sleep 0.2; cat README.md"}));
    world.write("README.md", "later\n");
    assert_eq!(client.wait(&card)["summary"], "# Sample");
}

#[test]
fn sixteen_spawns_from_two_servers_leave_the_parents_locks_alone() {
    let world = World::new();
    world.sh("echo mine > .git/index.lock; echo mine > .git/config.lock; echo dirty > src/a.rs");
    let servers = [world.server(), world.server()];
    std::thread::scope(|scope| {
        for client in &servers {
            scope.spawn(|| {
                let cards: Vec<_> =
                    (0..8).map(|_| client.spawn(json!({"task": "cat src/a.rs"}))).collect();
                cards.iter().for_each(|card| assert_eq!(client.wait(card)["summary"], "dirty"));
            });
        }
    });
    assert_eq!(world.sh("cat .git/index.lock .git/config.lock"), "mine\nmine");
}

#[test]
fn a_caller_in_a_linked_worktree_gets_that_one_snapshotted_and_merged() {
    let world = World::new();
    world.sh("git worktree add -q ../other; echo there > ../other/README.md");
    let (other, client) = (world.root.join("other"), world.server());
    let meta = json!({"threadId": "t", "codex/sandbox-state": {"sandboxCwd": format!("file://{}", other.display())}});
    let arguments = json!({"task": "cat README.md; echo x > made", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}, "wait": 60});
    let reply = client.request(
        "tools/call",
        json!({"name": "spawn_agent", "arguments": arguments, "_meta": meta}),
    );
    let card = &reply["result"]["structuredContent"];
    assert_eq!((&card["summary"], &card["repo"]), (&json!("there"), &json!(other)), "{reply}");
    assert_eq!(merge(&client, &[card], json!({}))["merged"], true);
    assert!(other.join("made").exists() && !world.repo.join("made").exists());
    assert_eq!(client.run(json!({"task": "cat README.md", "repo": other}))["summary"], "there");
}

#[test]
fn a_repository_with_no_commit_and_a_start_in_a_subdirectory_work() {
    let world = World::new();
    world.sh("rm -rf .git; git init -q");
    let card = world
        .server_in("src")
        .run(json!({"task": "ls ..; echo x > c.rs", "inputs": {"files": ["./src"]}}));
    assert_eq!((&card["summary"], &card["changed"]), (&json!("src"), &json!(1)), "{card}");
}

#[test]
fn commits_and_untracked_files_are_captured_despite_signing_and_hooks() {
    let world = World::new();
    world.sh("git config commit.gpgsign true; git config gpg.program false
        for hook in pre-commit reference-transaction post-index-change; do
            printf '#!/bin/sh\\ntouch ../hook-ran; exit 1' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done");
    let client = world.server();
    let card = client.run(json!({"task": "set -e; git checkout -q --detach; echo a > src/a.rs; git commit -qam Mine; echo b > loose"}));
    assert_eq!(
        each(&client.evidence(&card)["observed"]["changes"], "path"),
        ["loose", "src/a.rs"],
        "{card}"
    );
    assert!(!world.root.join("hook-ran").exists());
}

#[test]
fn work_is_captured_whatever_the_child_does_to_its_git_directory_or_permissions() {
    let world = World::new();
    let client = world.server();
    for damage in
        ["rm -rf .git", "echo junk > .git/HEAD", "rm -rf .git; ln -s / .git", "chmod 000 made src"]
    {
        let card = client.run(json!({"task": format!("echo work > made; {damage}")}));
        assert_eq!(
            each(&client.evidence(&card)["observed"]["changes"], "path"),
            ["made"],
            "{damage}: {card}"
        );
    }
}

#[test]
fn an_edit_that_keeps_size_and_time_is_still_seen() {
    let world = World::new();
    let task = "cp -p src/a.rs $TMPDIR/a; echo 'pub fn z() {}' > src/a.rs; touch -r $TMPDIR/a src/a.rs; touch src/b.rs";
    assert_eq!(world.server().run(json!({"task": task}))["changed"], 1);
}

#[test]
fn changes_outside_the_scope_are_kept_as_violations() {
    let world = World::new();
    world
        .sh("mkdir secret; echo s > secret/k; echo s > hidden; echo 'target/\n*.log' > .gitignore");
    let client = world.server();
    let task = "echo ok > src/a.rs; echo no > README.md; echo over > hidden; echo over > secret
        mkdir -p src/.claude target; echo {} > src/.claude/settings.json; echo {} > .mcp.json
        echo junk > target/out; echo kept > src/run.log";
    let write = ["src/**", "hidden", "secret", ".mcp.json"];
    let card = client
        .run(json!({"task": task, "inputs": {"files": ["src", "README.md"]}, "write": write}));
    let observed = &client.evidence(&card)["observed"];
    assert_eq!(each(&observed["changes"], "path"), [".mcp.json", "src/a.rs"]);
    assert_eq!(
        each(&observed["violations"], "path"),
        ["README.md", "hidden", "secret", "src/.claude/settings.json"]
    );
    assert_eq!(observed["ignored"], json!(["src/run.log", "target (build output; not kept)"]));
    let left_out = client.part(&card, "violations");
    ["+no", "+over", "+kept"].iter().for_each(|line| assert_has(&left_out, line));
    assert!(!left_out.contains("junk"));
}

#[test]
fn odd_names_survive_the_round_trip() {
    let world = World::new();
    world.sh(r#"mkdir -- '-d ir' 'app[id]'; for name in '-d ir/"q"' 'app[id]/é' ':(top)x' 'a\b' "$(printf 'new\nline')" "$(printf 'bad\377')"; do echo old > "./$name"; done"#);
    let client = world.server();
    let card = client.run(json!({"task": "find . -name .git -prune -o -type f -exec sh -c 'echo new > \"$1\"' _ {} ';'"}));
    assert_eq!(card["changed"], 9, "{card}");
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], true);
    assert!(super::files_in(&world.repo).values().all(|(_, content)| content == b"new\n"));
}

#[test]
fn the_manifest_lists_every_input_with_its_size_and_hash() {
    let world = World::new();
    world.write("src/a.rs", "changed\n");
    let client = world.server();
    let inputs = json!({"files": ["src/a.rs"], "notes": {"goal": "abc"}, "diff": "HEAD", "commands": ["cat README.md; exit 3"]});
    let card = client.run(json!({"task": "cd $OFFSHOOT_INPUTS; cat notes/goal diff.patch commands/1.txt; ! touch task", "inputs": inputs}));
    ["abc", "+changed", "# Sample", "[exit code 3]"]
        .iter()
        .for_each(|it| assert_has(&card["summary"], it));
    let items: serde_json::Value = client
        .part(&card, "inputs")
        .lines()
        .skip(1)
        .map(|it| it.parse::<serde_json::Value>().unwrap())
        .collect();
    assert_eq!(
        each(&items, "name"),
        ["task", "notes/goal", "diff.patch", "commands/1.txt", "src/a.rs"]
    );
    assert_eq!(
        items[1]["sha256"],
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
    assert_eq!(
        (&items[4]["bytes"], &items[4]["blob"]),
        (&json!(8), &json!(world.git(&["hash-object", "src/a.rs"])))
    );
}
