//! Keeping a private copy of a directory equal to the parent's, by difference.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use super::{drift, repoint, yarn};
use crate::os::files::{self, Stamp};

const MAX_REPOINTED_BYTES: u64 = 64 << 20;
/// A file with a NUL this near its start is no text.
const SNIFFED_BYTES: u64 = 1024;
const DIRECTORY_MODE: u32 = 0o755;

/// For each file, its stamp and its copy's when they were last equal.
pub(super) type Stamps = HashMap<BString, (Stamp, Stamp)>;

type Filter<'a> = &'a (dyn Fn(&[u8], bool) -> bool + Sync);

pub(super) struct Mirror<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
    /// The copy is used at its own path, so what names the parent's must be re-pointed.
    pub moved: bool,
    /// The sandbox's home directory.
    pub home: &'a Path,
    /// It is build output: any of its files may name the parent's path, and each must start unread.
    pub is_build: bool,
    pub earlier: &'a Stamps,
}

/// `path` and everything in it, each directory before its contents. The parent may be building,
/// so what vanishes is passed over.
fn walk(root: &Path, path: &BString, file: Metadata, keeps: Filter) -> Vec<(BString, Metadata)> {
    let inside = if file.is_dir() {
        drift::entries(root, &[path, &b"/"[..]].concat()).unwrap_or_default()
    } else {
        Vec::new()
    };
    let kept = inside.into_iter().filter(|(path, file)| keeps(path, file.is_dir()));
    let (directories, others): (Vec<_>, Vec<_>) = kept.partition(|it| it.1.is_dir());
    let mut found = vec![(path.clone(), file)];
    found.extend(others);
    found.par_extend(
        directories.into_par_iter().flat_map_iter(|(path, file)| walk(root, &path, file, keeps)),
    );
    found
}

/// What `keeps` allows of `path` in `root`, and can be copied.
pub(super) fn survey(
    root: &Path,
    path: &BString,
    keeps: Filter,
) -> Result<Vec<(BString, Metadata)>> {
    let file = files::if_present(root.join(files::path_of(path)).symlink_metadata())?;
    let kept = file.filter(|it| keeps(path, it.is_dir()));
    let mut entries = kept.map(|file| walk(root, path, file, keeps)).unwrap_or_default();
    entries.retain(|(_, it)| it.is_dir() || it.is_file() || it.is_symlink());
    Ok(entries)
}

