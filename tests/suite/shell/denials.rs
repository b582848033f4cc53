//! Deny rules as people write them, and the ways round them that must stay closed.

use serde_json::{Value, json};

use super::assert_has;
use super::rights::{call_as, spawn};
use crate::support::World;

fn claude() -> Value {
    json!({"claudecode/toolUseId": "t"})
}

fn deny(world: &World, rules: Value) {
    let settings = json!({"permissions": {"deny": rules}});
    world.write(world.home.join(".claude/settings.json"), settings.to_string());
}

#[test]
fn a_rule_holds_however_it_spells_the_way_to_the_repository() {
    let world = World::new();
    world.sh("ln -s repo ../link; mkdir secret; echo MARKER > secret/key");
    let client = world.server();
    for rule in [
        format!("Read(/{}/link/secret/**)", world.root.display()),
        "Read(~/../link/secret)".into(),
        "Read(//**/repo/secret/*)".into(),
    ] {
        deny(&world, json!([rule]));
        let look = spawn(json!({"task": "cat README.md secret/key; true"}));
        assert_eq!(
            call_as(&client, &claude(), "spawn_agent", look)["summary"],
            "# Sample",
            "{rule}"
        );
    }
}

each_mechanism!(a_glob_hides_files_outside_the_repository);
fn a_glob_hides_files_outside_the_repository(world: World) {
    world.sh("mkdir -p ../tools/a/b; cd ../tools; echo MARKER | tee top.key a/b/deep.pem; echo open > a/open");
    let tools = world.root.join("tools").display().to_string();
    world.settings(&format!("always.read = {}", json!([tools])));
    let patterns = ["*.key", "**/*.pem"].map(|it| format!("{tools}/{it}"));
    deny(&world, json!(patterns.clone().map(|it| format!("Read(/{it})"))));
    let mut entries = vec![json!({"path": {"value": {"kind": "root"}}, "access": "read"})];
    entries.extend(patterns.map(|it| json!({"path": {"pattern": it}, "access": "deny"})));
    let profile = json!({"permissionProfile": {"file_system": {"entries": entries}}});
    let task = format!("cd {tools}; cat top.key a/b/deep.pem a/open; true");
    for host in [claude(), json!({"threadId": "t", "codex/sandbox-state": profile})] {
        let card = call_as(&world.server(), &host, "spawn_agent", spawn(json!({"task": task})));
        assert_eq!(card["summary"], "open", "{host}: {card}");
    }
}

each_mechanism!(a_readable_link_opens_no_way_to_the_checkout);
fn a_readable_link_opens_no_way_to_the_checkout(world: World) {
    world.sh(
        "mkdir ../code; ln -s code ../link; git clone -q . ../code/app; echo open > ../code/file",
    );
    let link = world.root.join("link");
    world.settings(&format!("always.read = {}", json!([link])));
    let task = format!("cd {}; cat file app/README.md app/.git/HEAD; true", link.display());
    let card = world.server_in("../code/app").run(json!({"task": task, "inputs": {"files": []}}));
    assert_eq!(card["summary"], "open", "{card}");
}

#[test]
fn a_message_cannot_do_through_anothers_child_what_its_sender_may_not() {
    let world = World::new();
    world.settings("allow.network = ['example.test']");
    let client = world.server();
    let unbound = client.run(json!({"task": "true", "inputs": {"network": ["example.test"]}}));
    let message = |host: &Value, card: &Value| {
        call_as(&client, host, "message_agent", json!({"id": card["id"], "text": "cat src/b.rs"}))
    };
    for rule in ["Read(./src/b.rs)", "Bash(cat *)"] {
        deny(&world, json!([rule]));
        assert_has(message(&claude(), &unbound), "what the caller may not");
    }
    let offline = json!({"permissionProfile": {"network": "restricted"}});
    let codex = json!({"threadId": "t", "codex/sandbox-state": offline});
    assert_has(message(&codex, &unbound), "what the caller may not");

    deny(&world, json!(["Read(./src/b.rs)"]));
    let heir = call_as(&client, &claude(), "spawn_agent", spawn(json!({"from": unbound["id"]})));
    assert_eq!(message(&claude(), &heir)["id"], heir["id"]);
    assert_eq!(client.wait(&heir)["status"], "failed", "the file is not there");
}

