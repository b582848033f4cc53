//! What a worktree was filled with, and each file's state then, so that a later change shows
//! without reading the file.

use std::collections::HashSet;
use std::fs;
use std::io::{BufWriter, Write};
use std::ops::Deref;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::git::{Edits, Entry, Listing, Oid};
use crate::os::files::{self, Stamp};

#[derive(Serialize, Deserialize)]
pub(super) struct Held {
    pub entry: Entry,
    /// `None` until it is written, and for the empty directory of a submodule.
    pub stamp: Option<Stamp>,
    /// Git converted it on the way out, by more than its line endings.
    pub is_filtered: bool,
    /// Set by a scan that comes across it.
    #[serde(skip)]
    pub is_seen: AtomicBool,
}

impl From<Entry> for Held {
    fn from(entry: Entry) -> Self {
        Self { entry, stamp: None, is_filtered: false, is_seen: AtomicBool::new(false) }
    }
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Ledger {
    /// The commit whose visible files these are. `None` for an empty worktree.
    pub commit: Option<Oid>,
    pub has_annex: bool,
    /// How many of the commit's files are left out.
    pub hidden: usize,
    pub files: Files,
    /// Ignore files outside the whitelist. Their rules still say what is build output.
    pub hidden_ignores: Listing,
    /// Git-ignored paths that were copied from the parent.
    pub borrowed: Vec<BString>,
    pub directory_mode: u32,
}

impl Ledger {
    pub fn load(directory: &Path) -> Result<Self> {
        Ok(postcard::from_bytes(
            &fs::read(directory.join("ledger")).context("the workspace is gone")?,
        )?)
    }

    /// Returns only once any later edit is sure to show: file times advance in ticks.
    pub fn seal(&self, directory: &Path) -> Result<()> {
        // A torn ledger cannot be loaded, and is then never trusted.
        let path = directory.join("ledger");
        postcard::to_io(self, BufWriter::with_capacity(1 << 16, files::recreate(&path)?))?
            .flush()?;
        let loans = directory.join("loans").metadata().ok().map(|it| Stamp::from(&it));
        let newest =
            self.files.iter().filter_map(|it| it.1.stamp).chain(loans).map(|it| it.changed).max();
        // The bound is for a clock that was set back; its times differ from the stamps anyway.
        for _ in 0..3000 {
            if Some(Stamp::from(&path.metadata()?).changed) > newest {
                break;
            }
            std::thread::sleep(Duration::from_micros(200));
            files::touch(&path)?;
        }
        Ok(())
    }

    /// Whether `files` is all of the commit.
    pub fn is_whole(&self) -> bool {
        self.hidden == 0 && !self.has_annex
    }

    pub fn listing(&self) -> Listing {
        self.files.iter().map(|(path, held)| (path.clone(), held.entry.clone())).collect()
    }
}

/// Sorted by path. A large tree's list loads several times faster than a map of it would.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Files(Vec<(BString, Held)>);

impl Files {
    fn position(&self, path: &[u8]) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| other.as_slice().cmp(path))
    }

    pub fn find(&self, path: &[u8]) -> Option<&Held> {
        self.position(path).ok().map(|at| &self.0[at].1)
    }

    pub fn has_any_under(&self, directory: &[u8]) -> bool {
        let prefix = [directory, b"/"].concat();
        let (Ok(at) | Err(at)) = self.position(&prefix);
        self.0.get(at).is_some_and(|(path, _)| path.starts_with(&prefix))
    }

    pub fn paths(&self) -> impl Iterator<Item = &BString> {
        self.0.iter().map(|(path, _)| path)
    }

    pub fn each_mut(&mut self) -> impl Iterator<Item = (&BString, &mut Held)> {
        self.0.iter_mut().map(|(path, held)| (&*path, held))
    }

    /// Marks a file as one to be written again.
    pub fn unstamp(&mut self, path: &[u8]) {
        self.position(path).into_iter().for_each(|at| self.0[at].1.stamp = None);
    }

    /// Leaves what is new unstamped. Returns the paths whose files are out of date.
    pub fn apply(&mut self, edits: Edits) -> Vec<BString> {
        let (mut stale, mut added, mut deleted) = (Vec::new(), Vec::new(), HashSet::new());
        for (path, entry) in edits {
            match (self.position(&path), entry) {
                (Ok(at), Some(entry)) => self.0[at].1 = entry.into(),
                (Ok(_), None) => deleted.extend([path.clone()]),
                (Err(_), entry) => {
                    added.extend(entry.map(|entry| (path, Held::from(entry))));
                    continue;
                }
            }
            stale.push(path);
        }
        if !added.is_empty() || !deleted.is_empty() {
            self.0.retain(|(path, _)| !deleted.contains(path));
            self.0.extend(added);
            self.0.sort_by(|one, other| one.0.cmp(&other.0));
        }
        stale
    }
}

impl Deref for Files {
    type Target = [(BString, Held)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
