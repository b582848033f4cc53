//! A child's own repository: its files as one commit, and nothing else of the parent's.

use std::collections::{BTreeSet, HashMap};
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use bstr::{BString, ByteSlice};
use serde::Serialize;
use sha2::Digest;

use super::command::Git;
use super::{Entry, Kind, Repository, pack, quoted};
use crate::os::files::Stamp;

const PACK: &str =
    "-c core.fsync=none pack-objects --quiet --window=0 --compression=0 --no-use-bitmap-index";

/// The parent's settings that decide how a blob becomes a file.
#[derive(Serialize)]
pub struct Conversion(String);

#[derive(Clone, Copy)]
pub struct PrivateFile<'a> {
    pub path: &'a BString,
    pub entry: &'a Entry,
    pub stamp: Option<&'a Stamp>,
    /// Git is not to look at it. A sandbox has none of the user's filters, for one, so their
    /// output would look like an edit.
    pub is_assumed_unchanged: bool,
}

/// With a `source`, a command that leads to [`Repository::answer_fetch`], blobs are left to be
/// fetched. The commit gets the `tag`, for builds that take their version from one.
pub fn create_private_repository(
    parent: &Repository,
    files: &[PrivateFile],
    conversion: &Conversion,
    source: Option<Vec<PathBuf>>,
    tag: Option<&str>,
    at: &Path,
) -> Result<()> {
    initialise(parent, conversion, &source.as_deref().map(promisor).unwrap_or_default(), at)?;
    // Git could fetch the trees too, but tools that are built on libgit2 or gitoxide cannot.
    let commit = || {
        let entries: Vec<_> = files.iter().map(|it| (it.path.as_slice(), it.entry)).collect();
        let pack = pack::write(parent, &entries, tag, &at.join("objects/pack"))?;
        match source {
            Some(_) => File::create(pack.path.with_extension("promisor")).map(drop)?,
            None => copy_blobs(parent, files, at)?,
        }
        if let (Some(name), Some(id)) = (tag, &pack.tag) {
            fs::write(at.join("packed-refs"), format!("{id} refs/tags/{name}\n"))?;
        }
        anyhow::Ok(fs::write(at.join("refs/heads/main"), format!("{}\n", pack.commit))?)
    };
    let write_index = || anyhow::Ok(fs::write(at.join("index"), index(parent, files)?)?);
    let (committed, indexed) = rayon::join(commit, write_index);
    committed.and(indexed)
}

/// Makes an empty repository, with `more` settings.
pub(super) fn initialise(
    parent: &Repository,
    conversion: &Conversion,
    more: &str,
    at: &Path,
) -> Result<()> {
    for directory in ["objects/pack", "objects/info", "refs/heads", "refs/tags", "info", "hooks"] {
        fs::create_dir_all(at.join(directory))?;
    }
    fs::write(at.join("config"), config(parent, conversion) + more)?;
    Ok(fs::write(at.join("HEAD"), "ref: refs/heads/main\n")?)
}

pub(super) fn copy_blobs(parent: &Repository, files: &[PrivateFile], at: &Path) -> Result<()> {
    let blobs = files.iter().map(|it| it.entry).filter(|it| it.kind != Kind::Submodule);
    let ids: String = blobs.flat_map(|it| [it.id.as_str(), "\n"]).collect();
    if !ids.is_empty() {
        // The parent's objects are borrowed by this command alone.
        let borrowed = quoted(parent.common_dir.join("objects").as_os_str().as_bytes());
        let git =
            Git::new(at, PACK).env("GIT_DIR", at).env("GIT_ALTERNATE_OBJECT_DIRECTORIES", borrowed);
        git.arg("objects/pack/pack").input(ids).run()?;
    }
    Ok(())
}

fn config(parent: &Repository, conversion: &Conversion) -> String {
    let format = match parent.object_format.as_str() {
        "sha1" => "repositoryformatversion = 0".to_owned(),
        other => format!("repositoryformatversion = 1\n[extensions]\n\tobjectformat = {other}"),
    };
    let line_endings = conversion
        .0
        .lines()
        .rev()
        .find_map(|line| line.strip_prefix("core.autocrlf "))
        .unwrap_or("false");
    format!(
        "[core]\n\tautocrlf = {line_endings:?}\n\t{format}\n\
         [user]\n\tname = Offshoot child\n\temail = child@localhost\n\
         [gc]\n\tauto = 0\n[maintenance]\n\tauto = false\n"
    )
}

