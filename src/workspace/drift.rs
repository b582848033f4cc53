//! How a worktree differs from its ledger.

use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result};
use bstr::BString;
use rayon::prelude::*;

use super::ledger::Ledger;
use crate::git::Kind;
use crate::os::files::{self, Stamp};

#[derive(Default)]
pub(super) struct Drift {
    /// Given files that may hold something else now.
    pub touched: Vec<(BString, Kind)>,
    /// Given files that are gone, or are now something that git cannot record.
    pub missing: Vec<BString>,
    /// What was not given. A directory stands for all that is in it.
    pub strays: Vec<(BString, Metadata)>,
    /// Given directories whose permissions have changed.
    pub directories: Vec<BString>,
}

impl Drift {
    /// `ledger` must be fresh from the disk, with no file yet marked as seen.
    pub fn of(tree: &Path, ledger: &Ledger) -> Result<Self> {
        let mut drift = walk(tree, b"", ledger)?;
        let unseen = ledger.files.iter().filter(|(_, held)| !held.is_seen.load(Relaxed));
        drift.missing = unseen.map(|(path, _)| path.clone()).collect();
        Ok(drift)
    }
}

/// `prefix` is empty or ends in a slash.
fn walk(tree: &Path, prefix: &[u8], ledger: &Ledger) -> Result<Drift> {
    let (mut drift, mut below) = (Drift::default(), Vec::new());
    for (path, file) in entries(tree, prefix)? {
        let held = ledger.files.find(&path);
        let is_submodule = held.is_some_and(|it| it.entry.kind == Kind::Submodule);
        let is_given = match (file.is_dir(), held, Kind::on_disk(&file)) {
            (true, ..) if is_submodule || ledger.files.has_any_under(&path) => {
                drift
                    .directories
                    .extend((file.mode() != ledger.directory_mode).then(|| path.clone()));
                below.push([&path, &b"/"[..]].concat());
                is_submodule
            }
            (false, Some(held), Some(kind)) if !is_submodule => {
                drift
                    .touched
                    .extend((held.stamp != Some(Stamp::from(&file))).then_some((path, kind)));
                true
            }
            _ => {
                drift.strays.push((path, file));
                false
            }
        };
        held.filter(|_| is_given).iter().for_each(|held| held.is_seen.store(true, Relaxed));
    }
    for inside in
        below.par_iter().map(|prefix| walk(tree, prefix, ledger)).collect::<Result<Vec<_>>>()?
    {
        drift.touched.extend(inside.touched);
        drift.strays.extend(inside.strays);
        drift.directories.extend(inside.directories);
    }
    Ok(drift)
}

/// What the directory `prefix` of `root` holds, by path from `root`. Follows no link.
pub(super) fn entries(root: &Path, prefix: &[u8]) -> Result<Vec<(BString, Metadata)>> {
    let location = root.join(files::path_of(prefix));
    let read = || {
        let mut found = Vec::new();
        for entry in fs::read_dir(&location)? {
            let entry = entry?;
            let path = BString::from([prefix, entry.file_name().as_bytes()].concat());
            found.extend(files::if_present(entry.metadata())?.map(|file| (path, file)));
        }
        std::io::Result::Ok(found)
    };
    read().with_context(|| format!("cannot read {}", location.display()))
}
