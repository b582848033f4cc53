//! Merges into a parent that has moved on.

use serde_json::json;

use super::{assert_has, each, files_in, merge};
use crate::support::{World, eventually};

const SIX_LINES: &str = "1\n2\n3\n4\n5\n6\n";

#[test]
fn one_child_merges_and_the_next_conflicts_changing_nothing() {
    let world = World::new();
    world.write("lines", SIX_LINES);
    world.write("image", b"\0\x01");
    world.commit("More");
    let client = world.server();
    let a = client.run(json!({"task": "sed -i s/5/A/ lines; printf '\\0\\2' > image; mv src/a.rs src/c.rs; chmod +x src/b.rs; ln -s lines link; rm README.md"}));
    let b = client.run(json!({"task": "sed -i s/2/B/ lines; echo x > from-b"}));
    world.sh("sed -i s/2/parent/ lines; echo staged > staged; git add staged");
    let (start, index) = (files_in(&world.repo), world.sh("cksum .git/index; git rev-parse HEAD"));

    assert_eq!(merge(&client, &[&a, &b], json!({}))["merged"], false);
    let rehearsal = merge(&client, &[&a], json!({"dry_run": true}));
    assert_eq!((&rehearsal["merged"], &rehearsal["would_merge"]), (&json!(false), &json!(true)));
    assert_eq!(files_in(&world.repo), start);

    let merged = merge(&client, &[&a], json!({}));
    assert_eq!(
        merged["files"],
        json!(["README.md", "image", "lines", "link", "src/a.rs", "src/b.rs", "src/c.rs"])
    );
    assert_eq!(world.read("link"), "1\nparent\n3\n4\nA\n6\n");
    assert_eq!(world.sh("test -x src/b.rs && od -An -tx1 image && ls src"), " 00 02\nb.rs\nc.rs");
    assert_eq!(world.sh("cksum .git/index; git rev-parse HEAD"), index);

    let after = files_in(&world.repo);
    let refused = merge(&client, &[&b], json!({"force": true}));
    assert_eq!(
        (&refused["merged"], each(&refused["conflicts"], "path")),
        (&json!(false), vec!["lines"])
    );
    assert_has(
        refused["conflicts"][0]["hunks"].as_str().unwrap(),
        "<<<<<<< parent\nparent\n=======\nB\n>>>>>>> child",
    );
    assert_eq!(files_in(&world.repo), after);
    assert_eq!(merge(&client, &[&a], json!({"undo": true}))["merged"], true);
    assert_eq!(files_in(&world.repo), start);
}

#[test]
fn merging_twice_changes_nothing_unless_the_first_merge_was_thrown_away() {
    let world = World::new();
    let client = world.server();
    let card = client.run(json!({"task": "echo child > src/a.rs"}));
    merge(&client, &[&card], json!({}));
    world.write("src/a.rs", "child, improved\n");
    let again = merge(&client, &[&card], json!({}));
    assert_eq!((&again["merged"], &again["files"]), (&json!(true), &json!([])));
    assert_eq!(merge(&client, &[&card], json!({"undo": true}))["merged"], false);
    assert_eq!(world.read("src/a.rs"), "child, improved\n");
    world.git(&["restore", "."]);
    merge(&client, &[&card], json!({}));
    assert_eq!(world.read("src/a.rs"), "child\n");
}

#[test]
fn two_children_that_pass_alone_are_refused_together() {
    let world = World::new();
    world.write("lib.sh", "old() { true; }\n");
    let (client, checks) = (
        world.server(),
        [". ./lib.sh; for use in use-*; do test ! -e $use || . ./$use || exit 1; done"],
    );
    let a = client.run(json!({"task": "sed -i s/old/new/ lib.sh", "checks": checks}));
    let b = client.run(json!({"task": "echo old > use-b", "checks": checks}));
    assert_eq!((&a["verdict"], &b["verdict"]), (&json!("verified"), &json!("verified")));
    let start = files_in(&world.repo);
    let reply = merge(&client, &[&a, &b], json!({}));
    assert_eq!(
        (&reply["merged"], &reply["checks"][0]["exit_code"]),
        (&json!(false), &json!(1)),
        "{reply}"
    );
    assert_eq!(files_in(&world.repo), start);
}

#[test]
fn only_force_merges_a_child_that_is_not_done_or_not_verified() {
    let world = World::new();
    let client = world.server();
    for (name, ending, check, cause) in
        [("a", "true", "false", "is refuted"), ("b", "false", "true", "is failed")]
    {
        let card =
            client.run(json!({"task": format!("echo x > {name}; {ending}"), "checks": [check]}));
        assert_has(client.refusal("merge_agent", json!({"ids": [card["id"]]})), cause);
        assert!(!world.repo.join(name).exists());
        assert_eq!(merge(&client, &[&card], json!({"force": true}))["files"], json!([name]));
    }
}

#[test]
fn a_file_in_the_way_is_never_overwritten() {
    for (made, mine) in [
        ("echo child > new", "echo mine > new"),
        ("echo child > new", "echo mine > new; echo new > .git/info/exclude"),
        ("echo child > new", "mkdir new; echo mine > new/file; echo new > .git/info/exclude"),
        ("mkdir new; echo child > new/file", "ln -s ../home new; echo new > .git/info/exclude"),
        ("rm -r src; echo child > src", "echo mine > src/notes; echo notes > .git/info/exclude"),
    ] {
        let world = World::new();
        let client = world.server();
        let card = client.run(json!({"task": format!("{made}; echo child > README.md")}));
        world.sh(mine);
        let start = (files_in(&world.repo), files_in(&world.home));
        let reply = merge(&client, &[&card], json!({"force": true}));
        assert!(
            reply["merged"] == false && reply["conflicts"][0]["path"].is_string(),
            "{mine}: {reply}"
        );
        assert_eq!((files_in(&world.repo), files_in(&world.home)), start);
    }
}

