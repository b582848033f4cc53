//! Sorting what a child left in its tree into work and by-products.

use std::fs::Metadata;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use anyhow::Result;
use bstr::{BString, ByteSlice};

use super::drift::{self, Drift};
use super::ignored::{IgnoreRules, is_generated};
use crate::git::{self, Kind, Listing};
use crate::os::files::{self, Stamp};

#[derive(Default)]
pub(super) struct Scan {
    /// New files, and those that may have changed.
    pub touched: Vec<(BString, Kind)>,
    pub deleted: Vec<BString>,
    /// Directories of build output and caches, which are not kept.
    pub discarded: Vec<BString>,
    /// Borrowed files that were changed, and are not kept either: they may hold secrets.
    pub overwritten: Vec<BString>,
}

/// The git-ignored paths that were copied in, and the time at which that was over.
pub(super) struct Borrowed {
    pub paths: Vec<BString>,
    /// Those of them that nobody named.
    pub guessed: Vec<BString>,
    /// Those of them that hold installed packages.
    pub dependencies: Vec<BString>,
    pub since: (i64, i64),
}

pub(super) struct Scanner<'a> {
    pub tree: &'a Path,
    pub rules: IgnoreRules<'a>,
    pub borrowed: &'a Borrowed,
    /// The caller's `write` patterns. What they spell out is never taken for a by-product.
    pub named: &'a [String],
}

impl Scanner<'_> {
    pub fn scan(&mut self, drift: Drift) -> Result<Scan> {
        let mut scan = Scan { touched: drift.touched, deleted: drift.missing, ..Scan::default() };
        let mut pending = drift.strays;
        while let Some((path, file)) = pending.pop() {
            if self.is_work(&path, &file, &mut scan)? {
                match Kind::on_disk(&file) {
                    Some(kind) => scan.touched.push((path, kind)),
                    None if file.is_dir() => pending.extend(self.inside(&path)?),
                    None => {}
                }
            }
        }
        Ok(scan)
    }

    /// Scans the upper layer of an overlay on the files `given`. It holds only what changed: a
    /// deletion is a character device, and a directory that was made anew is marked opaque.
    pub fn scan_layer(&mut self, given: &Listing) -> Result<Scan> {
        let (mut scan, mut pending) = (Scan::default(), drift::entries(self.tree, b"")?);
        while let Some((path, file)) = pending.pop() {
            let below = || git::paths_under(given, &path).cloned();
            let is_given = given.contains_key(&path) || below().next().is_some();
            if !file.is_dir() || files::is_opaque(&self.tree.join(files::path_of(&path))) {
                scan.deleted.extend(below().chain(given.contains_key(&path).then(|| path.clone())));
            }
            if !file.file_type().is_char_device()
                && (is_given || self.is_work(&path, &file, &mut scan)?)
            {
                scan.touched.extend(Kind::on_disk(&file).map(|kind| (path.clone(), kind)));
                pending.extend(if file.is_dir() { self.inside(&path)? } else { Vec::new() });
            }
        }
        Ok(scan)
    }

    fn inside(&self, directory: &[u8]) -> Result<Vec<(BString, Metadata)>> {
        drift::entries(self.tree, &[directory, b"/"].concat())
    }

    fn is_work(&mut self, path: &BString, file: &Metadata, scan: &mut Scan) -> Result<bool> {
        let location = self.tree.join(files::path_of(path));
        if location.file_name().is_some_and(|it| it.eq_ignore_ascii_case(".git")) {
            return Ok(false);
        }
        if let Some(loan) = self.borrowed.paths.iter().find(|it| holds(it, path)) {
            // Git may ignore only a part of a directory that a tool filled, as with `!gen/*.py`.
            let is_guessed = self.borrowed.guessed.contains(loan);
            if is_guessed
                && !self.rules.ignores(path, file.is_dir())?
                && (file.is_dir() || path != loan)
            {
                return Ok(file.is_dir() || Stamp::from(file).changed > self.borrowed.since);
            }
            return Ok(self.is_work_on_loan(loan, path, file, scan));
        }
        if file.is_dir() && self.borrowed.paths.iter().any(|it| holds(path, it)) {
            return Ok(true);
        }
        let spells = |pattern: &String| {
            let (pattern, is_literal) =
                (pattern.trim_start_matches("./").trim_end_matches(['*', '/']), |it: &str| {
                    !it.contains('*')
                });
            holds(path, pattern.as_bytes())
                || is_literal(pattern)
                    && pattern.split('/').any(|it| is_generated(it.as_bytes()))
                    && holds(pattern.as_bytes(), path)
        };
        if self.named.iter().any(spells) {
            return Ok(true);
        }
        // A cache says by itself that it is one, whether or not git ignores it.
        let is_cache = file.is_dir()
            && (location.ends_with("__pycache__") || location.join("CACHEDIR.TAG").is_file());
        let directories = path.split_str("/").count() - usize::from(!file.is_dir());
        let is_filled_by_tools = path.split_str("/").take(directories).any(is_generated);
        let is_byproduct =
            is_cache || is_filled_by_tools && self.rules.ignores(path, file.is_dir())?;
        if is_byproduct && !location.ends_with("__pycache__") {
            scan.discarded.push(path.clone());
        }
        Ok(!is_byproduct)
    }

    /// For a directory, whether to look inside. Dependencies are too many to search unasked.
    fn is_work_on_loan(
        &self,
        loan: &[u8],
        path: &BString,
        file: &Metadata,
        scan: &mut Scan,
    ) -> bool {
        let is_spelled = self.named.iter().any(|pattern| {
            let start = pattern.trim_start_matches("./").split('*').next().unwrap_or_default();
            let start = start.trim_end_matches('/').as_bytes();
            holds(loan, start) && (holds(start, path) || holds(path, start))
        });
        if file.is_dir() {
            let is_filled_by_tools = self.borrowed.dependencies.iter().any(|it| it == loan)
                || path.split_str("/").any(is_generated)
                || path.ends_with(b"/__pycache__");
            return is_spelled || !is_filled_by_tools;
        }
        let is_changed = Stamp::from(file).changed > self.borrowed.since;
        scan.overwritten.extend((is_changed && !is_spelled).then(|| path.clone()));
        is_changed && is_spelled
    }
}

fn holds(outer: &[u8], inner: &[u8]) -> bool {
    inner.strip_prefix(outer).is_some_and(|it| matches!(it, [] | [b'/', ..]))
}
