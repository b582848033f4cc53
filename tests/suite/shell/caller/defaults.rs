//! `[project]` in a repository's settings.

use serde_json::json;

use super::{assert_verdict, checked, output_of};
use crate::shell::{assert_has, each};
use crate::support::World;
use crate::support::programs::finish;

fn defaults(world: &World, table: &str) {
    world.write(".offshoot/config.toml", format!("[project]\n{table}\n"));
}

#[test]
fn the_checks_apply_to_a_writing_child_whose_call_names_none() {
    let world = World::new();
    defaults(&world, "checks = ['grep -q fn src/a.rs']");
    let client = world.server_in("src");
    let cheat = "echo > a.rs; echo '[project]' > ../.offshoot/config.toml";
    for (call, verdict) in [
        (json!({"task": "touch new"}), "verified"),
        (json!({"task": cheat, "write": ["**", ".offshoot"]}), "refuted"),
        (json!({"task": "echo > a.rs", "checks": ["test -f a.rs"]}), "verified"),
        (json!({"task": "echo > a.rs", "checks": []}), "unchecked"),
        (json!({"task": "true", "write": []}), "unchecked"),
    ] {
        assert_verdict(&client, &client.run(call), verdict);
    }
    let agent = json!({"task": "touch new", "fork": "fresh", "backend": "shell", "inputs": {"files": ["**"]}});
    let run =
        client.wait(&client.call("run_workflow", json!({"pattern": "retry", "agent": agent})));
    assert_verdict(&client, &run, "verified");
}

