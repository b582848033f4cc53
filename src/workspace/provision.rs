//! Filling a workspace, and noting each file's state so that a later change shows without
//! reading it.

use std::collections::BTreeMap;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use bstr::BString;
use serde::{Deserialize, Serialize};

use super::Workspace;
use crate::git::{self, Edits, Kind, Links, Listing, Oid, Repository};
use crate::os::files;

/// No process can set a file's change time, so a file with the same stamp is untouched.
#[derive(PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stamp {
    changed: (i64, i64),
    inode: u64,
    size: u64,
}

impl From<&Metadata> for Stamp {
    fn from(file: &Metadata) -> Self {
        Self { changed: (file.ctime(), file.ctime_nsec()), inode: file.ino(), size: file.size() }
    }
}

/// The tree as it was handed over.
#[derive(Serialize, Deserialize)]
pub(super) struct Baseline {
    pub snapshot: Oid,
    /// The snapshot plus the child's work from earlier runs.
    pub start: Oid,
    pub stamps: BTreeMap<BString, Stamp>,
    /// Ignore files outside the whitelist. Their rules still say what is build output.
    pub hidden_ignores: Listing,
}

/// What a child changed in its earlier runs. In `start`, files that it wrote inside a submodule
/// stand in the submodule's place, which is no deletion of it.
pub(super) fn earlier_work(repository: &Repository, snapshot: &Oid, start: &Oid) -> Result<Edits> {
    let mut differences = repository.differences(snapshot, start)?;
    differences.retain(|it| it.old.as_ref().is_none_or(|old| old.kind != Kind::Submodule));
    Ok(differences.into_iter().map(|it| (it.path, it.new)).collect())
}

impl Workspace {
    /// Writes the `visible` files of `snapshot`, with the changes from there to `start` on top.
    pub fn provision(
        &self,
        repository: &Repository,
        snapshot: &Oid,
        start: &Oid,
        visible: impl Fn(&[u8]) -> bool,
    ) -> Result<()> {
        let listing = repository.listing(snapshot)?;
        let submodules = listing.iter().filter(|(_, entry)| entry.kind == Kind::Submodule);
        let submodules: Listing = submodules.map(|(path, it)| (path.clone(), it.clone())).collect();
        let (mut given, mut hidden_ignores): (Listing, Listing) =
            listing.into_iter().partition(|(path, _)| visible(path));
        // To the child's own git, a submodule with files is a plain directory.
        for path in submodules.keys() {
            if git::paths_under(&given, path).next().is_some() {
                given.remove(path);
            }
        }
        hidden_ignores.retain(|path, _| files::path_of(path).ends_with(".gitignore"));
        let earlier = earlier_work(repository, snapshot, start)?;
        let untouched = given.iter().filter(|(path, _)| !earlier.contains_key(*path));
        let edited = earlier.iter().filter_map(|(path, entry)| Some((path, entry.as_ref()?)));
        let present: Vec<_> = untouched.chain(edited).collect();

        let tree = self.tree();
        std::thread::scope(|scope| {
            let private = || git::create_private_repository(repository, &given, &tree.join(".git"));
            let private = scope.spawn(private);
            let (verbatim, converted): (Vec<_>, Vec<_>) =
                present.iter().copied().partition(|(path, entry)| {
                    entry.kind != Kind::Submodule && git::submodule_of(&submodules, path).is_some()
                });
            repository.write_files(converted, Links::Real, &tree, &self.0)?;
            repository.write_verbatim(&verbatim, &tree, &self.0)?;
            private.join().map_err(|_| anyhow!("making the private repository panicked"))?
        })?;

        let mut stamps = BTreeMap::new();
        for (path, _) in present.into_iter().filter(|(_, entry)| entry.kind != Kind::Submodule) {
            if let Some(file) = files::if_present(self.file(path).symlink_metadata())? {
                stamps.insert(path.clone(), Stamp::from(&file));
            }
        }
        let newest = stamps.values().map(|stamp| stamp.changed).max();
        let baseline =
            Baseline { snapshot: snapshot.clone(), start: start.clone(), stamps, hidden_ignores };
        files::replace(&self.stamps(), postcard::to_stdvec(&baseline)?)?;
        self.await_tick_after(newest)
    }

    /// File times advance in ticks, and an edit within the tick of the checkout would not show.
    fn await_tick_after(&self, newest: Option<(i64, i64)>) -> Result<()> {
        let clock = self.0.join("clock");
        // The bound is for a clock that was set back; its times differ from the stamps anyway.
        for _ in 0..3000 {
            fs::write(&clock, ".")?;
            if Some(Stamp::from(&clock.metadata()?).changed) > newest {
                break;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub(super) fn baseline(&self) -> Result<Baseline> {
        let bytes = fs::read(self.stamps()).context("the workspace is gone")?;
        Ok(postcard::from_bytes(&bytes)?)
    }
}