impl Mirror<'_> {
    /// Makes the copy of `path` hold exactly `entries`.
    pub fn update(&self, path: &BString, entries: &[(BString, Metadata)]) -> Result<Stamps> {
        let (target, wanted): (_, HashMap<_, _>) =
            (self.to.join(files::path_of(path)), entries.iter().map(|it| (&it.0, &it.1)).collect());
        let present = files::if_present(target.symlink_metadata())?
            .map(|file| walk(self.to, path, file, &|_, _| true));
        let (mut stamps, mut directories) = (Stamps::new(), HashSet::new());
        for (path, copy) in present.unwrap_or_default() {
            let pair = wanted
                .get(&path)
                .map(|source| (source.is_dir(), (Stamp::from(*source), Stamp::from(&copy))));
            match pair {
                // One with another mode may not have shown all that is in it.
                Some((true, _)) if copy.is_dir() && copy.mode() & 0o7777 == DIRECTORY_MODE => {
                    files::strip_attributes(&self.to.join(files::path_of(&path)));
                    directories.insert(path);
                }
                Some((false, pair))
                    if self.earlier.get(&path) == Some(&pair)
                        && !(self.is_build && copy.is_file() && copy.atime() != 0) =>
                {
                    stamps.insert(path, pair);
                }
                _ => files::remove_any(&self.to.join(files::path_of(&path)))?,
            }
        }
        // What seemed intact may have gone with a directory above it.
        let has_parent = |inner: &BString, directories: &HashSet<BString>| {
            crate::git::ancestors(inner)
                .all(|it| it.len() < path.len() || directories.contains(it.as_bstr()))
        };
        stamps.retain(|inner, _| has_parent(inner, &directories));
        fs::create_dir_all(target.parent().unwrap_or(self.to))?;
        for (inner, _) in entries.iter().filter(|(inner, it)| {
            it.is_dir() && !(directories.contains(inner) && has_parent(inner, &directories))
        }) {
            let directory = self.to.join(files::path_of(inner));
            fs::create_dir_all(&directory)?;
            fs::set_permissions(directory, PermissionsExt::from_mode(DIRECTORY_MODE))?;
        }
        let needed =
            entries.par_iter().filter(|(path, file)| !file.is_dir() && !stamps.contains_key(path));
        let copy = |(path, file): &(BString, Metadata)| {
            let pair = self.copy(path, file).with_context(|| format!("cannot copy {path}"))?;
            anyhow::Ok(pair.map(|pair| (path.clone(), pair)))
        };
        let copied = needed.map(copy).collect::<Result<Vec<_>>>()?;
        stamps.extend(copied.into_iter().flatten());
        Ok(stamps)
    }

    /// Returns the stamps, unless the copy will not serve a second time.
    fn copy(&self, path: &[u8], surveyed: &Metadata) -> io::Result<Option<(Stamp, Stamp)>> {
        let (source, target) =
            (self.from.join(files::path_of(path)), self.to.join(files::path_of(path)));
        let written = match self.write(&source, &target, surveyed) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied
                ) =>
            {
                None
            }
            other => Some(other?),
        };
        // A file that changed meanwhile may be torn. Its tool makes a missing one again.
        if written.is_none()
            || files::if_present(source.symlink_metadata())?.as_ref().map(Stamp::from)
                != Some(surveyed.into())
        {
            return files::remove_any(&target).map(|()| None);
        }
        let stamps = (surveyed.into(), Stamp::from(&target.symlink_metadata()?));
        Ok((written == Some(true)).then_some(stamps))
    }

    /// Returns whether the copy is verbatim.
    fn write(&self, source: &Path, target: &Path, file: &Metadata) -> io::Result<bool> {
        if file.is_symlink() {
            let link = source.read_link()?;
            let repointed =
                link.strip_prefix(self.from).ok().filter(|_| self.moved).map(|it| self.to.join(it));
            std::os::unix::fs::symlink(repointed.as_ref().unwrap_or(&link), target)?;
            return Ok(repointed.is_none());
        }
        // This clones where the filesystem can.
        fs::copy(source, target)?;
        let edited = self.edited(source, target, file)?;
        if let Some(text) = &edited {
            files::recreate(target)?.write_all(text)?;
            fs::set_permissions(target, file.permissions())?;
        }
        // Sources are dated afterwards, and must come out newer.
        let latest = SystemTime::now() - Duration::from_secs(1);
        files::date_unread(target, file.modified()?.min(latest)).map(|()| edited.is_none())
    }

    /// The text that the copy must have, if not that of `source`.
    fn edited(&self, source: &Path, target: &Path, file: &Metadata) -> io::Result<Option<Vec<u8>>> {
        let rewrite = repoint::rewrite_for(source);
        let is_repointed = self.moved
            && (self.is_build || yarn::is_map(source) || repoint::may_name_the_project(source));
        if !(is_repointed || rewrite.is_some()) || file.len() > MAX_REPOINTED_BYTES {
            return Ok(None);
        }
        let (mut opened, mut text) = (File::open(source)?, Vec::new());
        (&mut opened).take(SNIFFED_BYTES).read_to_end(&mut text)?;
        if text.contains(&0) {
            return Ok(None);
        }
        opened.read_to_end(&mut text)?;
        let mut edited =
            repoint::repoint(&text, self.from, if self.moved { self.to } else { self.from });
        if let (true, Some(from), Some(to)) =
            (yarn::is_map(source), source.parent(), target.parent())
        {
            edited = yarn::relocate(&edited, self.from, from, to);
        }
        if let Some(rewrite) = rewrite {
            edited = repoint::rewrite(&edited, rewrite, self.home);
        }
        Ok((edited != text && !text.contains(&0)).then_some(edited))
    }
}
