//! Claude Code as a child, in its stream-JSON mode.

mod account;
pub(super) mod dialogue;

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

pub use account::Account;

use super::{Dialogue, McpLink, Seed, Stage};
use crate::os::files;
use crate::request::Plan;
use crate::sandbox::Launch;

pub const DIRECTORY: &str = ".claude";

/// No subagent, skill, web or messaging tool.
const TOOLS: &str = "Bash,Read,Edit,Write,Glob,Grep,NotebookEdit";

const ARGUMENTS: &str = "-p --input-format stream-json --output-format stream-json --verbose \
    --replay-user-messages --setting-sources= --strict-mcp-config --disable-slash-commands \
    --permission-mode acceptEdits --permission-prompt-tool stdio";

/// Each is set to 1. A background task would keep the process alive after its answer.
const SWITCHES: &str = "CLAUDE_CODE_DISABLE_CLAUDE_MDS CLAUDE_CODE_DISABLE_AUTO_MEMORY \
    CLAUDE_CODE_DISABLE_GIT_INSTRUCTIONS CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC \
    CLAUDE_CODE_DISABLE_BACKGROUND_TASKS";

pub fn prepare(program: &Path, stage: &Stage) -> Result<(Launch, Box<dyn Dialogue>)> {
    let Stage { plan, workspace, login, .. } = stage;
    let mut settings = login.settings.clone();
    settings.insert("disableAllHooks".into(), json!(true));
    let commands = plan.rights.denied_commands.iter().map(|pattern| format!("Bash({pattern})"));
    // The CLI's own tools are withheld by `--tools`, which keeps a fork's prompt prefix.
    let of_role = plan.role.iter().flat_map(|role| &role.denied_tools);
    let others = of_role.chain(&plan.rights.denied_tools);
    let others = others.filter(|it| it.contains('(') || it.starts_with("mcp__")).cloned();
    let for_builds = workspace.loans()?.into_iter().filter(|it| it.is_for_builds_only);
    let unread = for_builds.map(|it| format!("Read(/{}/**)", stage.tree.join(it.path).display()));
    let denied: Vec<_> = commands.chain(others).chain(unread).collect();
    settings.insert(
        "permissions".into(),
        json!({ "deny": denied, "additionalDirectories": [stage.tree] }),
    );
    if login.files.contains_key(account::KEY_FILE) {
        settings
            .insert("apiKeyHelper".into(), json!("cat \"$CLAUDE_SECURESTORAGE_CONFIG_DIR/key\""));
    }
    let settings_file = workspace.login().join("settings.json");
    files::save(&settings_file, &Value::Object(settings))?;

    let mut launch = Launch::new(program, ARGUMENTS.split(' '));
    let mut option = |name: &str, value: &dyn std::fmt::Display| {
        launch.arguments.push(format!("--{name}={value}"))
    };
    option("settings", &settings_file.display());
    option("tools", &tools(plan));
    option("allowedTools", &tools(plan));
    plan.model.iter().for_each(|model| option("model", model));
    plan.effort.iter().for_each(|effort| option("effort", effort));
    if let Some(turns) = plan.budget.turns {
        option("max-turns", &turns.saturating_sub(stage.spent.turns));
    }
    let own = plan.budget.usd.map(|usd| usd - stage.spent.usd.unwrap_or(0.0));
    option("max-budget-usd", &own.unwrap_or(f64::MAX).min(stage.spare_usd).clamp(1e-6, 1e9));
    if !stage.servers.is_empty() {
        let servers: Value =
            stage.servers.iter().map(|(name, link)| (name, server(link))).collect();
        files::save(&workspace.login().join("mcp.json"), &json!({ "mcpServers": servers }))?;
        option("mcp-config", &workspace.login().join("mcp.json").display());
    }
    let seed = plan
        .heritage
        .seed
        .iter()
        .find_map(|it| if let Seed::Transcript(path) = it { Some(path) } else { None });
    if let Some(path) = stage.session.map(|it| &it.path).or(seed) {
        option("resume", &workspace.home().join(path).display());
        // A fork reads a file from any directory.
        launch.arguments.push("--fork-session".into());
    }

    SWITCHES.split(' ').for_each(|name| launch.set(name, "1"));
    if !stage.variables.is_empty() {
        // The CLI's shell reads this before each command.
        let export = |(name, value): (&String, &String)| {
            anyhow::Ok(format!("export {name}={}\n", shlex::try_quote(value)?))
        };
        let file = workspace.login().join("variables.sh");
        files::replace(&file, stage.variables.iter().map(export).collect::<Result<String>>()?)?;
        launch.set("CLAUDE_ENV_FILE", file);
    }
    launch.set("CLAUDE_CONFIG_DIR", workspace.home().join(DIRECTORY));
    launch.set("CLAUDE_SECURESTORAGE_CONFIG_DIR", workspace.login());
    launch.set("CLAUDE_CODE_TMPDIR", stage.plan.confinement.mechanism.tmp_as_seen(workspace));
    Ok((launch, Box::new(dialogue::Stream::default())))
}

fn tools(plan: &Plan) -> String {
    let role = plan.role.as_ref();
    let mut tools: Vec<_> =
        TOOLS.split(',').filter(|tool| role.is_none_or(|it| it.allows_tool(tool))).collect();
    tools.extend(role.filter(|it| it.searches_web).map(|_| "WebSearch"));
    // Without it, the CLI would rewrite the parent's earlier searches and lose the prefix.
    tools.extend(plan.heritage.prefix_kept.map(|_| "ToolSearch"));
    tools.join(",")
}

fn server(link: &McpLink) -> Value {
    match link {
        McpLink::Local { program, arguments } => {
            json!({ "command": program, "args": arguments, "alwaysLoad": true })
        }
        McpLink::Channel { program, arguments } => {
            let timeout = super::CHANNEL_PATIENCE.as_secs() * 1000;
            json!({ "command": program, "args": arguments, "alwaysLoad": true, "timeout": timeout })
        }
        McpLink::Remote { url, kind, headers } => {
            json!({ "type": kind, "url": url, "headers": headers, "alwaysLoad": true })
        }
    }
}