#[test]
fn a_file_saved_while_the_checks_run_is_never_overwritten() {
    let world = World::with_sandbox("off");
    let root = world.root.display();
    let check = format!(
        "test ! -e pause || {{ touch {root}/checking; until test -e {root}/saved; do sleep 0.02; done; }}"
    );
    let client = world.server();
    let card =
        client.run(json!({"task": "echo child | tee README.md src/a.rs", "checks": [check]}));
    world.write("pause", "");
    let reply = std::thread::scope(|scope| {
        let merging = scope.spawn(|| merge(&client, &[&card], json!({})));
        eventually("the checks start", || world.root.join("checking").exists());
        world.sh("echo saved > src/a.rs; touch ../saved");
        merging.join().unwrap()
    });
    assert_eq!(
        (&reply["merged"], each(&reply["conflicts"], "path")),
        (&json!(false), vec!["src/a.rs"])
    );
    assert_eq!(world.sh("cat README.md src/a.rs"), "# Sample\nsaved");
}

#[test]
fn a_merge_killed_halfway_is_taken_back_by_the_next_call() {
    let world = World::new();
    let client = world.server();
    let card = client.run(json!({"task": "echo child > README.md; mkdir z; for n in $(seq 3000); do echo $n > z/$n; done"}));
    let start = files_in(&world.repo);
    std::thread::scope(|scope| {
        let merging = scope.spawn(|| merge(&client, &[&card], json!({})));
        while !world.repo.join("z/1").exists() && !merging.is_finished() {
            std::thread::yield_now();
        }
        client.kill();
        assert!(merging.join().is_err(), "the merge finished before it was killed");
    });
    assert_ne!(files_in(&world.repo), start);
    let client = world.server();
    assert_eq!(client.call("list_agents", json!({}))["agents"][0]["merged"], false);
    assert_eq!(files_in(&world.repo), start);
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], true);
}

#[test]
fn line_endings_and_private_modes_are_kept() {
    for setup in [
        "true",
        "git config core.autocrlf true",
        "echo '* text eol=crlf' > .gitattributes",
        "echo '* text=auto' > .gitattributes",
    ] {
        let world = World::new();
        world.sh(setup);
        world.write("lines", SIX_LINES.replace('\n', "\r\n"));
        world.commit("Lines");
        let client = world.server();
        let card = client.run(json!({"task": "sed -i s/5/child/ lines"}));
        assert_eq!(client.evidence(&card)["observed"]["changes"][0]["added"], 1, "{setup}");
        world.sh("sed -i s/2/parent/ lines; chmod 600 lines");
        let start = files_in(&world.repo);
        merge(&client, &[&card], json!({}));
        assert_eq!(world.read("lines"), "1\r\nparent\r\n3\r\n4\r\nchild\r\n6\r\n", "{setup}");
        assert_eq!(world.sh("stat -c %a lines"), "600");
        merge(&client, &[&card], json!({"undo": true}));
        assert_eq!(files_in(&world.repo), start, "{setup}");
    }
}

#[test]
fn a_merge_that_was_thrown_away_is_applied_again_beside_later_edits() {
    let world = World::new();
    world.write("lines", SIX_LINES);
    world.commit("Lines");
    let client = world.server();
    let card = client.run(json!({"task": "sed -i s/2/child/ lines; echo child > README.md"}));
    merge(&client, &[&card], json!({}));
    world.sh("git restore lines; sed -i s/6/mine/ lines; echo improved > README.md");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(["lines"]));
    assert_eq!(world.sh("cat lines README.md"), "1\nchild\n3\n4\n5\nmine\nimproved");
}

#[test]
fn work_brought_along_by_from_is_shown_checked_and_recorded() {
    let world = World::new();
    let client = world.server();
    let first = client.run(json!({"task": "echo broken > README.md; touch debug", "checks": ["grep Sample README.md"]}));
    let second = client.run(json!({"task": "rm debug", "from": first["id"], "checks": ["true"]}));
    assert_eq!(
        each(&client.evidence(&second)["observed"]["inherited"], "path"),
        ["README.md", "debug"]
    );
    assert_eq!(merge(&client, &[&second], json!({}))["merged"], false);
    merge(&client, &[&second], json!({"force": true}));
    assert_eq!(merge(&client, &[&first], json!({}))["files"], json!([]));
    assert_has(
        client.refusal("merge_agent", json!({"ids": [first["id"]], "undo": true})),
        "as part of",
    );
    merge(&client, &[&second], json!({"undo": true}));
    assert_eq!(
        (world.git(&["status", "-s"]), &client.evidence(&first)["merged"]),
        (String::new(), &json!(false))
    );
}

#[test]
fn what_git_does_not_record_of_a_file_is_not_lost() {
    let world = World::new();
    world.sh("git config core.fileMode false; chmod 755 src/a.rs; git config filter.strip.clean 'sed /LOCAL/d'
        echo '*.md filter=strip' > .gitattributes; echo LOCAL >> README.md");
    let client = world.server();
    let code = client.run(json!({"task": "echo child > src/a.rs; echo x > new.log"}));
    merge(&client, &[&code], json!({}));
    assert_eq!(world.sh("stat -c %a src/a.rs; echo '*.log' > .gitignore"), "755");
    assert_eq!(
        merge(&client, &[&code], json!({"undo": true}))["files"],
        json!(["new.log", "src/a.rs"])
    );
    let text = client.run(json!({"task": "echo child >> README.md"}));
    assert_has(&merge(&client, &[&text], json!({}))["conflicts"], "filter");
    assert_eq!(world.read("README.md"), "# Sample\nLOCAL\n");
}
