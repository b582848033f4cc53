//! Single paths of the user's tree. Nothing here follows a link.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use bstr::{BStr, BString, ByteSlice};

use crate::git::{self, Difference};
use crate::os::files;
use crate::request::replies::Conflict;

/// A file is written under this name beside its target, then renamed.
const INCOMING: &str = ".offshoot-incoming";

/// The file or link at `path` under `root`, if one is there with only directories above it.
pub fn locate(root: &Path, path: &[u8]) -> Option<PathBuf> {
    let is_directory =
        |path| root.join(files::path_of(path)).symlink_metadata().map(|it| it.is_dir()).ok();
    let is_reachable = git::ancestors(path).all(|above| is_directory(above) == Some(true));
    (is_reachable && is_directory(path) == Some(false)).then(|| root.join(files::path_of(path)))
}

pub fn changed_meanwhile(path: &BString) -> Conflict {
    Conflict {
        path: path.to_string(),
        id: None,
        why: "it was changed during the merge".into(),
        hunks: None,
    }
}

pub fn holds_unstored_content(path: &BString) -> Conflict {
    let why = "a git filter strips part of this file, and writing it would lose that part".into();
    Conflict { path: path.to_string(), id: None, why, hunks: None }
}

/// Files that git does not track and that a merge would have to destroy, and files that it would
/// have to change and that are not there.
pub fn obstacles(root: &Path, differences: &[Difference]) -> Vec<Conflict> {
    let deleted: BTreeSet<&BStr> =
        differences.iter().filter(|it| it.new.is_none()).map(|it| it.path.as_bstr()).collect();
    let mut found = BTreeSet::new();
    for Difference { path, .. } in differences.iter().filter(|it| it.old.is_none()) {
        let mut in_the_way: Vec<BString> = git::ancestors(path).map(BString::from).collect();
        contents(root, path.clone(), &mut in_the_way);
        found.extend(
            in_the_way
                .into_iter()
                .filter(|it| !deleted.contains(it.as_bstr()) && locate(root, it).is_some()),
        );
    }
    let untracked = found.iter().map(|path| (path, "an ignored or untracked file is in the way"));
    let absent =
        differences.iter().filter(|it| it.old.is_some() && locate(root, &it.path).is_none());
    let absent =
        absent.map(|it| (&it.path, "it is not on disk; a sparse checkout may leave it out"));
    (untracked.chain(absent))
        .map(|(path, why)| Conflict {
            path: path.to_string(),
            id: None,
            why: why.into(),
            hunks: None,
        })
        .collect()
}

/// `path` itself, or everything in it if it is a directory.
fn contents(root: &Path, path: BString, found: &mut Vec<BString>) {
    let location = root.join(files::path_of(&path));
    if !location.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return found.push(path);
    }
    for entry in files::children(&location) {
        let name = entry.file_name().unwrap_or_default().as_bytes();
        contents(root, [&path, &b"/"[..], name].concat().into(), found);
    }
}

/// Whether `path` is the same under both roots: absent, the same link, or the same bytes and
/// executable bit.
pub fn is_same(one: &Path, other: &Path, path: &[u8]) -> io::Result<bool> {
    let (one, other) = match (locate(one, path), locate(other, path)) {
        (Some(one), Some(other)) => (one, other),
        (one, other) => return Ok(one == other),
    };
    let (first, second) = (one.symlink_metadata()?, other.symlink_metadata()?);
    if !first.is_file() || !second.is_file() {
        return Ok(first.is_symlink()
            && second.is_symlink()
            && one.read_link()? == other.read_link()?);
    }
    if first.len() != second.len()
        || (first.permissions().mode() ^ second.permissions().mode()) & 0o100 != 0
    {
        return Ok(false);
    }
    has_same_bytes(&one, &other)
}

fn has_same_bytes(one: &Path, other: &Path) -> io::Result<bool> {
    let (mut one, mut other) =
        (BufReader::new(File::open(one)?), BufReader::new(File::open(other)?));
    loop {
        let (left, right) = (one.fill_buf()?, other.fill_buf()?);
        let count = left.len().min(right.len());
        if count == 0 || left[..count] != right[..count] {
            return Ok(left.len() + right.len() == 0);
        }
        one.consume(count);
        other.consume(count);
    }
}

