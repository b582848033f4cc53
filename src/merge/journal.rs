//! Writing many files so that, whatever is killed and whenever, all change or none does.
//!
//! A journal holds both versions of every file. It is marked pending before the first write, and
//! a merge counts only once the database says so; a pending journal that does not is rolled back.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use bstr::BString;
use serde::{Deserialize, Serialize};

use super::disk;
use crate::git::{Difference, Entry, Kind, Links, Repository};
use crate::os::{self, files};
use crate::request::replies::Conflict;
use crate::store::{AgentId, Applied, Home, Store};

#[derive(Serialize, Deserialize)]
pub struct Journal {
    /// Names sort by time.
    name: String,
    directory: PathBuf,
    root: PathBuf,
    /// The child whose record says whether this journal was committed.
    witness: AgentId,
    /// Each path and what it held. Deletions come first, to make room.
    steps: Vec<(BString, Option<Entry>)>,
    /// Files that hold more than git stores of them, which writing would destroy.
    #[serde(skip)]
    pub lossy: Vec<BString>,
}

pub fn pending(home: &Home) -> PathBuf {
    home.journals().join("pending")
}

/// When the journal of this name was made, in seconds since the Unix epoch.
pub fn journal_time(name: &str) -> Option<u64> {
    Some(name.split_once('-')?.0.parse::<u64>().ok()? / 1_000_000)
}

fn tree_lock(home: &Home, root: &Path) -> PathBuf {
    home.lock(format!("tree {}", root.display()))
}

/// Keeps merges from writing to `root` for as long as the result is held.
pub fn steady(store: &Store, root: &Path) -> Result<File> {
    let path = tree_lock(&store.home, root);
    files::create_private_dir(path.parent().unwrap_or(&path))?;
    loop {
        recover(store)?;
        let lock = files::lock_file(&path)?;
        lock.lock_shared()?;
        // A merge may have died while this waited for it.
        if !unsettled(&store.home).any(|journal| journal.root == root) {
            return Ok(lock);
        }
    }
}

/// Settles every merge whose process died while writing.
pub fn recover(store: &Store) -> Result<()> {
    for journal in unsettled(&store.home) {
        let _turn = files::lock(&tree_lock(&store.home, &journal.root))?;
        if journal.marker(&store.home).exists() {
            journal.settle(store)?;
        }
    }
    Ok(())
}

fn unsettled(home: &Home) -> impl Iterator<Item = Journal> {
    let markers =
        files::children(&pending(home)).filter(|it| it.extension().is_some_and(|it| it == "json"));
    markers.filter_map(|marker| files::load(&marker).ok().flatten())
}

