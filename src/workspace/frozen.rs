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
        let origin = record();
        let url = percent_encoding::percent_decode_str(origin["url"].as_str().unwrap_or_default());
        let url = url.decode_utf8_lossy();
        url.strip_prefix("file://").is_some_and(|it| Path::new(it).starts_with(root))
            && origin["dir_info"].is_object()
            && (origin["dir_info"]["editable"] != true || has_extension_module(&location()))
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

/// Even an editable install holds what was compiled for it, as with maturin or scikit-build.
fn has_extension_module(origin: &Path) -> bool {
    fs::read(origin.with_file_name("RECORD")).is_ok_and(|it| it.contains_str(".so,"))
}
