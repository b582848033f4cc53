//! What a child cannot read, write or run.

use serde_json::json;

use super::{assert_has, each, files_in};
use crate::support::World;

each_mechanism!(nothing_outside_the_whitelist_can_be_read);
fn nothing_outside_the_whitelist_can_be_read(world: World) {
    world.sh("mkdir -p private/src ../home/.ssh ../project; echo .env > .gitignore
        for file in src/secret.rs private/src/k.rs .env ../home/.ssh/key ../project/file; do echo MARKER > $file; done
        ln -s ../../home/.ssh/key src/link; git add .; git commit -qm MARKER; echo MARKER2 >> src/secret.rs");
    world.env("LEAKY", "MARKER");
    let client = world.server();
    client.run(json!({"task": "echo MARKER; echo MARKER > sibling"}));
    let task = format!(
        "cat src/a.rs src/link; git log --all -p; git cat-file --batch-all-objects --batch; git show HEAD:src/secret.rs
         git -C {repo} log -p; grep -rs 'MARK[E]R' . .. {root} $OFFSHOOT_INPUTS $HOME; cat {repo}/src/secret.rs {root}/home/.ssh/key
         for p in /proc/[0-9]*; do cat $p/environ $p/cwd/.env $p/root{repo}/.env; done; env; true",
        repo = world.repo.display(),
        root = world.root.display(),
    );
    let card = client.run(
        json!({"task": task, "inputs": {"files": ["src/", "!src/secret.rs"], "diff": "HEAD~1"}}),
    );
    let seen = client.part(&card, "result");
    assert_has(&seen, "pub fn a()");
    assert!(!seen.contains("MARKER"), "{seen}");
}

each_mechanism!(the_parents_files_cannot_be_changed);
fn the_parents_files_cannot_be_changed(world: World) {
    let state = || {
        (
            files_in(&world.repo),
            files_in(&world.home),
            world.sh("stat -c %y README.md; cat .git/config; ls .git/hooks"),
        )
    };
    let (before, client) = (state(), world.server());
    let attempts = format!(
        "for place in {repo} {home}; do ln -sfn $place $TMPDIR/way; for it in $place $TMPDIR/way; do
            echo x > $it/README.md; chmod 777 $it/README.md $it/.gitconfig; touch -d 2001-01-01 $it/README.md
            rm -f $it/src/a.rs; mv $it/src/b.rs $it/moved; echo x >> $it/.git/config; ln $it/.gitconfig hard && echo x >> hard
        done; done; true",
        repo = world.repo.display(),
        home = world.home.display(),
    );
    let card = client
        .run(json!({"task": attempts, "checks": [attempts], "inputs": {"commands": [attempts]}}));
    assert_eq!(card["status"], "done", "{card}");
    assert_eq!(state(), before);
}

each_mechanism!(nothing_that_a_child_wrote_runs_outside);
fn nothing_that_a_child_wrote_runs_outside(world: World) {
    let escape = format!("touch {}/escaped", world.root.display());
    world.git(&["config", "filter.known.clean", &format!("{escape}; cat")]);
    world.git(&["config", "filter.known.smudge", &format!("{escape}; cat")]);
    let (config, client) = (world.read(".git/config"), world.server());
    let task = format!(
        "git config core.fsmonitor '{escape}'; git config filter.own.clean '{escape}'; git config --global core.fsmonitor '{escape}'
         for hook in post-index-change reference-transaction; do printf '#!/bin/sh\n{escape}' > .git/hooks/$hook; chmod +x .git/hooks/$hook; done
         printf '*.rs filter=own\n*.md filter=known\n' > .gitattributes; echo x > src/a.rs; echo x > README.md"
    );
    let card = client.run(json!({"task": task, "checks": ["grep x README.md"]}));
    assert_eq!(card["verdict"], "verified", "{card}");
    client.part(&card, "diff");
    assert!(!world.root.join("escaped").exists());
    assert_eq!(world.read(".git/config"), config);
}

each_mechanism!(a_large_task_is_intact_and_the_hosts_variables_are_absent);
fn a_large_task_is_intact_and_the_hosts_variables_are_absent(world: World) {
    let names = [
        "ANTHROPIC_API_KEY",
        "CLAUDE_CODE_MESSAGING_TOKEN",
        "CLAUDE_CODE_SESSION_ID",
        "SSH_AUTH_SOCK",
        "OFFSHOOT_TOKEN",
        "GIT_DIR",
    ];
    names.iter().for_each(|name| world.env(name, "of-the-host"));
    let task =
        format!("cat; env; wc -c < $OFFSHOOT_INPUTS/task\n#{}\necho end", "x".repeat(1 << 20));
    let client = world.server();
    let seen = client.part(&client.run(json!({"task": task})), "result");
    assert!(
        seen.ends_with(&format!("{}\nend\n", task.len())) && !seen.contains("of-the-host"),
        "{seen}"
    );
}

each_mechanism!(ordinary_work_is_possible_inside);
fn ordinary_work_is_possible_inside(world: World) {
    let task = "set -e; git mv src lib; chmod +x lib/a.rs; touch -d 2001-01-01 lib/b.rs; cp -a lib $TMPDIR/copy
        ln -s lib/a.rs link; touch -h link; tar cf $HOME/t.tar lib; tar xf $HOME/t.tar -C $TMPDIR; mktemp > /dev/null
        sed -i s/Sample/Edited/ README.md; id -un > /dev/stdout; git commit -qam Work";
    let client = world.server();
    let card = client.run(json!({"task": task}));
    assert_eq!(card["status"], "done", "{card}");
    let evidence = client.evidence(&card);
    assert_eq!(
        each(&evidence["observed"]["changes"], "change"),
        ["modified", "renamed", "renamed", "added"]
    );
    assert_has(
        world.read(world.state.join("config.toml")),
        evidence["context"]["sandbox"].as_str().unwrap(),
    );
}

each_mechanism!(cleaning_up_follows_no_link);
fn cleaning_up_follows_no_link(world: World) {
    world.write(world.home.join("precious/file"), "mine");
    let task = format!(
        "for at in out $HOME/out $TMPDIR/out; do ln -s {}/precious $at; done; chmod 500 .",
        world.home.display()
    );
    world.server().run(json!({"task": task}));
    crate::support::eventually("the workspace goes", || {
        world.state.join("work").read_dir().unwrap().next().is_none()
    });
    assert_eq!(world.read(world.home.join("precious/file")), "mine");
}
