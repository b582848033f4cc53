//! Bringing a worktree, new or used, to a snapshot by writing only what differs.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use super::drift::{self, Drift};
use super::ledger::Ledger;
use super::supply::Basis;
use super::{Order, Origin, Workspace, borrow, objects};
use crate::git::{self, Edits, Entry, Kind, Links, Listing, Oid, PrivateFile, Repository};
use crate::os::files::{self, Stamp};

impl Workspace {
    /// Fills the tree, which holds exactly what `ledger` says.
    pub(super) fn fill(&self, mut ledger: Ledger, order: &Order, basis: &Basis) -> Result<Ledger> {
        let (repository, tree) = (&order.plan.repository, self.tree());
        fs::create_dir_all(&tree)?;
        if ledger.commit.is_none() {
            ledger.directory_mode = tree.metadata()?.mode();
        }
        files::remove_tree(&tree.join(".git"))?;
        let mut edits = advance(&mut ledger, order)?;
        if edits.keys().any(|path| is_named(path, ".gitattributes")) {
            // Any file may now be converted differently.
            for (path, held) in ledger.files.iter() {
                edits.entry(path.clone()).or_insert_with(|| Some(held.entry.clone()));
            }
        }
        let stale = ledger.files.apply(edits);

        let (mut origin, wanted) = Origin::of(order, &ledger, &basis.ignored)?;
        let unwanted =
            ledger.borrowed.iter().filter(|path| !wanted.iter().any(|it| it.path == **path));
        unwanted.chain(&stale).try_for_each(|path| self.delete(path))?;
        self.write_unstamped(repository, &mut ledger)?;
        let lent = borrow::lend(self, order, &wanted, &mut origin)?;
        files::recreate(&self.0.join("origin"))?.write_all(&postcard::to_stdvec(&origin)?)?;
        if lent.has_build_output {
            // Build tools go by time. With every source newer than any artifact, they rebuild the
            // project's own code from this tree, whatever the parent built it from. With one time
            // for all, they make no tracked file again that the parent would leave alone.
            let time = SystemTime::now() - Duration::from_millis(100);
            let written: Vec<_> =
                ledger.files.each_mut().filter(|it| it.1.stamp.is_some()).collect();
            written.into_par_iter().try_for_each(|(path, held)| {
                files::date_unread(&self.file(path), time)?;
                held.stamp = Some(Stamp::from(&self.file(path).symlink_metadata()?));
                std::io::Result::Ok(())
            })?;
        }
        ledger.borrowed = lent.paths;

        let given = ledger.files.iter().map(|(path, it)| PrivateFile {
            path,
            entry: &it.entry,
            stamp: it.stamp.as_ref(),
            is_assumed_unchanged: it.is_filtered,
        });
        let (given, at) = (given.collect::<Vec<_>>(), tree.join(".git"));
        let Basis { conversion, history, tag, .. } = basis;
        let create = || match history {
            Some(history) => {
                files::save(&self.layers_file(), &history.layers)?;
                git::create_replica(repository, history, order.snapshot, &given, conversion, &at)
            }
            None => {
                let source = objects::source(self, order, given.len());
                git::create_private_repository(
                    repository,
                    &given,
                    conversion,
                    source,
                    tag.as_deref(),
                    &at,
                )
            }
        };
        let (created, sealed) = rayon::join(create, || ledger.seal(&self.0));
        created.and(sealed).map(|()| ledger)
    }

    /// Undoes everything that was done in the tree, but for borrowed paths, which the next fill
    /// compares file by file.
    pub(super) fn reset(&self, repository: &Repository, mut ledger: Ledger) -> Result<()> {
        let tree = self.tree();
        let usual = || Permissions::from_mode(ledger.directory_mode);
        fs::set_permissions(&tree, usual())?;
        let drift = Drift::of(&tree, &ledger)?;
        drift
            .directories
            .iter()
            .try_for_each(|path| fs::set_permissions(self.file(path), usual()))?;
        let mut strays = drift.strays;
        while let Some((path, file)) = strays.pop() {
            let inside = [&path, &b"/"[..]].concat();
            if file.is_dir() && ledger.borrowed.iter().any(|it| it.starts_with(&inside)) {
                fs::set_permissions(self.file(&path), usual())?;
                files::strip_attributes(&self.file(&path));
                strays.extend(drift::entries(&tree, &inside)?);
            } else if !ledger.borrowed.contains(&path) {
                files::remove_any(&self.file(&path))?;
            }
        }
        let touched = drift.touched.iter().map(|it| &it.0);
        touched.clone().try_for_each(|path| files::remove_any(&self.file(path)))?;
        touched.chain(&drift.missing).for_each(|path| ledger.files.unstamp(path));
        // On a file they show in its stamp.
        let directories: HashSet<_> =
            ledger.files.paths().flat_map(|it| git::ancestors(it)).chain([&b""[..]]).collect();
        directories.into_iter().for_each(|path| files::strip_attributes(&self.file(path)));
        self.write_unstamped(repository, &mut ledger)?;
        ledger.seal(&self.0)
    }

