//! The user's Claude Code login, provider and model, and nothing else of their settings.

use std::collections::BTreeMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use crate::backend::{Login, string};
use crate::host;
use crate::os::{self, files, process};
use crate::refusal::{Code, Refusal};
use crate::settings::read_json;
use crate::store::Home;

pub const KEY_FILE: &str = "key";

const SETTINGS: &str = "model effortLevel alwaysThinkingEnabled modelOverrides fallbackModel";
const VARIABLE_PREFIXES: &str = "ANTHROPIC_ CLAUDE_CODE_USE_ CLAUDE_CODE_SKIP_ CLAUDE_CODE_MAX_ \
    CLAUDE_CODE_OAUTH_TOKEN CLAUDE_CODE_EFFORT_LEVEL CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS \
    MAX_THINKING_TOKENS API_TIMEOUT_MS DISABLE_PROMPT_CACHING";
const KEYS: &str = "ANTHROPIC_API_KEY ANTHROPIC_AUTH_TOKEN CLAUDE_CODE_OAUTH_TOKEN";

/// Claude Code refreshes a token in its last five minutes.
const RENEWAL_MARGIN: u64 = 280;
const HELPER_LIFETIME: u64 = 300;

pub struct Account {
    settings: Value,
    variables: BTreeMap<String, String>,
    credential: Credential,
}

enum Credential {
    InEnvironment,
    Helper(String),
    StoredKey(String),
    Subscription,
}

impl Account {
    pub fn load() -> Result<Self> {
        let settings = read_json(&host::claude::directory().join("settings.json"))?;
        let inherited = std::env::vars_os().filter_map(|(name, value)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        });
        let stated = settings["env"].as_object().into_iter().flatten().map(|(name, value)| {
            (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        });
        let mut variables: BTreeMap<_, _> = inherited.chain(stated).collect();
        variables.retain(|_, value| !value.is_empty());
        let mut account = Self { settings, variables, credential: Credential::InEnvironment };
        let in_cloud = ["BEDROCK", "VERTEX", "FOUNDRY"].iter().any(|cloud| account.uses(cloud));
        if in_cloud || KEYS.split(' ').any(|name| account.variables.contains_key(name)) {
            return Ok(account);
        }
        account.credential = if let Some(helper) = account.settings["apiKeyHelper"].as_str() {
            Credential::Helper(helper.into())
        } else if subscription()?["accessToken"].is_string() {
            Credential::Subscription
        } else if let Some(key) = read_json(&host::claude::state_file())?["primaryApiKey"].as_str()
        {
            Credential::StoredKey(key.into())
        } else {
            bail!(Refusal::new(
                Code::LoggedOut,
                "`backend` is claude, but Claude Code is not logged in",
                "Run `claude auth login`, or pass ANTHROPIC_API_KEY to the server (in Codex, \
                 through `env_vars`), then repeat the call",
            ));
        };
        Ok(account)
    }

    fn uses(&self, cloud: &str) -> bool {
        let switch = self.variables.get(&format!("CLAUDE_CODE_USE_{cloud}"));
        switch.is_some_and(|value| !matches!(value.as_str(), "0" | "false"))
    }

    pub fn share(&self, home: &Home) -> Result<Login> {
        let mut login = Login::default();
        // Claude Code's own ten retries take minutes, even for a limit that lasts hours.
        login.pass("CLAUDE_CODE_MAX_RETRIES", "5");
        self.pass_matching(VARIABLE_PREFIXES, &mut login);
        let chosen = SETTINGS
            .split(' ')
            .filter_map(|key| Some((key.into(), self.settings.get(key)?.clone())));
        login.settings.extend(chosen);
        self.share_provider(&mut login);
        match &self.credential {
            Credential::InEnvironment => {}
            Credential::StoredKey(key) => login.pass("ANTHROPIC_API_KEY", key),
            Credential::Helper(helper) => {
                let mut command = Command::new("/bin/sh");
                command.args(["-c", helper]).envs(&self.variables).current_dir(files::user_home());
                let key = run(&mut command)?.trim().to_owned();
                login.files.insert(KEY_FILE, key.clone());
                login.secrets.push(key);
                login.renew_at = Some(os::now() + HELPER_LIFETIME);
            }
            Credential::Subscription => share_subscription(home, &mut login)?,
        }
        Ok(login)
    }

    fn pass_matching(&self, prefixes: &str, login: &mut Login) {
        for (name, value) in &self.variables {
            if prefixes.split(' ').any(|prefix| name.starts_with(prefix)) {
                login.pass(name, value);
            }
        }
    }

