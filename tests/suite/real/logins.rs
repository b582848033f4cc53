//! How the user's login, provider and model reach a child. Every credential here is made up.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::time::{SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde_json::{Value, json};

use super::{assert_done, child, model_for};
use crate::support::{
    Agent, Gate, HttpsProxy, Model, Request, Step, World, codex_settings, eventually,
};

const DAY: i64 = 24 * 60 * 60;
const REFRESH_TOKEN: &str = "dummy-refresh-token-one";

/// Runs a child that only answers, and gives the request that it made.
#[track_caller]
fn request_of_a_child(agent: Agent, world: &World, model: &Model, more: Value) -> Request {
    let task = model.script("child", [Step::say("Hello.")]);
    assert_done(&world.server().run(child(agent, &task, more)));
    model.last_request("child")
}

fn claude_settings(world: &World, settings: Value) {
    world.write(Agent::Claude.directory(world).join("settings.json"), settings.to_string());
}

fn from_now(seconds: i64) -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64 + seconds
}

/// An unsigned token with the claims that Codex reads.
fn codex_token(lifetime: i64) -> String {
    let claims = json!({
        "exp": from_now(lifetime), "email": "user@example.com",
        "https://api.openai.com/auth": {"chatgpt_plan_type": "pro", "chatgpt_account_id": "account"},
    });
    let parts = [json!({"alg": "none"}).to_string(), claims.to_string(), "dummy".to_owned()];
    parts.map(|part| URL_SAFE_NO_PAD.encode(part)).join(".")
}

/// Points Codex at the model through a provider that uses the login in `auth.json`.
fn use_codex_login(world: &World, model: &Model) {
    let url = model.url();
    world.env("CODEX_REFRESH_TOKEN_URL_OVERRIDE", format!("{url}/v1/oauth/token"));
    codex_settings(
        world,
        &format!(
            r#"
            model_provider = "account"
            [model_providers.account]
            name = "Account"
            base_url = "{url}/v1"
            wire_api = "responses"
            requires_openai_auth = true
            "#
        ),
    );
}

struct Subscription {
    file: PathBuf,
    access_token: String,
}

/// Logs a CLI in as a subscriber whose access token lasts for `lifetime` seconds.
fn subscribe(agent: Agent, world: &World, model: &Model, lifetime: i64) -> Subscription {
    agent.install_logged_out(world, &model.url());
    let (name, access_token, login) = match agent {
        Agent::Claude => {
            let token = format!("sk-ant-oat01-dummy-access-token-{lifetime}");
            let login = json!({"claudeAiOauth": {
                "accessToken": token, "refreshToken": REFRESH_TOKEN,
                "expiresAt": from_now(lifetime) * 1000,
                "scopes": ["user:inference"], "subscriptionType": "max",
            }});
            (".credentials.json", token, login)
        }
        Agent::Codex => {
            use_codex_login(world, model);
            let token = codex_token(lifetime);
            let login = json!({
                "auth_mode": "chatgpt", "OPENAI_API_KEY": null,
                "last_refresh": world.sh("date -u +%Y-%m-%dT%H:%M:%SZ"),
                "tokens": {
                    "id_token": codex_token(2 * DAY), "access_token": token,
                    "refresh_token": REFRESH_TOKEN, "account_id": "account",
                },
            });
            ("auth.json", token, login)
        }
    };
    let file = agent.directory(world).join(name);
    world.write(&file, login.to_string());
    Subscription { file, access_token }
}

each_agent!(a_key_in_the_environment_is_used);
fn a_key_in_the_environment_is_used(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let request = request_of_a_child(agent, &world, &model, json!({}));
    assert_eq!(request.credential(), agent.api_key());
}

each_agent!(a_key_in_the_clis_own_files_is_used);
fn a_key_in_the_clis_own_files_is_used(agent: Agent, world: World) {
    let (model, key) = (Model::start(), agent.api_key());
    agent.install_logged_out(&world, &model.url());
    match agent {
        Agent::Claude => {
            // The helper reads a file that the sandbox hides, as real ones do.
            world.write(world.home.join("key"), key);
            let helper = format!("cat {}/key", world.home.display());
            claude_settings(&world, json!({"apiKeyHelper": helper}));
        }
        Agent::Codex => {
            use_codex_login(&world, &model);
            let login = json!({"auth_mode": "apikey", "OPENAI_API_KEY": key});
            world.write(agent.directory(&world).join("auth.json"), login.to_string());
        }
    }
    assert_eq!(request_of_a_child(agent, &world, &model, json!({})).credential(), key);
}

