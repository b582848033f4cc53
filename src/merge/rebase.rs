//! Moving an ended child's work onto the parent's tree as it is now, conflicts and all.

use anyhow::{Result, bail};
use bstr::{BString, ByteSlice};

use super::{combine, parent_tree};
use crate::git::{Edits, Entry, Kind, Listing, Merged, Oid, Repository};
use crate::refusal::{Code, Refusal};
use crate::request::Plan;
use crate::store::{Record, Store};

/// Holds the conflicts that cannot be marked in a file. Deleting it says that they are settled.
pub const CONFLICTS: &str = "OFFSHOOT-CONFLICTS";

/// Changes `record` in memory. The work as it was stays under a ref of its own.
pub fn rebase(store: &Store, plan: &Plan, record: &mut Record) -> Result<()> {
    let repository = &plan.repository;
    let snapshot = parent_tree(store, repository, std::slice::from_ref(record))?;
    let base = combine::base(store, repository, &snapshot, record)?;
    let merged = repository.merge(&base, &snapshot, record.result())?;
    let is_foreign =
        |path: &[u8], exists: bool| !plan.writable().matches(path) || exists && !plan.shows(path);
    let mut differences = repository.differences(&snapshot, &merged.commit)?.into_iter();
    if let Some(hidden) = differences.find(|it| is_foreign(&it.path, it.old.is_some())) {
        let problem = format!(
            "`rebase` would put changes in {}, which is outside this child's files",
            hidden.path
        );
        bail!(Refusal::new(
            Code::NotAllowed,
            problem,
            "Spawn a new child with that file and this one in `inputs.agents`"
        ));
    }
    let (listing, before) =
        (repository.listing(&merged.commit)?, record.kept.as_ref().unwrap_or(record.result()));
    repository.keep(&format!("{}/before-rebase-{}", record.id, record.run), before)?;
    // A left-out edit of an old version would hide the parent's newer one.
    let mut left_out = repository.edits(record.result(), before)?;
    left_out.retain(|path, entry| entry.is_some() && !listing.contains_key(path));
    let unmarked = describe_unmarked(store, repository, record.result(), &merged, &listing)?;

    let conflicted = merged.conflicts.keys().chain(unmarked.keys().take(1));
    record.conflicted.extend(conflicted.map(ToString::to_string));
    left_out.extend(unmarked);
    let kept = repository.commit_edits(&merged.commit, &left_out, "Left out of the result")?;
    record.conflicted = unresolved(repository, &kept, &record.conflicted)?;
    (record.origin, record.snapshot, record.lineage) = (snapshot.clone(), snapshot, Vec::new());
    (record.commit, record.kept) = (Some(merged.commit), Some(kept));
    Ok(())
}

/// Those of `paths` that are still in conflict in `commit`.
pub fn unresolved(repository: &Repository, commit: &Oid, paths: &[String]) -> Result<Vec<String>> {
    let listing = if paths.is_empty() { Listing::new() } else { repository.listing(commit)? };
    let remains = |path: &&String| {
        let entry = listing.get(path.as_bytes());
        entry.is_some_and(|entry| path.starts_with(CONFLICTS) || has_markers(repository, entry))
    };
    Ok(paths
        .iter()
        .filter(remains)
        .cloned()
        .collect::<std::collections::BTreeSet<_>>()
        .into_iter()
        .collect())
}

fn has_markers(repository: &Repository, entry: &Entry) -> bool {
    repository
        .blob(&entry.id)
        .is_ok_and(|text| text.lines().any(|line| line.starts_with(b"<<<<<<< ")))
}

/// The files of [`CONFLICTS`]: git's account of each such conflict, and the child's own version.
fn describe_unmarked(
    store: &Store,
    repository: &Repository,
    own: &Oid,
    merged: &Merged,
    listing: &Listing,
) -> Result<Edits> {
    let is_unmarked =
        |path: &BString| !listing.get(path).is_some_and(|entry| has_markers(repository, entry));
    let unmarked: Vec<_> = merged.conflicts.iter().filter(|(path, _)| is_unmarked(path)).collect();
    if unmarked.is_empty() {
        return Ok(Edits::new());
    }
    let (own, mut files) = (repository.listing(own)?, Edits::new());
    let mut text = "These conflicts have no markers. Settle each, then delete this directory.\n\
                    Your own versions from before are in yours/.\n\n"
        .to_owned();
    for (path, why) in unmarked {
        text += &format!("{path}: {why}\n");
        files.extend(own.get(path).map(|entry| {
            ([CONFLICTS.as_bytes(), b"/yours/", path].concat().into(), Some(entry.clone()))
        }));
    }
    let file = tempfile::NamedTempFile::new_in(store.home.scratch())?;
    std::fs::write(&file, text)?;
    let notes =
        repository.store_raw(&[file.path()])?.pop().map(|id| Entry { kind: Kind::File, id });
    files.insert(format!("{CONFLICTS}/README").into(), notes);
    Ok(files)
}
