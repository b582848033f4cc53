//! Repositories in the formats and states that people have them in.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{assert_has, each, files_in, merge};
use crate::support::{Client, Era, World, programs};

/// A child sees exactly what is on disk, and its work is checked, merged and undone with no other
/// trace in the repository.
#[track_caller]
fn assert_round_trip(world: &World) {
    world.sh("echo dirty >> src/b.rs; echo loose > src/loose");
    let look = "find . -name .git -prune -o -type f -print | LC_ALL=C sort | xargs cksum";
    let state = || world.sh("cksum .git/index .git/HEAD .git/config");
    let (files, before, client) = (files_in(&world.repo), state(), world.server());
    let task =
        format!("{look}; git status -s; echo child > src/a.rs; echo x > src/made; rm src/loose");
    let card = client
        .run(json!({"task": task, "checks": ["grep child src/a.rs"], "inputs": {"diff": "HEAD"}}));
    assert_eq!(card["summary"], world.sh(look), "{card}");
    assert_eq!(card["verdict"], "verified", "{card}");
    let changed = ["src/a.rs", "src/loose", "src/made"];
    assert_eq!(each(&client.evidence(&card)["observed"]["changes"], "path"), changed);
    assert_has(client.part(&card, "inputs"), "src/a.rs");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(changed));
    assert_eq!(world.sh("cat src/a.rs src/made"), "child\nx");
    assert_eq!(merge(&client, &[&card], json!({"undo": true}))["merged"], true);
    assert_eq!((files_in(&world.repo), state()), (files, before));
}

/// Replaces the repository by a clone of itself, which has two commits and a directory `far`.
fn reclone(world: &World, options: &str) {
    world.sh(&format!(
        "mkdir far; echo far > far/away; echo '*.x' > far/.gitignore; echo 2 >> README.md
        git add .; git commit -qm Two; git config uploadpack.allowFilter true
        cd ..; mv repo origin; git clone -q {options} file://$PWD/origin repo"
    ));
}

