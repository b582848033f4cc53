//! `install`, `uninstall` and `doctor`, on settings files alone.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::{assert_holds, exits, json_of, on_a_terminal};
use crate::support::World;

const CODEX: &str = "../home/.codex/config.toml";
const CLAUDE: &str = "../home/.claude.json";
const CLAUDE_SETTINGS: &str = "../home/.claude/settings.json";

const CODEX_TEXT: &str = r#"# My settings
model = "mine"   # keep this

[model_providers.corp]
env_key = "CORP_KEY"

[mcp_servers.other]
command = 'other'
# the end
"#;
const CLAUDE_TEXT: &str = "{\n\t\"userID\": 12345678901234567890123,\n\t\"mcpServers\": {\n\t\t\"other\": {\"command\": \"other\"}\n\t}\n}";
const SETTINGS_TEXT: &str =
    "{\n  \"permissions\": {\n    \"allow\": [\n      \"Bash(ls)\"\n    ]\n  }\n}\n";

fn toml_in(world: &World, file: &str) -> Value {
    toml::from_str(world.read(file).trim_start_matches('\u{feff}')).unwrap()
}

#[test]
fn install_keeps_the_users_text_and_uninstall_restores_it() {
    let styles: [fn(&str) -> String; 2] =
        [str::to_owned, |text| format!("\u{feff}{}", text.replace('\n', "\r\n"))];
    for style in styles {
        let world = World::new();
        let files = [(CODEX, CODEX_TEXT), (CLAUDE, CLAUDE_TEXT), (CLAUDE_SETTINGS, SETTINGS_TEXT)];
        files.iter().for_each(|(file, text)| world.write(file, style(text)));
        let own_settings = world.read("../state/config.toml");

        assert_holds(&exits(0, &world, "install --dry-run"), &["~/.codex/config.toml", "CORP_KEY"]);
        assert_holds(&exits(2, &world, "install"), &["--yes"]);
        assert_eq!(world.read(CODEX), style(CODEX_TEXT));
        exits(0, &world, "install --yes --registries");

        let server = &toml_in(&world, CODEX)["mcp_servers"]["offshoot"];
        assert_eq!(server["command"], world.command().get_program().to_str().unwrap());
        assert_eq!(server["omit_tools_from"], json!(["deferred", "code_mode"]));
        assert_holds(&world.read(CODEX), &["# My settings", "\"mine\"   # keep this", "# the end"]);
        assert_holds(&world.read(CLAUDE), &["12345678901234567890123", "\"alwaysLoad\": true"]);
        let settings = world.read(CLAUDE_SETTINGS);
        assert!(
            settings.contains("mcp__offshoot__spawn_agent") && !settings.contains("merge_agent")
        );
        assert_eq!(
            toml_in(&world, "../state/config.toml")["always"]["network"],
            json!(["registries"])
        );
        assert_eq!(json_of(&world, "install --yes --registries")["changes"], json!([]));

        exits(0, &world, "uninstall --yes");
        files.iter().for_each(|(file, text)| assert_eq!(world.read(file), style(text)));
        assert_eq!(world.read("../state/config.toml"), own_settings);
        assert!(
            !world.home.join(".claude/skills").exists()
                && !world.home.join(".codex/skills").exists()
        );
    }
}

#[test]
fn an_earlier_registration_is_completed_in_any_toml_form() {
    let entry = r#"command = "/gone", args = ["serve", "--repo", "x"], tool_timeout_sec = 5, env_vars = ["MINE"]"#;
    for text in [
        format!("mcp_servers = {{ offshoot = {{ {entry} }} }}\n"),
        format!("[mcp_servers]\noffshoot = {{ {entry} }}\n"),
        format!(
            "# about nothing\n[mcp_servers.\"offshoot\"]\n{}\n",
            entry.replace("\", a", "\"\na").replace("], ", "]\n").replace("5, ", "5\n")
        ),
    ] {
        let world = World::new();
        world.write(CODEX, &text);
        assert_holds(&exits(1, &world, "doctor"), &["/gone, which cannot be found"]);
        exits(0, &world, "install --yes");
        let server = &toml_in(&world, CODEX)["mcp_servers"]["offshoot"];
        assert_eq!(
            [&server["args"][2], &server["tool_timeout_sec"], &server["env_vars"][0]],
            [&json!("x"), &json!(5), &json!("MINE")]
        );
        assert_eq!(server["supports_parallel_tool_calls"], true);
        exits(0, &world, "doctor");
        exits(0, &world, "uninstall --yes");
        let left = fs::read_to_string(world.repo.join(CODEX)).unwrap_or_default();
        assert_eq!(left.trim(), text.lines().find(|it| it.starts_with('#')).unwrap_or_default());
    }
}

