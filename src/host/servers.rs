//! The MCP servers that the user has registered with either host.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use serde_json::{Map, Value};

use super::{claude, codex, text_of};
use crate::backend::BackendKind;
use crate::os;
use crate::refusal::Refusal;
use crate::settings::{read_json, read_toml};

pub enum Definition {
    Offshoot,
    Local(Command),
    Remote { url: String, kind: String, headers: BTreeMap<String, String> },
}

/// The keys by which Codex's settings withhold a server's tools.
const CODEX_FILTERS: [&str; 3] = ["enabled", "enabled_tools", "disabled_tools"];

/// Those of a server's settings in Codex that withhold tools, unless the `host` is another.
pub fn codex_filters(name: &str, host: Option<BackendKind>) -> Result<Map<String, Value>> {
    if host == Some(BackendKind::Claude) {
        return Ok(Map::new());
    }
    let settings = codex_settings()?;
    let mut filters = settings["mcp_servers"][name].as_object().cloned().unwrap_or_default();
    filters.retain(|key, value| CODEX_FILTERS.contains(&key.as_str()) && *value != true);
    Ok(filters)
}

fn codex_settings() -> Result<Value> {
    read_toml(&codex::directory().join("config.toml"))
}

/// Only the user's own files count: a repository's `.mcp.json` could name any command. Where both
/// hosts know the name, it means the server of `host`.
pub fn find(name: &str, root: &Path, host: Option<BackendKind>) -> Result<Definition> {
    if name == "offshoot" {
        return Ok(Definition::Offshoot);
    }
    let (claude, codex) = (read_json(&claude::state_file())?, codex_settings()?);
    let mut tables = [
        &claude["projects"][&*root.to_string_lossy()]["mcpServers"],
        &claude["mcpServers"],
        &codex["mcp_servers"],
    ];
    tables.rotate_right(usize::from(host == Some(BackendKind::Codex)));
    let server = tables.into_iter().find_map(|table| table.get(name)).unwrap_or(&Value::Null);
    let pairs = |key: &str| {
        let entries = server[key].as_object().into_iter().flatten();
        entries.filter_map(|(name, value)| Some((name.clone(), expand(value.as_str()?))))
    };
    if let Some(url) = server["url"].as_str() {
        let token = server["bearer_token_env_var"].as_str().and_then(os::variable);
        let login = token.map(|token| ("Authorization".to_owned(), format!("Bearer {token}")));
        let headers = pairs("headers").chain(pairs("http_headers")).chain(login).collect();
        return Ok(Definition::Remote {
            url: expand(url),
            kind: text_of(&server["type"]).unwrap_or("http".into()),
            headers,
        });
    }
    let Some(program) = server["command"].as_str() else {
        let problem = format!(
            "`inputs.mcp` names {name:?}, which is in neither Claude Code's nor Codex's user settings"
        );
        bail!(
            Refusal::invalid(problem, "Register it with `claude mcp add` or `codex mcp add`")
                .unset("inputs.mcp")
        );
    };
    let mut command = Command::new(expand(program));
    command
        .args(server["args"].as_array().into_iter().flatten().filter_map(Value::as_str).map(expand))
        .envs(pairs("env"));
    Ok(Definition::Local(command))
}

/// Claude Code's `${NAME}` and `${NAME:-default}`.
fn expand(text: &str) -> String {
    let mut pieces = text.split("${");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |done, piece| {
        let Some((inside, rest)) = piece.split_once('}') else { return done + "${" + piece };
        let (name, default) = inside.split_once(":-").unwrap_or((inside, ""));
        done + os::variable(name).as_deref().unwrap_or(default) + rest
    })
}