/// Makes `path` under `to` what it is under `from`, in one step. `is_safe` is asked at the last
/// moment, and if it says no, nothing is changed and the result is false.
pub fn transfer(
    from: &Path,
    to: &Path,
    path: &[u8],
    is_safe: impl Fn() -> io::Result<bool>,
) -> io::Result<bool> {
    let target = to.join(files::path_of(path));
    let Some(source) = locate(from, path) else {
        let is_safe = is_safe()?;
        if is_safe && locate(to, path).is_some() {
            fs::remove_file(&target)?;
            prune(to, path);
        }
        return Ok(is_safe);
    };
    if git::ancestors(path).any(|above| locate(to, above).is_some()) {
        return Ok(false);
    }
    let incoming = target.with_file_name(INCOMING);
    fs::create_dir_all(incoming.parent().unwrap_or(to))?;
    files::if_present(fs::remove_file(&incoming))?;
    if source.is_symlink() {
        std::os::unix::fs::symlink(source.read_link()?, &incoming)?;
    } else {
        fs::copy(&source, &incoming)?;
        // After a power loss, a half-written file would pass for an edit of the user's.
        File::open(&incoming)?.sync_all()?;
    }
    if !is_safe()? {
        return fs::remove_file(&incoming).map(|()| false);
    }
    remove_empty_directories(&target);
    fs::rename(&incoming, &target).map(|()| true)
}

/// Removes what an interrupted [`transfer`] to `path` left behind.
pub fn tidy(root: &Path, path: &[u8]) {
    let incoming = files::path_of(path).with_file_name(INCOMING);
    if locate(root, incoming.as_os_str().as_bytes())
        .is_some_and(|file| fs::remove_file(file).is_ok())
    {
        prune(root, path);
    }
}

/// Git has no empty directories, so those that a deletion empties go too.
fn prune(root: &Path, path: &[u8]) {
    let above: Vec<_> = git::ancestors(path).collect();
    let _ =
        above.into_iter().rev().try_for_each(|it| fs::remove_dir(root.join(files::path_of(it))));
}

fn remove_empty_directories(path: &Path) {
    if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        files::children(path).for_each(|inside| remove_empty_directories(&inside));
        let _ = fs::remove_dir(path);
    }
}

/// Gives the new version of a file the permissions of the old, but for an executable bit that
/// the merge `changes`.
pub fn carry_permissions(old: &Path, new: &Path, changes: bool) -> io::Result<()> {
    let (before, after) = (old.symlink_metadata()?, new.symlink_metadata()?);
    if !before.is_file() || !after.is_file() {
        return Ok(());
    }
    let (mode, wanted) = (before.permissions().mode(), after.permissions().mode());
    let mode = match (mode & 0o100, wanted & 0o100) {
        _ if !changes => mode,
        (0, 0o100) => mode | (mode & 0o444) >> 2,
        (0o100, 0) => mode & !0o111,
        _ => mode,
    };
    fs::set_permissions(new, PermissionsExt::from_mode(mode))
}

pub fn is_same_but_for_line_endings(one: &Path, other: &Path) -> io::Result<bool> {
    let plain = |path| fs::read(path).map(|text| text.replace("\r\n", "\n"));
    Ok(one.is_symlink()
        || other.is_symlink()
        || has_same_bytes(one, other)?
        || plain(one)? == plain(other)?)
}

/// Where the user's file ends its lines otherwise than git's `checkout` of it does, makes the
/// new version follow the user.
pub fn carry_line_endings(checkout: &Path, old: &Path, new: &Path) -> io::Result<()> {
    let sizes = [checkout, old, new]
        .map(|it| it.symlink_metadata().ok().filter(|it| it.is_file()).map(|it| it.len()));
    if sizes.contains(&None) || sizes[0] == sizes[1] {
        return Ok(());
    }
    let (old, text) = (fs::read(old)?, fs::read(new)?);
    if text.contains(&0) {
        return Ok(());
    }
    let mostly_crlf = old.find_iter("\r\n").count() * 2 > old.find_iter("\n").count();
    fs::write(
        new,
        text.replace("\r\n", "\n").replace("\n", if mostly_crlf { "\r\n" } else { "\n" }),
    )
}
