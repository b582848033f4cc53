//! File operations that hold up under a crash, or inside a directory that a child controls.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags, Timespec};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn path_of(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}

pub fn user_home() -> PathBuf {
    std::env::home_dir().unwrap_or_else(|| "/nonexistent".into())
}

pub fn expand_home(path: &Path) -> PathBuf {
    path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| user_home().join(rest))
}

/// An absolute `path` without `.` and `..`, by its spelling alone.
pub fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for component in path.components() {
        match component {
            std::path::Component::ParentDir => drop(normal.pop()),
            other => normal.push(other),
        }
    }
    normal
}

/// Turns "no such file" into `None`.
pub fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        other => other.map(Some),
    }
}

/// The paths in a directory; none if it cannot be read.
pub fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

pub fn create_private_dir(path: &Path) -> Result<()> {
    let created = DirBuilder::new().recursive(true).mode(0o700).create(path);
    created.with_context(|| format!("cannot create {}", path.display()))
}

/// Replaces `path` in one step with a file that only its owner can read.
pub fn replace(path: &Path, bytes: impl AsRef<[u8]>) -> Result<()> {
    let directory = path.parent().context("a file needs a directory")?;
    create_private_dir(directory)?;
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(bytes.as_ref())?;
        file.persist(path)?;
        Ok(())
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

pub fn save(path: &Path, value: &impl Serialize) -> Result<()> {
    replace(path, serde_json::to_vec(value)?)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let read = || -> Result<_> {
        Ok(if_present(fs::read(path))?.map(|json| serde_json::from_slice(&json)).transpose()?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// Opens a file that exists only to be locked.
pub fn lock_file(path: &Path) -> Result<File> {
    let opened = OpenOptions::new().append(true).create(true).mode(0o600).open(path);
    opened.with_context(|| format!("cannot open {}", path.display()))
}

/// Waits for an exclusive lock, which lasts until the file is dropped.
pub fn lock(path: &Path) -> Result<File> {
    create_private_dir(path.parent().context("a lock needs a directory")?)?;
    let file = lock_file(path)?;
    file.lock()?;
    Ok(file)
}

/// Takes an exclusive lock if it is free.
pub fn try_lock(path: &Path) -> Result<Option<File>> {
    Ok(locked_if_free(lock_file(path)?)?)
}

pub fn locked_if_free(file: File) -> io::Result<Option<File>> {
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(fs::TryLockError::WouldBlock) => Ok(None),
        Err(fs::TryLockError::Error(error)) => Err(error),
    }
}

/// The directory that holds `relative`, reached from `root` without following a link.
fn parent_beneath<'a>(root: &Path, relative: &'a Path) -> io::Result<(OwnedFd, &'a OsStr)> {
    let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mut directory = rustix::fs::open(root, flags, Mode::empty())?;
    for name in relative.parent().into_iter().flatten() {
        directory = rustix::fs::openat(&directory, name, flags, Mode::empty())?;
    }
    Ok((directory, relative.file_name().ok_or(ErrorKind::InvalidInput)?))
}

/// Opens a regular file under `root` without following any link.
pub fn open_beneath(root: &Path, relative: &Path) -> io::Result<File> {
    let (directory, name) = parent_beneath(root, relative)?;
    let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat(directory, name, flags, Mode::empty())?);
    if file.metadata()?.is_file() { Ok(file) } else { Err(ErrorKind::InvalidInput.into()) }
}

pub fn read_link_beneath(root: &Path, relative: &Path) -> io::Result<Vec<u8>> {
    let (directory, name) = parent_beneath(root, relative)?;
    Ok(rustix::fs::readlinkat(directory, name, Vec::new())?.into_bytes())
}

/// Gives the owner back its access to everything under `path`. Follows no link.
pub fn restore_access(path: &Path) {
    let Ok(metadata) = path.symlink_metadata() else { return };
    let needed = if metadata.is_dir() { 0o700 } else { 0o400 };
    let mode = metadata.permissions().mode();
    if !metadata.is_symlink() && mode & needed != needed {
        let _ = fs::set_permissions(path, Permissions::from_mode(mode | needed));
    }
    if metadata.is_dir() {
        children(path).for_each(|child| restore_access(&child));
    }
}

/// Removes a directory, even one that holds read-only directories. Follows no link.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let removed = if_present(fs::remove_dir_all(path)).or_else(|_| {
        restore_access(path);
        if_present(fs::remove_dir_all(path))
    });
    removed.map(drop)
}

