//! For random trees and edits, the outcome is compared with doing the edits by hand.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::json;

use super::reuse::{DUMP, enlarge};
use super::{files_in, merge};
use crate::support::World;

/// A script of edits. The few names collide often, so files and directories trade places.
fn edits(tops: &'static [&'static str]) -> impl Strategy<Value = String> {
    let name = || prop::sample::select(&["a", "b c", "é"][..]);
    let path = move || {
        (prop::sample::select(tops), prop::collection::vec(name(), 1..3))
            .prop_map(|(top, rest)| format!("{top}/{}", rest.join("/")))
    };
    let edit = (0..7, path(), path(), "[a-z]{1,8}").prop_map(|(kind, path, other, word)| {
        let room = format!("p='{path}'; d=$(dirname \"$p\"); test -d \"$d\" || rm -f \"$d\"; mkdir -p \"$d\"; rm -rf \"$p\"");
        match kind {
            0 | 1 => format!("{room}; echo {word} > \"$p\""),
            2 => format!("{room}; printf '\\0{word}\\r\\n' > \"$p\""),
            3 => format!("{room}; ln -s /nowhere/{word} \"$p\""),
            4 => format!("rm -rf '{path}'"),
            5 => format!("test ! -f '{path}' || chmod +x '{path}'"),
            _ => format!("{room}; test ! -f '{other}' || mv '{other}' \"$p\""),
        }
    });
    prop::collection::vec(edit, 1..10).prop_map(|edits| edits.join("\n") + "\ntrue\n")
}

proptest! {
    #![proptest_config(Config { cases: 16, max_shrink_iters: 30, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_merge_brings_exactly_the_permitted_changes_and_undo_takes_them_back(
        committed in edits(&["open", "shut", "mine"]),
        dirty in edits(&["open", "shut", "mine"]),
        permitted in edits(&["open"]),
        forbidden in edits(&["shut"]),
        meanwhile in edits(&["mine"]),
    ) {
        let world = World::new();
        world.sh(&format!("set +e; {committed}"));
        world.commit("Random");
        world.sh(&format!("set +e; {dirty}"));
        let client = world.server();
        let card = client.run(json!({"task": format!("{permitted}{forbidden}"), "write": ["open"]}));
        // The parent only adds from here on, so git cannot take a change of its for a rename.
        world.sh(&format!("set +e; mkdir later; cd later; {meanwhile}"));
        let start = files_in(&world.repo);
        world.sh(&format!("set +e; cp -a . ../by-hand; cd ../by-hand; {permitted}"));

        prop_assert_eq!(&merge(&client, &[&card], json!({}))["merged"], true);
        prop_assert_eq!(files_in(&world.repo), files_in(&world.root.join("by-hand")));
        prop_assert_eq!(&merge(&client, &[&card], json!({"undo": true}))["merged"], true);
        prop_assert_eq!(files_in(&world.repo), start);
    }

    #[test]
    fn a_refused_merge_leaves_the_parent_as_it_was(
        tree in edits(&["d"]), child in edits(&["d"]), parent in edits(&["d"]), by_conflict: bool,
    ) {
        let world = World::new();
        world.sh(&format!("set +e; {tree}"));
        let client = world.server();
        let card = client.run(json!({"task": format!("{child}echo child > README.md"), "checks": ["test ! -e veto"]}));
        world.sh(&format!("set +e; {parent}echo parent > {}", if by_conflict { "README.md" } else { "veto" }));
        let start = files_in(&world.repo);
        prop_assert_eq!(&merge(&client, &[&card], json!({}))["merged"], false);
        prop_assert_eq!(files_in(&world.repo), start);
    }
}

proptest! {
    #![proptest_config(Config { cases: 3, max_shrink_iters: 10, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_reused_worktree_equals_the_parents_tree(
        rounds in prop::collection::vec((edits(&["d", "node_modules"]), edits(&["d", "node_modules"]), any::<bool>()), 6),
    ) {
        let world = World::new();
        enlarge(&world);
        let client = world.server();
        let mess = "ln -f src/a.rs src/b.rs; ln -f README.md node_modules/a; touch -d 2001-01-01 lib/1/1.txt; chmod 500 d node_modules; true";
        for (parent, child, is_reader) in rounds {
            // Git records no empty directory.
            world.sh(&format!("set +e; {parent}find d -type d -empty -delete; true"));
            let write = if is_reader { json!([]) } else { json!(["**"]) };
            let card = client.run(json!({"task": format!("{DUMP}; git status -s\n{child}{mess}"), "write": write}));
            prop_assert_eq!(&card["summary"], &world.sh(DUMP), "{}", card);
        }
    }
}
