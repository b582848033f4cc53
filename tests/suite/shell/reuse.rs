//! Reused and shared worktrees give the same answers as new ones.

use serde_json::json;

use super::{assert_has, await_output, each, kill_supervisor, merge};
use crate::support::{World, eventually};

/// Enough files for a worktree to be pooled and its objects fetched on demand.
pub(super) fn enlarge(world: &World) {
    (0..1100).for_each(|n| world.write(format!("lib/{}/{n}.txt", n % 20), format!("{n}\n")));
    world.write(".gitignore", "*.log\nnode_modules\ntarget\n.venv\n.env\n");
    world.commit("Grow");
}

fn pooled(world: &World) -> usize {
    world.sh("ls -d ../state/pool/*/*/ 2>/dev/null || true").lines().count()
}

/// Prints everything in the tree: names, modes and contents.
pub(super) const DUMP: &str = "find . -name .git -prune -o -printf '%p %m %y %l\\n' | sort | cksum; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cat | cksum";

each_mechanism!(a_reused_worktree_equals_the_parents_tree_and_holds_no_trace);
fn a_reused_worktree_equals_the_parents_tree_and_holds_no_trace(world: World) {
    enlarge(&world);
    world.write("doomed", "MARKER of an earlier snapshot\n");
    let blob = world.git(&["hash-object", "doomed"]);
    let client = world.server();
    let mess = "echo MARKER | tee src/a.rs x.log $HOME/f $TMPDIR/f .git/f; rm -r lib/1; mv lib/2 lib/1; chmod 700 lib/3 lib/4/4.txt
        mkdir -p empty/MARKER; rm -r lib/5; ln -s / lib/5; mkfifo pipe; git add -A; git commit -qm MARKER; chmod 000 lib/6";
    assert_eq!(
        client.run(json!({"task": mess, "checks": ["echo MARKER > lib/7/7.txt"]}))["status"],
        "done"
    );
    world.sh("rm -r doomed lib/8; echo file > lib/8; echo edit > lib/9/9.txt; chmod +x src/b.rs; ln -s src link");
    let look = format!(
        "{DUMP}; grep -rs MARKE[R] . $HOME $TMPDIR; git cat-file --batch-all-objects --batch | grep -a MARKE[R]; git cat-file -p {blob}; git status -s"
    );
    let card = client.run(json!({"task": look}));
    assert_eq!((&card["summary"], &card["changed"]), (&json!(world.sh(DUMP)), &json!(0)), "{card}");
    eventually("one worktree served them all", || pooled(&world) == 1);

    let hidden = world.git(&["hash-object", "README.md"]);
    let narrow = client.run(json!({"task": format!("ls; git cat-file -p {hidden}; git ls-tree --name-only HEAD"), "inputs": {"files": ["lib"]}}));
    assert_eq!(narrow["summary"], "lib\nlib");
}

each_mechanism!(git_works_on_objects_that_are_fetched_on_demand);
fn git_works_on_objects_that_are_fetched_on_demand(world: World) {
    enlarge(&world);
    let task = "set -e; echo new > src/a.rs; git diff --stat; git stash -q; git stash pop -q; git checkout -q -- .
        git mv lib/1 moved; git commit -qm Move; git show HEAD~1:README.md; git fsck 2>&1; git status -s";
    let client = world.server();
    for files in [json!(["**"]), json!(["**", "!src/b.rs"])] {
        let card = client.run(json!({"task": task, "inputs": {"files": files}}));
        assert_eq!((&card["status"], &card["changed"]), (&json!("done"), &json!(55)), "{card}");
        ["1 insertion(+), 1 deletion(-)", "# Sample"]
            .iter()
            .for_each(|it| assert_has(&card["summary"], it));
    }
}

#[test]
fn a_crash_at_any_point_of_reuse_leaves_no_trace_for_the_next_child() {
    let world = World::new();
    enlarge(&world);
    let client = world.server();
    for delay in (0..200).step_by(17) {
        world.sh(&format!("for file in lib/3/*; do echo {delay} > $file; done"));
        let card = client.spawn(
            json!({"task": "for file in lib/2/*; do echo MARKER > $file; done; touch stray"}),
        );
        std::thread::sleep(std::time::Duration::from_millis(delay));
        kill_supervisor(&card);
        client.wait(&card);
        assert_eq!(
            client.run(json!({"task": DUMP}))["summary"],
            world.sh(DUMP),
            "after {delay} ms"
        );
    }
}

