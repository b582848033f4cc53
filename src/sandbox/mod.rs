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
mod toolchains;
pub mod warden;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use mechanism::Mechanism;
pub use network::{HostRule, expand_host_groups};
pub use process::{Exit, Process, Signal};

use self::policy::Policy;
use crate::git::Repository;
use crate::host;
use crate::os::{self, files};
use crate::store::Home;
use crate::workspace::{self, Workspace};

/// Variables that shape output or name a version, and can hold no secret.
const HARMLESS_VARIABLES: &str = "LANG LANGUAGE LC_ALL LC_CTYPE TZ USER LOGNAME SHELL \
    RUSTUP_TOOLCHAIN PYENV_VERSION RBENV_VERSION GOTOOLCHAIN LD_LIBRARY_PATH PKG_CONFIG_PATH";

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
        values.filter(|(name, value)| is_credential(name, value)).map(|(_, value)| value)
    }
}

/// By a word of its name, or as a URL with a login.
pub fn is_credential(name: &str, value: &str) -> bool {
    let endings = [
        "KEY",
        "TOKEN",
        "SECRET",
        "PASS",
        "PASSWORD",
        "PASSWD",
        "CREDENTIALS",
        "AUTH",
        "HEADERS",
        "DSN",
    ];
    let has_login = value
        .split_once("://")
        .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|it| it.contains('@')));
    has_login
        || name
            .to_uppercase()
            .split('_')
            .any(|word| endings.iter().any(|ending| word.ends_with(ending)))
}

/// A program to run inside.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    pub program: PathBuf,
    pub arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

impl Launch {
    pub fn new(program: &Path, arguments: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let arguments = arguments.into_iter().map(Into::into).collect();
        Self { program: program.to_owned(), arguments, environment: BTreeMap::new() }
    }

    pub fn set(&mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) {
        self.environment.insert(name.into(), value.as_ref().to_string_lossy().into_owned());
    }
}

#[derive(Clone)]
pub struct Sandbox {
    policy: Policy,
    /// The environment that every program starts with.
    base: Launch,
}

impl Sandbox {
    pub fn new(
        confinement: &Confinement,
        repository: &Repository,
        workspace: &Workspace,
        home: &Home,
    ) -> Result<Self> {
        let mut private = repository.worktrees()?;
        private.extend([&repository.root, &repository.common_dir, &home.state].map(PathBuf::clone));
        private.extend(host::directories().into_iter().chain(confinement.hidden.clone()));
        private.push(home.settings.clone());
        let mut policy = Policy::new(confinement, repository, workspace, private);

        let mut base = Launch::default();
        let passed =
            HARMLESS_VARIABLES.split(' ').chain(confinement.variables.iter().map(|it| &**it));
        base.environment.extend(passed.filter_map(|name| Some((name.into(), os::variable(name)?))));
        toolchains::share(&mut policy, &mut base, &repository.root, &workspace.home())?;
        let loans = workspace.loans()?;
        // `uv run` would install the project again, since its files are new, and that downloads.
        if confinement.hosts.is_empty()
            && loans.iter().any(|it| it.is_copied && it.interpreter.is_some())
        {
            base.set("UV_NO_SYNC", "1");
        }
        let interpreters = loans.into_iter().filter_map(|loan| loan.interpreter);
        interpreters
            .flat_map(|it| toolchains::installation(&it))
            .for_each(|path| policy.share(path));
        // The child's git fetches its objects through this program.
        std::env::current_exe().into_iter().for_each(|program| policy.grant(program));
        base.set("HOME", workspace.home());
        base.set("TMPDIR", confinement.mechanism.tmp_as_seen(workspace));
        base.set("PWD", &policy.tree_as_seen);
        base.set("TERM", "dumb");
        base.set(workspace::MARKER, workspace.name());
        // With its own `.git` damaged, git must not go looking for another above the tree.
        base.set("GIT_CEILING_DIRECTORIES", policy.tree_as_seen.parent().unwrap_or(Path::new("/")));
        Ok(Self { policy, base })
    }

    /// Where the worktree is, for the programs inside.
    pub fn directory(&self) -> &Path {
        &self.policy.tree_as_seen
    }

    pub fn allow_reading(&mut self, path: &Path) {
        self.policy.grant(files::expand_home(path));
    }

    pub fn allow_writing(&mut self, directory: &Path) {
        self.policy.shared = Some(directory.to_owned());
    }

    /// Lets an installed program run, with what it needs from beside it.
    pub fn allow_program(&mut self, program: &Path) {
        toolchains::installation(program).into_iter().for_each(|path| self.policy.grant(path));
    }

    pub fn allow_host(&mut self, rule: HostRule) {
        self.policy.hosts.push(rule);
    }

    pub fn start(&self, mut launch: Launch) -> Result<Process> {
        for (name, value) in &self.base.environment {
            launch.environment.entry(name.clone()).or_insert_with(|| value.clone());
        }
        Process::start(&warden::Order { policy: self.policy.clone(), launch })
    }
}
