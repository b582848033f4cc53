//! One test's machine: a home, a repository and Offshoot's state, in a directory of their own.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::client::{Client, Era};
use super::programs::{self, finish};

/// A user's machine in a directory. Relative paths given to its methods are in `repo`.
pub struct World {
    pub root: PathBuf,
    pub home: PathBuf,
    pub repo: PathBuf,
    /// `$OFFSHOOT_HOME`.
    pub state: PathBuf,
    env: Mutex<BTreeMap<String, OsString>>,
    /// Directories that a server was started in, whose children must not outlive the test.
    served: Mutex<BTreeSet<PathBuf>>,
}

impl World {
    /// A world in which Offshoot picks the sandbox mechanism.
    pub fn new() -> Self {
        Self::with_sandbox("auto")
    }

    pub fn with_sandbox(mechanism: &str) -> Self {
        // Codex refuses a HOME under /tmp, and `target/` may be closed to the user who runs this.
        let directory = tempfile::Builder::new().prefix("offshoot-").tempdir_in("/var/tmp");
        let root = directory.unwrap().keep().canonicalize().unwrap();
        let [home, repo, state] = ["home", "repo", "state"].map(|name| root.join(name));
        for directory in [&home, &repo, &state] {
            fs::create_dir(directory).unwrap();
        }
        let served = Mutex::new(BTreeSet::from([repo.clone()]));
        let world = Self { root, home, repo, state, env: Mutex::default(), served };

        world.env("HOME", &world.home);
        world.env("OFFSHOOT_HOME", &world.state);
        world.env("PATH", programs::system_path());
        world.env("LANG", "C.UTF-8");
        world.env("GIT_CONFIG_NOSYSTEM", "1");
        world.env("GIT_CEILING_DIRECTORIES", world.root.parent().unwrap());
        world.write(
            world.home.join(".gitconfig"),
            "[user]\nname = Test User\nemail = user@example.com\n[maintenance]\nauto = false\n",
        );
        world.write(world.state.join("config.toml"), format!("sandbox = \"{mechanism}\"\n"));

        world.git(&["init", "-q", "-b", "main"]);
        world.write("README.md", "# Sample\n");
        world.write("src/a.rs", "pub fn a() {}\n");
        world.write("src/b.rs", "pub fn b() {}\n");
        world.commit("Start");
        world
    }

    /// Writes a file, and the directories above it.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        let path = self.repo.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: impl AsRef<Path>) -> String {
        let path = self.repo.join(path);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
    }

    /// Runs git, which must succeed, and gives its output without the final newlines.
    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        finish(self.program("git").args(args)).success().trim_end_matches('\n').to_owned()
    }

    /// Runs a script under `sh -e`, which must succeed, and gives its output as `git` does.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        finish(self.program("sh").args(["-ec", script])).success().trim_end_matches('\n').to_owned()
    }

    /// Commits everything in the tree.
    pub fn commit(&self, message: &str) {
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", message]);
    }

    /// Adds to the user's Offshoot settings. A key that is given again is replaced.
    pub fn settings(&self, toml: &str) {
        self.merge_toml(&self.state.join("config.toml"), toml);
    }

    /// Adds keys to a TOML file, which need not exist.
    pub fn merge_toml(&self, path: &Path, toml: &str) {
        let mut table = fs::read_to_string(path).unwrap_or_default().parse().unwrap();
        merge(&mut table, toml.parse().unwrap());
        self.write(path, table.to_string());
    }

    /// Sets a variable for every program that starts from now on.
    pub fn env(&self, name: &str, value: impl AsRef<OsStr>) {
        self.env.lock().unwrap().insert(name.to_owned(), value.as_ref().to_owned());
    }

    /// A program that starts in the repository, with this world's environment and no other.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.lock().unwrap().iter()).current_dir(&self.repo);
        command
    }

    /// The `offshoot` binary.
    pub fn command(&self) -> Command {
        self.program(programs::offshoot())
    }

    /// A new stdio server for the repository.
    pub fn server(&self) -> Client {
        self.server_in(&self.repo)
    }

    /// A new stdio server that starts in another directory.
    pub fn server_in(&self, directory: impl AsRef<Path>) -> Client {
        let directory = self.repo.join(directory);
        self.served.lock().unwrap().insert(directory.clone());
        Client::start(self.command().arg("serve").current_dir(directory), Era::Handshake)
    }

    /// A new stdio server for the repository, spoken to in the given era.
    pub fn server_speaking(&self, era: Era) -> Client {
        Client::start(self.command().arg("serve"), era)
    }

    /// Cancels unfinished children. It must not panic, since it also runs while a test unwinds.
    fn cancel_children(&self, directory: &Path) -> Option<()> {
        let mut command = self.command();
        command.arg("serve").current_dir(directory);
        let client = Client::launch(&mut command, Era::Stateless).ok()?;
        let call = |name: &str, arguments: Value| {
            let params = json!({"name": name, "arguments": arguments});
            Some(client.exchange("tools/call", params).ok()?["result"]["structuredContent"].clone())
        };
        let mut arguments = json!({});
        loop {
            let page = call("list_agents", arguments)?;
            let live = |card: &&Value| {
                matches!(card["status"].as_str(), Some("queued" | "running" | "checking"))
            };
            let cards = page["agents"].as_array()?.iter();
            let ids: Vec<_> = cards.filter(live).map(|card| &card["id"]).collect();
            if !ids.is_empty() {
                call("cancel_agent", json!({"ids": ids}));
            }
            arguments = json!({"cursor": page.get("next_cursor").filter(|next| !next.is_null())?});
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let served = self.served.lock().map(|served| served.clone()).unwrap_or_default();
        for directory in served {
            self.cancel_children(&directory);
        }
        if std::thread::panicking() && std::env::var_os("OFFSHOOT_TEST_KEEP").is_some() {
            eprintln!("kept {}", self.root.display());
            return;
        }
        // Read-only directories resist removal, and a supervisor may still be tidying up.
        for _ in 0..20 {
            if fs::remove_dir_all(&self.root).is_ok() {
                return;
            }
            let _ = Command::new("chmod").args(["-R", "u+rwX"]).arg(&self.root).output();
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
    }
}

fn merge(into: &mut toml::Table, from: toml::Table) {
    for (key, value) in from {
        match (into.get_mut(&key), value) {
            (Some(toml::Value::Table(old)), toml::Value::Table(new)) => merge(old, new),
            (_, value) => drop(into.insert(key, value)),
        }
    }
}
