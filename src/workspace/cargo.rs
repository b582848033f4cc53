//! The part of Cargo's `target` that another tree can reuse.

use std::path::Path;

use bstr::ByteSlice;
use serde::Deserialize;

use crate::settings;

pub(super) struct Target {
    /// The packages that Cargo builds from a path.
    own_packages: Vec<String>,
}

#[derive(Default, Deserialize)]
struct Lock {
    #[serde(default)]
    package: Vec<Package>,
}

#[derive(Deserialize)]
struct Package {
    name: String,
    source: Option<String>,
}

impl Target {
    pub fn at(directory: &Path) -> Self {
        // Cargo itself reports a lock file that cannot be read.
        let lock: Lock =
            settings::read_toml(&directory.with_file_name("Cargo.lock")).unwrap_or_default();
        let own = lock.package.into_iter().filter(|it| it.source.is_none());
        Self { own_packages: own.map(|it| it.name).collect() }
    }

    /// Leaves out caches of the project's own code, and finished programs, which a check could run
    /// without building them. `inner` is a path within the directory.
    pub fn is_reusable(&self, inner: &[u8], is_directory: bool) -> bool {
        let mut parts = inner.split_str("/");
        // These stand in `target/<profile>` or `target/<platform>/<profile>`.
        let is_intermediate =
            parts.clone().take(3).any(|it| matches!(it, b"deps" | b"build" | b".fingerprint"));
        let leads_there = is_directory
            && parts.clone().count() <= 2
            && !parts.any(|it| matches!(it, b"incremental" | b"doc"));
        (is_intermediate || leads_there || matches!(inner, b"CACHEDIR.TAG" | b".rustc_info.json"))
            && !(is_directory && self.is_script_output(inner))
    }

    /// Cargo never empties a build script's directory, so what the script no longer writes would stay.
    fn is_script_output(&self, inner: &[u8]) -> bool {
        let parts: Vec<_> = inner.splitn_str(5, "/").collect();
        let ([_, b"build", name] | [_, _, b"build", name]) = parts[..] else { return false };
        let package = name.rsplit_once_str("-").map(|it| it.0);
        self.own_packages.iter().any(|it| Some(it.as_bytes()) == package)
    }
}