    fn share_provider(&self, login: &mut Login) {
        let get = |name: &str, usual: &str| {
            self.variables.get(name).map_or(usual.to_owned(), String::clone)
        };
        if self.uses("BEDROCK") {
            self.pass_matching("AWS_", login);
            // A profile's files hold other profiles too, so only its present keys are passed.
            let mut export = Command::new("aws");
            export.args(["configure", "export-credentials", "--format", "env-no-export"]);
            for line in run(export.envs(&self.variables)).unwrap_or_default().lines() {
                line.split_once('=').into_iter().for_each(|(name, value)| login.pass(name, value));
                login.environment.remove("AWS_PROFILE");
            }
            let region = get("AWS_REGION", "us-east-1");
            login.reach(&format!("https://bedrock.{region}.amazonaws.com"));
            login.reach(&get(
                "ANTHROPIC_BEDROCK_BASE_URL",
                &format!("https://bedrock-runtime.{region}.amazonaws.com"),
            ));
        } else if self.uses("VERTEX") {
            self.pass_matching(
                "CLOUD_ML_REGION VERTEX_REGION_ GOOGLE_CLOUD_PROJECT GCLOUD_PROJECT",
                login,
            );
            let usual =
                files::user_home().join(".config/gcloud/application_default_credentials.json");
            let file = get("GOOGLE_APPLICATION_CREDENTIALS", &usual.to_string_lossy());
            let stored = read_json(file.as_ref()).unwrap_or_default();
            login.secrets.extend(
                ["private_key", "refresh_token", "client_secret"].map(|key| string(&stored[key])),
            );
            login.pass("GOOGLE_APPLICATION_CREDENTIALS", &file);
            login.readable.push(file.into());
            let regional =
                format!("https://{}-aiplatform.googleapis.com", get("CLOUD_ML_REGION", "us-east5"));
            login.reach(&get("ANTHROPIC_VERTEX_BASE_URL", &regional));
            login.reach("https://aiplatform.googleapis.com");
            login.reach("https://oauth2.googleapis.com");
        } else if self.uses("FOUNDRY") {
            let usual =
                format!("https://{}.services.ai.azure.com", get("ANTHROPIC_FOUNDRY_RESOURCE", ""));
            login.reach(&get("ANTHROPIC_FOUNDRY_BASE_URL", &usual));
        } else {
            login.reach(&get("ANTHROPIC_BASE_URL", "https://api.anthropic.com"));
        }
    }
}

fn run(command: &mut Command) -> std::io::Result<String> {
    process::converse(command, "", |_| false, Duration::from_secs(30))
}

fn subscription() -> Result<Value> {
    let directory = os::variable("CLAUDE_SECURESTORAGE_CONFIG_DIR")
        .map_or_else(host::claude::directory, Into::into);
    let mut stored = read_json(&directory.join(".credentials.json"))?;
    if cfg!(target_os = "macos") && stored.is_null() {
        let mut keychain = Command::new("/usr/bin/security");
        keychain.args(["find-generic-password", "-w", "-s", "Claude Code-credentials"]);
        stored = serde_json::from_str(&run(&mut keychain)?).unwrap_or_default();
    }
    Ok(stored["claudeAiOauth"].clone())
}

fn share_subscription(home: &Home, login: &mut Login) -> Result<()> {
    let due = |token: &Value| {
        token["expiresAt"].as_u64().map(|at| (at / 1000).saturating_sub(RENEWAL_MARGIN))
    };
    let is_due = |token: &Value| due(token).is_some_and(|at| at <= os::now());
    let mut token = subscription()?;
    if is_due(&token) {
        let _turn = files::lock(&home.lock("claude login"))?;
        if is_due(&subscription()?) {
            // This command needs a valid token and no model, so the CLI refreshes and exits.
            let mut refresh = Command::new("claude");
            refresh.args(["-p", "--safe-mode", "--no-session-persistence", "/usage"]);
            run(refresh.current_dir(home.scratch()))?;
        }
        token = subscription()?;
    }
    let fields = ["accessToken", "expiresAt", "scopes", "subscriptionType", "rateLimitTier"];
    let shared: Value =
        fields.into_iter().filter_map(|key| Some((key, token.get(key)?.clone()))).collect();
    login.files.insert(".credentials.json", json!({ "claudeAiOauth": shared }).to_string());
    login.secrets.push(string(&token["accessToken"]));
    login.renew_at = due(&token);
    Ok(())
}
