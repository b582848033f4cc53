//! What a sandbox allows, as plain data. Of two rules on a path, the more specific one holds.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Confinement, HostRule, Mechanism};
use crate::git::Repository;
use crate::os::files;
use crate::workspace::Workspace;

const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /sys /nix/store /snap \
    /run/current-system /var/lib/dpkg /var/lib/gems /var/cache/fontconfig /System /Library /Applications/Xcode.app /private/var/db \
    /private/var/select";

/// Within the system's directories, and readable by a child that runs as root.
const SYSTEM_SECRETS: &str = "/etc/shadow /etc/shadow- /etc/gshadow /etc/gshadow- /etc/ssh \
    /etc/ssl/private /etc/sudoers /etc/sudoers.d /etc/environment /etc/claude-code /etc/codex";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub mechanism: Mechanism,
    pub workspace: PathBuf,
    pub tree_as_seen: PathBuf,
    pub readable: BTreeSet<PathBuf>,
    /// Readable, and writable where writes can be thrown away.
    pub caches: BTreeSet<PathBuf>,
    /// Out of reach, even inside something readable.
    pub hidden: BTreeSet<PathBuf>,
    /// Directories that can be listed even where only some of their entries can be read.
    #[serde(default)]
    pub listable: BTreeSet<PathBuf>,
    /// Files above the checkout, and the copy that stands in for each.
    #[serde(default)]
    pub substitutes: BTreeMap<PathBuf, PathBuf>,
    /// Whether the warden records what the program asks for.
    #[serde(default)]
    pub is_traced: bool,
    /// The one writable directory outside the workspace.
    pub shared: Option<PathBuf>,
    pub hosts: Vec<HostRule>,
    /// The hidden paths in which not even a toolchain is shared.
    #[serde(skip)]
    private: Vec<PathBuf>,
}

impl Policy {
    pub fn new(
        confinement: &Confinement,
        repository: &Repository,
        workspace: &Workspace,
        private: Vec<PathBuf>,
    ) -> Self {
        let real = |path: PathBuf| path.canonicalize().ok();
        let private: Vec<_> = private.into_iter().filter_map(real).collect();
        let secrets = SYSTEM_SECRETS.split(' ').map(PathBuf::from).chain([files::user_home()]);
        let mounted = confinement.mechanism.has_mounts();
        let mut policy = Self {
            mechanism: confinement.mechanism.clone(),
            workspace: workspace.0.clone(),
            tree_as_seen: if mounted { repository.root.clone() } else { workspace.tree() },
            readable: BTreeSet::new(),
            caches: BTreeSet::new(),
            hidden: secrets.filter_map(real).chain(private.iter().cloned()).collect(),
            listable: BTreeSet::new(),
            substitutes: BTreeMap::new(),
            is_traced: false,
            shared: None,
            hosts: confinement.hosts.clone(),
            private,
        };
        policy.hidden.remove(Path::new("/"));
        SYSTEM.split(' ').for_each(|path| policy.grant(path.into()));
        confinement.readable.iter().for_each(|path| policy.share(path.clone()));
        policy
    }

    pub fn workspace(&self) -> Workspace {
        Workspace::from(self.workspace.as_path())
    }

    pub fn writable(&self) -> Vec<PathBuf> {
        let workspace = self.workspace();
        [workspace.tree(), workspace.home(), workspace.tmp()]
            .into_iter()
            .chain(self.shared.clone())
            .collect()
    }

    /// Makes `path` readable, wherever it lies.
    pub fn grant(&mut self, path: PathBuf) {
        let Ok(real) = path.canonicalize() else { return };
        // With mounts, a path through a link has to exist under that spelling too.
        let spelled = (self.mechanism.has_mounts() && path.is_absolute()).then_some(path);
        for path in [Some(real), spelled].into_iter().flatten() {
            if !self.can_read(&path) && !self.hidden.contains(&path) {
                self.readable.insert(path);
            }
        }
    }

    /// Makes `path` readable, unless it belongs to the parent, a host or Offshoot.
    pub fn share(&mut self, path: PathBuf) {
        if self.may_share(&path) {
            self.grant(path);
        }
    }

    pub fn may_share(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|real| {
            !files::user_home().starts_with(&real)
                && !self.private.iter().any(|it| real.starts_with(it))
        })
    }

    pub fn can_read(&self, path: &Path) -> bool {
        let granted = |it: &Path| self.readable.contains(it) || self.caches.contains(it);
        path.ancestors().find(|it| granted(it) || self.hidden.contains(*it)).is_some_and(granted)
    }

    /// What was made readable beyond the system's own directories.
    pub fn lent(&self) -> impl Iterator<Item = &Path> {
        let all = self.readable.iter().chain(&self.caches).map(PathBuf::as_path);
        all.filter(|path| !SYSTEM.split(' ').any(|it| *path == Path::new(it)))
    }

    /// The hidden paths that would otherwise be readable.
    pub fn holes(&self) -> impl Iterator<Item = &PathBuf> {
        self.hidden.iter().filter(|path| path.parent().is_some_and(|above| self.can_read(above)))
    }
}
