//! What Claude Code needs.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use super::edit::{Content, Edit, Setting};
use super::{CALL_SECONDS, NAME, Scope, Server, document, skill};
use crate::host::claude::{directory, state_file};
use crate::os;

pub const SERVER: &str = "mcpServers.offshoot";
const FORK_SWITCH: &str = "CLAUDE_CODE_FORK_SUBAGENT";

fn settings_file(scope: &Scope) -> PathBuf {
    own_directory(scope).join("settings.json")
}

fn own_directory(scope: &Scope) -> PathBuf {
    match scope {
        Scope::User => directory(),
        Scope::Project(root) => root.join(".claude"),
    }
}

pub fn edits(scope: &Scope, command: &str, server: &Server) -> Vec<Edit> {
    let file = match scope {
        Scope::User => state_file(),
        Scope::Project(root) => root.join(".mcp.json"),
    };
    let settings = vec![
        Setting::exactly("command", command),
        Setting::starting_with("args", "serve"),
        // Otherwise the model sees only the tools' names until it searches for them.
        Setting::by_default("alwaysLoad", true),
        // A limit of the server's own also lifts the one on silent calls.
        Setting::by_default("timeout", json!(CALL_SECONDS * 1000)),
    ];
    let rules = server.harmless_tools.iter().map(|tool| format!("mcp__{NAME}__{tool}"));
    let allowed = Content::Settings(vec![Setting::including("permissions.allow", rules)]);
    vec![
        Edit { file, content: Content::Table(SERVER, settings) },
        Edit { file: settings_file(scope), content: allowed },
        skill(&own_directory(scope)),
    ]
}

pub fn has_plugin() -> Result<bool> {
    let settings = document::value(&settings_file(&Scope::User))?;
    let mut plugins = settings["enabledPlugins"].as_object().into_iter().flatten();
    Ok(plugins.any(|(name, enabled)| name.starts_with("offshoot@") && *enabled == true))
}

/// How to turn Claude Code's own forks off, if they are on.
pub fn forking(scopes: &[Scope]) -> Result<Option<String>> {
    let is_off = |value: &str| matches!(value.trim_matches('"'), "0" | "false");
    let mut is_on = !os::variable(FORK_SWITCH).is_some_and(|it| is_off(&it));
    let files = scopes.iter().map(settings_file);
    for file in files.flat_map(|it| [it.with_extension("local.json"), it]) {
        let settings = document::value(&file)?;
        let mut denied = settings["permissions"]["deny"].as_array().into_iter().flatten();
        is_on &= !denied.any(|rule: &Value| rule == "Agent(fork)" || rule == "Agent")
            && !is_off(&settings["env"][FORK_SWITCH].to_string());
    }
    let file = settings_file(&Scope::User);
    let file = file.display();
    Ok(is_on.then(|| {
        format!("To turn it off, add \"Agent(fork)\" to permissions.deny in {file}, or set {FORK_SWITCH}=0")
    }))
}
