//! Getting a workspace by the cheapest way there is, and giving it back.

use std::fs::File;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};

use super::ledger::Ledger;
use super::pool::Pool;
use super::{Workspace, history, objects};
use crate::git::{Conversion, History, Oid, Repository};
use crate::os::files;
use crate::os::socket::Service;
use crate::request::{Globs, Inherit, Plan};
use crate::store::Home;

pub struct Order<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Oid,
    pub purpose: Purpose,
}

pub enum Purpose {
    /// The whitelisted files. `is_prepared` if Offshoot writes more into them before the child starts.
    Child { is_prepared: bool },
    /// Everything that the caller may read, and its history.
    Commands,
}

impl Order<'_> {
    pub(super) fn is_whole_tree(&self) -> bool {
        matches!(self.purpose, Purpose::Commands) || self.plan.files.is_everything()
    }

    /// Builds, bundles and caches hold the code that they were made from, so they come only with
    /// the whole tree. A child's own child has no more than its parent.
    pub(super) fn may_hold_any_code(&self) -> bool {
        self.is_whole_tree() && self.plan.rights.readable_within.iter().all(Globs::is_everything)
    }

    /// The parent's ignored paths, if any may be lent unasked.
    pub(super) fn ignored_paths(&self) -> Result<Vec<String>> {
        if self.may_hold_any_code() { self.plan.repository.ignored_paths() } else { Ok(Vec::new()) }
    }

    pub(super) fn shows(&self, path: &[u8]) -> bool {
        self.plan.rights.can_read(path) && (self.is_whole_tree() || self.plan.files.matches(path))
    }

    fn wants_history(&self) -> bool {
        matches!(self.purpose, Purpose::Child { .. })
            && self.plan.inherit.contains(&Inherit::History)
    }

    /// In an overlay a directory cannot be renamed, so only a child that changes nothing gets one.
    fn can_share(&self) -> bool {
        matches!(self.purpose, Purpose::Child { is_prepared: false })
            && self.plan.writable().is_empty()
            && self.plan.confinement.mechanism.has_overlays()
            && !self.wants_history()
    }
}

/// What filling a worktree needs to know of the parent's repository, beside the snapshot.
pub(super) struct Basis {
    pub conversion: Conversion,
    pub ignored: Vec<String>,
    /// For checks.
    pub history: Option<History>,
    /// For a child with the whole tree and no history: the tag that names the project's version.
    pub tag: Option<String>,
}

impl Basis {
    fn gather(home: &Home, order: &Order) -> Result<Self> {
        let Order { plan, snapshot, purpose } = order;
        let has_history = matches!(purpose, Purpose::Commands) && plan.rights.reads_history();
        let has_tag = !has_history && order.may_hold_any_code() && !order.wants_history();
        // Each of these waits for a process, so they are not left to a pool as small as the machine.
        std::thread::scope(|scope| {
            let ignored = scope.spawn(|| order.ignored_paths());
            let conversion = scope.spawn(|| plan.repository.conversion());
            let history = has_history.then(|| history::prepare(home, plan)).transpose()?;
            let tag = has_tag.then(|| plan.repository.nearest_tag(snapshot)).transpose()?.flatten();
            let panicked = |_| anyhow!("asking git panicked");
            let (ignored, conversion) =
                (ignored.join().map_err(panicked)??, conversion.join().map_err(panicked)??);
            Ok(Self { conversion, ignored, history, tag })
        })
    }
}

/// A workspace in use.
pub struct Lease {
    workspace: Workspace,
    repository: Repository,
    pool: Pool,
    /// Keeps a shared worktree in place.
    lower: Option<Workspace>,
    _objects: Service,
}

impl Deref for Lease {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl Lease {
    pub fn obtain(home: &Home, order: &Order) -> Result<Self> {
        let repository = &order.plan.repository;
        let has_mounts = order.plan.confinement.mechanism.has_mounts();
        let (area, basis) = (home.area(has_mounts), Basis::gather(home, order)?);
        let pool = Pool::of(&area, order, &basis.conversion)?;
        let (workspace, lower) = if order.can_share() {
            shared(&area, &pool, order, &basis)?
        } else {
            let used = pool.turn().and_then(|_turn| pool.take(&area))?;
            (filled(&area, used, order, &basis)?.0, None)
        };
        let furnish = || {
            [workspace.home(), workspace.login()]
                .iter()
                .try_for_each(|it| files::create_private_dir(it))?;
            match has_mounts {
                true => files::create_private_dir(&workspace.tmp())?,
                false => workspace.create_short_tmp()?,
            }
            files::save(&workspace.snapshot_file(), order.snapshot)?;
            if order.wants_history() {
                repository.share_history(order.snapshot, &workspace.tree().join(".git"))?;
            }
            objects::serve(&workspace, repository, &lower.as_ref().unwrap_or(&workspace).0)
        };
        let objects = furnish().inspect_err(|_| workspace.remove())?;
        Ok(Self { workspace, repository: repository.clone(), pool, lower, _objects: objects })
    }