each_mechanism!(setup_runs_only_where_dependencies_are_missing_or_have_changed);
fn setup_runs_only_where_dependencies_are_missing_or_have_changed(world: World) {
    world.sh("echo node_modules > .gitignore; echo one > package.json");
    defaults(
        &world,
        "setup = 'grep -qv broken package.json && mkdir -p node_modules && cp package.json node_modules/list && echo touched | tee README.md stray'",
    );
    let client = world.server();
    let run = |task: &str| {
        client.run(json!({"task": task, "checks": ["cat node_modules/list README.md", "true"]}))
    };
    let missing = run("cat node_modules/list; touch new");
    assert_eq!(missing["summary"], "one");
    assert_verdict(&client, &missing, "verified");
    let observed = client.evidence(&missing)["observed"].take();
    assert_eq!(
        (each(&observed["changes"], "path"), &observed["ignored"]),
        (vec!["new"], &json!([]))
    );
    assert_eq!(observed["checks"][0]["output"], "one\n# Sample\n");
    assert_eq!(client.run(json!({"task": "cat node_modules/list", "write": []}))["summary"], "one");

    world.write("node_modules/list", "the user's\n");
    let first_line = |task| client.evidence(&run(task))["observed"]["checks"][0]["output"].take();
    assert_has(first_line("touch new"), "the user's");
    world.write("package.json", "{}");
    assert_has(first_line(r#"echo '{"scripts": {}}' > package.json"#), "the user's");
    assert_has(first_line("echo two > package.json"), "two");
    let broken = run("echo broken > package.json");
    assert_verdict(&client, &broken, "refuted");
    assert_has(&broken["cause"], "`grep -qv broken");
    assert_eq!(world.read("node_modules/list"), "the user's\n");
}

each_mechanism!(setup_that_wants_the_network_is_unchecked, "needs curl");
fn setup_that_wants_the_network_is_unchecked(world: World) {
    world.sh(
        "echo node_modules > .gitignore; mkdir node_modules; touch package.json node_modules/a",
    );
    defaults(&world, "setup = ['true', 'curl -s https://packages.test || { ls; exit 1; }']");
    let client = world.server();
    let card = client.run(json!({"task": "echo more > package.json", "checks": ["true"]}));
    assert_verdict(&client, &card, "unchecked");
    assert_has(&card["cause"], "`project.setup` needs packages.test:443");
}

#[test]
fn ignored_paths_count_once_that_very_list_is_approved_and_only_with_the_whole_tree() {
    let world = World::new();
    world.sh("printf '.env\nother\n' > .gitignore; echo secret | tee .env other");
    defaults(&world, "checks = ['cat .env']\nignored = ['.env', 'absent']");
    let client = world.server();
    let run = |files: &str| {
        client.run(json!({"task": "cat .env other; touch src/new", "inputs": {"files": [files]}}))
    };
    let card = run("**");
    assert_eq!(card.get("summary"), None);
    assert_has(&card["cause"], "approve it with `offshoot init`");

    finish(world.command().args(["init", "--yes"])).success();
    assert_eq!(run("**")["summary"], "secret");
    let narrow = run("src");
    assert_eq!((narrow.get("summary"), output_of(&client, &narrow)), (None, "secret".into()));

    defaults(&world, "ignored = ['.env', 'other']");
    assert_eq!(run("**").get("summary"), None);
}

each_mechanism!(variables_reach_commands_and_open_nothing);
fn variables_reach_commands_and_open_nothing(world: World) {
    // The loader's log shows which programs were started with the variables.
    let log = world.root.join("loader");
    world.env("MINE", "secret");
    defaults(
        &world,
        &format!(
            "[project.env]\nMODE = 'a b'\nPORT = 80\nCOPY = '$MINE'\nHTTPS_PROXY = 'http://other.test'\nLD_DEBUG = 'files'\nLD_DEBUG_OUTPUT = '{}'",
            log.display()
        ),
    );
    let (client, look) = (world.server(), "echo \"$MODE $PORT $COPY ${HTTPS_PROXY%:*}\" > seen");
    let card = client.run(json!({"task": look, "checks": [format!("read a < seen; {look}; read b < seen; test \"$a|$b\" = 'a b 80 $MINE http://127.0.0.1|a b 80 $MINE http://127.0.0.1'")]}));
    assert_verdict(&client, &card, "verified");
    assert_eq!(world.sh("ls .. | grep -c loader || true"), "0");
}

#[test]
fn a_mistake_in_the_table_is_named() {
    let world = World::new();
    let client = world.server();
    for (table, named) in [
        ("check = ['x']", "unknown field `check`"),
        ("checks = [' ']", "`project.checks` holds an empty command"),
        ("setup = 1", "expected a command"),
        ("ignored = ['../other']", "leaves the repository"),
        ("env = { 'A B' = 'c' }", "not a variable's name"),
        ("network = ['*']", "unknown field `network`"),
    ] {
        defaults(&world, table);
        let refusal = client.spawn_refusal(json!({"task": "true"}));
        [".offshoot/config.toml", named].iter().for_each(|it| assert_has(&refusal, it));
    }
    defaults(&world, "");
    assert_verdict(&client, &checked(&client, "true"), "verified");
    world.settings("project.checks = ['x']");
    assert_has(client.spawn_refusal(json!({"task": "true"})), "belongs in a repository's");
}

#[test]
fn a_file_that_git_does_not_ignore_is_work_even_where_setup_wrote() {
    let world = World::new();
    world.write(".gitignore", "gen/*\n!gen/*.py\n");
    defaults(&world, "setup = 'mkdir -p gen; touch gen/cache'");
    let client = world.server();
    let evidence = client.evidence(&client.run(json!({"task": "touch gen/new.py"})));
    assert_eq!(each(&evidence["observed"]["changes"], "path"), ["gen/new.py"]);
}

#[test]
fn setup_neither_runs_against_a_deny_rule_nor_changes_a_backends_settings() {
    let world = World::new();
    world.sh("mkdir ~/.mine ../elsewhere; echo mine > ~/.mine/settings");
    world.settings("[backends.mine]\ncommand = ['sh', '-c', 'cat ~/.mine/settings; ls ~']\nfiles = ['~/.mine/settings']");
    defaults(
        &world,
        &format!(
            "setup = 'rm -r ~/.mine; ln -s {}/elsewhere ~/.mine; touch ~/ran'",
            world.root.display()
        ),
    );
    let client = world.server();
    assert_eq!(client.run(json!({"task": "Go.", "backend": "mine"}))["summary"], "mine\nran");
    assert_eq!(world.sh("ls ../elsewhere"), "");
    let denied =
        super::run_denied(&world, &client, &["Bash(touch *)"], json!({"task": "ls ~; echo end"}));
    assert_eq!(denied["summary"], "end");
}
