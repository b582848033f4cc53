//! The user's Codex login, provider and model, and nothing else of their settings.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Map, Value, json};

use crate::backend::{Login, string};
use crate::host;
use crate::os::{self, files, process};
use crate::refusal::{Code, Refusal};
use crate::settings::{read_json, read_toml};
use crate::store::Home;

pub const AUTH_FILE: &str = "auth.json";

const SETTINGS: &str = "model model_provider model_reasoning_effort model_reasoning_summary \
    model_verbosity model_context_window model_auto_compact_token_limit model_catalog_json \
    service_tier openai_base_url chatgpt_base_url";
const RENEWAL_MARGIN: u64 = 280;

pub struct Account {
    config: Value,
    credential: Credential,
}

enum Credential {
    /// The provider's own settings say how to log in, if it needs that.
    OfProvider,
    Key(String),
    Subscription,
}

fn logged_out(problem: &str, remedy: &str) -> Refusal {
    Refusal::new(
        Code::LoggedOut,
        format!("`backend` is codex, but {problem}"),
        format!("{remedy}, then repeat the call"),
    )
}

impl Account {
    pub fn load() -> Result<Self> {
        let mut config: Value = read_toml(&host::codex::directory().join("config.toml"))?;
        let profile = config["profiles"][string(&config["profile"])].clone();
        for (key, value) in profile.as_object().into_iter().flatten() {
            config[key] = value.clone();
        }
        let mut account = Self { config, credential: Credential::OfProvider };
        let provider = account.provider();
        if let Some(name) = provider["env_key"].as_str() {
            if os::variable(name).is_none() {
                let problem =
                    format!("its provider's key, {name}, is not in the server's environment");
                bail!(logged_out(&problem, "Pass it to the server (in Codex, through `env_vars`)"));
            }
        } else if account.provider_name() == "openai" || provider["requires_openai_auth"] == true {
            let stored = stored()?;
            let subscribed =
                stored["tokens"]["access_token"].is_string() && stored["auth_mode"] != "apikey";
            let key = stored["OPENAI_API_KEY"].as_str().map(str::to_owned);
            account.credential = match (os::variable("CODEX_API_KEY"), key) {
                (None, _) if subscribed => Credential::Subscription,
                (Some(key), _) | (_, Some(key)) => Credential::Key(key),
                _ => bail!(logged_out(
                    "Codex is not logged in, or keeps its login in a keyring",
                    "Run `codex login` with `cli_auth_credentials_store = \"file\"`, the default",
                )),
            };
        }
        Ok(account)
    }

    fn provider_name(&self) -> &str {
        self.config["model_provider"].as_str().unwrap_or("openai")
    }

    fn provider(&self) -> &Value {
        &self.config["model_providers"][self.provider_name()]
    }

    pub fn share(&self, home: &Home) -> Result<Login> {
        let mut login = Login::default();
        let chosen =
            SETTINGS.split(' ').filter_map(|key| Some((key.into(), self.config.get(key)?.clone())));
        login.settings.extend(chosen);
        login.readable.extend(self.config["model_catalog_json"].as_str().map(Into::into));
        let provider = self.provider();
        if provider.is_object() {
            login
                .settings
                .insert("model_providers".into(), json!({ self.provider_name(): provider }));
            let values =
                |key: &str| provider[key].as_object().into_iter().flat_map(Map::values).map(string);
            for name in values("env_http_headers").chain([string(&provider["env_key"])]) {
                let value =
                    Some(&name).filter(|name| !name.is_empty()).and_then(|name| os::variable(name));
                value.into_iter().for_each(|value| login.pass_secret(&name, &value));
            }
            login.secrets.extend(
                values("http_headers").chain([string(&provider["experimental_bearer_token"])]),
            );
        }
        let usual = match (self.provider_name(), &self.credential) {
            ("ollama", _) => "http://localhost:11434",
            ("lmstudio", _) => "http://localhost:1234",
            (_, Credential::Subscription) => "https://chatgpt.com",
            _ => "https://api.openai.com",
        };
        login.reach(
            provider["base_url"]
                .as_str()
                .or(self.config["openai_base_url"].as_str())
                .unwrap_or(usual),
        );
        match &self.credential {
            Credential::OfProvider => {}
            Credential::Key(key) => {
                login.files.insert(
                    AUTH_FILE,
                    json!({ "auth_mode": "apikey", "OPENAI_API_KEY": key }).to_string(),
                );
                login.secrets.push(key.clone());
            }
            Credential::Subscription => {
                login.reach(
                    self.config["chatgpt_base_url"].as_str().unwrap_or("https://chatgpt.com"),
                );
                share_subscription(home, &mut login)?;
            }
        }
        Ok(login)
    }
}

fn stored() -> Result<Value> {
    read_json(&host::codex::directory().join(AUTH_FILE))
}

/// When the access token should be renewed, from the expiry that it carries.
fn due(stored: &Value) -> Option<u64> {
    let claims = stored["tokens"]["access_token"].as_str()?.split('.').nth(1)?;
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?;
    Some(claims["exp"].as_u64()?.saturating_sub(RENEWAL_MARGIN))
}

fn share_subscription(home: &Home, login: &mut Login) -> Result<()> {
    let is_due = || Ok::<_, anyhow::Error>(due(&stored()?).is_some_and(|at| at <= os::now()));
    if is_due()? {
        let _turn = files::lock(&home.lock("codex login"))?;
        if is_due()? {
            let read = json!({ "id": "refresh", "method": "account/read", "params": { "refreshToken": true } });
            let input = format!(
                "{}\n{}\n{read}\n",
                super::dialogue::hello(),
                json!({ "method": "initialized" })
            );
            let mut refresh = Command::new("codex");
            refresh
                .arg("app-server")
                .env("CODEX_HOME", host::codex::directory())
                .current_dir(home.scratch());
            process::converse(
                &mut refresh,
                &input,
                |it| it.contains("\"id\":\"refresh\""),
                Duration::from_secs(30),
            )?;
        }
    }
    let stored = stored()?;
    let token = |name: &str| string(&stored["tokens"][name]);
    // In this mode Codex leaves refreshing to whoever supplied the tokens.
    let shared = json!({
        "auth_mode": "chatgptAuthTokens",
        "last_refresh": stored["last_refresh"],
        "tokens": {
            "id_token": token("id_token"),
            "access_token": token("access_token"),
            "refresh_token": "",
            "account_id": stored["tokens"]["account_id"],
        },
    });
    login.files.insert(AUTH_FILE, shared.to_string());
    login.secrets.extend([token("id_token"), token("access_token")]);
    login.renew_at = due(&stored);
    Ok(())
}
