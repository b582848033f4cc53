//! From the parent's tree to a child's private copy, and back to a commit.

mod capture;
mod ignored;
mod provision;
mod scan;
mod scope;
mod snapshot;
mod submodules;

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use capture::Captured;
pub use snapshot::Survey;

use crate::os::{self, files, process};
use crate::store::Home;

/// Set for every process of a workspace, to find those whose warden was killed.
pub const MARKER: &str = "OFFSHOOT_WORKSPACE";

/// A temporary directory that holds one worktree and the private directories around it.
///
/// The value that [`create`](Self::create) returns holds a lock on the directory, which tells
/// clean-up that it has an owner.
pub struct Workspace(pub PathBuf, #[expect(dead_code, reason = "a lock")] Option<File>);

impl Workspace {
    pub fn create(home: &Home) -> Result<Self> {
        let workspace = loop {
            // The name is short because Unix socket paths under `tmp` may be only 107 bytes.
            let directory = home.workspaces().join(os::random_hex::<5>()?);
            files::create_private_dir(&directory)?;
            // Until it is locked, clean-up may take it for a leftover.
            if let Some(workspace) = Self::claim(&directory)? {
                break workspace;
            }
        };
        for directory in [workspace.home(), workspace.tmp(), workspace.login()] {
            files::create_private_dir(&directory)?;
        }
        Ok(workspace)
    }

    /// Becomes the owner of a workspace, unless it has one.
    fn claim(directory: &Path) -> Result<Option<Self>> {
        let lock = files::if_present(File::open(directory).and_then(files::locked_if_free))?;
        let lock = lock.flatten().filter(|_| directory.exists());
        Ok(lock.map(|lock| Self(directory.to_owned(), Some(lock))))
    }

    /// Takes over, one at a time, the workspaces whose owners have gone.
    pub fn orphans(home: &Home) -> impl Iterator<Item = Self> {
        files::children(&home.workspaces()).filter_map(|it| Self::claim(&it).ok().flatten())
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    pub fn tree(&self) -> PathBuf {
        self.0.join("tree")
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// What Offshoot writes and the child only reads: its login and its backend's settings.
    pub fn login(&self) -> PathBuf {
        self.0.join("login")
    }

    /// The credentials that were passed in, so that whoever captures can keep them out.
    pub fn secrets(&self) -> PathBuf {
        self.0.join("secrets")
    }

    /// Each warden holds this lock, shared, until its last process has gone.
    pub fn occupancy(&self) -> PathBuf {
        self.0.join("occupancy")
    }

    fn stamps(&self) -> PathBuf {
        self.0.join("stamps")
    }

    /// Returns once nothing runs here. Only for a workspace whose owner has died.
    pub fn vacate(&self) -> Result<()> {
        process::kill_marked(MARKER, &self.name());
        if let Some(occupancy) = files::if_present(File::open(self.occupancy()))? {
            occupancy.lock()?;
        }
        Ok(())
    }

    pub fn remove(&self) {
        if let Err(error) = files::remove_tree(&self.0) {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }

    fn file(&self, path: &[u8]) -> PathBuf {
        self.tree().join(files::path_of(path))
    }
}

impl From<&Path> for Workspace {
    fn from(directory: &Path) -> Self {
        Self(directory.to_owned(), None)
    }
}
