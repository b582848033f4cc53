//! Claude Code as a child, in its stream-JSON mode.

mod account;
mod dialogue;

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

pub use account::Account;

use super::{Dialogue, Stage};
use crate::os::files;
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
    option("tools", &TOOLS);
    option("allowedTools", &TOOLS);
    if let Some(model) = &plan.model {
        option("model", model);
    }
    if let Some(turns) = plan.budget.turns {
        option("max-turns", &turns.saturating_sub(stage.spent.turns));
    }
    if let Some(usd) = plan.budget.usd {
        option("max-budget-usd", &(usd - stage.spent.usd.unwrap_or(0.0)));
    }
    if let Some(session) = stage.session {
        option("resume", &workspace.home().join(&session.path).display());
        // A fork reads a file from any directory.
        launch.arguments.push("--fork-session".into());
    }

    SWITCHES.split(' ').for_each(|name| launch.set(name, "1"));
    launch.set("CLAUDE_CONFIG_DIR", workspace.home().join(DIRECTORY));
    launch.set("CLAUDE_SECURESTORAGE_CONFIG_DIR", workspace.login());
    launch.set("CLAUDE_CODE_TMPDIR", stage.plan.confinement.mechanism.tmp_as_seen(workspace));
    Ok((launch, Box::new(dialogue::Stream::default())))
}
