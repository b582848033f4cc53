//! Submodules: a child reads them as they are on disk, and cannot change them.

use serde_json::json;

use super::{assert_has, each, merge};
use crate::support::World;

/// Adds `lib`, which has a submodule `deep`, and deletes the repositories that they came from.
fn add_submodules(world: &World) {
    world.sh("git config --global protocol.file.allow always
        git init -q ../deep; (cd ../deep; echo deep > d; git add .; git commit -qm Deep)
        git init -q ../lib; (cd ../lib; echo old > edited; echo same > same; echo s > secret; : > empty
            echo x > doomed; ln -s same link; echo 'echo ran' > run; chmod +x run; echo '*.o' > .gitignore
            git submodule -q add ../deep deep; git add .; git commit -qm Lib)
        git submodule -q add ../lib lib; git submodule -q update --init --recursive
        git commit -qm Submodules; rm -rf ../lib ../deep");
}

each_mechanism!(children_and_checks_see_submodules_with_their_uncommitted_edits);
fn children_and_checks_see_submodules_with_their_uncommitted_edits(world: World) {
    add_submodules(&world);
    world.sh("cd lib; echo edited > edited; echo new > new; rm doomed; echo o > x.o; echo deeper >> deep/d");
    let state = || world.sh("find .git/modules -type f | sort | xargs cksum");
    let (before, client) = (state(), world.server());
    let look = "cd lib && test ! -e doomed -a ! -e x.o -a -L link -a -f empty && cat edited new link deep/d && ./run";
    for _ in 0..2 {
        let task = format!("echo x > made; git status -s; {look}");
        let card = client.run(json!({"task": task, "checks": [look]}));
        assert_eq!(card["summary"], "?? made\nedited\nnew\nsame\ndeep\ndeeper\nran", "{card}");
        assert_eq!((&card["verdict"], &card["changed"]), (&json!("verified"), &json!(1)));
        // Its objects are safe from the user's own clean-up.
        world.git(&["gc", "-q", "--prune=now"]);
        assert_has(client.part(&card, "inputs"), r#""name":"lib/deep/d","bytes":12"#);
    }
    assert_eq!(state(), before);
}

#[test]
fn globs_apply_inside_a_submodule() {
    let world = World::new();
    add_submodules(&world);
    let client = world.server();
    let task =
        "find . -name .git -prune -o -type f -print | sort; git log -p | grep -c secret; true";
    let card = client
        .run(json!({"task": task, "inputs": {"files": ["lib/s*", "lib/deep", "!lib/secret"]}}));
    assert_eq!(card["summary"], "./lib/deep/d\n./lib/same\n0", "{card}");
    let card = client.run(json!({"task": "ls", "inputs": {"files": ["**", "!lib"]}}));
    assert_eq!(card["summary"], "README.md\nsrc");
}

#[test]
fn an_edit_inside_a_submodule_is_a_violation_that_names_it() {
    let world = World::new();
    add_submodules(&world);
    let client = world.server();
    let card = client.run(json!({"task": "echo mine > lib/edited; rm lib/doomed; echo x > made"}));
    let observed = client.evidence(&card)["observed"].take();
    assert_eq!(each(&observed["violations"], "path"), ["lib/doomed", "lib/edited"]);
    assert_eq!(each(&observed["violations"], "why"), ["inside the submodule lib"; 2]);
    assert_has(client.part(&card, "violations"), "+mine");

    client.call("message_agent", json!({"id": card["id"], "text": "cat lib/edited lib/same"}));
    assert_eq!(client.wait(&card)["summary"], "mine\nsame");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(["made"]));
    assert_eq!(world.git(&["status", "-s"]), "?? made");

    let card = client.run(json!({"task": "rm -r lib; echo file > lib"}));
    assert_eq!(card["changed"], 0, "{card}");
}

#[test]
fn a_merge_is_checked_against_the_submodule_as_it_is_now() {
    let world = World::new();
    add_submodules(&world);
    let client = world.server();
    let card = client.run(json!({"task": "echo x > made", "checks": ["grep old lib/edited"]}));
    assert_eq!(card["verdict"], "verified");
    world.write("lib/edited", "broken\n");
    assert_eq!(merge(&client, &[&card], json!({}))["merged"], false);
}

#[test]
fn a_submodule_keeps_its_own_line_endings_and_filters() {
    let world = World::new();
    add_submodules(&world);
    world.sh("echo '* text eol=crlf' > .gitattributes; cd lib
        git config filter.flip.clean 'tr a-z A-Z'; git config filter.flip.smudge 'tr A-Z a-z'
        printf 'flipped filter=flip\\ndos eol=crlf\\n' > .gitattributes
        echo low > flipped; printf 'a\\r\\n' > dos; touch -d yesterday flipped dos; git add .; git commit -qm More");
    let look = "cat lib/flipped lib/dos lib/same | cksum";
    let card = world.server().run(json!({"task": format!("{look}; touch lib/dos lib/same")}));
    assert_eq!((&card["summary"], &card["violations"]), (&json!(world.sh(look)), &json!(0)));
}

#[test]
fn a_submodule_that_is_not_checked_out_is_empty_and_a_broken_one_is_named() {
    let world = World::new();
    add_submodules(&world);
    let client = world.server();
    world.sh("git submodule -q deinit -f lib");
    let card = client.run(json!({"task": "ls -A lib && echo empty"}));
    assert_eq!((&card["summary"], &card["changed"]), (&json!("empty"), &json!(0)), "{card}");
    world.write("lib/.git", "gitdir: ../.git/modules/gone\n");
    assert_has(client.spawn_refusal(json!({"task": "true"})), "modules/gone");
}