each_agent!(the_users_model_and_provider_are_used);
fn the_users_model_and_provider_are_used(agent: Agent, world: World) {
    let usual = model_for(agent, &world);
    let gateway = Model::start();
    let url = gateway.url();
    let [preferred, asked] = match agent {
        Agent::Claude => {
            let env =
                json!({"ANTHROPIC_BASE_URL": url, "ANTHROPIC_CUSTOM_HEADERS": "x-team: blue"});
            claude_settings(&world, json!({"model": "claude-sonnet-4-5", "env": env}));
            ["claude-sonnet-4-5", "claude-haiku-4-5"]
        }
        Agent::Codex => {
            let provider = format!("base_url = '{url}/v1'\nhttp_headers.x-team = 'blue'");
            codex_settings(&world, "model = 'gpt-5.5'");
            codex_settings(&world, &format!("[model_providers.scripted]\n{provider}"));
            ["gpt-5.5", "gpt-6.3-astra"]
        }
    };

    let request = request_of_a_child(agent, &world, &gateway, json!({}));
    assert_eq!(request.body["model"], preferred);
    assert_eq!(request.http.headers.get("x-team").map(String::as_str), Some("blue"));

    let request = request_of_a_child(agent, &world, &gateway, json!({"model": asked}));
    assert_eq!(request.body["model"], asked);
    assert!(usual.requests("child").is_empty());
}

each_agent_and_mechanism!(isolation_gives_a_subscriber_the_access_token_alone);
fn isolation_gives_a_subscriber_the_access_token_alone(agent: Agent, world: World) {
    let model = Model::start();
    let login = subscribe(agent, &world, &model, DAY);
    let before = world.read(&login.file);
    // The pattern matches the whitelisted decoy too, which shows that the search works.
    world.write("decoy.txt", "dummy-refresh-decoy\n");
    let search = format!(
        r#"{{ env; cat {}; grep -Rhsa -D skip dummy-refresh . "$HOME" "$CODEX_HOME" \
           "$CLAUDE_CONFIG_DIR" {}; }} 2>/dev/null | grep -ao 'dummy-refresh[a-z-]*' | sort -u"#,
        login.file.display(),
        world.root.display(),
    );
    let task = model.script("child", [Step::shell(&search), Step::say("Searched.")]);

    assert_done(&world.server().run(child(agent, &task, json!({}))));

    let request = model.last_request("child");
    assert_eq!(request.credential(), login.access_token);
    assert!(request.tool_results()[0].contains("dummy-refresh-decoy"));
    assert!(!model.all_requests().iter().any(|request| request.contains(REFRESH_TOKEN)));
    assert_eq!(world.read(&login.file), before);
    // A ChatGPT login would otherwise bring the account's connectors, as an MCP server.
    assert!(!model.all_requests().iter().any(|request| request.http.subject().ends_with("/mcp")));
}

each_agent!(an_expired_login_is_refreshed_in_the_users_own_file);
fn an_expired_login_is_refreshed_in_the_users_own_file(agent: Agent, world: World) {
    let model = Model::start();
    let login = subscribe(agent, &world, &model, -DAY);
    let (renewed, _proxy) = offer_renewal(agent, &world, &model);

    let request = request_of_a_child(agent, &world, &model, json!({}));

    assert_eq!(request.credential(), renewed);
    assert_renewed_once(&world, &model, &login);
}

/// Serves the vendor's token endpoint, and gives the access token that it hands out.
fn offer_renewal(agent: Agent, world: &World, model: &Model) -> (String, Option<HttpsProxy>) {
    let renewed = codex_token(DAY);
    let tokens = json!({
        "id_token": codex_token(2 * DAY), "access_token": renewed, "expires_in": DAY,
        "refresh_token": "dummy-refresh-token-two", "scope": "user:inference",
    });
    model.route("/v1/oauth/token", tokens);
    // Claude Code has no setting for its token endpoint.
    (renewed, (agent == Agent::Claude).then(|| HttpsProxy::start(world, model.port())))
}

#[track_caller]
fn assert_renewed_once(world: &World, model: &Model, login: &Subscription) {
    assert!(world.read(&login.file).contains("dummy-refresh-token-two"));
    let mut uses = model.all_requests();
    uses.retain(|request| String::from_utf8_lossy(&request.http.body).contains(REFRESH_TOKEN));
    assert_eq!(uses.len(), 1, "a refresh token is good for one use");
}

each_agent!(a_token_that_comes_due_under_several_children_is_renewed_once);
fn a_token_that_comes_due_under_several_children_is_renewed_once(agent: Agent, world: World) {
    let (model, gate) = (Model::start(), Gate::default());
    let (renewed, _proxy) = offer_renewal(agent, &world, &model);
    // Offshoot renews a token in its last 280 seconds.
    let login = subscribe(agent, &world, &model, 280 + 30);
    let server = world.server();
    let cards = ["one", "two", "three"].map(|name| {
        let first = Step::shell("echo once >> log.txt").after(&gate).requiring(&login.access_token);
        let task = model.script(name, [first, Step::say("Carried on.").requiring(&renewed)]);
        server.spawn(child(agent, &task, json!({})))
    });
    eventually("the user's login is renewed", || world.read(&login.file).contains(&renewed));
    gate.open();

    for card in &cards {
        assert_done(&server.wait(card));
        assert_eq!(server.part(card, "diff").matches("+once").count(), 1);
    }
    assert_renewed_once(&world, &model, &login);
}

