//! Copies of the project's own code among its dependencies, which a child's changes do not reach.

use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use serde_json::Value;

use super::Workspace;
use crate::os::files::{self, Stamp};
use crate::toolchain::python::{self, Installation, Pointers};

const PYTHON_RECORD: &str = ".dist-info/direct_url.json";

impl Workspace {
    /// The record of a lent copy that no command has installed anew, as `pip install .` does.
    pub fn frozen_copy(&self) -> Result<Option<String>> {
        let lent_at = self.lent_at()?;
        // The other managers write one record for all packages, and keep a copy that they have.
        let is_renewed = |record: &str| {
            let file = self.tree().join(record).metadata();
            record.ends_with(PYTHON_RECORD)
                && file.ok().is_none_or(|it| Stamp::from(&it).modified > lent_at)
        };
        Ok(self.loans()?.into_iter().flat_map(|it| it.frozen_copies).find(|it| !is_renewed(it)))
    }
}

/// Whether `path` is a package manager's record of a package that it copied or compiled from the
/// repository at `root`.
pub(super) fn is_copy(root: &Path, path: &[u8]) -> bool {
    let location = || root.join(files::path_of(path));
    let record = || files::load::<Value>(&location()).ok().flatten().unwrap_or_default();
    let is_directory = |source: &str| !source.contains(".tgz") && !source.contains(".tar");
    if path.ends_with_str(PYTHON_RECORD) {
        python::installation(root, &location()) == Some(Installation::Copied)
    } else if path.ends_with(b"node_modules/.package-lock.json") {
        // npm gives a link's target as a bare path.
        let lock = record();
        let packages = lock["packages"].as_object().into_iter().flat_map(|it| it.values());
        let mut sources = packages.filter_map(|it| it["resolved"].as_str());
        sources.any(|it| it.starts_with("file:") && is_directory(it))
    } else if path.ends_with(b"node_modules/.yarn-integrity") {
        let integrity = record();
        let patterns = integrity["topLevelPatterns"].as_array().into_iter().flatten();
        patterns.filter_map(Value::as_str).any(|it| it.contains("@file:") && is_directory(it))
    } else {
        let name = path.rsplit_once_str("/.pnpm/").and_then(|it| it.1.to_str().ok());
        name.is_some_and(|it| !it.contains('/') && it.contains("file+") && is_directory(it))
    }
}

/// The record of a package in one of the Python `environments` outside the repository that does not
/// lead to a child's code. Where the tree has moved, a link does so only if it could be redirected.
pub fn outside_copy(root: &Path, environments: &[PathBuf], is_mounted: bool) -> Option<String> {
    let outside = environments.iter().filter(|it| !it.starts_with(root));
    let frozen = outside.flat_map(|it| python::package_directories(it)).find_map(|packages| {
        let leads_to_tree = || is_mounted || !Pointers::find(root, &packages).is_empty();
        let mut installed = python::installed_from(root, &packages).into_iter();
        installed.find(|(_, how)| *how == Installation::Copied || !leads_to_tree())
    });
    frozen.map(|(record, _)| record.display().to_string())
}
