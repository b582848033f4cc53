//! Offshoot's main job, as an MCP client of the real server: spawn a child on a small repository,
//! wait for it, read the evidence and merge.
//!
//!     cargo run --example quickstart                        # a script; needs no account
//!     cargo run --example quickstart -- --backend claude    # or codex, under your own login

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;
use rmcp::model::CallToolRequestParams;
use rmcp::transport::TokioChildProcess;
use rmcp::{Peer, RoleClient, ServiceExt};
use serde_json::{Value, json};
use tokio::process::Command;

const REPOSITORY: &str = r#"
    git init -q
    echo 'add() { echo $(($1 - $2)); }' > math.sh
    echo '. ./math.sh; test "$(add 2 3)" = 5 && echo "2 + 3 = 5"' > test.sh
    echo 'The child is not given this file.' > private.txt
"#;

const SCRIPT: &str = "sed 's/ - / + /' math.sh > \"$TMPDIR/fixed\" && cp \"$TMPDIR/fixed\" math.sh
echo \"Fixed add(). I could see: $(ls)\"";

#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "shell", value_parser = ["shell", "claude", "codex"])]
    backend: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let backend = Options::parse().backend;
    let (repo, state) = (tempfile::tempdir()?, tempfile::tempdir()?);
    ensure!(
        Command::new("sh").args(["-ec", REPOSITORY]).current_dir(&repo).status().await?.success()
    );
    let client = ().serve(TokioChildProcess::new(server(repo.path(), state.path()).await?)?).await?;

    let task = if backend == "shell" { SCRIPT } else { "add() in math.sh is wrong. Fix it." };
    let inputs = json!({"files": ["math.sh"]});
    let spawn = json!({"task": task, "fork": "fresh", "inputs": inputs, "checks": ["sh test.sh"], "backend": backend});
    let id = call(&client, "spawn_agent", spawn).await?["id"].clone();
    println!("Spawned {backend} child {id} with math.sh alone.");
    while call(&client, "await_agent", json!({"ids": [id]})).await?["timed_out"] == true {}

    let evidence = call(&client, "collect_evidence", json!({"id": id})).await?;
    print(&evidence);
    let diff = call(&client, "collect_evidence", json!({"id": id, "part": "diff"})).await?;
    println!("\n{}", text(&diff["text"]));
    ensure!(
        evidence["verdict"] == "verified",
        "{} {}",
        text(&evidence["cause"]),
        text(&evidence["detail"])
    );

    call(&client, "merge_agent", json!({"ids": [id]})).await?;
    print!("Merged. math.sh is now: {}", std::fs::read_to_string(repo.path().join("math.sh"))?);
    client.cancel().await?;
    Ok(())
}

/// Builds `offshoot`, which Cargo does not do for an example, and returns the command to serve.
async fn server(repo: &Path, state: &Path) -> Result<Command> {
    let mut build = Command::new(env!("CARGO"));
    build
        .args(["build", "--quiet", "--message-format=json-render-diagnostics"])
        .current_dir(env!("CARGO_MANIFEST_DIR"));
    let report = String::from_utf8(build.output().await?.stdout)?;
    let mut artifacts = report.lines().filter_map(|line| line.parse::<Value>().ok());
    let program = artifacts.find_map(|it| it["executable"].as_str().map(String::from));
    let mut command = Command::new(program.context("`cargo build` failed")?);
    command.arg("serve").current_dir(repo).env("OFFSHOOT_HOME", state);
    Ok(command)
}

async fn call(client: &Peer<RoleClient>, tool: &'static str, arguments: Value) -> Result<Value> {
    let request =
        CallToolRequestParams::new(tool).with_arguments(serde_json::from_value(arguments)?);
    let result = client.call_tool(request).await?;
    match result.structured_content {
        Some(reply) => Ok(reply),
        None => bail!("{}", text(&serde_json::to_value(&result.content)?[0]["text"])),
    }
}

fn print(evidence: &Value) {
    let list = |name: &str| evidence["observed"][name].as_array().cloned().unwrap_or_default();
    println!("\nstatus    {}", text(&evidence["status"]));
    println!("verdict   {}", text(&evidence["verdict"]));
    println!("sandbox   {}", text(&evidence["context"]["sandbox"]));
    println!("claimed   {}", text(&evidence["claimed"]["summary"]));
    for it in list("changes") {
        println!(
            "observed  {} {} (+{} -{})",
            text(&it["change"]),
            text(&it["path"]),
            it["added"],
            it["removed"]
        );
    }
    for it in list("violations") {
        println!("left out  {}: {}", text(&it["path"]), text(&it["why"]));
    }
    for it in list("checks") {
        println!(
            "checked   `{}` exited {}: {}",
            text(&it["command"]),
            it["exit_code"],
            text(&it["output"])
        );
    }
}

/// A child's text must not send escape sequences to the terminal.
fn text(value: &Value) -> String {
    value
        .as_str()
        .unwrap_or_default()
        .trim_end()
        .replace(|c: char| c.is_control() && c != '\n', " ")
}