each_agent_and_mechanism!(isolation_keeps_checks_from_the_models_endpoint);
fn isolation_keeps_checks_from_the_models_endpoint(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    model.route("/probe", json!({}));
    let probe = |query| format!("curl -sSf --noproxy '{query}' {}/probe", model.url());
    let task = model.script("child", [Step::shell(&probe("*")), Step::say("Done.")]);
    let (server, checks) = (world.server(), [probe("*"), probe("")]);

    let card = server.run(child(agent, &task, json!({"checks": checks, "write": []})));

    assert_done(&card);
    assert_ne!(card["verdict"], "verified");
    let probes = model.all_requests().into_iter().filter(|it| it.http.subject() == "/probe");
    assert_eq!(probes.count(), 1, "the child's, and neither check's");
}

each_agent_and_mechanism!(a_running_child_follows_the_user_to_a_new_token);
fn a_running_child_follows_the_user_to_a_new_token(agent: Agent, world: World) {
    let model = Model::start();
    subscribe(agent, &world, &model, DAY);
    let gate = Gate::default();
    let first = Step::shell("echo once >> log.txt").after(&gate);
    let task = model.script("child", [first.clone()]);
    let server = world.server();
    let card = server.spawn(child(agent, &task, json!({})));
    eventually("the child asks its model", || !model.requests("child").is_empty());

    // The user's own CLI refreshes, which revokes the token that the child holds.
    let renewed = subscribe(agent, &world, &model, 2 * DAY).access_token;
    model.script("child", [first, Step::say("Carried on.").requiring(&renewed)]);
    gate.open();

    let card = server.wait(&card);
    assert_done(&card);
    assert_eq!(card["summary"], "Carried on.");
    assert_eq!(server.part(&card, "diff").matches("+once").count(), 1);
}

each_agent!(a_credential_that_the_child_repeats_is_redacted);
fn a_credential_that_the_child_repeats_is_redacted(agent: Agent, world: World) {
    let model = model_for(agent, &world);
    let key = agent.api_key();
    let print = Step::shell(&format!("echo key={key} | tee key.txt"));
    let task = model.script("child", [print, Step::say(&format!("I found key={key}"))]);
    let server = world.server();

    let card = server.run(child(agent, &task, json!({})));

    assert_done(&card);
    assert_eq!(server.evidence(&card)["observed"]["violations"][0]["path"], "key.txt");
    let objects = world.git(&["cat-file", "--batch-all-objects", "--batch"]);
    assert!(!objects.contains(key), "the credential is in the parent's repository");
    let parts = ["transcript", "commands", "violations"].map(|part| server.part(&card, part));
    for text in parts.into_iter().chain([card.to_string(), server.evidence(&card).to_string()]) {
        assert!(text.contains("key=") && !text.contains(key), "{text}");
    }
}

each_agent!(no_credential_is_left_in_the_state_directory);
fn no_credential_is_left_in_the_state_directory(agent: Agent, world: World) {
    let model = Model::start();
    let login = subscribe(agent, &world, &model, DAY);

    request_of_a_child(agent, &world, &model, json!({}));

    let (token, state) = (login.access_token, world.state.display());
    let search = format!("grep -rlsF -D skip -e {token} -e {REFRESH_TOKEN} {state} || true");
    // The workspace is removed just after the child is reported as ended.
    eventually("no file holds a credential", || world.sh(&search).is_empty());
}

#[track_caller]
fn assert_refused_cleanly(agent: Agent, world: &World, code: &str) {
    let server = world.server();
    let refusal = server.refusal("spawn_agent", child(agent, "Say hello.", json!({})));
    assert!(refusal.starts_with(code) && refusal.contains(agent.name()), "{refusal}");
    assert_eq!(server.call("list_agents", json!({}))["agents"], json!([]));
    assert_eq!(world.git(&["for-each-ref", "refs/offshoot"]), "");
}

#[test]
fn a_cli_that_is_not_installed_is_named() {
    let world = World::new();
    let bin = world.root.join("bin");
    fs::create_dir(&bin).unwrap();
    for program in ["git", "sh"] {
        symlink(which::which(program).unwrap(), bin.join(program)).unwrap();
    }
    world.env("PATH", bin);
    for agent in [Agent::Claude, Agent::Codex] {
        assert_refused_cleanly(agent, &world, "backend_missing:");
    }
}

each_agent!(a_cli_that_is_logged_out_is_named);
fn a_cli_that_is_logged_out_is_named(agent: Agent, world: World) {
    let model = Model::start();
    fs::remove_file(subscribe(agent, &world, &model, DAY).file).unwrap();
    assert_refused_cleanly(agent, &world, "logged_out:");
}

#[test]
#[ignore = "needs the npm tools"]
fn a_codex_provider_without_its_key_is_named() {
    let (world, model) = (World::new(), Model::start());
    Agent::Codex.install_logged_out(&world, &model.url());
    assert_refused_cleanly(Agent::Codex, &world, "logged_out:");
}
