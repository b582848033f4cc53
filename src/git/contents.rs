//! What a working tree holds beyond its git tree: the files of its submodules, and the gaps of a
//! sparse checkout.
//!
//! A snapshot's tree stays comparable with HEAD, so these go in an *annex*: a second tree, named in
//! the snapshot's message and kept alive as its last parent. Results and merges descend from a
//! snapshot and so share its annex.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use bstr::{BStr, BString, ByteSlice};

use super::{Entry, Index, Kind, Listing, Oid, Repository, ancestors, fields, nul_terminated};

const SUBJECT: &str = "Snapshot";
const TRAILER: &str = "Annex: ";
/// The annex's directory of submodule files, and its list of absent paths.
const SUBMODULES: &str = "submodules/";
const ABSENT: &str = "absent";

#[derive(Default)]
pub struct Annex {
    /// By their path from the superproject's root, byte for byte as they are on disk.
    pub submodule_files: Listing,
    /// Tracked paths that the checkout leaves off the disk.
    pub absent: BTreeSet<BString>,
}

#[derive(Default)]
pub struct Contents {
    /// The whole tree. A submodule is listed, and so are its files.
    pub listing: Listing,
    pub absent: BTreeSet<BString>,
}

/// The outermost submodule of `listing` that is, or holds, `path`.
pub fn submodule_of<'a>(listing: &Listing, path: &'a [u8]) -> Option<&'a BStr> {
    let mut candidates = ancestors(path).chain([path]).map(BStr::new);
    candidates.find(|it| listing.get(*it).is_some_and(|entry| entry.kind == Kind::Submodule))
}

impl Repository {
    pub fn commit_snapshot(
        &self,
        tree: &Oid,
        head: Option<&Oid>,
        annex: Annex,
        scratch: &Path,
    ) -> Result<Oid> {
        let moved = |(path, entry): (BString, _)| {
            (BString::from([SUBMODULES.as_bytes(), &path].concat()), entry)
        };
        let mut entries: Listing = annex.submodule_files.into_iter().map(moved).collect();
        if !annex.absent.is_empty() {
            let id = self.store_bytes(nul_terminated(&annex.absent))?;
            entries.insert(ABSENT.into(), Entry { kind: Kind::File, id });
        }
        if entries.is_empty() {
            return self.commit_tree(tree, head.as_slice(), SUBJECT);
        }
        let annex = Index::holding(self, &entries, scratch)?.write_tree()?;
        let anchor = self.commit_tree(&annex, &[], "Submodules and absent files")?;
        let parents: Vec<_> = head.into_iter().chain([&anchor]).collect();
        self.commit_tree(tree, &parents, &format!("{SUBJECT}\n\n{TRAILER}{annex}"))
    }

    /// The annex of the snapshot that `commit` is or descends from.
    pub fn annex_of(&self, commit: &Oid) -> Result<Option<Oid>> {
        let query = self.git("rev-list -1 --first-parent --encoding=none --format=%B");
        let message =
            query.arg(format!("--grep=^{SUBJECT}$")).args([commit.as_str(), "--"]).run()?;
        let named = message.lines().find_map(|line| line.strip_prefix(TRAILER.as_bytes()));
        named.map(Oid::parse).transpose()
    }

    pub fn contents(&self, commit: &Oid) -> Result<Contents> {
        let mut contents = Contents { listing: self.tree_listing(commit)?, ..Contents::default() };
        let Some(annex) = self.annex_of(commit)? else { return Ok(contents) };
        for (path, entry) in self.tree_listing(&annex)? {
            match path.strip_prefix(SUBMODULES.as_bytes()) {
                Some(path) => drop(contents.listing.insert(path.into(), entry)),
                None => contents.absent = fields(&self.blob(&entry.id)?).map(Into::into).collect(),
            }
        }
        Ok(contents)
    }

    /// What a checkout of `commit` has on disk: each submodule with its files, and nothing that a
    /// sparse checkout leaves out.
    pub fn listing(&self, commit: &Oid) -> Result<Listing> {
        let Contents { mut listing, absent } = self.contents(commit)?;
        listing.retain(|path, _| !absent.contains(path));
        Ok(listing)
    }
}