    /// Has those who need a worktree wait for this one, until the result is dropped.
    pub fn promise_return(&self) -> Option<File> {
        self.lower.is_none().then(|| self.pool.promise().ok()).flatten()
    }

    /// Cleans the worktree and puts it in its pool, or else deletes it. Nothing may run in it.
    pub fn give_back(mut self) {
        let _promise = self.promise_return();
        let ledger = Ledger::load(&self.0).ok().filter(|it| self.pool.wants(it));
        let is_clean = ledger.is_some_and(|ledger| self.reset(&self.repository, ledger).is_ok());
        if !is_clean || self.pool.put(&mut self.workspace).is_err() {
            self.remove();
        }
        // The lock on it goes before the promise does.
        drop(self);
    }

    /// Gives it back on another thread, so that a verdict need not wait for the cleaning.
    pub fn give_back_later(self) {
        let promise = self.promise_return();
        let mut returning = RETURNING.lock().unwrap_or_else(PoisonError::into_inner);
        returning.retain(|thread| !thread.is_finished());
        returning.push(std::thread::spawn(move || {
            self.give_back();
            drop(promise);
        }));
    }
}

static RETURNING: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());

/// For a process that is about to exit: a worktree that is left half cleaned is not used again.
pub fn await_returns() {
    let threads = std::mem::take(&mut *RETURNING.lock().unwrap_or_else(PoisonError::into_inner));
    threads.into_iter().for_each(|thread| drop(thread.join()));
}

/// Fills a used worktree, or a new one if there is none or it turns out to be unfit.
fn filled(
    area: &Path,
    used: Option<(Workspace, Ledger)>,
    order: &Order,
    basis: &Basis,
) -> Result<(Workspace, Ledger)> {
    let fill = |(workspace, ledger): (Workspace, Ledger)| {
        let ledger = workspace.fill(ledger, order, basis).inspect_err(|_| workspace.remove())?;
        anyhow::Ok((workspace, ledger))
    };
    if let Some(filled) = used.and_then(|it| fill(it).ok()) {
        return Ok(filled);
    }
    let workspace = Workspace::create(area)?;
    if !order.plan.confinement.mechanism.has_mounts() {
        workspace.nest_tree(&order.plan.repository.root)?;
    }
    fill((workspace, Ledger::default()))
}

/// An overlay and the worktree under it, or a plain workspace if the tree is too small to share.
fn shared(
    area: &Path,
    pool: &Pool,
    order: &Order,
    basis: &Basis,
) -> Result<(Workspace, Option<Workspace>)> {
    let (repository, snapshot) = (&order.plan.repository, order.snapshot);
    let (tree, annex) =
        rayon::join(|| repository.tree_of(snapshot), || repository.annex_of(snapshot));
    // The private repository names the program that fetches its objects.
    let (plan, program) = (order.plan, std::env::current_exe().ok());
    let named = (&plan.ignored, &plan.project.ignored);
    let identity =
        serde_json::to_string(&(tree?, annex?, named, plan.warm_bytes, &basis.tag, program))?;
    // Siblings wait here for the first of them, and then join it.
    let _turn = pool.turn()?;
    let lower = match pool.join(&identity, order) {
        Some(lower) => lower,
        None => match filled(area, pool.take(area)?, order, basis)? {
            (workspace, ledger) if pool.wants(&ledger) => pool.publish(workspace, &identity)?,
            (workspace, _) => return Ok((workspace, None)),
        },
    };
    let overlay = Workspace::create(area)?;
    [overlay.tree(), overlay.overlay_scratch()].iter().try_for_each(std::fs::create_dir)?;
    std::os::unix::fs::symlink(&lower.0, overlay.0.join("lower"))?;
    Ok((overlay, Some(lower)))
}
