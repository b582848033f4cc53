//! The files of checked-out submodules, copied into the superproject's objects as they are on
//! disk. A child then needs neither the submodule's repository nor its filters.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result};
use bstr::BString;

use super::snapshot::Inventory;
use crate::git::{Entry, Index, Kind, Listing, Oid, Repository};
use crate::os::files;

pub(super) struct SubmoduleFile {
    /// From the superproject's root.
    pub path: BString,
    /// Its blob, if the submodule's index vouches for it and no filter applies.
    known: Option<Oid>,
}

/// The files of those of `submodules` that are checked out, and of the submodules in them.
pub(super) fn survey(
    repository: &Repository,
    submodules: &[BString],
    scratch: &Path,
) -> Result<Vec<SubmoduleFile>> {
    let mut found = Vec::new();
    for path in submodules {
        let directory = repository.root.join(files::path_of(path));
        if directory.join(".git").exists() {
            let inside = survey_one(&directory, scratch);
            let inside = inside.with_context(|| format!("cannot read the submodule {path}"))?;
            found.extend(inside.into_iter().map(|file| SubmoduleFile {
                path: [path, &b"/"[..], &file.path].concat().into(),
                ..file
            }));
        }
    }
    Ok(found)
}

fn survey_one(directory: &Path, scratch: &Path) -> Result<Vec<SubmoduleFile>> {
    let repository = Repository::discover(directory)?;
    // With an unusable `.git`, git finds the superproject instead.
    if repository.root != directory {
        return Ok(Vec::new());
    }
    let inventory = Inventory::take(&repository, &Index::copy(&repository, scratch)?)?;
    let filtered = repository.filtered(inventory.unchanged().map(|it| it.path))?;
    let unchanged = inventory.unchanged().map(|file| SubmoduleFile {
        path: file.path.to_owned(),
        known: file.id().ok().filter(|_| !filtered.contains(file.path)),
    });
    let changed =
        inventory.changed.iter().map(|path| SubmoduleFile { path: path.clone(), known: None });
    let mut found: Vec<_> = unchanged.chain(changed).collect();
    found.retain(|file| !inventory.submodules.contains(&file.path));
    found.extend(survey(&repository, &inventory.submodules, scratch)?);
    Ok(found)
}

/// Stores what `repository` does not have yet, so only the first snapshot reads every file.
pub(super) fn store(repository: &Repository, found: &[SubmoduleFile]) -> Result<Listing> {
    let mut listing = Listing::new();
    if found.is_empty() {
        return Ok(listing);
    }
    let mut sizes = repository.sizes(found.iter().flat_map(|it| &it.known))?.into_iter();
    let mut unread = Vec::new();
    for SubmoduleFile { path, known } in found {
        let known = known.as_ref().map(|id| (id, sizes.next()));
        let location = repository.root.join(files::path_of(path));
        let Some(file) = files::if_present(location.symlink_metadata())? else { continue };
        let Some(kind) = Kind::on_disk(&file) else { continue };
        let id = match known {
            // Another size means converted line endings. A missing blob has size 0.
            Some((id, size)) if size == Some(file.len()) && file.len() > 0 => id.clone(),
            _ if kind == Kind::Symlink => {
                repository.store_bytes(location.read_link()?.as_os_str().as_bytes())?
            }
            _ => {
                unread.push((path, kind, location));
                continue;
            }
        };
        listing.insert(path.clone(), Entry { kind, id });
    }
    let ids = repository.store_raw(&unread.iter().map(|it| &*it.2).collect::<Vec<_>>())?;
    let stored = unread.into_iter().zip(ids);
    listing.extend(stored.map(|((path, kind, _), id)| (path.clone(), Entry { kind, id })));
    Ok(listing)
}
