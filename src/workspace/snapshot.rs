//! The parent's tree as it is on disk, as a commit.

use std::collections::BTreeSet;
use std::fs::Metadata;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use bstr::{BStr, BString, ByteSlice};

use super::submodules::{self, SubmoduleFile};
use crate::git::{self, Annex, Index, Kind, Oid, Repository, Tracked, TrackedFile};
use crate::os::files;
use crate::refusal::{Code, Refusal};

/// Untracked files are copied into the repository's objects, so a forgotten dump or data set
/// would make every spawn slow and the repository large.
const MAX_UNTRACKED_FILE_MB: u64 = 100;
const MAX_UNTRACKED_MB: u64 = 1000;
const MAX_UNTRACKED_FILES: usize = 100_000;

/// Git fails on a file that goes or shrinks while it reads, as an editor's or a build's may.
const ATTEMPTS: u32 = 8;

/// What a snapshot would hold. Taking a survey writes nothing to the repository, so a request
/// can be checked against it and refused without a trace.
pub struct Survey {
    repository: Repository,
    scratch: PathBuf,
    index: Index,
    inventory: Inventory,
    submodule_files: Vec<SubmoduleFile>,
    pub head: Option<Oid>,
    committed: Mutex<Option<Oid>>,
}

impl Survey {
    pub fn take(repository: &Repository, scratch: &Path) -> Result<Self> {
        let index = Index::copy(repository, scratch)?;
        let (head, inventory) =
            both(|| repository.find_commit("HEAD"), || Inventory::take(repository, &index))?;
        let submodule_files = submodules::survey(repository, &inventory.submodules, scratch)?;
        let (repository, scratch, committed) =
            (repository.clone(), scratch.to_owned(), Mutex::default());
        Ok(Self { repository, scratch, index, inventory, submodule_files, head, committed })
    }

    pub fn paths(&self) -> impl Iterator<Item = &BStr> + Clone {
        let others =
            self.inventory.changed.iter().chain(self.submodule_files.iter().map(|it| &it.path));
        self.inventory.unchanged().map(|file| file.path).chain(others.map(|it| it.as_bstr()))
    }

    /// Everyone who shares this survey gets the same commit.
    pub fn commit(&self) -> Result<Oid> {
        let mut committed = self.committed.lock().unwrap_or_else(PoisonError::into_inner);
        let commit = committed.take().map_or_else(|| self.write(), Ok)?;
        Ok(committed.insert(commit).clone())
    }

    fn write(&self) -> Result<Oid> {
        let Self { repository, index, inventory, .. } = self;
        index.unflag(&inventory.flagged)?;
        index.remove(&inventory.deleted)?;
        let mut stored = self.store(&inventory.changed);
        let mut changed = inventory.changed.clone();
        for _ in 1..ATTEMPTS {
            if stored.is_ok() {
                break;
            }
            let has_gone = |path: &mut BString| {
                matches!(
                    on_disk(&repository.root, path, inventory.submodules.contains(path)),
                    Ok(None)
                )
            };
            index.remove(&changed.extract_if(.., has_gone).collect::<Vec<_>>())?;
            stored = self.store(&changed);
        }
        let annex = stored?;
        repository.commit_snapshot(&index.write_tree()?, self.head.as_ref(), annex, &self.scratch)
    }

    fn store(&self, changed: &[BString]) -> Result<Annex> {
        self.index.add(changed)?;
        let submodule_files = submodules::store(&self.repository, &self.submodule_files)?;
        Ok(Annex { submodule_files, absent: self.inventory.absent.clone() })
    }
}

/// How one working tree differs from its index.
#[derive(Default)]
pub(super) struct Inventory {
    tracked: Tracked,
    /// The tracked paths that had to be looked at on disk.
    examined: BTreeSet<BString>,
    /// On disk, and either untracked or perhaps edited.
    pub changed: Vec<BString>,
    pub submodules: Vec<BString>,
    /// Those of `changed` at which the index tells git not to look.
    flagged: Vec<BString>,
    deleted: Vec<BString>,
    absent: BTreeSet<BString>,
}

