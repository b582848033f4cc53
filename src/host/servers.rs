//! The MCP servers that the user has registered with either host.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use serde_json::Value;

use super::{claude, codex, text_of};
use crate::os;
use crate::refusal::Refusal;
use crate::settings::{read_json, read_toml};

pub enum Definition {
    Offshoot,
    Local(Command),
    Remote { url: String, kind: String, headers: BTreeMap<String, String> },
}

/// Only the user's own files count: a repository's `.mcp.json` could name any command.
pub fn find(name: &str, root: &Path) -> Result<Definition> {
    if name == "offshoot" {
        return Ok(Definition::Offshoot);
    }
    let (claude, codex) = (
        read_json(&claude::state_file())?,
        read_toml::<Value>(&codex::directory().join("config.toml"))?,
    );
    let tables = [
        &claude["projects"][&*root.to_string_lossy()]["mcpServers"],
        &claude["mcpServers"],
        &codex["mcp_servers"],
    ];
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
