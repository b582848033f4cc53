//! The real Claude Code and Codex, set up in a world as a user would have them.

use std::path::PathBuf;
use std::process::Command;

use serde_json::json;

use super::model::Model;
use super::programs::{self, finish};
use super::world::World;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Agent {
    Claude,
    Codex,
}

impl Agent {
    /// The name of both the program and the backend.
    pub fn name(self) -> &'static str {
        match self {
            Self::Claude => "claude",
            Self::Codex => "codex",
        }
    }

    /// The dummy key that `install` logs in with.
    pub fn api_key(self) -> &'static str {
        match self {
            Self::Claude => "sk-ant-api03-dummy-key-for-the-scripted-model",
            Self::Codex => "sk-dummy-codex-key-for-the-scripted-model",
        }
    }

    /// The variable that holds the key.
    pub fn key_variable(self) -> &'static str {
        match self {
            Self::Claude => "ANTHROPIC_API_KEY",
            Self::Codex => "SCRIPTED_API_KEY",
        }
    }

    /// The user's `~/.claude` or `~/.codex`.
    pub fn directory(self, world: &World) -> PathBuf {
        world.home.join(format!(".{}", self.name()))
    }

    /// Puts the CLI on PATH, pointed at the model and logged in with a key.
    pub fn install(self, world: &World, model: &Model) {
        self.install_logged_out(world, &model.url());
        world.env(self.key_variable(), self.api_key());
    }

    /// Puts the CLI on PATH, pointed at a model server, with no login.
    pub fn install_logged_out(self, world: &World, url: &str) {
        world.env("PATH", programs::path_with_tools());
        match self {
            Self::Claude => {
                world.env("ANTHROPIC_BASE_URL", url);
                world.env("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1");
            }
            Self::Codex => codex_settings(
                world,
                &format!(
                    r#"
                    model_provider = "scripted"
                    chatgpt_base_url = "{url}/backend-api"
                    check_for_update_on_startup = false
                    analytics.enabled = false
                    features.plugins = false
                    [model_providers.scripted]
                    name = "Scripted"
                    base_url = "{url}/v1"
                    wire_api = "responses"
                    env_key = "{}"
                    "#,
                    self.key_variable()
                ),
            ),
        }
    }

    pub fn command(self, world: &World) -> Command {
        world.program(programs::tools().join(self.name()))
    }

    /// Registers `offshoot serve` with the CLI's own command.
    pub fn register(self, world: &World) {
        let mut add = self.command(world);
        add.args(["mcp", "add", "offshoot"]);
        if self == Self::Claude {
            add.args(["--scope", "user"]);
        }
        finish(add.arg("--").arg(programs::offshoot()).arg("serve")).success();
        if self == Self::Codex {
            // Codex gives a server only the variables that are named.
            let forwarded = json!([
                "OFFSHOOT_HOME",
                "GIT_CONFIG_NOSYSTEM",
                "ANTHROPIC_BASE_URL",
                "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
                Self::Claude.key_variable(),
                Self::Codex.key_variable(),
            ]);
            codex_settings(world, &format!("{CODEX_SERVER}env_vars = {forwarded}"));
        }
    }

    /// Registers a running HTTP server. `transport` is `http` or `sse`.
    pub fn register_url(self, world: &World, transport: &str, url: &str, token: &str) {
        let mut add = self.command(world);
        add.args(["mcp", "add", "offshoot"]);
        match self {
            Self::Claude => {
                add.args([url, "--scope", "user", "--transport", transport, "--header"]);
                finish(add.arg(format!("Authorization: Bearer {token}"))).success();
            }
            Self::Codex => {
                world.env("SERVER_TOKEN", token);
                add.args(["--url", url, "--bearer-token-env-var", "SERVER_TOKEN"]);
                finish(&mut add).success();
                codex_settings(world, CODEX_SERVER);
            }
        }
    }

    /// Runs one headless conversation in the repository, and gives its final message.
    #[track_caller]
    pub fn converse(self, world: &World, prompt: &str) -> String {
        let mut command = self.command(world);
        match self {
            Self::Claude => command
                .env("ENABLE_TOOL_SEARCH", "false")
                .args(["--allowedTools", "mcp__offshoot,Bash,EnterWorktree"])
                .args(["--permission-mode", "acceptEdits", "-p"]),
            Self::Codex => command.args(["exec", "--sandbox", "workspace-write"]),
        };
        finish(command.arg(prompt)).success().trim().to_owned()
    }
}

/// Makes Codex wait for the server, show its tools up front, and call them without asking.
const CODEX_SERVER: &str = r#"
[mcp_servers.offshoot]
required = true
omit_tools_from = ["deferred", "code_mode"]
default_tools_approval_mode = "approve"
"#;

/// Adds to the user's Codex settings.
pub fn codex_settings(world: &World, toml: &str) {
    world.merge_toml(&Agent::Codex.directory(world).join("config.toml"), toml);
}