impl Inventory {
    pub fn take(repository: &Repository, index: &Index) -> Result<Self> {
        // The walk for untracked files takes longest and uses one core, so it starts first.
        let ((touched, tracked), untracked) =
            both(|| both(|| index.touched(), || index.tracked()), || index.untracked())?;
        let touched: BTreeSet<BString> = touched.into_iter().collect();
        let mut inventory = Self::default();
        for file in tracked.files() {
            let (path, flagged) =
                (|| file.path.to_owned(), file.assume_unchanged || file.skip_worktree);
            if !flagged && !touched.contains(file.path) {
                inventory.submodules.extend(file.is_submodule.then(path));
            } else if !inventory.examined.insert(path()) {
                continue;
            } else if let Some(found) = on_disk(&repository.root, file.path, file.is_submodule)? {
                inventory.submodules.extend(found.is_dir().then(path));
                inventory.flagged.extend(flagged.then(path));
                inventory.changed.push(path());
            } else if file.skip_worktree {
                inventory.absent.insert(path());
            } else {
                inventory.deleted.push(path());
            }
        }
        inventory.changed.extend(admit(&repository.root, untracked)?);
        Ok(Self { tracked, ..inventory })
    }

    pub fn unchanged(&self) -> impl Iterator<Item = TrackedFile<'_>> + Clone {
        self.tracked.files().filter(|file| !self.examined.contains(file.path))
    }
}

/// The untracked files that belong in a snapshot, unless they are over a limit.
fn admit(root: &Path, untracked: Vec<BString>) -> Result<Vec<BString>> {
    let too_large = |problem: String| {
        let remedy = "List what children do not need in .gitignore or .git/info/exclude, \
                      or `git add` what they do";
        Refusal::new(Code::TooLarge, format!("in {}, {problem}", root.display()), remedy)
    };
    if untracked.len() > MAX_UNTRACKED_FILES {
        let (count, example) = (untracked.len(), &untracked[untracked.len() / 2]);
        bail!(too_large(format!(
            "{count} files are untracked, such as {example}; the limit is {MAX_UNTRACKED_FILES}"
        )));
    }
    let mut sized = Vec::new();
    // A nested repository, such as a host's own worktree, is not part of this one.
    for path in untracked.into_iter().filter(|path| !path.ends_with(b"/")) {
        sized.extend(on_disk(root, &path, false)?.map(|file| (file.len(), path)));
    }
    let megabytes = |bytes: u64| bytes.div_ceil(1 << 20);
    let total = megabytes(sized.iter().map(|(size, _)| size).sum());
    match sized.iter().max().map(|(size, path)| (megabytes(*size), path)) {
        Some((size, path)) if size > MAX_UNTRACKED_FILE_MB => bail!(too_large(format!(
            "the untracked file {path} is {size} MB; the limit is {MAX_UNTRACKED_FILE_MB} MB"
        ))),
        Some((_, path)) if total > MAX_UNTRACKED_MB => bail!(too_large(format!(
            "untracked files, of which {path} is the largest, are {total} MB together; \
             the limit is {MAX_UNTRACKED_MB} MB"
        ))),
        _ => Ok(sized.into_iter().map(|(_, path)| path).collect()),
    }
}

/// What stands at `path`, if git can record it and no link is on the way to it. One that cannot be
/// read is refused, since leaving it out would pass for a deletion.
fn on_disk(root: &Path, path: &[u8], is_submodule: bool) -> Result<Option<Metadata>> {
    let location = |path| root.join(files::path_of(path));
    let look = || {
        let file = location(path).symlink_metadata()?;
        for directory in git::ancestors(path) {
            if !location(directory).symlink_metadata()?.is_dir() {
                return Err(ErrorKind::NotADirectory.into());
            }
        }
        if file.is_file() {
            rustix::fs::access(location(path), rustix::fs::Access::READ_OK)?;
        }
        Ok(file)
    };
    let found = files::if_present(look()).map_err(|error| {
        let problem = format!("{} in {} cannot be read: {error}", path.as_bstr(), root.display());
        Refusal::new(Code::NotAllowed, problem, "Make it readable, or have git ignore it")
    })?;
    Ok(found.filter(|file| Kind::on_disk(file).is_some() || file.is_dir() && is_submodule))
}

/// Runs two git queries side by side, the second on this thread.
fn both<A: Send, B>(
    one: impl FnOnce() -> Result<A> + Send,
    other: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let (one, other) = (scope.spawn(one), other());
        Ok((one.join().map_err(|_| anyhow!("listing the tree panicked"))??, other?))
    })
}
