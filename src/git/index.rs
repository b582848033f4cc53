//! Throwaway indexes. The parent's own is only ever read.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Result, bail};
use bstr::{BString, ByteSlice};
use tempfile::TempDir;

use super::command::Git;
use super::{Entry, Kind, Oid, Repository, columns, fields, nul_terminated};
use crate::os::files;

pub struct Index<'a> {
    repository: &'a Repository,
    directory: TempDir,
}

pub struct Tracked {
    pub path: BString,
    pub kind: Kind,
    pub assume_unchanged: bool,
    pub skip_worktree: bool,
}

impl<'a> Index<'a> {
    fn empty(repository: &'a Repository, scratch: &Path) -> Result<Self> {
        Ok(Self { repository, directory: TempDir::new_in(scratch)? })
    }

    /// A copy of the parent's index, whose cached file times spare git from reading every file.
    pub fn copy(repository: &'a Repository, scratch: &Path) -> Result<Self> {
        let index = Self::empty(repository, scratch)?;
        if let Some(mut source) = files::if_present(File::open(repository.git_dir.join("index")))? {
            let mut copy = File::create(index.directory.path().join("index"))?;
            std::io::copy(&mut source, &mut copy)?;
            // Git distrusts entries as new as the index itself; a later time would hide an edit.
            copy.set_modified(source.metadata()?.modified()?)?;
        }
        Ok(index)
    }

    fn git(&self, verb: &str) -> Git {
        self.repository.git(verb).env("GIT_INDEX_FILE", self.directory.path().join("index"))
    }

    pub fn tracked(&self) -> Result<Vec<Tracked>> {
        let output = self.git("ls-files -z -v --stage").run()?;
        let parse = |record| {
            let (head, path) = columns(record);
            let [&[tag], mode, ..] = head[..] else { bail!("git ls-files gave an unknown record") };
            Ok(Tracked {
                path: path.into(),
                kind: Kind::from_mode(mode).unwrap_or(Kind::File),
                assume_unchanged: tag.is_ascii_lowercase(),
                skip_worktree: tag.eq_ignore_ascii_case(&b's'),
            })
        };
        fields(&output).map(parse).collect()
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

impl Repository {
    /// Writes files into the empty directory `into`, converted as in the parent's own checkout.
    pub fn write_files<'a>(
        &self,
        entries: impl IntoIterator<Item = (&'a BString, &'a Entry)>,
        into: &Path,
        scratch: &Path,
    ) -> Result<()> {
        // Attribute files stay out of the index, so that git obeys those in the parent's tree
        // and never one that a child wrote.
        let (attributes, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(|(path, it)| {
            files::path_of(path).ends_with(".gitattributes") && it.kind != Kind::Symlink
        });
        fs::create_dir_all(into)?;
        if !others.is_empty() {
            let index = Index::empty(self, scratch)?;
            index.git("update-index -z --index-info").input(index_info(others)?).run()?;
            let checkout = index.git("-c checkout.workers=0 checkout-index --all --prefix");
            checkout.arg(into.join("")).run()?;
        }
        for (path, entry) in attributes {
            let file = into.join(files::path_of(path));
            fs::create_dir_all(file.parent().unwrap_or(into))?;
            let mode = if entry.kind == Kind::Executable { 0o777 } else { 0o666 };
            let mut options = File::options();
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
            options.write(true).create_new(true).open(file)?.write_all(&self.blob(&entry.id)?)?;
        }
        Ok(())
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
