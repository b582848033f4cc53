//! Keeping a private copy of a directory equal to the parent's, by difference.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use rayon::prelude::*;

use super::drift;
use crate::os::files::{self, Stamp};

const MAX_REPOINTED_BYTES: u64 = 1 << 20;
const DIRECTORY_MODE: u32 = 0o755;

/// For each file, its stamp and its copy's when they were last equal.
pub(super) type Stamps = HashMap<BString, (Stamp, Stamp)>;

type Filter<'a> = &'a (dyn Fn(&[u8], bool) -> bool + Sync);

pub(super) struct Mirror<'a> {
    pub from: &'a Path,
    pub to: &'a Path,
    /// The copy is used at its own path, so what names the parent's must be re-pointed.
    pub moved: bool,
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
                Some((false, pair)) if self.earlier.get(&path) == Some(&pair) => {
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
        if self.moved && file.len() < MAX_REPOINTED_BYTES && may_name_the_project(source) {
            let text = fs::read(target)?;
            let repointed = repoint(&text, self.from, self.to);
            if repointed != text && !text.contains(&0) {
                fs::remove_file(target)?;
                fs::write(target, repointed)?;
                return fs::set_permissions(target, file.permissions()).map(|()| false);
            }
        }
        // Sources are touched afterwards, by a coarser clock, and must come out newer.
        let latest = SystemTime::now() - Duration::from_secs(1);
        File::open(target)?.set_modified(file.modified()?.min(latest)).map(|()| true)
    }
}

/// Launchers, and what points an editable install at its source.
fn may_name_the_project(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    file.parent().is_some_and(|it| it.ends_with("bin") || it.ends_with(".bin"))
        || name.contains("editable")
        || [".pth", ".egg-link", "pyvenv.cfg"].iter().any(|ending| name.ends_with(ending))
}

/// Replaces the path `from`, but not `/app` in `/apply` or in `lib/app`.
fn repoint(text: &[u8], from: &Path, to: &Path) -> Vec<u8> {
    let (from, to) = (from.as_os_str().as_bytes(), to.as_os_str().as_bytes());
    let is_of_name = |byte: Option<&u8>| {
        byte.is_some_and(|it| it.is_ascii_alphanumeric() || !it.is_ascii() || b"._-}".contains(it))
    };
    let (mut repointed, mut done) = (Vec::new(), 0);
    for at in text.find_iter(from) {
        if !is_of_name(text[..at].last()) && !is_of_name(text.get(at + from.len())) {
            repointed.extend([&text[done..at], to].concat());
            done = at + from.len();
        }
    }
    [&repointed, &text[done..]].concat()
}