each_mechanism!(read_only_siblings_do_not_see_each_others_violations);
fn read_only_siblings_do_not_see_each_others_violations(world: World) {
    enlarge(&world);
    let client = world.server();
    let task = "echo x > src/a.rs; rm README.md; rm -r lib/1; mkdir lib/1; echo 1 > lib/1/1.txt; echo x > new; echo x > my.log; git status -s > /dev/null; echo ready; sleep 600";
    let vandal = client.spawn(json!({"task": task, "write": []}));
    await_output(&client, &vandal, "ready");
    assert_eq!(client.run(json!({"task": DUMP, "write": []}))["summary"], world.sh(DUMP));
    client.call("cancel_agent", json!({"ids": [vandal["id"]]}));
    let evidence = client.evidence(&vandal);
    assert_eq!(
        (&evidence["violations"], &evidence["observed"]["ignored"]),
        (&json!(57), &json!(["my.log"])),
        "{evidence}"
    );
    world.write("src/b.rs", "later\n");
    assert_eq!(client.run(json!({"task": DUMP, "write": []}))["summary"], world.sh(DUMP));
}

each_mechanism!(ignored_paths_come_only_as_asked_and_never_go_back);
fn ignored_paths_come_only_as_asked_and_never_go_back(world: World) {
    world.sh("printf '.env\nnode_modules\n' > .gitignore; echo secret > .env; mkdir -p web/node_modules/a web/node_modules/b
        touch web/package.json; echo a > web/node_modules/a/index; echo b > web/node_modules/b/index");
    let client = world.server();
    let look = "cat .env web/node_modules/*/index 2>/dev/null; true";
    let vandal = format!(
        "{look}; echo x > .env; cd web/node_modules; mv a t; mv b a; mv t b; echo x > b/more"
    );
    let card = client.run(
        json!({"task": vandal, "inputs": {"ignored": [".env"]}, "checks": ["grep secret .env"]}),
    );
    assert_eq!(
        (&card["summary"], &card["changed"], &card["violations"]),
        (&json!("secret\na\nb"), &json!(0), &json!(0)),
        "{card}"
    );
    assert_has(
        client.part(&card, "inputs"),
        r#"{"kind":"ignored","name":".env","bytes":7,"sha256""#,
    );
    assert_eq!(merge(&client, &[&card], json!({"force": true}))["files"], json!([]));
    assert_eq!(world.sh(look), "secret\na\nb");
    assert_eq!(
        client.run(json!({"task": format!("{look}; ls web/node_modules/b")}))["summary"],
        "a\nb\nindex"
    );
    world.sh("echo newer > web/node_modules/a/index; rm -r web/node_modules/b");
    assert_eq!(client.run(json!({"task": look}))["summary"], "newer");
    assert_eq!(
        client.run(json!({"task": look, "inputs": {"files": ["web"]}})).get("summary"),
        None
    );
    let wrong = json!({"task": "true", "fork": "fresh", "backend": "shell", "inputs": {"files": [], "ignored": ["src"]}});
    assert_has(client.refusal("spawn_agent", wrong), "matches nothing that git ignores");
}

#[test]
fn discarded_build_output_is_named_and_what_write_names_is_kept() {
    let world = World::new();
    world.write(".gitignore", "build/\n");
    let client = world.server();
    let card = client.run(json!({"task": "mkdir build src/build; touch build/out src/build/mod.rs", "write": ["**", "src/build/mod.rs"]}));
    assert_eq!(
        client.evidence(&card)["observed"]["ignored"],
        json!(["src/build/mod.rs", "build (build output; not kept)"])
    );
}

/// Gives the world the Rust toolchain that built these tests.
fn with_cargo(world: &World) {
    let cargo = std::path::Path::new(env!("CARGO"));
    world.env("PATH", format!("{}:{}", cargo.parent().unwrap().display(), world.sh("echo $PATH")));
}

each_mechanism!(a_verdict_follows_the_source_whatever_the_parent_has_built);
fn a_verdict_follows_the_source_whatever_the_parent_has_built(world: World) {
    with_cargo(&world);
    // Cargo looks for its settings in every directory above the project, as here it would find these.
    world.write(world.home.join(".cargo/config.toml"), "[registry]\ntoken = 'not-for-children'\n");
    world.write(
        world.home.join("state/config.toml"),
        world.read(world.state.join("config.toml")) + "cleanup.pool_mb = 0\n",
    );
    world.env("OFFSHOOT_HOME", world.home.join("state"));
    world.write("Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n");
    let build = |answer| {
        world.sh(&format!("echo '#[test] fn t() {{ assert!({answer}) }}' > src/lib.rs; echo target > .gitignore; cargo test -q || true"))
    };
    let client = world.server();
    for (at_snapshot, later, verdict) in [(false, true, "refuted"), (true, false, "verified")] {
        build(at_snapshot);
        let card = client.run(json!({"task": "ls target/debug/deps/*.d && touch made"}));
        build(later);
        let checked =
            client.run(json!({"task": "touch more", "from": card["id"], "checks": ["cargo test"]}));
        assert_eq!(
            (&card["changed"], &checked["verdict"]),
            (&json!(1), &json!(verdict)),
            "{}",
            client.part(&checked, "checks")
        );
    }
}

each_mechanism!(linked_and_editable_packages_resolve_to_the_childs_code);
fn linked_and_editable_packages_resolve_to_the_childs_code(world: World) {
    // The layouts that npm and pip leave, read by a shell in place of their interpreters.
    world.sh("printf 'node_modules\n.venv\n' > .gitignore; mkdir -p node_modules .venv/lib/p.dist-info
        ln -s ../src node_modules/relative; ln -s $PWD/src node_modules/absolute; echo $PWD/src > .venv/lib/p.pth");
    let client = world.server();
    let checks = ["node_modules/relative", "node_modules/absolute", "$(cat .venv/lib/p.pth)"]
        .map(|it| format!("grep child {it}/a.rs"));
    assert_eq!(
        client.run(json!({"task": "echo child > src/a.rs", "checks": checks}))["verdict"],
        "verified"
    );
    let broken = client.run(json!({"task": "echo broken > src/a.rs", "checks": checks.each_ref().map(|it| it.replace("child", "fn"))}));
    assert!(
        client.evidence(&broken)["observed"]["checks"]
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["exit_code"] == 1)
    );

    world.write(
        ".venv/lib/p.dist-info/direct_url.json",
        json!({"url": format!("file://{}", world.repo.display()), "dir_info": {}}).to_string(),
    );
    let frozen = client.run(json!({"task": "echo broken > src/a.rs", "checks": ["true"]}));
    assert_has(&frozen["cause"], "a copy of the project");
    assert_eq!(each(&json!([frozen]), "verdict"), ["unchecked"]);

    // What the check itself installs is a copy of the result.
    let install = "sleep 0.02; touch .venv/lib/p.dist-info/direct_url.json";
    let renewed = client.run(json!({"task": "echo child > src/a.rs", "checks": [install]}));
    assert_eq!(renewed["verdict"], "verified");
}

#[test]
fn spawns_that_share_a_survey_miss_no_edit_and_no_refusal() {
    let world = World::new();
    enlarge(&world);
    let client = world.server();
    for round in 0..4 {
        world.write("src/a.rs", format!("{round}\n"));
        let mut spawns = vec![json!({"task": "cat src/a.rs", "write": []}); 6];
        spawns[round]["inputs"] = json!({"files": ["nowhere"]});
        let mut cards = client.spawn_together(spawns);
        assert!(cards.remove(round)["id"].is_null());
        cards.iter().for_each(|card| assert_eq!(client.wait(card)["summary"], round.to_string()));
    }
}

each_mechanism!(tools_that_cannot_fetch_find_the_trees_and_git_fetches_in_batches);
fn tools_that_cannot_fetch_find_the_trees_and_git_fetches_in_batches(world: World) {
    with_cargo(&world);
    enlarge(&world);
    // One tree is larger than a zlib block.
    (0..300).for_each(|n| world.write(format!("wide/{n:0>250}"), ""));
    world.write("Cargo.toml", "[package]\nname = 'p'\nedition = '2021'\n");
    world.sh(
        "touch src/lib.rs lib.txt lib0; ln -s src link; chmod +x src/a.rs; cargo generate-lockfile",
    );
    let task = "set -e; cargo fix -q; git fsck 2>&1; git grep -c 1099 HEAD -- lib 2>&1
        test $(ls .git/objects/pack/*.pack | wc -l) -lt 30";
    let client = world.server();
    for files in [json!(["**"]), json!(["**", "!src/b.rs"])] {
        let card = client.run(json!({"task": task, "inputs": {"files": files}}));
        assert_eq!(card["status"], "done", "{}", client.part(&card, "transcript"));
        assert_eq!(card["summary"], "HEAD:lib/19/1099.txt:1");
    }
}

#[test]
fn a_remembered_check_counts_only_while_the_dependencies_are_the_same() {
    let world = World::new();
    world.write(".gitignore", "node_modules\n");
    let client = world.server();
    let run = |task: &str| {
        client.run(json!({"task": task, "checks": ["! grep -rs bad src node_modules"]}))
    };
    let would_merge =
        |card| merge(&client, &[card], json!({"dry_run": true}))["would_merge"] == true;
    let card = run("touch new");
    for (dependency, merges) in [("bad", false), ("good", true), ("bad", false)] {
        world.write("node_modules/dependency", dependency);
        assert_eq!(would_merge(&card), merges);
    }
    assert_has(&run("touch new")["cause"], "fails on the snapshot too");
    world.write("node_modules/dependency", "good");
    let evidence = client.evidence(&run("echo bad > src/a.rs"));
    assert_eq!(evidence["observed"]["checks"][0]["failed_on_snapshot"], false);
}

#[test]
fn a_reader_gets_the_dependencies_as_they_are_at_its_spawn() {
    let world = World::new();
    enlarge(&world);
    let client = world.server();
    let look = || client.run(json!({"task": "cat node_modules/a || echo none", "write": []}));
    assert_eq!(look()["summary"], "none");
    world.write("node_modules/a", "first");
    assert_eq!(look()["summary"], "first");
    let sibling = client.spawn(json!({"task": "echo ready; sleep 600", "write": []}));
    await_output(&client, &sibling, "ready");
    world.write("node_modules/a", "second");
    assert_eq!(look()["summary"], "second");
}

#[test]
fn a_directory_that_git_does_not_ignore_is_never_borrowed() {
    let world = World::new();
    world.sh("touch composer.json; mkdir vendor");
    let client = world.server();
    let card = client.run(json!({"task": "mkdir -p vendor; echo mine > vendor/a.php"}));
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], true);
    assert_eq!(world.read("vendor/a.php"), "mine\n");
    let card = client.run(json!({"task": "rm -r vendor", "checks": ["cat vendor/a.php"]}));
    assert_eq!(card["verdict"], "refuted");
}

#[test]
fn what_is_hidden_from_a_child_is_not_taken_from_its_checks_dependencies() {
    let world = World::new();
    world.sh("mkdir -p .venv/tests; echo '*' > .venv/.gitignore; touch .venv/tests/runner");
    let files = ["**", "!**/tests/**"];
    let spawn = json!({"task": "touch new", "inputs": {"files": files}, "checks": ["cat .venv/tests/runner"]});
    assert_eq!(world.server().run(spawn)["verdict"], "verified");
}

each_mechanism!(a_change_to_a_borrowed_file_is_named_and_kept_if_write_spells_it_out);
fn a_change_to_a_borrowed_file_is_named_and_kept_if_write_spells_it_out(world: World) {
    world.sh("printf '.env\ndata\nnode_modules\n' > .gitignore; mkdir -p data node_modules/a
        touch .env data/a data/b node_modules/a/index node_modules/a/other");
    let client = world.server();
    let card = client.run(json!({
        "task": "echo edit | tee .env data/a node_modules/a/index",
        "inputs": {"ignored": [".env", "data"]},
        "write": ["**", "node_modules/a/"],
    }));
    let ignored = client.evidence(&card)["observed"]["ignored"].take();
    let mut ignored: Vec<String> = serde_json::from_value(ignored).unwrap();
    ignored.sort();
    assert_eq!(
        ignored,
        [".env (changed; not kept)", "data/a (changed; not kept)", "node_modules/a/index"]
    );
    client.call("message_agent", json!({"id": card["id"], "text": "cat node_modules/a/index"}));
    assert_eq!(client.wait(&card)["summary"], "edit");
}

#[test]
fn an_installed_copy_of_the_project_neither_verifies_nor_refutes_a_fix() {
    let world = World::new();
    world.write(".gitignore", "node_modules\n.venv\n");
    let client = world.server();
    let verdict =
        |check: &str| client.run(json!({"task": "touch new", "checks": [check]}))["verdict"].take();
    let editable =
        json!({"url": format!("file://{}", world.repo.display()), "dir_info": {"editable": true}});
    world.write(".venv/p.dist-info/direct_url.json", editable.to_string());
    for (record, linked, copied) in [
        (".venv/p.dist-info/RECORD", "p.pth,,", "p/p.abi3.so,,"),
        (
            "node_modules/.package-lock.json",
            r#"{"packages": {"node_modules/a": {"resolved": "a", "link": true}}}"#,
            r#"{"packages": {"node_modules/a": {"resolved": "file:a"}}}"#,
        ),
        (
            "node_modules/.yarn-integrity",
            r#"{"topLevelPatterns": ["a@link:a", "b@file:b.tgz"]}"#,
            r#"{"topLevelPatterns": ["a@file:a"]}"#,
        ),
    ] {
        world.write(record, copied);
        assert_eq!(
            ["true", "false", "test ! -e new"].map(verdict),
            ["unchecked", "unchecked", "refuted"],
            "{record}"
        );
        world.write(record, linked);
        assert_eq!(verdict("true"), "verified", "{record}");
    }
}

#[test]
fn only_the_projects_own_path_is_repointed_whichever_mechanism_came_before() {
    let world = World::with_sandbox("auto");
    world.sh("echo .venv > .gitignore; mkdir -p .venv/bin; ln -s /bin/sh .venv/bin/python
        echo $PWD/src $PWD-tools /mnt$PWD > .venv/p.pth");
    assert_eq!(world.server().run(json!({"task": "echo $UV_NO_SYNC"}))["summary"], "1");
    eventually("the worktree is back", || pooled(&world) == 1);
    world.settings("sandbox = 'off'");
    let card = world.server().run(json!({"task": r#"sed "s|^$PWD/|here/|" .venv/p.pth"#}));
    assert_eq!(card["summary"], format!("here/src {0}-tools /mnt{0}", world.repo.display()));
}

#[test]
fn attributes_on_directories_do_not_reach_the_next_child() {
    let world = World::new();
    enlarge(&world);
    world.write("node_modules/a/index", "");
    let client = world.server();
    let (name, directories) = ("user.note", ["", "lib/1", "node_modules/a"]);
    let mut values = Vec::new();
    for _ in 0..2 {
        let card = client.spawn(json!({"task": "echo ready; sleep 600"}));
        await_output(&client, &card, "ready");
        // No common program sets them, so the test does it in the child's place.
        let tree = std::path::PathBuf::from(world.sh("ls -d $OFFSHOOT_HOME/work/*/tree"));
        for path in directories.map(|it| tree.join(it)) {
            values.extend(rustix::fs::getxattr(&path, name, &mut [0u8; 8][..]).ok());
            rustix::fs::setxattr(&path, name, b"x", rustix::fs::XattrFlags::empty()).unwrap();
        }
        client.call("cancel_agent", json!({"ids": [card["id"]]}));
        eventually("the worktree is back", || pooled(&world) == 1);
    }
    assert!(values.is_empty(), "{values:?}");
}

#[test]
fn an_environment_outside_the_repository_counts_only_where_it_leads_to_the_childs_code() {
    for (mechanism, editable) in [("auto", false), ("off", true)] {
        let world = World::with_sandbox(mechanism);
        let environment = world.root.join("environment");
        world.write(environment.join("bin/python3"), "");
        world.env("PATH", format!("{}/bin:{}", environment.display(), world.sh("echo $PATH")));
        let client = world.server();
        for (source, verdict) in [(&world.home, "verified"), (&world.repo, "unchecked")] {
            let origin = json!({"url": format!("file://{}", source.display()), "dir_info": {"editable": editable}});
            world.write(
                environment.join("lib/python3/site-packages/p.dist-info/direct_url.json"),
                origin.to_string(),
            );
            assert_eq!(
                client.run(json!({"task": "touch new", "checks": ["true"]}))["verdict"],
                verdict
            );
        }
    }
}

each_mechanism!(what_the_parents_build_script_wrote_is_not_there_for_a_check);
fn what_the_parents_build_script_wrote_is_not_there_for_a_check(world: World) {
    with_cargo(&world);
    world.write("Cargo.toml", "[package]\nname = 'my-p'\nedition = '2021'\n");
    world.write("build.rs", r#"fn main() { std::fs::write(std::env::var("OUT_DIR").unwrap() + "/made.rs", "").unwrap() }"#);
    world.write("src/lib.rs", r#"include!(concat!(env!("OUT_DIR"), "/made.rs"));"#);
    world.sh("echo target > .gitignore; cargo build -q");
    let client = world.server();
    for (task, verdict) in [("touch new", "verified"), ("sed -i s/made/other/ build.rs", "refuted")]
    {
        assert_eq!(
            client.run(json!({"task": task, "checks": ["cargo build"]}))["verdict"],
            verdict
        );
    }
}

#[test]
fn a_named_artifact_is_older_than_the_sources_of_a_reused_worktree() {
    let world = World::new();
    world.sh("echo '*.o' > .gitignore; touch a.o");
    let client = world.server();
    let spawn = json!({"task": "find src -type f ! -newer a.o", "inputs": {"ignored": ["a.o"]}});
    client.run(spawn.clone());
    world.sh("sleep 1.1; touch a.o");
    let card = client.run(spawn);
    assert_eq!((&card["status"], card.get("summary")), (&json!("done"), None));
}
