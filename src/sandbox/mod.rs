//! The one sandbox around a child and every command that Offshoot runs for a caller.

pub mod bubblewrap;
#[cfg(target_os = "linux")]
mod landlock;
mod mechanism;
mod network;
mod policy;
mod process;
mod proxy;
mod seatbelt;
#[cfg(target_os = "linux")]
mod seccomp;
mod tools;
pub mod trace;
pub mod warden;
mod withheld;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use mechanism::Mechanism;
pub use network::{HostRule, expand_host_groups};
pub use process::{Exit, Process, Signal};
pub use tools::Tools;
pub use withheld::Withheld;

use self::policy::Policy;
use crate::host;
use crate::os::{self, files};
use crate::request::Plan;
use crate::store::Home;
use crate::toolchain::credentials;
use crate::workspace::{self, Workspace};

/// The script that keeps Node from warning of the proxy. An agent's CLI may load it too, so it lies
/// in the workspace, where nothing inside can write.
const QUIET_NODE: &str = "quiet-proxy.cjs";

/// What the settings and the request decided about a child's sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Confinement {
    pub mechanism: Mechanism,
    pub readable: Vec<PathBuf>,
    /// What the caller may not read, wherever it lies.
    pub hidden: Vec<PathBuf>,
    pub hosts: Vec<HostRule>,
    /// Variables passed on by name; their values come from the server.
    pub variables: Vec<String>,
}

impl Confinement {
    /// The values of those variables passed on that look like credentials.
    pub fn secrets(&self) -> impl Iterator<Item = String> {
        let values = self.variables.iter().filter_map(|name| Some((name, os::variable(name)?)));
        values.filter(|(name, value)| credentials::is_variable(name, value)).map(|(_, value)| value)
    }
}

/// A program to run inside.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Where it starts. The sandbox fills this in.
    directory: PathBuf,
}

impl Launch {
    pub fn new(program: &Path, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.to_owned(), arguments, ..Self::default() }
    }

    /// The same program with `variables` that only it gets. Those of a launch are also seen by what
    /// sets the sandbox up, from outside it, where `LD_PRELOAD` would run a project's code.
    pub fn with_inner_variables(mut self, variables: &BTreeMap<String, String>) -> Self {
        if !variables.is_empty() {
            let program = std::mem::replace(&mut self.program, "/usr/bin/env".into());
            let set = variables.iter().map(|(name, value)| format!("{name}={value}"));
            self.arguments.splice(..0, set.chain([program.to_string_lossy().into_owned()]));
        }
        self
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.environment.insert(name.into(), value.as_ref().to_string_lossy().into_owned());
    }
}

#[derive(Clone)]
pub struct Sandbox {
    policy: Policy,
    /// The environment and the directory that every program starts with.
    base: Launch,
    /// The user's checkout.
    root: PathBuf,
    pub tools: Tools,
}

impl Sandbox {
    /// Its programs start in `directory` of the tree, or at the top if the tree lacks that.
    pub fn new(plan: &Plan, workspace: &Workspace, directory: &Path, home: &Home) -> Result<Self> {
        let Plan { confinement, repository, .. } = plan;
        let mut private = repository.worktrees()?;
        private.extend([&repository.root, &repository.common_dir, &home.state].map(PathBuf::clone));
        private.extend(host::directories().into_iter().chain(confinement.hidden.clone()));
        private.push(home.settings.clone());
        let mut policy = Policy::new(confinement, repository, workspace, private);

        let mut base = Launch::default();
        std::fs::write(workspace.0.join(QUIET_NODE), proxy::QUIET_NODE)?;
        policy.grant(workspace.0.join(QUIET_NODE));
        let tools = tools::share(plan, workspace, &mut policy, &mut base)?;
        // Git reads history from the layers, and fetches a child's objects through this program.
        for path in workspace.history_layers()?.into_iter().chain(std::env::current_exe()) {
            policy.grant(path);
        }
        if !confinement.mechanism.has_mounts() {
            // A relative path may go by the name that the user gave, through a link.
            let named =
                confinement.readable.iter().filter(|it| it.is_absolute()).map(PathBuf::as_path);
            let places = policy.lent().chain(named).map(|it| (it.to_owned(), it.to_owned()));
            let places = places.chain(policy.substitutes.clone());
            workspace.surround(&repository.root, places.collect())?;
            policy.listable.insert(workspace.private_root());
        }

        let given = workspace.given_tree().join(directory);
        let is_given = given.canonicalize().is_ok_and(|real| real == given && real.is_dir());
        let inside = if is_given { directory } else { Path::new("") };
        base.directory = policy.tree_as_seen.join(inside).components().collect();
        base.set("PWD", base.directory.clone());
        base.set("HOME", workspace.home());
        base.set(workspace::MARKER, workspace.name());
        // With its own `.git` damaged, git must not go looking for another above the tree.
        base.set("GIT_CEILING_DIRECTORIES", policy.tree_as_seen.parent().unwrap_or(Path::new("/")));
        Ok(Self { policy, base, root: repository.root.clone(), tools })
    }

    /// Where the worktree is, for the programs inside.
    pub fn tree(&self) -> &Path {
        &self.policy.tree_as_seen
    }

    /// Where they start.
    pub fn directory(&self) -> &Path {
        &self.base.directory
    }

    /// Whether its programs get a variable of this name.
    pub fn sets(&self, name: &str) -> bool {
        self.base.environment.contains_key(name)
            || self.tools.project_variables.contains_key(name)
            || proxy::is_its_variable(name)
    }

    /// Has the exit of each program say what it asked for, where the mechanism can tell.
    pub fn trace(&mut self) {
        self.policy.is_traced = true;
    }

    /// Lets a package manager install. Without overlays the user's environments are read-only, so
    /// it must make its own. Nothing may have run here yet.
    pub fn allow_installing(&mut self) -> Result<()> {
        if !self.policy.mechanism.has_overlays() {
            self.tools.environment_links.drain(..).try_for_each(std::fs::remove_file)?;
        }
        Ok(())
    }

    pub fn allow_reading(&mut self, path: &Path) {
        self.policy.grant(files::expand_home(path));
    }

    pub fn allow_writing(&mut self, directory: &Path) {
        self.policy.shared = Some(directory.to_owned());
    }

    /// Lets an installed program run, with what it needs from beside it.
    pub fn allow_program(&mut self, program: &Path) {
        tools::installation(program).into_iter().for_each(|path| self.policy.grant(path));
    }

    pub fn allow_host(&mut self, rule: HostRule) {
        self.policy.hosts.push(rule);
    }

    pub fn start(&self, mut launch: Launch) -> Result<Process> {
        for (name, value) in &self.base.environment {
            launch.environment.entry(name.clone()).or_insert_with(|| value.clone());
        }
        launch.directory.clone_from(&self.base.directory);
        // With no host to reach, Node is left exactly as the user has it.
        if self.policy.is_traced || self.policy.hosts.iter().any(|it| !it.is_loopback()) {
            let script = serde_json::json!(self.policy.workspace.join(QUIET_NODE));
            let options = launch.environment.remove("NODE_OPTIONS").unwrap_or_default();
            launch.set("NODE_OPTIONS", format!("--require {script} {options}").trim_end());
            launch.set("NODE_USE_ENV_PROXY", "1");
        }
        Process::start(&warden::Order { policy: self.policy.clone(), launch })
    }
}