/// The settings for a remote that `command` leads to, from which missing objects are fetched.
fn promisor(command: &[PathBuf]) -> String {
    let words: Vec<_> = command
        .iter()
        .map(|it| it.to_string_lossy().replace('%', "%%").replace(' ', "% "))
        .collect();
    let url = words.join(" ").replace('\\', "\\\\").replace('"', "\\\"");
    format!(
        "[remote \"offshoot\"]\n\turl = \"ext::{url}\"\n\tpromisor = true\n\tskipDefaultUpdate = true\n[protocol \"ext\"]\n\tallow = always\n"
    )
}

/// An index in git's version 2 format. With each file's times in it, the child's first
/// `git status` reads no file.
pub(super) fn index(parent: &Repository, files: &[PrivateFile]) -> Result<Vec<u8>> {
    let mut index = Vec::with_capacity(files.len() * 120);
    index.extend([*b"DIRC", 2u32.to_be_bytes(), (files.len() as u32).to_be_bytes()].concat());
    let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
    let mut id = [0; 32];
    for &PrivateFile { path, entry, stamp, is_assumed_unchanged } in files {
        let (start, Stamp { changed, modified, inode, size }) =
            (index.len(), stamp.copied().unwrap_or_default());
        let mode = u32::from_str_radix(entry.kind.mode(), 8)?;
        let times = [changed.0, changed.1, modified.0, modified.1].map(|it| it as u32);
        for field in times.into_iter().chain([0, inode as u32, mode, user, group, size as u32]) {
            index.extend(field.to_be_bytes());
        }
        let id = &mut id[..entry.id.as_str().len() / 2];
        hex::decode_to_slice(entry.id.as_str(), id)?;
        index.extend(&*id);
        let assume_unchanged = if is_assumed_unchanged { 0x8000 } else { 0 };
        index.extend((assume_unchanged | path.len().min(0xFFF) as u16).to_be_bytes());
        index.extend(path.as_bytes());
        index.resize(start + (index.len() - start + 1).next_multiple_of(8), 0);
    }
    index.extend(parent.hash(&index));
    Ok(index)
}

impl Repository {
    pub(super) fn hash(&self, bytes: &[u8]) -> Vec<u8> {
        match self.object_format.as_str() {
            "sha1" => sha1::Sha1::digest(bytes).to_vec(),
            _ => sha2::Sha256::digest(bytes).to_vec(),
        }
    }

    pub fn conversion(&self) -> Result<Conversion> {
        let query = self
            .git("config --get-regexp")
            .arg(r"^(core\.(autocrlf|eol|attributesfile)|filter\..*)$");
        let local = fs::read(self.common_dir.join("info/attributes")).unwrap_or_default();
        Ok(Conversion([{ query }.output()?.stdout, local].concat().to_str_lossy().into_owned()))
    }

    /// Answers one fetch in git's oldest protocol. It sends those of `blobs` that are asked for
    /// and the `ahead` that follow, and never anything else.
    pub fn answer_fetch(&self, mut stream: UnixStream, blobs: &[&str], ahead: usize) -> Result<()> {
        // Git does not fetch from a remote that has no ref at all.
        let placeholder = "1".repeat(if self.object_format == "sha1" { 40 } else { 64 });
        let offer = format!(
            "{placeholder} refs/objects\0allow-tip-sha1-in-want no-progress filter object-format={}\n",
            self.object_format
        );
        write!(stream, "{:04x}{offer}0000", offer.len() + 4)?;
        let places: HashMap<_, _> = blobs.iter().copied().zip(0..blobs.len()).rev().collect();
        let mut wanted = BTreeSet::new();
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut line = vec![0; usize::from_str_radix(length.to_str()?, 16)?.saturating_sub(4)];
            stream.read_exact(&mut line)?;
            match line.to_str()?.split_whitespace().collect::<Vec<_>>()[..] {
                ["want", id, ..] => wanted.extend(places.get(id).copied()),
                ["done"] => break,
                [] => ensure!(!wanted.is_empty(), "none of the child's files was asked for"),
                _ => {}
            }
        }
        let next = wanted.last().map_or(blobs.len(), |last| last + 1);
        let sent = wanted.into_iter().chain((next..blobs.len()).take(ahead));
        let ids: Vec<u8> = sent.flat_map(|place| blobs[place].bytes().chain([b'\n'])).collect();
        stream.write_all(b"0008NAK\n")?;
        self.git(PACK).arg("--stdout").input(ids).into_file(OwnedFd::from(stream).into())
    }
}
