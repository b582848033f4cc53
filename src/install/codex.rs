//! What Codex needs.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::Value;

use super::edit::{Content, Edit, Setting};
use super::{CALL_SECONDS, Scope, Server, document, skill};
use crate::host::codex::directory;
use crate::settings::Settings;
use crate::toolchain;

pub const SERVER: &str = "mcp_servers.offshoot";

/// Codex gives a server only the variables that are named: here, those that locate settings, log
/// children in and carry their traffic. It skips any that is unset.
const FORWARDED: &str = "OFFSHOOT_HOME XDG_CONFIG_HOME XDG_STATE_HOME CARGO_HOME RUSTUP_HOME \
    CODEX_HOME CODEX_API_KEY OPENAI_API_KEY CLAUDE_CONFIG_DIR CLAUDE_CODE_OAUTH_TOKEN \
    ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN ANTHROPIC_BASE_URL \
    HTTPS_PROXY HTTP_PROXY NO_PROXY https_proxy http_proxy no_proxy";

fn settings_file(scope: &Scope) -> PathBuf {
    match scope {
        Scope::User => directory().join("config.toml"),
        Scope::Project(root) => root.join(".codex/config.toml"),
    }
}

pub fn edits(scope: &Scope, command: &str, server: &Server) -> Result<Vec<Edit>> {
    let mut variables: Vec<_> = FORWARDED.split(' ').map(str::to_owned).collect();
    // Without these, a check would not find the user's tools as the user's shell does.
    let of_tools: BTreeSet<_> = toolchain::variable_names().collect();
    variables.extend(
        of_tools
            .into_iter()
            .filter(|it| !FORWARDED.split(' ').any(|own| own == *it))
            .map(str::to_owned),
    );
    let skills = match scope {
        Scope::Project(root) => root.join(".agents"),
        Scope::User => {
            variables.extend(provider_variables(&document::value(&settings_file(scope))?));
            let Settings { allow, backends, .. } = Settings::load(&server.home.settings)?;
            variables
                .extend(allow.env.into_iter().chain(backends.into_values().flat_map(|it| it.env)));
            directory()
        }
    };
    // `required` is left out: with it, Codex would not start once this program had been removed.
    let settings = vec![
        Setting::exactly("command", command),
        Setting::starting_with("args", "serve"),
        // Shown up front and called directly, so that a wait blocks instead of being polled.
        Setting::by_default("omit_tools_from", vec!["deferred", "code_mode"]),
        Setting::by_default("supports_parallel_tool_calls", true),
        Setting::by_default("tool_timeout_sec", CALL_SECONDS),
        Setting::including("env_vars", variables),
    ];
    let file = settings_file(scope);
    Ok(vec![Edit { file, content: Content::Table(SERVER, settings) }, skill(&skills)])
}

/// The variables that the user's model providers read their keys and headers from.
fn provider_variables(settings: &Value) -> Vec<String> {
    let values = |table: &Value| {
        table.as_object().into_iter().flat_map(|it| it.values().cloned()).collect::<Vec<_>>()
    };
    let providers = values(&settings["model_providers"]).into_iter();
    let names =
        providers.flat_map(|it| [vec![it["env_key"].clone()], values(&it["env_http_headers"])]);
    names.flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect()
}

/// How to turn Codex's own forks off, if they are on.
pub fn forking(scopes: &[Scope]) -> Result<Option<String>> {
    let mut is_on = true;
    for scope in scopes {
        let stated = document::value(&settings_file(scope))?["agents"]["enabled"].as_bool();
        is_on = stated.unwrap_or(is_on);
    }
    let file = settings_file(&Scope::User);
    Ok(is_on.then(|| {
        format!(
            "To turn it off, ask for `fork_turns: \"none\"` in AGENTS.md, or remove its subagents \
             with `agents.enabled = false` in {}",
            file.display()
        )
    }))
}
