//! Finding the files that differ from what was handed over.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use bstr::BString;

use super::Workspace;
use super::ignored::{IgnoreRules, is_generated};
use super::provision::{Baseline, Stamp};
use crate::git::{self, Kind};
use crate::os::files;

pub(super) struct Scan {
    /// New files, and those that may have changed.
    pub touched: Vec<(BString, Kind)>,
    pub deleted: Vec<BString>,
}

impl Workspace {
    pub(super) fn scan(&self, baseline: &Baseline, rules: &mut IgnoreRules) -> Result<Scan> {
        let mut missing: BTreeSet<&BString> = baseline.stamps.keys().collect();
        let mut touched = Vec::new();
        // Each directory, and whether it lies in one that tools fill.
        let mut pending = vec![(Vec::new(), false)];
        while let Some((directory, generated)) = pending.pop() {
            let location = self.file(&directory);
            let entries = fs::read_dir(&location);
            for entry in entries.with_context(|| format!("cannot read {}", location.display()))? {
                let entry = entry?;
                let name = entry.file_name();
                let Some(file) = files::if_present(entry.metadata())? else { continue };
                if name.eq_ignore_ascii_case(".git") {
                    continue;
                }
                let path = BString::from([&directory, name.as_bytes()].concat());
                if file.is_dir() {
                    let holds_given = git::paths_under(&baseline.stamps, &path).next().is_some();
                    let generated = generated || is_generated(name.as_bytes());
                    let disposable = !holds_given
                        && (is_cache(&entry.path()) || generated && rules.ignores(&path, true)?);
                    if !disposable {
                        pending.push(([&path, &b"/"[..]].concat(), generated));
                    }
                    continue;
                }
                let Some(kind) = Kind::on_disk(&file) else { continue };
                missing.remove(&path);
                let differs = match baseline.stamps.get(&path) {
                    Some(stamp) => *stamp != Stamp::from(&file),
                    None => !(generated && rules.ignores(&path, false)?),
                };
                if differs {
                    touched.push((path, kind));
                }
            }
        }
        touched.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(Scan { touched, deleted: missing.into_iter().cloned().collect() })
    }
}

/// A directory that says by itself that it is a cache, whether or not git ignores it.
fn is_cache(directory: &std::path::Path) -> bool {
    directory.ends_with("__pycache__") || directory.join("CACHEDIR.TAG").is_file()
}