#[test]
fn a_file_that_cannot_be_edited_stops_everything() {
    for (text, cause) in [
        (&b"model = "[..], "line 1"),
        (b"mcp_servers = 3", "`mcp_servers` is not a table"),
        (b"[mcp_servers.offshoot]\nenv_vars = 'A'", "is not a list"),
        (b"[mcp_servers.offshoot]\nurl = 'http://localhost:1'", "`url`"),
        (b"# caf\xe9", "UTF-8"),
    ] {
        let world = World::new();
        world.write(CODEX, text);
        assert_holds(
            &exits(2, &world, "install --yes --host claude --host codex"),
            &["config.toml", cause],
        );
        assert_eq!(fs::read(world.repo.join(CODEX)).unwrap(), text);
        assert!(!world.repo.join(CLAUDE).exists());
    }
}

#[test]
fn json_is_read_as_claude_code_reads_it() {
    let world = World::new();
    for ignored in ["{ // mine\n}", r#"{"model": "opus",}"#] {
        world.write(CLAUDE_SETTINGS, ignored);
        assert_holds(&exits(2, &world, "install --yes"), &["settings.json", "not plain JSON"]);
        assert_holds(&exits(1, &world, "doctor"), &["not plain JSON"]);
    }
    world.write(CLAUDE_SETTINGS, r#"{"permissions": {}, "permissions": {"deny": ["Agent"]}}"#);
    exits(0, &world, "install --yes");
    let settings: Value = world.read(CLAUDE_SETTINGS).parse().unwrap();
    assert_eq!(settings["permissions"]["allow"][0], "mcp__offshoot__spawn_agent");
    assert_eq!(settings["permissions"]["deny"], json!(["Agent"]));
}

#[test]
fn a_linked_file_stays_linked_and_keeps_its_mode() {
    let world = World::new();
    let (real, link) = (world.home.join("dotfiles/codex.toml"), world.repo.join(CODEX));
    world.write(&real, CODEX_TEXT);
    fs::set_permissions(&real, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(link.parent().unwrap()).unwrap();
    symlink(&real, &link).unwrap();
    exits(0, &world, "install --yes");
    assert!(link.is_symlink() && world.read(&real).contains("[mcp_servers.offshoot]"));
    assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_person_is_asked_first() {
    let world = World::new();
    assert_holds(&exits(2, &world, "install"), &["neither Claude Code nor Codex"]);
    assert_holds(
        &on_a_terminal(&world, "install --host codex", "y\nn\n"),
        &["Nothing was changed"],
    );
    assert!(!world.repo.join(CODEX).exists());
    assert_holds(
        &on_a_terminal(&world, "install --host codex", "\n\n"),
        &["registries", "Installed"],
    );
    assert!(
        world.repo.join(CODEX).exists()
            && !world.read("../state/config.toml").contains("registries")
    );
}

#[test]
fn project_scope_leaves_no_trace_once_uninstalled() {
    let world = World::new();
    exits(0, &world, "-C src install --yes --scope project --host claude --host codex");
    assert_eq!(
        world.git(&["status", "--porcelain"]),
        "?? .agents/\n?? .claude/\n?? .codex/\n?? .mcp.json"
    );
    exits(0, &world, "uninstall --yes --scope project");
    assert_eq!(world.sh("ls -A"), ".git\nREADME.md\nsrc");
}

#[test]
fn doctor_gives_each_problem_its_fix() {
    let world = World::new();
    world.write(CLAUDE_SETTINGS, "{}");
    world.write(CODEX, "");
    let fixes = [
        "offshoot install --host claude",
        "Agent(fork)",
        "CLAUDE_CODE_FORK_SUBAGENT=0",
        "fork_turns",
    ];
    assert_holds(&exits(1, &world, "doctor"), &fixes);

    world.write(CLAUDE_SETTINGS, r#"{"permissions": {"deny": ["Agent(fork)"]}}"#);
    world.write(CODEX, "agents.enabled = false\n");
    exits(0, &world, "install --yes");
    assert_eq!(exits(0, &world, "doctor").matches("off\n").count(), 2);

    world.settings("max_runing = 2");
    let findings = json_of(&world, "doctor")["findings"].take();
    assert_eq!([&findings[1]["subject"], &findings[1]["level"]], ["settings", "problem"]);
    assert!(
        findings.as_array().unwrap().iter().all(|it| it["level"] == "ok" || it["fix"].is_string())
    );
}