    pub(super) fn write_unstamped(
        &self,
        repository: &Repository,
        ledger: &mut Ledger,
    ) -> Result<()> {
        let annexed = ledger.commit.as_ref().filter(|_| ledger.has_annex);
        let submodules = annexed.map(|it| repository.listing(it)).transpose()?.unwrap_or_default();
        let has_attributes = ledger.files.paths().any(|path| is_named(path, ".gitattributes"));
        let mut unwritten: Vec<_> =
            ledger.files.each_mut().filter(|(_, held)| held.stamp.is_none()).collect();
        let entries: Vec<_> = unwritten.iter().map(|(path, held)| (*path, &held.entry)).collect();
        let paths = entries.iter().filter(|_| has_attributes).map(|it| it.0.as_bstr());
        let (written, filtered) = rayon::join(
            || self.write(repository, &entries, &submodules),
            || repository.filtered(paths),
        );
        let filtered = written.and(filtered)?;
        unwritten.par_iter_mut().filter(|it| it.1.entry.kind != Kind::Submodule).try_for_each(
            |(path, held)| {
                held.stamp = files::if_present(self.file(path).symlink_metadata())?
                    .as_ref()
                    .map(Stamp::from);
                held.is_filtered = filtered.contains(*path);
                std::io::Result::Ok(())
            },
        )?;
        // Git skips a name that it refuses. Not being there, it must not count as deleted.
        unwritten.retain(|(_, it)| it.stamp.is_none() && it.entry.kind != Kind::Submodule);
        let skipped: Edits = unwritten.into_iter().map(|(path, _)| (path.clone(), None)).collect();
        ledger.hidden += ledger.files.apply(skipped).len();
        Ok(())
    }

    /// A submodule's files are stored as they are on disk, so those are not converted.
    fn write(
        &self,
        repository: &Repository,
        entries: &[(&BString, &Entry)],
        listing: &Listing,
    ) -> Result<()> {
        let (links, others): (Vec<_>, Vec<_>) =
            entries.iter().copied().partition(|it| it.1.kind == Kind::Submodule);
        links.iter().try_for_each(|(path, _)| fs::create_dir_all(self.file(path)))?;
        let (verbatim, converted): (Vec<_>, Vec<_>) =
            others.into_iter().partition(|it| git::submodule_of(listing, it.0).is_some());
        repository.write_files(converted, Links::Real, &self.tree(), &self.0)?;
        repository.write_verbatim(&verbatim, &self.tree(), &self.0)
    }

    /// Puts a child's work from earlier runs back. The ledger does not list it, so capture finds it
    /// as it finds any change.
    pub fn restore_work(&self, repository: &Repository, snapshot: &Oid, work: &Oid) -> Result<()> {
        let mut differences = repository.differences(snapshot, work)?;
        // Files that it wrote inside a submodule stand in the submodule's place in `work`.
        let is_submodule =
            |entry: &Option<Entry>| entry.as_ref().is_some_and(|it| it.kind == Kind::Submodule);
        let submodules: Listing = differences
            .extract_if(.., |it| is_submodule(&it.old))
            .filter_map(|it| Some((it.path, it.old?)))
            .collect();
        differences.iter().try_for_each(|it| self.delete(&it.path))?;
        let entries: Vec<_> =
            differences.iter().filter_map(|it| Some((&it.path, it.new.as_ref()?))).collect();
        self.write(repository, &entries, &submodules)
    }

    /// Deletes a path and the directories that this empties.
    fn delete(&self, path: &BString) -> Result<()> {
        let above: Vec<_> = git::ancestors(path).map(|it| self.file(it)).collect();
        if above.iter().all(|it| it.symlink_metadata().is_ok_and(|it| it.is_dir())) {
            files::remove_any(&self.file(path))?;
            let _ = above.iter().rev().try_for_each(fs::remove_dir);
        }
        Ok(())
    }
}

/// Points `ledger` at the snapshot, and returns what that changes among its files.
fn advance(ledger: &mut Ledger, order: &Order) -> Result<Edits> {
    let (repository, snapshot) = (&order.plan.repository, order.snapshot);
    let earlier = ledger.commit.replace(snapshot.clone()).filter(|_| !ledger.has_annex);
    // An old snapshot may have been pruned, and then the files themselves are compared.
    let (annex, differences) = rayon::join(
        || repository.annex_of(snapshot),
        || repository.differences(&earlier?, snapshot).ok(),
    );
    ledger.has_annex = annex?.is_some();
    if let Some(differences) = differences.filter(|_| !ledger.has_annex) {
        let (shown, hidden): (Vec<_>, Vec<_>) =
            differences.into_iter().partition(|it| order.shows(&it.path));
        if !hidden.iter().any(|it| is_named(&it.path, ".gitignore")) {
            let count =
                |side: fn(&git::Difference) -> bool| hidden.iter().filter(|it| side(it)).count();
            ledger.hidden =
                ledger.hidden + count(|it| it.old.is_none()) - count(|it| it.new.is_none());
            return Ok(shown.into_iter().map(|it| (it.path, it.new)).collect());
        }
    }
    let (given, mut hidden): (Vec<_>, Vec<_>) =
        repository.listing(snapshot)?.into_iter().partition(|it| order.shows(&it.0));
    ledger.hidden = hidden.len();
    hidden.retain(|(path, _)| is_named(path, ".gitignore"));
    ledger.hidden_ignores = hidden.into_iter().collect();
    let mut given: Listing = given.into_iter().collect();
    // To the child's own git, a submodule with files is a plain directory.
    let filled = given.iter().filter(|(path, it)| {
        it.kind == Kind::Submodule && git::paths_under(&given, path).next().is_some()
    });
    for path in filled.map(|it| it.0.clone()).collect::<Vec<_>>() {
        given.remove(&path);
    }
    let gone: Vec<_> = ledger
        .files
        .paths()
        .filter(|path| !given.contains_key(*path))
        .map(|path| (path.clone(), None))
        .collect();
    let differing = given
        .into_iter()
        .filter(|(path, entry)| ledger.files.find(path).is_none_or(|it| it.entry != *entry));
    Ok(differing.map(|(path, entry)| (path, Some(entry))).chain(gone).collect())
}

fn is_named(path: &[u8], name: &str) -> bool {
    git::directory_holding(path, name).is_some()
}
