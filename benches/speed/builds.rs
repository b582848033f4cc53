//! The first `cargo test` in a child of a built project, against the same in a new worktree.

use std::path::Path;

use serde_json::json;

use crate::spawning::start_up;
use crate::support::World;
use crate::{median, report, timed};

/// Some of Offshoot's own dependencies, so that the lock file pins them and none is downloaded.
const MANIFEST: &str = r#"
[package]
name = "sample"
edition = "2024"
[dependencies]
axum = { version = "0.8", default-features = false, features = ["http1", "tokio", "json"] }
clap = { version = "4", features = ["derive"] }
futures = "0.3"
ignore = "0.4"
schemars = "1"
tokio = { version = "1", features = ["rt", "macros", "process"] }
"#;

pub fn cargo() {
    let world = World::new();
    let toolchain = Path::new(env!("CARGO")).parent().unwrap();
    world.env("PATH", format!("{}:{}", toolchain.display(), world.sh("echo $PATH")));
    world.env("CARGO_HOME", std::env::var_os("CARGO_HOME").expect("run this with `cargo bench`"));
    world.write("Cargo.toml", MANIFEST);
    world.write("Cargo.lock", include_str!("../../Cargo.lock"));
    world.write(
        "src/lib.rs",
        "#[test]\nfn builds() {\n    clap::Command::new(\"sample\").debug_assert();\n}\n",
    );
    world.write(".gitignore", "target\n");
    let test = |directory: &str| {
        assert!(
            world
                .program("cargo")
                .args(["test", "-q", "--offline"])
                .current_dir(world.repo.join(directory))
                .output()
                .unwrap()
                .status
                .success()
        )
    };
    test(".");
    world.commit("Build");
    world.git(&["worktree", "add", "-q", "--detach", "../new"]);
    let baseline = timed(|| test("../new"));
    let name = format!("{} crates", world.sh("grep -c '^name' Cargo.lock"));
    let client = world.server();
    let size = world.sh("du -sm target | cut -f1");
    report(
        &name,
        &format!("first spawn, with the one-time copy from a {size} MB `target`"),
        start_up(&client, 1, json!({})),
        None,
    );
    for sandbox in ["auto", "landlock"] {
        world.settings(&format!("sandbox = {sandbox:?}"));
        let warm = median(3, |_| {
            timed(|| {
                assert_eq!(client.run(json!({"task": "cargo test -q --offline"}))["status"], "done")
            })
        });
        report(
            &name,
            &format!("spawn and first `cargo test`, sandbox {sandbox}"),
            warm,
            Some(baseline),
        );
    }
}
