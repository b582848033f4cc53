//! Where settings and state live.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result};
use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use super::{AgentId, Log};
use crate::os::{self, files};
use crate::request::Plan;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Home {
    pub settings: PathBuf,
    pub state: PathBuf,
}

impl Home {
    pub fn locate() -> Result<Self> {
        if let Some(home) = os::variable("OFFSHOOT_HOME") {
            let state = std::path::absolute(files::expand_home(home.as_ref()))?;
            return Ok(Self { settings: state.join("config.toml"), state });
        }
        let usual = etcetera::choose_base_strategy().context("set HOME or OFFSHOOT_HOME")?;
        Ok(Self {
            settings: usual.config_dir().join("offshoot/config.toml"),
            state: usual.state_dir().unwrap_or_else(|| usual.data_dir()).join("offshoot"),
        })
    }

    /// Makes the state directory, for its owner alone, and resolves links in its path.
    pub fn create(mut self) -> Result<Self> {
        files::create_private_dir(&self.scratch())?;
        self.state = self.state.canonicalize()?;
        std::fs::set_permissions(&self.state, Permissions::from_mode(0o700))?;
        Ok(self)
    }

    pub fn database(&self) -> PathBuf {
        self.state.join("offshoot.db")
    }

    pub fn token(&self) -> PathBuf {
        self.state.join("token")
    }

    /// Short-lived files. It is on the same filesystem as the workspaces.
    pub fn scratch(&self) -> PathBuf {
        self.state.join("scratch")
    }

    /// Where worktrees go. Tools look for their settings in every directory above a project, and
    /// fail on one that they can see and not read. So when nothing can be `mounted` over the home
    /// directory, worktrees are kept out from under it.
    pub fn area(&self, mounted: bool) -> PathBuf {
        let is_under_home =
            files::user_home().canonicalize().is_ok_and(|home| self.state.starts_with(home));
        let outside =
            (!mounted && is_under_home).then(|| files::create_private_dir(&self.outside_root()));
        outside.and_then(|_| self.outside()).unwrap_or_else(|| self.state.clone())
    }

    pub fn areas(&self) -> Vec<PathBuf> {
        self.outside().into_iter().chain([self.state.clone()]).collect()
    }

    fn outside_root(&self) -> PathBuf {
        format!("/var/tmp/offshoot-{}", rustix::process::geteuid().as_raw()).into()
    }

    /// Unless another user made it, or programs cannot run from it.
    fn outside(&self) -> Option<PathBuf> {
        let root = self.outside_root();
        let file = root.symlink_metadata().ok()?;
        let is_ours = file.is_dir()
            && file.uid() == rustix::process::geteuid().as_raw()
            && file.mode() & 0o077 == 0;
        #[cfg(target_os = "linux")]
        let is_ours = is_ours
            && !rustix::fs::statvfs(&root)
                .ok()?
                .f_flag
                .contains(rustix::fs::StatVfsMountFlags::NOEXEC);
        Some(
            root.canonicalize().ok()?.join(&digest(self.state.as_os_str().as_encoded_bytes())[..8]),
        )
        .filter(|_| is_ours)
    }

    /// Each server holds a lock here while it lives.
    pub fn servers(&self) -> PathBuf {
        self.state.join("servers")
    }

    pub fn journals(&self) -> PathBuf {
        self.state.join("merges")
    }

    /// Where the outcome of running checks on a tree is remembered.
    pub fn remembered_checks(&self, key: impl AsRef<[u8]>) -> PathBuf {
        self.checks().join(digest(key))
    }

    /// The list of ignored paths that the user has approved for a repository.
    pub fn approval(&self, repository: impl AsRef<[u8]>) -> PathBuf {
        self.state.join("approved").join(digest(repository))
    }

    pub fn checks(&self) -> PathBuf {
        self.state.join("checks")
    }

    /// Copies of repositories' histories, for checks.
    pub fn histories(&self) -> PathBuf {
        self.state.join("history")
    }

