//! What `install` and the plugin set up, as the real Claude Code and Codex take it.

use std::path::Path;

use serde_json::json;

use super::{assert_holds, exits};
use crate::support::programs::{self, finish};
use crate::support::{Agent, Gate, Model, Step, Terminal, World, codex_settings, eventually};

/// A prompt that delegates a change, and then tries to merge it.
fn delegation(model: &Model) -> String {
    let spawn = json!({
        "task": "echo new > new.txt", "fork": "fresh", "backend": "shell",
        "inputs": {"files": ["**"]}, "checks": ["test -f new.txt"],
    });
    let steps = [
        Step::offshoot("spawn_agent", spawn),
        Step::offshoot("await_agent", json!({"ids": ["$ID"]})),
        Step::offshoot("merge_agent", json!({"ids": ["$ID"]})),
        Step::say("Over."),
    ];
    model.script("host", steps)
}

/// One headless conversation, with no flag that grants anything.
fn converse(host: Agent, world: &World, prompt: &str) {
    let mode = if host == Agent::Claude { "-p" } else { "exec" };
    finish(host.command(world).args([mode, prompt])).success();
}

fn put_offshoot_on_path(world: &World) {
    let directory = programs::offshoot().parent().unwrap().display().to_string();
    world.env("PATH", format!("{directory}:{}", programs::path_with_tools()));
}

const SKILL: &str = "delegate-with-offshoot";

each_agent!(after_install_only_merging_needs_approval_in);
fn after_install_only_merging_needs_approval_in(host: Agent, world: World) {
    let model = Model::start();
    host.install(&world, &model);
    exits(0, &world, &format!("install --yes --host {}", host.name()));
    if host == Agent::Codex {
        // Codex waits one second for any other server, which a loaded machine can miss.
        codex_settings(&world, "mcp_servers.offshoot.required = true");
    }

    converse(host, &world, &delegation(&model));

    let first = &model.requests("host")[0];
    assert!(first.contains("output_schema"), "the tools are not described up front");
    assert!(first.contains(SKILL), "the skill is not offered");
    let last = model.last_request("host");
    let [_, awaited, merge] = last.tool_results().try_into().unwrap();
    assert_holds(awaited, &["verified"]);
    assert!(merge.contains("permission") || merge.contains("approval"), "{merge}");
    assert!(!world.repo.join("new.txt").exists());

    let doctor = super::offshoot(&world, "doctor").stdout;
    let checked = ["", " login", " registration"].map(|it| format!("✓ {}{it} ", host.name()));
    assert_holds(&doctor, &checked.each_ref().map(String::as_str));
    exits(0, &world, "uninstall --yes");
    assert!(!finish(host.command(&world).args(["mcp", "list"])).success().contains("offshoot"));
}

each_agent!(a_project_install_is_found_by);
fn a_project_install_is_found_by(host: Agent, world: World) {
    host.install(&world, &Model::start());
    put_offshoot_on_path(&world);
    exits(0, &world, "install --yes --scope project");
    codex_settings(&world, &format!("projects.{:?}.trust_level = 'trusted'", world.repo));
    let entry = finish(host.command(&world).args(["mcp", "get", "offshoot"])).success();
    assert_holds(
        &entry.to_lowercase(),
        &["offshoot", if host == Agent::Claude { "project" } else { "3600" }],
    );
}

each_agent!(doctor_sees_a_missing_login_of);
fn doctor_sees_a_missing_login_of(host: Agent, world: World) {
    host.install_logged_out(&world, &Model::start().url());
    assert_holds(&exits(1, &world, "doctor"), &[&format!("✗ {} login", host.name())]);
    let refused = exits(2, &world, &format!("run -a -b {} Hello", host.name()));
    assert!(refused.contains("then try again") && !refused.contains("server"), "{refused}");
}

