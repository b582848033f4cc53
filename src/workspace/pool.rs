//! Worktrees that are kept between children, so that the next one costs only what changed.
//!
//! A worktree enters its pool by a rename, once it is clean, and leaves by a rename before it is
//! touched. So whatever is killed and whenever, a pool holds nothing half done.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::ledger::Ledger;
use super::{Order, Workspace, layout};
use crate::git::Conversion;
use crate::os::{self, files};
use crate::store::{Home, digest};

/// A smaller tree is listed and written as fast as it is compared.
const FEWEST_FILES: usize = 100;
const MOST_WORKTREES: usize = 16;

/// Raised whenever what stays with a worktree changes its form, so that older pools go unused.
const FORMAT: u32 = 2;

/// What stays with a worktree. Everything else in a workspace is its child's.
const KEPT: [&str; 6] = ["tree", layout::ROOT, "ledger", "lent", "loans", "origin"];

/// Names the snapshot that a worktree is ready to be shared as.
const SHARED_AS: &str = "shared-as";

/// The worktrees that were filled from one repository under one whitelist.
pub(super) struct Pool(pub PathBuf);

impl Pool {
    pub fn of(area: &Path, order: &Order, conversion: &Conversion) -> Result<Self> {
        let plan = order.plan;
        let whitelist = (!order.is_whole_tree()).then_some(&plan.files);
        let rights = (!plan.rights.reads_everything()).then_some(&plan.rights);
        // Borrowed files name the tree by the path at which it is seen.
        let is_mounted = plan.confinement.mechanism.has_mounts();
        let key = (&plan.repository, whitelist, rights, conversion, is_mounted, FORMAT);
        Ok(Self(area.join("pool").join(digest(serde_json::to_vec(&key)?))))
    }

    /// Held while a worktree is taken out or made ready for sharing.
    pub fn turn(&self) -> Result<File> {
        files::lock(&self.0.with_extension("turn"))
    }

    /// Tells those who find the pool empty to wait: a worktree is on its way back.
    pub fn promise(&self) -> Result<File> {
        let lock = files::lock_file(&self.0.with_extension("returns"))?;
        lock.lock_shared()?;
        Ok(lock)
    }

    /// Takes a worktree out, as a new workspace in `area`.
    pub fn take(&self, area: &Path) -> Result<Option<(Workspace, Ledger)>> {
        let free = || files::children(&self.0).find_map(|it| Workspace::claim(&it).ok().flatten());
        let after_returns =
            || files::lock(&self.0.with_extension("returns")).ok().and_then(|_| free());
        let Some(mut workspace) = free().or_else(after_returns) else { return Ok(None) };
        workspace.move_to(area.join("work"))?;
        files::if_present(fs::remove_file(workspace.0.join(SHARED_AS)))?;
        if is_of_this_boot(&workspace.0)
            && let Ok(ledger) = Ledger::load(&workspace.0)
        {
            return Ok(Some((workspace, ledger)));
        }
        workspace.remove();
        Ok(None)
    }

    pub fn wants(&self, ledger: &Ledger) -> bool {
        (ledger.files.len() + ledger.hidden >= FEWEST_FILES || !ledger.borrowed.is_empty())
            && files::children(&self.0).count() < MOST_WORKTREES
    }

    /// Puts a clean worktree in.
    pub fn put(&self, workspace: &mut Workspace) -> Result<()> {
        workspace.remove_tmp()?;
        let mut others =
            files::children(&workspace.0).filter(|path| !KEPT.iter().any(|it| path.ends_with(it)));
        others.try_for_each(|path| files::remove_any(&path))?;
        workspace.move_to(self.0.clone())
    }

    /// Puts in a worktree that was just filled, and joins it as the first to share it.
    pub fn publish(&self, mut workspace: Workspace, identity: &str) -> Result<Workspace> {
        self.put(&mut workspace)?;
        fs::write(workspace.0.join(SHARED_AS), identity)?;
        workspace.1.iter().try_for_each(File::lock_shared)?;
        Ok(workspace)
    }

    /// A worktree that is ready as `identity` and has the parent's present dependencies, locked so
    /// that nobody takes it out.
    pub fn join(&self, identity: &str, order: &Order) -> Option<Workspace> {
        let is_ready = |it: &PathBuf| {
            let origin = || Workspace::from(it.as_path()).origin();
            fs::read_to_string(it.join(SHARED_AS)).is_ok_and(|it| it == identity)
                && is_of_this_boot(it)
                && origin().and_then(|it| it.is_current(order)).unwrap_or(false)
        };
        files::children(&self.0).filter(is_ready).find_map(|directory| {
            let lock = File::open(&directory).ok().filter(|it| it.try_lock_shared().is_ok())?;
            Some(Workspace::locked(&directory, lock))
        })
    }
}

/// What a power loss did to files that were never synced, their stamps may not show.
fn is_of_this_boot(directory: &Path) -> bool {
    files::age(&directory.join("ledger")).is_some_and(|age| age < os::uptime())
}

impl Workspace {
    /// Every pooled worktree's directory.
    pub fn pooled(home: &Home) -> Vec<PathBuf> {
        let pools = home.areas().into_iter().flat_map(|area| files::children(&area.join("pool")));
        pools.flat_map(|pool| files::children(&pool)).collect()
    }

    /// Takes a worktree out of its pool for deletion, unless it is in use.
    pub fn evict(directory: &Path) -> Result<Option<Self>> {
        let (Some(pool), Some(area)) = (directory.parent(), directory.ancestors().nth(3)) else {
            return Ok(None);
        };
        let _turn = Pool(pool.to_owned()).turn()?;
        let mut claimed = Self::claim(directory)?;
        claimed.iter_mut().try_for_each(|it| it.move_to(area.join("work")))?;
        Ok(claimed)
    }

    fn move_to(&mut self, parent: PathBuf) -> Result<()> {
        files::create_private_dir(&parent)?;
        let target = parent.join(super::new_name()?);
        fs::rename(&self.0, &target)?;
        self.0 = target;
        Ok(())
    }
}