    pub fn agents(&self) -> PathBuf {
        self.state.join("agents")
    }

    /// A directory for each team.
    pub fn teams(&self) -> PathBuf {
        self.state.join("teams")
    }

    /// Its time is that of the last clean-up.
    pub fn last_sweep(&self) -> PathBuf {
        self.state.join("swept")
    }

    pub fn lock(&self, subject: impl AsRef<[u8]>) -> PathBuf {
        self.state.join("locks").join(digest(subject))
    }

    pub fn agent(&self, id: &AgentId) -> AgentFiles {
        AgentFiles(self.agents().join(id.as_str()))
    }
}

pub fn digest(subject: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(subject)[..16])
}

/// The directory of one child's lasting files.
#[derive(Clone)]
pub struct AgentFiles(pub PathBuf);

impl AgentFiles {
    pub fn plan_file(&self) -> PathBuf {
        self.0.join("plan.json")
    }

    pub fn plan(&self) -> Result<Plan> {
        files::load(&self.plan_file())?.context("the child's plan is missing")
    }

    pub fn save_plan(&self, plan: &Plan) -> Result<()> {
        files::save(&self.plan_file(), plan)
    }

    /// `$OFFSHOOT_INPUTS`.
    pub fn inputs(&self) -> PathBuf {
        self.0.join("inputs")
    }

    pub fn manifest(&self) -> PathBuf {
        self.0.join("manifest.json")
    }

    /// The conversation that it was forked from, as files for its home directory.
    pub fn seed(&self) -> PathBuf {
        self.0.join("seed")
    }

    /// The same as text.
    pub fn rendered(&self) -> PathBuf {
        self.0.join("conversation.txt")
    }

    /// The conversation, in its backend's own format.
    pub fn session(&self) -> PathBuf {
        self.0.join("session.jsonl")
    }

    pub fn outcome(&self) -> PathBuf {
        self.0.join("outcome.json")
    }

    /// The child's last message.
    pub fn summary(&self) -> PathBuf {
        self.0.join("summary.txt")
    }

    /// Present only when valid under `output_schema`.
    pub fn result(&self) -> PathBuf {
        self.0.join("result.json")
    }

    pub fn transcript(&self) -> Log {
        Log(self.0.join("transcript"))
    }

    pub fn commands(&self) -> Log {
        Log(self.0.join("commands"))
    }

    pub fn check_output(&self, position: usize) -> Log {
        Log(self.0.join(format!("check-{position}")))
    }

    /// Text made once for paging. `key` names everything that it depends on.
    pub fn view(&self, key: &str) -> PathBuf {
        self.0.join(format!("view-{}", digest(key)))
    }

    pub fn views(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let is_view = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"view-");
        files::children(&self.0).filter(move |path| path.file_name().is_some_and(is_view))
    }

    pub fn supervisor_log(&self) -> PathBuf {
        self.0.join("supervisor.log")
    }

    /// Rung when the record has news for the supervisor.
    pub fn bell(&self) -> PathBuf {
        self.0.join("bell")
    }

    /// Rung when a call that waits in the child's channel has news.
    pub fn mail_bell(&self) -> PathBuf {
        self.0.join("mail-bell")
    }

    /// A run's pattern and limits.
    pub fn recipe(&self) -> PathBuf {
        self.0.join("recipe.json")
    }

    /// For a run: a directory like this one for each kind of its children.
    pub fn casts(&self) -> PathBuf {
        self.0.join("casts")
    }

    /// In a run's cast: the record that each of its children starts as.
    pub fn template(&self) -> PathBuf {
        self.0.join("template.json")
    }

    /// Held by whoever has the child's [`Tenure`](super::Tenure).
    pub fn beacon(&self) -> PathBuf {
        self.0.join("beacon")
    }

    pub(super) fn lock(&self) -> PathBuf {
        self.0.join("lock")
    }
}