#[test]
#[ignore = "needs the npm tools"]
fn the_repository_is_a_claude_code_plugin() {
    let (world, model, claude) = (World::new(), Model::start(), Agent::Claude);
    claude.install(&world, &model);
    put_offshoot_on_path(&world);
    // A copy, since Claude Code would copy `target/` too.
    let source = Path::new(env!("CARGO_MANIFEST_DIR"));
    world.sh(&format!(
        "mkdir ../plugin; cd {source:?}; cp -r .claude-plugin skills {:?}",
        world.root.join("plugin")
    ));
    for line in ["validate ../plugin", "marketplace add ../plugin", "install offshoot@offshoot"] {
        finish(claude.command(&world).arg("plugin").args(line.split(' '))).success();
    }
    let tool = "mcp__plugin_offshoot_offshoot__list_agents";
    let prompt = model.script("host", [Step::native(tool, json!({})), Step::say("None.")]);

    finish(claude.command(&world).args(["--allowedTools", tool, "-p", &prompt])).success();

    assert!(model.requests("host")[0].contains(SKILL), "the skill is not offered");
    assert_holds(model.last_request("host").tool_results()[0], &[r#""agents":[]"#]);
    assert_holds(&super::offshoot(&world, "doctor").stdout, &["as a plugin"]);
    assert_holds(&exits(0, &world, "install --dry-run"), &["already has Offshoot as a plugin"]);
}

#[test]
#[ignore = "needs the npm tools"]
fn doctors_advice_does_turn_claudes_forks_off() {
    let deny = r#"{"permissions": {"deny": ["Agent(fork)"]}}"#;
    let switch = r#"{"env": {"CLAUDE_CODE_FORK_SUBAGENT": "0"}}"#;
    for (settings, is_on) in [("{}", true), (deny, false), (switch, false)] {
        let (world, model) = (World::new(), Model::start());
        Agent::Claude.install(&world, &model);
        world.write(world.home.join(".claude/settings.json"), settings);
        let task = model.script("fork", [Step::say("Forked.")]);
        let call = json!({"description": "Fork", "prompt": task, "subagent_type": "fork", "run_in_background": false});
        converse(
            Agent::Claude,
            &world,
            &model.script("host", [Step::native("Agent", call), Step::say("Over.")]),
        );
        assert_eq!(!model.requests("fork").is_empty(), is_on, "{settings}");
        assert_eq!(exits(1, &world, "doctor").contains("! claude forking"), is_on, "{settings}");
    }
}

#[test]
#[ignore = "needs the npm tools"]
fn interactive_claude_sleeps_through_a_wait_and_is_woken() {
    let (world, model, gate, claude) =
        (World::new(), Model::start(), Gate::default(), Agent::Claude);
    claude.install(&world, &model);
    let key = claude.api_key();
    let first_run = json!({
        "hasCompletedOnboarding": true,
        "customApiKeyResponses": {"approved": [&key[key.len() - 20..]]},
        "projects": {world.repo.to_str().unwrap(): {"hasTrustDialogAccepted": true}},
    });
    world.write(world.home.join(".claude.json"), first_run.to_string());
    exits(0, &world, "install --yes --host claude");
    let task = model.script("child", [Step::say("Slow and steady.").after(&gate)]);
    let id = exits(0, &world, &format!("run -b claude -d --no-files '{task}'"));
    let steps = [Step::offshoot("await_agent", json!({"ids": [id.trim()]})), Step::say("Asleep.")];
    let mut command = claude.command(&world);
    command.args(["--permission-mode", "default", &model.script("host", steps)]);

    let _terminal = Terminal::start(command);

    let host = || model.requests("host");
    eventually("the call returns", || host().iter().any(|it| !it.tool_results().is_empty()));
    assert_eq!(world.state.join("waits").read_dir().unwrap().count(), 1);
    gate.open();
    eventually("the host is woken", || host().iter().any(|it| it.contains("Slow and steady.")));
}
