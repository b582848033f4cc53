//! The git repository that a check finds.

use serde_json::json;

use super::{assert_verdict, output_of, run_denied, seen_by_check};
use crate::shell::await_output;
use crate::support::World;

const LOOK: &str = "git status -sb; git log --format='%H %s %d'; git describe --tags; git branch -a; git diff --name-only main; git diff --cached --name-only; git remote -v";

fn on_a_branch(world: &World) {
    world.sh("git tag -a -m One v1.0; git checkout -qb feature; echo f > src/b.rs; git commit -qam Feature
        git remote add origin https://git.test/r; git update-ref refs/remotes/origin/main main
        git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main; git branch -qu origin/main
        echo unsaved >> README.md; touch untracked staged excluded; git add staged; echo excluded > .git/info/exclude");
}

each_mechanism!(git_says_what_it_would_after_a_merge);
fn git_says_what_it_would_after_a_merge(world: World) {
    on_a_branch(&world);
    let (client, task) = (world.server(), "echo child > src/a.rs; touch new; rm src/b.rs");
    let seen = seen_by_check(&client, task, LOOK);
    assert_eq!(seen, world.sh(&format!("{task}; {LOOK}")));
}

each_mechanism!(a_check_of_what_changed_sees_the_childs_change);
fn a_check_of_what_changed_sees_the_childs_change(world: World) {
    let client = world.server();
    let check = "! git diff --name-only main | xargs -r grep broken | grep .";
    for (word, verdict) in [("broken", "refuted"), ("fine", "verified")] {
        let card =
            client.run(json!({"task": format!("echo {word} > src/a.rs"), "checks": [check]}));
        assert_verdict(&client, &card, verdict);
    }
}

each_mechanism!(only_what_branches_and_tags_reach_is_there);
fn only_what_branches_and_tags_reach_is_there(world: World) {
    let client = world.server();
    world.sh("echo MARKER amended > src/a.rs; git commit -qam Oops");
    seen_by_check(&client, "echo MARKER sibling > src/b.rs", "git cat-file -e HEAD:src/a.rs");
    world.sh("git reset -q --hard HEAD~; echo MARKER stashed > src/a.rs; git stash -q
        git remote add origin https://me:MARKER@git.test/r; git config http.extraHeader MARKER
        echo 'echo MARKER' > .git/hooks/pre-commit; git notes add -m MARKER");
    let dump = "git cat-file --batch-all-objects --batch | grep -a MARKE[R]; grep -rs MARKE[R] .git; git stash list; git remote get-url origin";
    assert_eq!(seen_by_check(&client, "touch new", dump), "https://git.test/r");
}

each_mechanism!(no_version_of_a_denied_path_is_there);
fn no_version_of_a_denied_path_is_there(world: World) {
    let client = world.server();
    let check = "set -e; git log -p --all > $TMPDIR/log; git status -s; git --no-replace-objects cat-file --batch-all-objects --batch | cat - $TMPDIR/log | grep -ac MARKE[R] || true";
    let look = || {
        let arguments = json!({"task": "touch new", "checks": [check]});
        output_of(&client, &run_denied(&world, &client, &["Read(./secrets/**)"], arguments))
    };
    world.sh("mkdir secrets; echo MARKER 1 > secrets/key; cp README.md secrets/same; git add .; git commit -qm One
        echo MARKER 2 > secrets/key; git commit -qam Two; git checkout -qb side; echo MARKER 3 > secrets/key; git commit -qam Three; git checkout -q main");
    assert_eq!(look(), "?? new\n0");
    world.sh("echo MARKER 4 > open; git add .; git commit -qm Four");
    assert_eq!(look(), "?? new\n2", "it may be read while it is not denied");
    world.sh("git mv open secrets/moved; git commit -qm Five");
    assert_eq!(look(), "?? new\n0");
}

each_mechanism!(a_child_with_the_whole_tree_has_the_version_and_no_history);
fn a_child_with_the_whole_tree_has_the_version_and_no_history(world: World) {
    on_a_branch(&world);
    let (client, task) =
        (world.server(), "git describe --tags; git describe; git log --format=%s; git fsck");
    assert_eq!(client.run(json!({"task": task}))["summary"], "v1.0\nv1.0\nSnapshot");
    assert_eq!(
        client.run(json!({"task": "git tag", "inputs": {"files": ["src"]}})).get("summary"),
        None
    );
    let inherit = json!({"task": "git describe HEAD~2", "inputs": {"inherit": ["history"]}});
    assert_eq!(client.run(inherit)["summary"], "v1.0");
}

#[test]
fn a_commit_or_a_switch_while_the_child_works_leaves_its_change_uncommitted() {
    let world = World::with_sandbox("off");
    let client = world.server();
    for meanwhile in ["git commit -qam Later", "git checkout -qfb other HEAD~"] {
        world.sh("rm -f ../go; echo more >> README.md");
        let task = format!(
            "touch new; echo ready; until test -e {}/go; do sleep 0.05; done",
            world.root.display()
        );
        let card = client.spawn(json!({"task": task, "checks": ["git status -sb"]}));
        await_output(&client, &card, "ready");
        world.sh(&format!("{meanwhile}; touch ../go"));
        assert_eq!(output_of(&client, &client.wait(&card)), "## main\n M README.md\n?? new");
    }
}

#[test]
fn a_detached_shallow_or_unborn_checkout_is_as_the_user_has_it() {
    for shape in [
        "git checkout -q --detach",
        "git commit -q --allow-empty -m Two; git rev-parse HEAD > .git/shallow",
        "git checkout -q --orphan fresh",
    ] {
        let world = World::new();
        world.sh(shape);
        let look = "git status -sb; git log --format=%s 2>/dev/null || true";
        assert_eq!(
            seen_by_check(&world.server(), "touch new", look),
            world.sh(&format!("touch new; {look}")),
            "{shape}"
        );
    }
}

/// Whatever the user does with git, the copy holds exactly what the refs reach.
#[test]
fn the_copy_of_history_follows_any_sequence_of_rewrites() {
    let world = World::new();
    let (client, mut seed) = (world.server(), 7u32);
    for step in 0..16 {
        seed = seed.wrapping_mul(1_103_515_245).wrapping_add(12_345);
        let action = [
            "git commit -qam N",
            "git commit -qam N --amend",
            "git commit -qam N; git tag -f -a -m N t",
            "git checkout -qB side; git commit -qam N",
            "git stash -q; git checkout -q main; git branch -qD side || true",
            "git commit -qam N; git update-ref refs/remotes/o/x HEAD; git reset -q --hard HEAD~",
        ][(seed >> 16) as usize % 6];
        world.sh(&format!("echo {step} > src/a.rs; {action}"));
        let reached =
            world.sh("git rev-list --objects --no-object-names --branches --tags --remotes | sort");
        let all = "git cat-file --batch-all-objects --batch-check='%(objectname)'";
        assert_eq!(seen_by_check(&client, "touch new", all), reached, "step {step}: {action}");
    }
}
