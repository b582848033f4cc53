//! What a worktree was filled with, and each file's state then, so that a later change shows
//! without reading the file.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result};
use bstr::BString;
use serde::{Deserialize, Serialize};

use crate::git::{Entry, Listing, Oid};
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
    #[serde(with = "sorted")]
    pub files: BTreeMap<BString, Held>,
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
        files::overwrite(&path, postcard::to_stdvec(self)?)?;
        let newest = self.files.values().filter_map(|it| Some(it.stamp.as_ref()?.changed)).max();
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

/// A map is built several times faster from a sorted list than key by key.
mod sorted {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub fn serialize<S: Serializer>(
        map: &BTreeMap<BString, Held>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(
        from: D,
    ) -> Result<BTreeMap<BString, Held>, D::Error> {
        Ok(Vec::<(BString, Held)>::deserialize(from)?.into_iter().collect())
    }
}
