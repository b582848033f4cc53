//! Reading and writing blobs, trees and commits.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bstr::{BStr, BString, ByteSlice};

use super::{Edits, Entry, Listing, Oid, Repository, columns, fields, nul_terminated, quoted};
use crate::os::files;

impl Repository {
    pub(super) fn tree_listing(&self, tree: &Oid) -> Result<Listing> {
        let output = self.git("ls-tree -r -z").arg(tree.as_str()).run()?;
        let parse = |record| {
            let (head, path) = columns(record);
            let [mode, _, id] = head[..] else { bail!("git ls-tree gave an unknown record") };
            Ok((path.into(), Entry::parse(mode, id)?.context("a tree entry has no mode")?))
        };
        fields(&output).map(parse).collect()
    }

    pub fn blob(&self, id: &Oid) -> Result<Vec<u8>> {
        self.git("cat-file blob").arg(id.as_str()).run()
    }

    /// The sizes of objects, in order; 0 for one that is not here, such as a submodule's commit.
    pub fn sizes<'a>(&self, ids: impl Iterator<Item = &'a Oid>) -> Result<Vec<u64>> {
        let input: String = ids.flat_map(|id| [id.as_str(), "\n"]).collect();
        let output =
            self.git("cat-file --buffer --batch-check=%(objectsize)").input(input).run()?;
        Ok(output.to_str_lossy().lines().map(|size| size.parse().unwrap_or(0)).collect())
    }

    pub fn store_bytes(&self, bytes: impl Into<Vec<u8>>) -> Result<Oid> {
        self.git("hash-object -w --no-filters --stdin").input(bytes).oid()
    }

    /// Puts on the disk itself the objects that `commit` has beyond HEAD. Git syncs packs, and
    /// leaves loose objects to the system's own time.
    pub fn sync_objects(&self, commit: &Oid) -> Result<()> {
        let list = "rev-list --objects --no-object-names --missing=allow-any --ignore-missing";
        let ids = self.git(list).args([commit.as_str(), "^HEAD", "--"]).run()?;
        let objects = self.common_dir.join("objects");
        let loose = ids.lines().filter_map(|id| id.split_at_checked(2));
        let loose =
            loose.map(|(fan, rest)| objects.join(files::path_of(fan)).join(files::path_of(rest)));
        Ok(files::sync_beneath(&objects, loose.chain([objects.join("pack")]))?)
    }

    /// Stores files byte for byte.
    pub fn store_raw(&self, sources: &[&Path]) -> Result<Vec<Oid>> {
        if sources.is_empty() {
            return Ok(Vec::new());
        }
        let input: String =
            sources.iter().map(|file| quoted(file.as_os_str().as_bytes()) + "\n").collect();
        let output = self.git("hash-object -w --no-filters --stdin-paths").input(input).run()?;
        output.lines().map(Oid::parse).collect()
    }

    /// Stores each file as `git add` would if it stood at its path in the parent's tree.
    ///
    /// The attributes are the parent's own, so a child cannot name a filter to run.
    pub fn store_as(&self, sources: &[(&BStr, PathBuf)], before: &Listing) -> Result<Vec<Oid>> {
        if sources.is_empty() {
            return Ok(Vec::new());
        }
        let filtered = self.filtered(sources.iter().map(|(path, _)| *path))?;
        let mut converted = HashMap::new();
        for (path, file) in sources {
            let has_crlf = |bytes: Vec<u8>| bytes.contains_str("\r\n");
            // Git leaves line endings alone in a file that was committed with CRLF.
            let committed_crlf = || before.get(*path).map(|old| self.blob(&old.id).map(has_crlf));
            if filtered.contains(*path)
                || file.metadata()?.len() < 64 << 20
                    && has_crlf(std::fs::read(file)?)
                    && !matches!(committed_crlf(), Some(Ok(true)))
            {
                let store = self.git("hash-object -w --path").arg(files::path_of(path));
                converted.insert(*path, store.arg(file).oid()?);
            }
        }
        let plain = sources.iter().filter(|(path, _)| !converted.contains_key(path));
        let plain: Vec<_> = plain.map(|(_, file)| file.as_path()).collect();
        let mut plain = self.store_raw(&plain)?.into_iter();
        let ids = sources.iter().map(|(path, _)| converted.remove(path).or_else(|| plain.next()));
        ids.collect::<Option<_>>().context("git stored too few files")
    }

    /// Those of `paths` that git converts in more than their line endings.
    pub fn filtered<'a>(&self, paths: impl Iterator<Item = &'a BStr>) -> Result<HashSet<BString>> {
        let (query, paths) = (
            self.git("check-attr -z --stdin filter ident working-tree-encoding")
                // Conversions go by the attribute files on disk, so the index need not be loaded.
                .env("GIT_INDEX_FILE", self.git_dir.join("no-such-index")),
            nul_terminated(paths),
        );
        let output = if paths.is_empty() { Vec::new() } else { query.input(paths).run()? };
        let fields: Vec<_> = fields(&output).collect();
        let set = fields.chunks_exact(3).filter(|it| !matches!(it[2], b"unspecified" | b"unset"));
        Ok(set.map(|triple| triple[0].into()).collect())
    }

    pub fn commit_tree(&self, tree: &Oid, parents: &[&Oid], message: &str) -> Result<Oid> {
        let parents = parents.iter().flat_map(|parent| ["-p", parent.as_str()]);
        self.git("commit-tree").arg(tree.as_str()).args(parents).args(["-m", message]).oid()
    }

    /// Commits `edits` on top of `parent`, at the cost of the edits alone. No edits, no commit.
    pub fn commit_edits(&self, parent: &Oid, edits: &Edits, message: &str) -> Result<Oid> {
        if edits.is_empty() {
            return Ok(parent.clone());
        }
        // The importer needs a branch to commit on; resetting it keeps the ref from being written.
        let branch = "refs/offshoot/unwritten";
        let mut script = format!(
            "commit {branch}\nmark :1\ncommitter Offshoot <offshoot@localhost> now\n\
             data {}\n{message}\nfrom {parent}\n",
            message.len()
        );
        // Deletions go first, since a file may take the place of a directory.
        for (path, _) in edits.iter().filter(|(_, entry)| entry.is_none()) {
            writeln!(script, "D {}", quoted(path))?;
        }
        for (path, entry) in edits {
            if let Some(Entry { kind, id }) = entry {
                writeln!(script, "M {} {id} {}", kind.mode(), quoted(path))?;
            }
        }
        write!(script, "\nget-mark :1\nreset {branch}\n\n")?;
        let import = "-c core.ignoreCase=false fast-import --quiet --date-format=now";
        self.git(import).input(script).oid()
    }
}
