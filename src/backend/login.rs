//! The share of a user's account that a child gets. It never includes a refresh token.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;

use crate::os::files;
use crate::sandbox::HostRule;
use crate::workspace::Workspace;

#[derive(Default)]
pub struct Login {
    /// By name, for the workspace's read-only login directory.
    pub(super) files: BTreeMap<&'static str, String>,
    pub(super) environment: BTreeMap<String, String>,
    /// The user's model and provider settings, in the backend's own keys.
    pub(super) settings: serde_json::Map<String, serde_json::Value>,
    pub secrets: Vec<String>,
    pub hosts: Vec<HostRule>,
    pub readable: Vec<PathBuf>,
    /// When to share it anew, in Unix seconds.
    pub renew_at: Option<u64>,
}

impl Login {
    pub fn install(&self, workspace: &Workspace) -> Result<()> {
        self.files
            .iter()
            .try_for_each(|(name, text)| files::replace(&workspace.login().join(name), text))
    }

    pub(super) fn pass(&mut self, name: &str, value: &str) {
        if crate::toolchain::credentials::is_variable(name, value) {
            self.pass_secret(name, value);
        } else {
            self.environment.insert(name.into(), value.into());
        }
    }

    pub(super) fn pass_secret(&mut self, name: &str, value: &str) {
        // A value of several header lines can also show up one header at a time.
        let parts = value.lines().filter_map(|line| line.rsplit([' ', ':']).next());
        self.secrets.extend(parts.chain([value]).map(str::to_owned));
        self.environment.insert(name.into(), value.into());
    }

    pub fn reach(&mut self, url: &str) {
        self.hosts.extend(HostRule::for_url(url));
    }
}