/// Puts `paths`, and the directories from `root` down to them, on the disk itself. Links, and
/// paths that do not exist, count only through their directory.
pub fn sync_beneath(root: &Path, paths: impl IntoIterator<Item = PathBuf>) -> io::Result<()> {
    // A filesystem commits the syncs that wait together in one go.
    const THREADS: usize = 8;
    let mut all = BTreeSet::new();
    for path in paths {
        all.extend(path.ancestors().take_while(|it| it.starts_with(root)).map(Path::to_owned));
    }
    let all: Vec<_> = all.into_iter().filter(|path| !path.is_symlink()).collect();
    let sync = |path: &PathBuf| match if_present(File::open(path).and_then(|it| it.sync_all())) {
        // Some network and FUSE filesystems cannot sync a directory.
        Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported) => {
            Ok(())
        }
        outcome => outcome.map(drop),
    };
    std::thread::scope(|scope| {
        let shares = all.chunks(all.len().div_ceil(THREADS).max(1));
        let threads: Vec<_> =
            shares.map(|share| scope.spawn(move || share.iter().try_for_each(sync))).collect();
        threads.into_iter().try_for_each(|it| it.join().unwrap_or(Err(ErrorKind::Other.into())))
    })
}

/// The time since `path` was last modified. `None` if it is missing, or dated in the future.
pub fn age(path: &Path) -> Option<Duration> {
    path.symlink_metadata().ok()?.modified().ok()?.elapsed().ok()
}

/// The space that `path` and everything under it take. Follows no link.
pub fn disk_usage(path: &Path) -> u64 {
    let Ok(file) = path.symlink_metadata() else { return 0 };
    let inside = file.is_dir().then(|| children(path).map(|child| disk_usage(&child)).sum());
    file.blocks() * 512 + inside.unwrap_or(0)
}

/// Removes whatever is at `path`, if anything is.
pub fn remove_any(path: &Path) -> io::Result<()> {
    match if_present(path.symlink_metadata())? {
        Some(file) if file.is_dir() => remove_tree(path),
        Some(_) => fs::remove_file(path),
        None => Ok(()),
    }
}

const NOW: Timespec = Timespec { tv_sec: 0, tv_nsec: rustix::fs::UTIME_NOW };
const EPOCH: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// Sets the times of a file or link to now.
pub fn touch(path: &Path) -> io::Result<()> {
    set_times(path, NOW, NOW)
}

/// Like [`touch`], but leaves an access time of zero, so that the next read shows.
pub fn touch_unread(path: &Path) -> io::Result<()> {
    set_times(path, EPOCH, NOW)
}

/// Like [`touch_unread`], with another time of modification.
pub fn date_unread(path: &Path, modified: SystemTime) -> io::Result<()> {
    let since = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    set_times(path, EPOCH, since.try_into().map_err(io::Error::other)?)
}

fn set_times(path: &Path, last_access: Timespec, last_modification: Timespec) -> io::Result<()> {
    let times = rustix::fs::Timestamps { last_access, last_modification };
    Ok(rustix::fs::utimensat(rustix::fs::CWD, path, &times, rustix::fs::AtFlags::SYMLINK_NOFOLLOW)?)
}

/// Whether a directory in an overlay's upper layer hides the one below it.
pub fn is_opaque(directory: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(directory, "user.overlay.opaque", &mut value[..]).is_ok()
        && value == *b"y"
}

/// Removes the extended attributes and access lists that an owner can set. Follows no link.
pub fn strip_attributes(path: &Path) {
    // No list of names is longer.
    let mut names = [0u8; 1 << 16];
    let length = rustix::fs::llistxattr(path, &mut names[..]).unwrap_or(0);
    let names = names[..length].split(|it| *it == 0);
    for name in names.filter(|it| !it.is_empty() && !it.starts_with(b"security.")) {
        let _ = rustix::fs::lremovexattr(path, name);
    }
}

/// Not atomic, and quick: ext4 flushes a file that is renamed over another, or truncated.
pub fn recreate(path: &Path) -> io::Result<File> {
    if_present(fs::remove_file(path))?;
    File::create(path)
}

/// No process can set a file's change time, so a file with the same stamp is untouched.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, serde::Deserialize)]
pub struct Stamp {
    pub changed: (i64, i64),
    pub modified: (i64, i64),
    pub inode: u64,
    pub size: u64,
}

impl From<&fs::Metadata> for Stamp {
    fn from(file: &fs::Metadata) -> Self {
        let (changed, modified) =
            ((file.ctime(), file.ctime_nsec()), (file.mtime(), file.mtime_nsec()));
        Self { changed, modified, inode: file.ino(), size: file.size() }
    }
}

/// Copies what is in `from` over what is in `onto`.
pub fn copy_tree(from: &Path, onto: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(onto)?;
    for path in children(from) {
        let target = onto.join(path.file_name().unwrap_or_default());
        if path.is_dir() {
            copy_tree(&path, &target)?;
        } else {
            std::fs::copy(&path, target)?;
        }
    }
    Ok(())
}
