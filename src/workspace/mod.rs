//! From the parent's tree to a child's private copy, and back to a commit.

mod borrow;
mod capture;
mod cargo;
mod drift;
mod frozen;
pub mod history;
mod ignored;
mod layout;
mod ledger;
mod mirror;
mod objects;
mod pool;
mod provision;
mod recognise;
mod repoint;
mod scan;
mod scope;
mod setup;
mod snapshot;
mod stale;
mod submodules;
mod supply;
mod surveyor;
mod wanted;
mod yarn;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use anyhow::Result;

pub use borrow::Loan;
pub use capture::Captured;
pub use frozen::outside_copy;
pub use repoint::repoint;
pub use scope::PROTECTED;
pub use snapshot::Survey;
pub use stale::StaleBuild;
pub use supply::{Lease, Order, Purpose, await_returns};
pub use surveyor::Surveyor;
pub use wanted::Origin;

use crate::os::{self, files, process};
use crate::store::Home;

/// Set for every process of a workspace, to find those whose warden was killed.
pub const MARKER: &str = "OFFSHOOT_WORKSPACE";

/// A temporary directory that holds one worktree and the private directories around it.
///
/// Its owner holds a lock on the directory, which keeps clean-up away.
/// The last field remembers where in it the tree is.
pub struct Workspace(pub PathBuf, Option<File>, OnceLock<PathBuf>);

/// The name is short because Unix socket paths under `tmp` may be only 107 bytes.
fn new_name() -> std::io::Result<String> {
    os::random_hex::<5>()
}

impl Workspace {
    fn create(area: &Path) -> Result<Self> {
        loop {
            let directory = area.join("work").join(new_name()?);
            files::create_private_dir(&directory)?;
            // Until it is locked, clean-up may take it for a leftover.
            if let Some(workspace) = Self::claim(&directory)? {
                return Ok(workspace);
            }
        }
    }

    /// Becomes the owner of a workspace, unless it has one.
    fn claim(directory: &Path) -> Result<Option<Self>> {
        let lock = files::if_present(File::open(directory).and_then(files::locked_if_free))?;
        let lock = lock.flatten().filter(|_| directory.exists());
        Ok(lock.map(|lock| Self::locked(directory, lock)))
    }

    fn locked(directory: &Path, lock: File) -> Self {
        Self(directory.to_owned(), Some(lock), OnceLock::new())
    }

    /// Takes over, one at a time, the workspaces whose owners have gone.
    pub fn orphans(home: &Home) -> impl Iterator<Item = Self> {
        let all = home.areas().into_iter().flat_map(|area| files::children(&area.join("work")));
        all.filter_map(|it| Self::claim(&it).ok().flatten())
    }

    pub fn name(&self) -> String {
        self.0.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// With a [`lower`](Self::lower) layer, it holds only what the child changed.
    pub fn tree(&self) -> PathBuf {
        self.0.join(self.2.get_or_init(|| self.0.join("tree").read_link().unwrap_or("tree".into())))
    }

    pub fn home(&self) -> PathBuf {
        self.0.join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        let inside = self.0.join("tmp");
        inside.read_link().unwrap_or(inside)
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

    /// The shared worktree that this one is an overlay on, if it is one.
    pub fn lower(&self) -> Option<Self> {
        self.0.join("lower").read_link().ok().map(|it| Self::from(it.as_path()))
    }

    /// The kernel's scratch directory for that overlay.
    pub fn overlay_scratch(&self) -> PathBuf {
        self.0.join("overlay")
    }

    /// The files as they were handed over.
    pub fn given_tree(&self) -> PathBuf {
        self.lower().as_ref().unwrap_or(self).tree()
    }

    /// Names the commit that this workspace was handed.
    fn snapshot_file(&self) -> PathBuf {
        self.0.join("snapshot")
    }

    /// Written after the last borrowed file, so what has changed since is the child's doing.
    fn loans_file(&self) -> PathBuf {
        self.lower().as_ref().unwrap_or(self).0.join("loans")
    }

    pub fn loans(&self) -> Result<Vec<Loan>> {
        Ok(files::load(&self.loans_file())?.unwrap_or_default())
    }

    /// When the last borrowed file had been written.
    fn lent_at(&self) -> Result<(i64, i64)> {
        let record = files::if_present(self.loans_file().metadata())?;
        Ok(record.map(|it| files::Stamp::from(&it).changed).unwrap_or_default())
    }

    pub fn origin(&self) -> Result<Origin> {
        let file = self.lower().as_ref().unwrap_or(self).0.join("origin");
        Ok(postcard::from_bytes(&std::fs::read(file)?)?)
    }

    /// The directories of objects that its repository borrows.
    pub fn history_layers(&self) -> Result<Vec<PathBuf>> {
        Ok(files::load(&self.layers_file())?.unwrap_or_default())
    }

    fn layers_file(&self) -> PathBuf {
        self.0.join("layers")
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
        if let Err(error) = self.remove_tmp().and(files::remove_tree(&self.0)) {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }

    fn file(&self, path: &[u8]) -> PathBuf {
        self.tree().join(files::path_of(path))
    }
}

impl From<&Path> for Workspace {
    fn from(directory: &Path) -> Self {
        Self(directory.to_owned(), None, OnceLock::new())
    }
}