#[test]
fn what_the_parent_may_not_read_is_not_inherited() {
    let world = World::new();
    world.sh("echo MARKER > token; mkdir -p ~/.claude/skills/s; cd ~/.claude/skills/s
        echo open > SKILL.md; echo MARKER > api.key; ln -s $OLDPWD/token");
    deny(&world, json!(["Read(~/.claude/**/*.key)", "Read(./token)"]));
    let inputs = json!({"files": [], "inherit": ["skills"]});
    let look = spawn(json!({"task": "cat $OFFSHOOT_INPUTS/skills/s/*", "inputs": inputs}));
    assert_eq!(call_as(&world.server(), &claude(), "spawn_agent", look)["summary"], "open");
}

#[test]
fn rules_hold_as_editors_save_them() {
    let world = World::new();
    let client = world.server();
    for rules in
        [r#"["Bash(git push:*)",], // mine"#, "[\"Bash(git\u{a0} push *)\"]", r#"["Bash()"]"#]
    {
        let text = format!("\u{feff}{{\"permissions\": {{\"deny\": {rules}\r\n}}}}");
        world.write(".claude/settings.local.json", text);
        let pushing = spawn(json!({"task": "git push"}));
        assert_has(call_as(&client, &claude(), "spawn_agent", pushing), "rule Bash(");
    }
}

#[test]
fn a_parent_that_may_not_search_the_web_gets_no_researcher() {
    let world = World::new();
    deny(&world, json!(["WebSearch"]));
    let asking = spawn(json!({"role": "researcher"}));
    assert_has(call_as(&world.server(), &claude(), "spawn_agent", asking), "searches the web");
}

#[test]
fn plan_mode_holds_for_a_call_that_no_transcript_shows() {
    let world = World::new();
    let client = world.server();
    let merge = json!({"ids": [client.run(json!({"task": "echo x > made"}))["id"]]});
    let own = world.home.join(".claude");
    let session = json!({"cwd": "/p", "sessionId": "s"}).to_string();
    world.write(own.join(format!("sessions/{}.json", std::process::id())), session);
    world.write(own.join("projects/-p/s.jsonl"), r#"{"type":"user","permissionMode":"plan"}"#);
    assert_has(call_as(&client, &claude(), "merge_agent", merge), "plan mode");
}

#[test]
fn a_repository_narrows_what_every_child_gets() {
    let world = World::new();
    world.sh("mkdir ../tools; echo MARKER > ../tools/file");
    let tools = world.root.join("tools");
    world.settings(&format!("[always]\nnetwork = ['a.test', 'b.test']\nread = {}", json!([tools])));
    world.write(".offshoot/config.toml", "[always]\rnetwork = ['a.test', 'c.test']\rread = []");
    let client = world.server();
    let card = client.run(json!({"task": format!("cat {}/file; echo end", tools.display())}));
    assert_eq!(card["summary"], "end");
    assert_has(client.part(&card, "inputs"), r#""network":["a.test"]"#);
}

#[test]
fn a_login_in_cargos_settings_stays_outside() {
    let world = World::new();
    let index = "sparse+https://me:MARKER@mirror.test/index/";
    let provider = "credential-provider = 'cargo:token-from-stdout echo MARKER'";
    world.write(
        world.home.join(".cargo/config.toml"),
        format!("source.m.registry = '{index}'\n[registries.r]\nindex = '{index}'\n{provider}"),
    );
    let seen =
        world.server().run(json!({"task": "cat ~/.cargo/config.toml"}))["summary"].to_string();
    assert!(
        seen.contains("sparse+https://mirror.test/index/") && !seen.contains("MARKER"),
        "{seen}"
    );
}

#[test]
fn a_rule_hides_its_own_files_and_leaves_the_dependencies() {
    let world = World::new();
    world.sh("printf '.env\nnode_modules\n' > .gitignore; mkdir -p node_modules/a; echo open > node_modules/a/index
        echo MARKER | tee .env node_modules/a/.env");
    deny(&world, json!(["Read(**/.env)"]));
    let look = spawn(json!({"task": "cat .env node_modules/a/.env node_modules/a/index; true"}));
    assert_eq!(call_as(&world.server(), &claude(), "spawn_agent", look)["summary"], "open");
}
