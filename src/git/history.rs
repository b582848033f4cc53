//! The project's history: its refs, and packs of exactly what they reach.

use std::collections::BTreeSet;
use std::fs;
use std::io::Seek;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::{BString, ByteSlice};
use serde::Serialize;

use super::command::Git;
use super::{Oid, Repository, fields, quoted};
use crate::os::files;

/// How many commits are compared with their parents by one process, which bounds its output.
const COMMITS_AT_ONCE: usize = 5000;

#[derive(Serialize)]
pub struct Ref {
    pub name: BString,
    pub id: Oid,
    /// The ref that a symbolic one leads to.
    pub target: Option<BString>,
}

/// Branches, tags and remote branches. The stash, notes and Offshoot's own refs are not among them.
#[derive(Serialize)]
pub struct Refs {
    pub named: Vec<Ref>,
    /// `None` before the first commit.
    pub head: Option<Oid>,
    /// `None` where HEAD is detached.
    pub branch: Option<BString>,
}

impl Refs {
    pub fn tips(&self) -> BTreeSet<Oid> {
        self.named.iter().map(|it| &it.id).chain(&self.head).cloned().collect()
    }
}

/// What `included` reach and `excluded` do not, as git reads it from standard input.
fn range<'a>(
    included: impl IntoIterator<Item = &'a Oid>,
    excluded: impl IntoIterator<Item = &'a Oid>,
) -> String {
    let included = included.into_iter().map(|id| format!("{id}\n"));
    included.chain(excluded.into_iter().map(|id| format!("^{id}\n"))).collect()
}

impl Repository {
    pub fn refs(&self) -> Result<Refs> {
        let format =
            "--format=%(HEAD):%(objectname):%(objecttype):%(*objecttype):%(refname):%(symref)";
        let output =
            self.git("for-each-ref refs/heads refs/remotes refs/tags").arg(format).run()?;
        let mut refs = Refs { named: Vec::new(), head: None, branch: None };
        for line in output.lines() {
            let [mark, id, kind, tagged, name, target] =
                line.split_str(":").collect::<Vec<_>>()[..]
            else {
                bail!("git for-each-ref gave an unknown record");
            };
            // A tag of a tree or a blob is no part of history, and may hold anything.
            if kind != b"commit" && tagged != b"commit" {
                continue;
            }
            let id = Oid::parse(id)?;
            if mark == b"*" {
                refs.head = Some(id.clone());
                refs.branch = Some(name.into());
            }
            let target = (!target.is_empty()).then(|| target.into());
            refs.named.push(Ref { name: name.into(), id, target });
        }
        if refs.head.is_none() {
            refs.head = self.find_commit("HEAD")?;
            let branch = self.git("symbolic-ref --quiet HEAD").output()?.stdout;
            refs.branch = Some(branch.trim().into()).filter(|it: &BString| !it.is_empty());
        }
        Ok(refs)
    }

    /// The name of the last tag on the way down from `commit`.
    pub fn nearest_tag(&self, commit: &Oid) -> Result<Option<String>> {
        // With many merges the first way is ten times as fast, but releases may be on another branch.
        for query in ["describe --tags --abbrev=0 --first-parent", "describe --tags --abbrev=0"] {
            let output = self.git(query).arg(commit.as_str()).output()?;
            if output.status.success() {
                return Ok(Some(output.stdout.trim().to_str_lossy().into_owned()));
            }
        }
        Ok(None)
    }

    /// The newest commit that `tips` reach on the way down from `commit`: for a snapshot or a
    /// result, the commit that its uncommitted changes stand on.
    pub fn committed_base(&self, commit: &Oid, tips: &BTreeSet<Oid>) -> Result<Option<Oid>> {
        let query = self.git("rev-list --first-parent --parents --stdin");
        let uncommitted = query.input(range([commit], tips)).run()?;
        match uncommitted.lines().next_back() {
            Some(oldest) => oldest.fields().nth(1).map(Oid::parse).transpose(),
            None => Ok(Some(commit.clone())),
        }
    }

    /// Whether `tips` still reach all of `earlier`. They do not once git has pruned one.
    pub fn reaches(&self, tips: &BTreeSet<Oid>, earlier: &BTreeSet<Oid>) -> Result<bool> {
        if earlier.is_subset(tips) {
            return Ok(true);
        }
        let query = self.git("rev-list --objects --missing=allow-any --max-count=1 --stdin");
        let lost = query.input(range(earlier.difference(tips), tips)).output()?;
        Ok(lost.status.success() && lost.stdout.is_empty())
    }

