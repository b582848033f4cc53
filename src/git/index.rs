//! Throwaway indexes. The parent's own is only ever read.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};
use tempfile::TempDir;

use super::command::Git;
use super::{Entry, Kind, Oid, Repository, fields, nul_terminated};
use crate::os::files;

pub struct Index {
    repository: Repository,
    directory: TempDir,
}

/// An index's entries, as git lists them. They are parsed as they are read, being so many.
#[derive(Default)]
pub struct Tracked(Vec<u8>);

pub struct TrackedFile<'a> {
    pub path: &'a BStr,
    pub is_submodule: bool,
    pub assume_unchanged: bool,
    pub skip_worktree: bool,
    id: &'a [u8],
}

impl Tracked {
    pub fn files(&self) -> impl Iterator<Item = TrackedFile<'_>> + Clone {
        fields(&self.0).filter_map(|record| {
            let (head, path) = record.split_at(memchr::memchr(b'\t', record)?);
            // `H 100644 <id> 0`. A path in conflict is listed once for each side.
            let (tag, mode, id) = (*head.first()?, head.get(2..8)?, head.get(9..head.len() - 2)?);
            Some(TrackedFile {
                path: path[1..].as_bstr(),
                is_submodule: Kind::from_mode(mode) == Some(Kind::Submodule),
                assume_unchanged: tag.is_ascii_lowercase(),
                skip_worktree: tag.eq_ignore_ascii_case(&b's'),
                id,
            })
        })
    }
}

impl TrackedFile<'_> {
    pub fn id(&self) -> Result<Oid> {
        Oid::parse(self.id)
    }
}

impl Index {
    fn empty(repository: &Repository, scratch: &Path) -> Result<Self> {
        Ok(Self { repository: repository.clone(), directory: TempDir::new_in(scratch)? })
    }

    pub(super) fn holding<'e>(
        repository: &Repository,
        entries: impl IntoIterator<Item = (&'e BString, &'e Entry)>,
        scratch: &Path,
    ) -> Result<Self> {
        let index = Self::empty(repository, scratch)?;
        index.git("update-index -z --index-info").input(index_info(entries)?).run()?;
        Ok(index)
    }

    /// A copy of the parent's index, whose cached file times spare git from reading every file.
    pub fn copy(repository: &Repository, scratch: &Path) -> Result<Self> {
        let index = Self::empty(repository, scratch)?;
        if let Some(mut source) = files::if_present(File::open(repository.git_dir.join("index")))? {
            let mut copy = File::create(index.directory.path().join("index"))?;
            std::io::copy(&mut source, &mut copy)?;
            // Git distrusts entries as new as the index itself; a later time would hide an edit.
            copy.set_modified(source.metadata()?.modified()?)?;
        }
        Ok(index)
    }

    pub(super) fn git(&self, verb: &str) -> Git {
        // Hashing a large index takes longer than writing it.
        self.repository
            .git(&format!("-c index.skipHash=true {verb}"))
            .env("GIT_INDEX_FILE", self.directory.path().join("index"))
    }

    pub fn tracked(&self) -> Result<Tracked> {
        self.git("ls-files -z -v --stage").run().map(Tracked)
    }

    /// Untracked files that are not ignored. A nested repository is listed as `directory/`.
    pub fn untracked(&self) -> Result<Vec<BString>> {
        self.paths("ls-files -z --others --exclude-standard")
    }

    /// Tracked paths that may differ on disk.
    pub fn touched(&self) -> Result<Vec<BString>> {
        self.paths("diff-files -z --name-only --ignore-submodules=dirty")
    }

    fn paths(&self, query: &str) -> Result<Vec<BString>> {
        Ok(fields(&self.git(query).run()?).map(BString::from).collect())
    }

    /// Makes git look at these paths again, whatever their flags said.
    pub fn unflag(&self, paths: &[BString]) -> Result<()> {
        self.update("--no-assume-unchanged", paths)?;
        self.update("--no-skip-worktree", paths)
    }

    pub fn remove(&self, paths: &[BString]) -> Result<()> {
        self.update("--force-remove", paths)
    }

    pub fn add(&self, paths: &[BString]) -> Result<()> {
        self.update("--add --remove --replace", paths)
    }

    fn update(&self, options: &str, paths: &[BString]) -> Result<()> {
        if !paths.is_empty() {
            let update = self.git(&format!("update-index {options} -z --stdin"));
            update.input(nul_terminated(paths)).run()?;
        }
        Ok(())
    }

    pub fn write_tree(&self) -> Result<Oid> {
        self.git("write-tree --missing-ok").oid()
    }
}

pub(super) fn index_info<'a>(
    entries: impl IntoIterator<Item = (&'a BString, &'a Entry)>,
) -> Result<Vec<u8>> {
    let mut input = Vec::new();
    for (path, Entry { kind, id }) in entries {
        write!(input, "{} {id}\t", kind.mode())?;
        input.extend(path.as_bytes());
        input.push(0);
    }
    Ok(input)
}