macro_rules! round_trips {
    ($($(#[$attribute:meta])* $name:ident $(($options:literal))?: $script:expr;)*) => {$(
        #[test]
        $(#[$attribute])*
        fn $name() {
            let world = World::new();
            $(reclone(&world, $options);)?
            world.sh($script);
            assert_round_trip(&world);
        }
    )*};
}

const DIVERGED: &str = "echo 0 > gone; git add .; git commit -qm Base
    git checkout -qb side; echo side > README.md; echo 1 > gone; git commit -qam Side
    git checkout -q main; echo main > README.md; git rm -q gone; git commit -qam Main";

round_trips! {
    shallow("--depth 1"): "test -f .git/shallow";
    blobless("--filter=blob:none"): "rm -rf ../origin";
    treeless("--filter=tree:0"): "rm -rf ../origin";
    sparse("--sparse"): "git sparse-checkout set src";
    sparse_index("--sparse"): "git sparse-checkout set --sparse-index src";
    sparse_and_blobless("--sparse --filter=blob:none"):
        "git sparse-checkout set --sparse-index src; rm -rf ../origin";
    sparse_by_pattern("--filter=blob:none --no-checkout"):
        "git sparse-checkout set --no-cone '/src/' /far/away; git checkout -q main; rm -rf ../origin";
    alternates("--reference origin"): "test -f .git/objects/info/alternates";
    sha256: "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm One";
    #[ignore = "needs git 2.45"]
    reftable: "rm -rf .git; git init -q --ref-format=reftable; git add .; git commit -qm One";
    split_index: "git config core.splitIndex true; git update-index --split-index";
    index_version_4: "git config feature.manyFiles true; git update-index --index-version 4 --untracked-cache";
    intent_to_add: "echo meant > meant; : > empty; echo x > gone; git add -N .; rm gone";
    detached_head: "git checkout -q --detach";
    merge_in_progress: &format!("{DIVERGED}; ! git merge -q side");
    rebase_in_progress: &format!("{DIVERGED}; ! git rebase -q side; rm -f gone");
    no_file_modes: "git config core.fileMode false; chmod +x src/*";
    ignored_case: "echo 1 > src/Twin; echo 2 > src/twin; git add .; git commit -qm Twins; git config core.ignoreCase true";
    replaced_objects: "git replace $(git rev-parse HEAD:README.md) $(echo other | git hash-object -w --stdin)
        git commit -q --allow-empty -m Two; git replace --graft HEAD";
    a_file_in_place_of_a_directory_and_the_reverse: "mkdir d; echo 1 > d/f; echo 2 > f; git add .; git commit -qm One
        rm -r d f; echo 3 > d; mkdir f; echo 4 > f/g; mkfifo .git/pipe";
    a_filter: "git config filter.flip.clean 'tr a-z A-Z'; git config filter.flip.smudge 'tr A-Z a-z'
        git config filter.flip.required true; echo 'src/* filter=flip' > .gitattributes
        git add --renormalize .; git add .; git commit -qm Flip";
    hostile_global_settings: r#"for pair in color.ui=always core.abbrev=4 core.pager=false core.fsmonitor=false \
            core.quotePath=true core.ignoreStat=true core.untrackedCache=true core.bigFileThreshold=1 \
            diff.external=false diff.noprefix=true diff.renames=copies diff.orderFile=/missing \
            status.showUntrackedFiles=no log.showSignature=true grep.patternType=fixed \
            commit.gpgSign=true gpg.program=false user.useConfigOnly=true i18n.commitEncoding=UTF-16 \
            i18n.logOutputEncoding=UTF-16 merge.conflictStyle=zdiff3 merge.verifySignatures=true \
            safe.bareRepository=explicit init.defaultObjectFormat=sha256 pack.packSizeLimit=1m \
            fastimport.unpackLimit=0 index.version=4 core.splitIndex=true alias.ls-files=!false; do
        git config --global "${pair%%=*}" "${pair#*=}"; done"#;
}

#[test]
fn inherited_git_variables_lead_nowhere() {
    let world = World::new();
    world.sh("git init -q ../other");
    let other = world.root.join("other");
    let before = files_in(&other.join(".git/objects"));
    let mut command = world.command();
    command.arg("serve").env("GIT_WORK_TREE", &other).env("GIT_GLOB_PATHSPECS", "1");
    command.envs([("GIT_NAMESPACE", "n"), ("GIT_TRACE", "1"), ("GIT_AUTHOR_DATE", "never")]);
    for (name, path) in [
        ("GIT_DIR", ".git"),
        ("GIT_COMMON_DIR", ".git"),
        ("GIT_INDEX_FILE", ".git/index"),
        ("GIT_OBJECT_DIRECTORY", ".git/objects"),
    ] {
        command.env(name, other.join(path));
    }
    let client = Client::start(&mut command, Era::Handshake);
    let card = client.run(json!({"task": "git ls-files src; echo x > made"}));
    assert_eq!(card["summary"], "src/a.rs\nsrc/b.rs");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(["made"]));
    assert_eq!(files_in(&other.join(".git/objects")), before);
}

#[test]
fn what_a_sparse_checkout_leaves_out_is_neither_given_nor_deleted_nor_overwritten() {
    let world = World::new();
    reclone(&world, "--sparse");
    world.sh("git sparse-checkout set src");
    let client = world.server();
    let card = client.run(json!({"task": "ls; mkdir far; echo over > far/away; rm src/a.rs"}));
    assert_eq!(card["summary"], "README.md\nsrc");
    let evidence = client.evidence(&card);
    assert_has(&evidence["observed"]["violations"][0]["why"], "sparse checkout");
    let commit = evidence["commit"].as_str().unwrap();
    assert_eq!(world.git(&["diff", "--name-status", "HEAD", commit]), "D\tsrc/a.rs");

    world.sh("git sparse-checkout set far");
    let reply = merge(&client, &[&card], json!({}));
    assert_eq!(reply["merged"], false);
    assert_has(&reply["conflicts"][0]["why"], "sparse checkout");
}

#[test]
fn a_partial_clone_fetches_nothing() {
    let world = World::new();
    reclone(&world, "--filter=blob:none");
    let missing = || world.sh("git rev-list --objects --missing=print HEAD | grep '^?'");
    let (before, client) = (missing(), world.server());
    let card = client.run(json!({"task": "true", "inputs": {"diff": "HEAD~1"}}));
    assert_eq!(card["status"], "failed");
    assert_has(&card, "partial clone");
    assert_eq!(missing(), before);
}

#[test]
fn a_link_is_a_link_even_where_git_checks_it_out_as_a_file() {
    let world = World::new();
    world.sh("ln -s README.md link; git add .; git commit -qm Link
        git config core.symlinks false; rm link; git checkout -q link");
    let client = world.server();
    let card = client.run(json!({"task": "cat link; git status -s; ln -sf src/a.rs link"}));
    assert_eq!((&card["summary"], &card["changed"]), (&json!("# Sample"), &json!(1)));
    merge(&client, &[&card], json!({}));
    assert_eq!(world.read("link"), "src/a.rs");
}

#[test]
fn a_required_filter_that_fails_is_named() {
    let world = World::new();
    world.sh("git config filter.vault.clean false; git config filter.vault.required true
        echo 'key filter=vault' > .gitattributes; echo k > key");
    assert_has(world.server().spawn_refusal(json!({"task": "true"})), "vault");
}

#[test]
#[ignore = "needs git-lfs"]
fn lfs_files_are_real_where_fetched_and_pointers_where_not() {
    let world = World::new();
    let lfs = which::which("git-lfs").expect("git-lfs is on PATH");
    world.env("PATH", format!("{}:{}", programs::system_path(), lfs.parent().unwrap().display()));
    world.sh("git lfs install --skip-repo; git lfs track '*.bin'; echo here > here.bin; echo there > there.bin
        git add .; git commit -qm Large; cd ..; mv repo origin
        GIT_LFS_SKIP_SMUDGE=1 git clone -q file://$PWD/origin repo; cd repo; git lfs pull -I here.bin");
    let client = world.server();
    let task = "cat here.bin; head -c 7 there.bin; git status -s; echo edited > here.bin";
    let card = client.run(json!({"task": task, "checks": ["grep edited here.bin"]}));
    assert_eq!(card["summary"], "here\nversion", "{card}");
    assert_eq!(card["verdict"], "verified");
    assert_has(client.part(&card, "diff"), "+oid sha256:");
    assert_eq!(merge(&client, &[&card], json!({}))["files"], json!(["here.bin"]));
    assert_eq!(world.read("here.bin"), "edited\n");
    assert_eq!(world.sh("find .git/lfs/objects -type f | wc -l").trim(), "2");
}

#[test]
fn very_large_untracked_files_are_refused_at_once_by_name() {
    let world = World::new();
    let hollow = |name: &str, megabytes: u64| {
        std::fs::File::create(world.repo.join(name)).unwrap().set_len(megabytes << 20).unwrap();
    };
    let (client, started) = (world.server(), Instant::now());
    hollow("dump.sql", 50_000);
    let refusal = client.spawn_refusal(json!({"task": "true"}));
    ["too_large:", "dump.sql is 50000 MB", ".gitignore"]
        .iter()
        .for_each(|it| assert_has(&refusal, it));
    world.write(".gitignore", "dump.sql\n");
    (0..11).for_each(|number| hollow(&format!("part{number}"), 100));
    assert_has(client.spawn_refusal(json!({"task": "true"})), "1101 MB together");
    assert!(started.elapsed() < Duration::from_secs(10));
    world.write(".gitignore", "dump.sql\npart*\n");
    assert_eq!(client.run(json!({"task": "true"}))["status"], "done");
}

#[test]
fn an_unreadable_file_is_refused_by_name() {
    let world = World::new();
    world.sh("echo x > locked; chmod 000 locked");
    // Root reads anything, unless it gives up its capabilities.
    let mut command = world.command();
    if rustix::process::geteuid().is_root() {
        command = world.program("setpriv");
        command.arg("--bounding-set=-dac_override,-dac_read_search").arg(programs::offshoot());
    }
    let client = Client::start(command.arg("serve"), Era::Handshake);
    assert_has(client.spawn_refusal(json!({"task": "true"})), "not_allowed: locked in");
}

#[test]
fn files_that_vanish_during_a_snapshot_are_left_out() {
    let world = World::new();
    // The filter runs while git adds the first file, after all of them were listed.
    world
        .sh("echo 'a filter=meddle' > .gitattributes; for name in a b c d; do echo x > $name; done
        git config filter.meddle.clean 'rm -rf b c; mkdir c; cat'");
    let card = world.server().run(json!({"task": "echo ?"}));
    assert_eq!(card["summary"], "a d", "{card}");
}
