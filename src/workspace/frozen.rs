//! Copies of the project's own code among its dependencies, which a child's changes do not reach.

use std::fs;
use std::path::Path;

use bstr::ByteSlice;
use serde_json::Value;

use crate::os::files;

/// Whether `path` is a package manager's record of a package that it copied or compiled from the
/// repository at `root`.
pub(super) fn is_copy(root: &Path, path: &[u8]) -> bool {
    let location = || root.join(files::path_of(path));
    let record = || files::load::<Value>(&location()).ok().flatten().unwrap_or_default();
    let is_directory = |source: &str| !source.contains(".tgz") && !source.contains(".tar");
    if path.ends_with(b".dist-info/direct_url.json") {
        installation(root, &location()) == Some(Installation::Copied)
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

/// The record of a package in the Python environment on `PATH`, outside the repository, that does
/// not lead to a child's code. A link to the parent's tree does so only where that is mounted over.
pub fn outside_copy(root: &Path, is_mounted: bool) -> Option<String> {
    let programs =
        std::env::split_paths(&std::env::var_os("PATH")?).find(|it| it.join("python3").exists())?;
    let environment = programs.parent().filter(|it| !it.starts_with(root))?;
    let packages = files::children(&environment.join("lib"))
        .flat_map(|it| files::children(&it.join("site-packages")));
    let mut records = packages.map(|it| it.join("direct_url.json"));
    let found = records.find(|it| {
        installation(root, it).is_some_and(|how| how == Installation::Copied || !is_mounted)
    });
    found.map(|it| it.display().to_string())
}

#[derive(PartialEq, Eq)]
enum Installation {
    Copied,
    Linked,
}

/// How a Python package was installed, if from a directory in `root`.
fn installation(root: &Path, record: &Path) -> Option<Installation> {
    let origin: Value = files::load(record).ok()??;
    let url = percent_encoding::percent_decode_str(origin["url"].as_str()?).decode_utf8_lossy();
    let is_from_root = Path::new(url.strip_prefix("file://")?).starts_with(root);
    let directory = origin.get("dir_info").filter(|_| is_from_root)?;
    // Even an editable install holds what was compiled for it, as with maturin or scikit-build.
    let is_compiled =
        fs::read(record.with_file_name("RECORD")).is_ok_and(|it| it.contains_str(".so,"));
    Some(if directory["editable"] == true && !is_compiled {
        Installation::Linked
    } else {
        Installation::Copied
    })
}
