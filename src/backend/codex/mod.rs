//! Codex as a child, through its app server: the one mode that can be steered in mid-turn and
//! whose errors are typed.

mod account;
pub(super) mod dialogue;

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

pub use account::Account;

use self::dialogue::AppServer;
use super::{Dialogue, McpLink, Seed, Stage};
use crate::host::servers;
use crate::os::files;
use crate::sandbox::Launch;

pub const DIRECTORY: &str = ".codex";

const DISABLED_FEATURES: &str =
    "memories plugins apps hooks goals shell_snapshot unbounded_connection_retries";

pub fn prepare(program: &Path, stage: &Stage) -> Result<(Launch, Box<dyn Dialogue>)> {
    let directory = stage.workspace.home().join(DIRECTORY);
    let features: Value = DISABLED_FEATURES.split(' ').map(|name| (name, false)).collect();
    let untrusted = |it: &Path| (it.display().to_string(), json!({ "trust_level": "untrusted" }));
    let projects: Value = [stage.tree, stage.directory].into_iter().map(untrusted).collect();
    let mut config = json!({
        // Offshoot's sandbox is around it. Codex's own would also drop from the events any
        // command whose failure looks like a denial.
        "sandbox_mode": "danger-full-access",
        "approval_policy": "never",
        // A login shell would reset PATH.
        "allow_login_shell": false,
        "project_doc_max_bytes": 0,
        "projects": projects,
        "shell_environment_policy": { "set": stage.variables },
        "web_search": if stage.plan.role.as_ref().is_some_and(|it| it.searches_web) { "live" } else { "disabled" },
        "mcp_servers": stage.servers.iter().map(|(name, link)| (name, server(link))).collect::<Value>(),
        "check_for_update_on_startup": false,
        "cli_auth_credentials_store": "file",
        "analytics": { "enabled": false },
        "agents": { "enabled": false },
        "skills": { "include_instructions": false, "bundled": { "enabled": false } },
        "features": features,
    });
    for name in &stage.plan.mcp {
        for (key, filter) in servers::codex_filters(name, stage.plan.host)? {
            config["mcp_servers"][name][key] = filter;
        }
    }
    for (key, value) in &stage.login.settings {
        config[key] = value.clone();
    }
    if let Some(model) = &stage.plan.model {
        config["model"] = json!(model);
    }
    if let Some(effort) = &stage.plan.effort {
        config["model_reasoning_effort"] = json!(effort);
    }
    files::replace(&directory.join("config.toml"), toml::to_string(&config)?)?;
    if stage.login.files.contains_key(account::AUTH_FILE) {
        let shared = stage.workspace.login().join(account::AUTH_FILE);
        std::os::unix::fs::symlink(shared, directory.join(account::AUTH_FILE))?;
    }
    let mut launch = Launch::new(program, ["app-server"]);
    launch.set("CODEX_HOME", directory);
    launch.set("NO_COLOR", "1");
    Ok((launch, Box::new(start(stage)?)))
}

fn start(stage: &Stage) -> Result<AppServer> {
    let mut params = json!({ "cwd": stage.directory });
    let (method, history) = match (stage.session, &stage.plan.heritage.seed) {
        (Some(session), _) => {
            (params["threadId"], params["excludeTurns"]) = (json!(session.id), json!(true));
            ("thread/resume", Vec::new())
        }
        (None, Some(Seed::Thread(thread))) => {
            // Only an ephemeral fork keeps its parent's prompt cache key.
            (params["threadId"], params["ephemeral"], params["excludeTurns"]) =
                (json!(thread), json!(true), json!(true));
            params["model"] = json!(stage.plan.model);
            ("thread/fork", Vec::new())
        }
        (None, Some(Seed::Items(path))) => {
            let items = std::fs::read_to_string(stage.workspace.home().join(path))?;
            ("thread/start", items.lines().map(str::parse).collect::<Result<_, _>>()?)
        }
        (None, _) => ("thread/start", Vec::new()),
    };
    Ok(AppServer::new((method, params), history))
}

fn server(link: &McpLink) -> Value {
    let mut server = match link {
        McpLink::Local { program, arguments } => json!({ "command": program, "args": arguments }),
        McpLink::Channel { program, arguments } => {
            let timeout = super::CHANNEL_PATIENCE.as_secs();
            json!({ "command": program, "args": arguments, "tool_timeout_sec": timeout })
        }
        McpLink::Remote { url, headers, .. } => json!({ "url": url, "http_headers": headers }),
    };
    server["required"] = json!(true);
    server["default_tools_approval_mode"] = json!("approve");
    server["omit_tools_from"] = json!(["deferred", "code_mode"]);
    server
}