    /// Every version of the paths that `is_wanted` picks, in what `tips` reach beyond `known`.
    pub fn versions(
        &self,
        tips: &BTreeSet<Oid>,
        known: &BTreeSet<Oid>,
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<BTreeSet<Oid>> {
        let history = range(tips, known);
        let commits = self.git("rev-list --stdin").input(&*history).run()?;
        self.changed_versions(&commits, &is_wanted).or_else(|_| {
            // A clone that lacks old trees cannot compare commits. It has few, each read whole.
            let trees =
                self.git("rev-list --stdin --no-commit-header --format=%T").input(history).run()?;
            let trees = trees.lines().map(Oid::parse).collect::<Result<Vec<_>>>()?;
            let present = trees.iter().zip(self.sizes(trees.iter())?).filter(|(_, size)| *size > 0);
            let mut found = BTreeSet::new();
            for (tree, _) in present {
                let files = self.tree_listing(tree)?.into_iter();
                found.extend(files.filter(|(path, _)| is_wanted(path)).map(|(_, entry)| entry.id));
            }
            Ok(found)
        })
    }

    /// `commits` has one on each line.
    fn changed_versions(
        &self,
        commits: &[u8],
        is_wanted: impl Fn(&[u8]) -> bool,
    ) -> Result<BTreeSet<Oid>> {
        let mut found = BTreeSet::new();
        for some in commits.lines_with_terminator().collect::<Vec<_>>().chunks(COMMITS_AT_ONCE) {
            // A version is new only where it differs from every parent's, which is what -c lists.
            let query = "diff-tree --stdin -r -c --root --raw -z --no-commit-id --no-renames";
            let output = self.git(query).input(some.concat()).run()?;
            let mut records = fields(&output).filter(|it| !it.is_empty());
            while let (Some(change), Some(path)) = (records.next(), records.next()) {
                if is_wanted(path) {
                    let id = change.rsplit_str(" ").nth(1);
                    found.insert(Oid::parse(id.context("git diff-tree gave an unknown record")?)?);
                }
            }
        }
        Ok(found)
    }

    /// Makes `directory` one of objects, with what `tips` reach and `excluded` are not and do not.
    pub fn pack_into<'a>(
        &self,
        directory: &Path,
        tips: &'a BTreeSet<Oid>,
        excluded: impl IntoIterator<Item = &'a Oid>,
    ) -> Result<()> {
        fs::create_dir_all(directory.join("pack"))?;
        let own = quoted(self.common_dir.join("objects").as_os_str().as_encoded_bytes());
        // Unlike pack-objects, rev-list goes on past a tree that a partial clone lacks.
        let mut objects = tempfile::tempfile_in(directory)?;
        let list = self.git("rev-list --objects --no-object-names --missing=allow-any --stdin");
        list.input(range(tips, excluded)).into_file(objects.try_clone()?)?;
        objects.rewind()?;
        // Deltas that exist are reused, and no time goes on looking for more.
        let pack = "pack-objects --quiet --window=0 --compression=1 --delta-base-offset";
        let git = self.git(pack).arg(directory.join("pack/pack")).reading(objects);
        let git = git.env("GIT_OBJECT_DIRECTORY", directory);
        git.env("GIT_ALTERNATE_OBJECT_DIRECTORIES", own).run().map(drop)
    }

    /// Makes `snapshot` and its ancestors, with their tags, the branch of the private repository
    /// at `private`, which holds the same tree. Other branches and the stash stay behind.
    pub fn share_history(&self, snapshot: &Oid, private: &Path) -> Result<()> {
        let query = self.git("for-each-ref refs/tags").arg("--format=%(objectname) %(refname)");
        let tags = query.arg(format!("--merged={snapshot}")).run()?;
        let tagged = tags.lines().flat_map(|it| it.fields().next()).map(Oid::parse);
        let mut tips = tagged.collect::<Result<BTreeSet<_>>>()?;
        tips.insert(snapshot.clone());
        self.pack_into(&private.join("objects"), &tips, [])?;
        self.copy_shallow_ends(private)?;
        fs::write(private.join("packed-refs"), tags)?;
        Ok(fs::write(private.join("refs/heads/main"), format!("{snapshot}\n"))?)
    }

    /// The commits at which a shallow clone's history ends.
    pub fn shallow_ends(&self) -> Result<Option<Vec<u8>>> {
        Ok(files::if_present(fs::read(self.common_dir.join("shallow")))?)
    }

    pub(super) fn copy_shallow_ends(&self, private: &Path) -> Result<()> {
        if let Some(ends) = self.shallow_ends()? {
            fs::write(private.join("shallow"), ends)?;
        }
        Ok(())
    }
}

/// Stores a blob in the repository at `at`.
pub(super) fn store_in(at: &Path, content: &str) -> Result<Oid> {
    Git::new(at, "hash-object -w --stdin").env("GIT_DIR", at).input(content).oid()
}
