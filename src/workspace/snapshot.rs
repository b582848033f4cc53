//! The parent's tree as it is on disk, as a commit.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, anyhow};
use bstr::BString;

use crate::git::{self, Index, Kind, Oid, Repository};
use crate::os::files;

/// What a snapshot would hold. Taking a survey writes nothing to the repository, so a request
/// can be checked against it and refused without a trace.
pub struct Survey<'a> {
    repository: &'a Repository,
    index: Index<'a>,
    pub head: Option<Oid>,
    pub paths: BTreeSet<BString>,
    unflag: Vec<BString>,
    remove: Vec<BString>,
    add: Vec<BString>,
}

impl<'a> Survey<'a> {
    pub fn take(repository: &'a Repository, scratch: &Path) -> Result<Self> {
        let index = Index::copy(repository, scratch)?;
        let (untracked, touched, tracked, head) = std::thread::scope(|scope| {
            let (untracked, touched) =
                (scope.spawn(|| index.untracked()), scope.spawn(|| index.touched()));
            let (tracked, head) = (index.tracked(), repository.find_commit("HEAD"));
            let join = |thread: std::thread::ScopedJoinHandle<'_, Result<_>>| {
                thread.join().map_err(|_| anyhow!("listing the tree panicked"))?
            };
            anyhow::Ok((join(untracked)?, join(touched)?, tracked?, head?))
        })?;
        let touched: BTreeSet<BString> = touched.into_iter().collect();
        let (mut paths, mut unflag, mut remove, mut add) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for file in tracked {
            let flagged = file.assume_unchanged || file.skip_worktree;
            if flagged || touched.contains(&file.path) {
                let present = is_on_disk(&repository.root, &file.path, file.kind);
                if !present && !file.skip_worktree {
                    remove.push(file.path);
                    continue;
                }
                // A file that a sparse checkout leaves off the disk is unchanged, not deleted.
                if present {
                    unflag.extend(flagged.then(|| file.path.clone()));
                    add.push(file.path.clone());
                }
            }
            paths.push(file.path);
        }
        // A nested repository, such as a host's own worktree, is not part of this one.
        for path in untracked.into_iter().filter(|path| !path.ends_with(b"/")) {
            add.push(path.clone());
            paths.push(path);
        }
        Ok(Self {
            repository,
            index,
            head,
            paths: paths.into_iter().collect(),
            unflag,
            remove,
            add,
        })
    }

    pub fn commit(&self) -> Result<Oid> {
        self.index.unflag(&self.unflag)?;
        self.index.remove(&self.remove)?;
        self.index.add(&self.add)?;
        let parents: Vec<_> = self.head.iter().collect();
        self.repository.commit_tree(&self.index.write_tree()?, &parents, "Snapshot")
    }
}

/// Whether something that git can record stands at `path`, with no link on the way to it.
fn is_on_disk(root: &Path, path: &[u8], kind: Kind) -> bool {
    let file_type =
        |path| Some(root.join(files::path_of(path)).symlink_metadata().ok()?.file_type());
    let recordable = |it: std::fs::FileType| {
        it.is_file() || it.is_symlink() || it.is_dir() && kind == Kind::Submodule
    };
    file_type(path).is_some_and(recordable)
        && git::ancestors(path).all(|directory| file_type(directory).is_some_and(|it| it.is_dir()))
}