impl Journal {
    /// Stages the new files and backs up the old. `undone` are the merges being taken back, whose
    /// own backups have the original bytes.
    pub fn prepare<'a>(
        store: &Store,
        repository: &Repository,
        differences: &[Difference],
        witness: &AgentId,
        undone: impl Iterator<Item = &'a Applied>,
    ) -> Result<Self> {
        let micros = SystemTime::now().duration_since(UNIX_EPOCH)?.as_micros();
        let name = format!("{micros:020}-{}", os::random_hex::<4>()?);
        let mut ordered: Vec<_> = differences.iter().collect();
        ordered.sort_by_key(|it| it.new.is_some());
        let mut journal = Self {
            lossy: Vec::new(),
            directory: store.home.journals().join(&name),
            name,
            root: repository.root.clone(),
            witness: witness.clone(),
            steps: ordered.iter().map(|it| (it.path.clone(), it.old.clone())).collect(),
        };
        let staged = journal.stage(store, repository, differences, undone);
        staged.inspect_err(|_| journal.discard())?;
        Ok(journal)
    }

    fn stage<'a>(
        &mut self,
        store: &Store,
        repository: &Repository,
        differences: &[Difference],
        undone: impl Iterator<Item = &'a Applied>,
    ) -> Result<()> {
        let (old, new) = (self.before(), self.after());
        files::create_private_dir(&old)?;
        let written = differences.iter().filter_map(|it| Some((&it.path, it.new.as_ref()?)));
        repository.write_files(written.clone(), Links::AsConfigured, &new, &self.directory)?;
        let as_git_writes = self.directory.join("checkout");
        repository.write_files(
            differences.iter().filter_map(|it| Some((&it.path, it.old.as_ref()?))),
            Links::AsConfigured,
            &as_git_writes,
            &self.directory,
        )?;
        for Difference { path, old: was, new: entry, .. } in differences {
            let is_file = entry.as_ref().is_some_and(|it| it.kind != Kind::Submodule);
            ensure!(disk::locate(&new, path).is_some() == is_file, "git cannot write {path}");
            disk::transfer(&self.root, &old, path, || Ok(true))
                .with_context(|| format!("cannot back up {path}"))?;
            let (Some(old), Some(was), Some(checkout)) =
                (disk::locate(&old, path), was, disk::locate(&as_git_writes, path))
            else {
                continue;
            };
            // A file that was never smudged, such as an LFS pointer, is what git stores.
            if !disk::is_same_but_for_line_endings(&old, &checkout)?
                && fs::read(&old)? != repository.blob(&was.id)?
            {
                self.lossy.push(path.clone());
            } else if let (Some(new), Some(entry)) = (disk::locate(&new, path), entry) {
                disk::carry_line_endings(&checkout, &old, &new)?;
                disk::carry_permissions(&old, &new, was.kind != entry.kind)?;
            }
        }
        files::remove_tree(&as_git_writes)?;
        let written: std::collections::BTreeMap<_, _> = written.collect();
        for merge in undone {
            let earlier = files::load::<Self>(
                &store.home.journals().join(&merge.journal).join("journal.json"),
            )?;
            let Some(earlier) = earlier else { continue };
            for (path, held) in &earlier.steps {
                let is_restored = held.is_some() && written.get(path).copied() == held.as_ref();
                if is_restored && disk::locate(&earlier.before(), path).is_some() {
                    disk::transfer(&earlier.before(), &new, path, || Ok(true))?;
                }
            }
        }
        files::save(&self.directory.join("journal.json"), self)
    }

    fn before(&self) -> PathBuf {
        self.directory.join("before")
    }

    fn after(&self) -> PathBuf {
        self.directory.join("after")
    }

    fn paths_in(&self, root: PathBuf) -> impl Iterator<Item = PathBuf> {
        self.steps.iter().map(move |(path, _)| root.join(files::path_of(path)))
    }

    fn sync_tree(&self) -> Result<()> {
        Ok(files::sync_beneath(&self.root, self.paths_in(self.root.clone()))?)
    }

    fn marker(&self, home: &Home) -> PathBuf {
        pending(home).join(format!("{}.json", self.name))
    }

    pub fn discard(&self) {
        let _ = files::remove_tree(&self.directory);
    }

    /// Writes every file and then calls `commit`. If the user saves one of them first, everything
    /// is put back and that file is returned.
    pub fn carry_out(
        &self,
        store: &Store,
        commit: impl FnOnce(&str) -> Result<()>,
    ) -> Result<Vec<Conflict>> {
        let _turn = files::lock(&tree_lock(&store.home, &self.root))?;
        let staged = self.paths_in(self.before()).chain(self.paths_in(self.after()));
        let (state, marker) = (&store.home.state, self.marker(&store.home));
        files::sync_beneath(state, staged.chain([self.directory.join("journal.json")]))?;
        files::save(&marker, self)?;
        files::sync_beneath(state, [marker])?;
        let write = || {
            for (path, _) in &self.steps {
                let is_untouched = || disk::is_same(&self.before(), &self.root, path);
                let written = disk::transfer(&self.after(), &self.root, path, is_untouched);
                if !written
                    .with_context(|| format!("cannot write {path}, so the merge was taken back"))?
                {
                    return Ok(vec![disk::changed_meanwhile(path)]);
                }
            }
            self.sync_tree()?;
            commit(&self.name).map(|()| Vec::new())
        };
        let outcome = write();
        self.settle(store)?;
        outcome
    }

    fn settle(&self, store: &Store) -> Result<()> {
        let witness = store.find(self.witness.as_str())?;
        let is_committed = witness.is_some_and(|it| it.last_journal.as_ref() == Some(&self.name));
        for (path, _) in self.steps.iter().rev().filter(|_| !is_committed) {
            // A file that is neither version is the user's, and stays.
            let is_ours = || disk::is_same(&self.after(), &self.root, path);
            disk::tidy(&self.root, path);
            if is_ours()? {
                let restored = disk::transfer(&self.before(), &self.root, path, is_ours);
                restored.with_context(|| {
                    format!("cannot restore {path} from {}", self.before().display())
                })?;
            }
        }
        // The marker may go only once a power loss can no longer undo the outcome.
        if is_committed { store.sync() } else { self.sync_tree() }?;
        fs::remove_file(self.marker(&store.home))?;
        files::sync_beneath(&store.home.journals(), [pending(&store.home)])?;
        // The backups of a merge that stands are kept for `undo`.
        Ok(files::remove_tree(&if is_committed { self.after() } else { self.directory.clone() })?)
    }
}
