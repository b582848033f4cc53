//! Lending the packages that the user has downloaded, so that a build needs no network.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Fitting;
use super::home::link;
use crate::os::{self, files};
use crate::sandbox::HostRule;
use crate::toolchain::{self, Store, Toolchain};

/// A tool's locks and indexes are copied so that it can write them. A larger file is a download.
const MAX_COPIED_BYTES: u64 = 64 << 20;

impl Fitting<'_> {
    /// `settings` is the text of the tools' settings, which may name their mirrors.
    pub(super) fn share_stores(&mut self, settings: &str) -> Result<()> {
        for row in toolchain::all() {
            for store in &row.stores {
                let path = store.place.locate().filter(|it| self.policy.may_share(it));
                if let Some(real) = path.and_then(|it| it.canonicalize().ok()) {
                    self.share_store(row, store, real, settings)?;
                }
            }
        }
        self.keep_cargo_home();
        Ok(())
    }

    fn share_store(
        &mut self,
        row: &Toolchain,
        store: &Store,
        real: PathBuf,
        settings: &str,
    ) -> Result<()> {
        let is_used = row.is_used_by(&self.origin.project_files);
        if store.own_code && !self.origin.is_whole_tree {
            match store.own_code_mark.as_ref().filter(|_| is_used) {
                Some(mark) => self.policy.hidden.extend(marked(&real, mark)),
                None => {
                    // It may lie inside an installation, or in a directory on PATH.
                    self.policy.hidden.insert(real);
                    return Ok(());
                }
            }
        }
        let at = self.workspace.home().join(&store.place.at);
        let may_download = self.may_download(row, settings);
        if self.policy.mechanism.has_overlays() {
            link(&real, &at)?;
        } else if store.needs_writing || may_download && !(store.grows && is_used) {
            // The tool starts a store of its own, which it can add to.
            return Ok(());
        } else if is_used && (may_download || !store.works_read_only) {
            imitate(&real, &at, store.depth)?;
        } else {
            link(&real, &at)?;
        }
        self.tools.places.push(real.clone());
        self.policy.caches.insert(real);
        Ok(())
    }

    /// Whether an allowed host is one of the toolchain's registries, or a mirror that the user set.
    fn may_download(&self, row: &Toolchain, settings: &str) -> bool {
        let is_registry = |rule: &HostRule| {
            let mut usual = row.registries.iter().flat_map(|it| it.parse());
            usual.any(|registry| rule.covers(&registry) || registry.covers(rule))
        };
        let is_mirror = |rule: &HostRule| {
            let host = rule.address().0.trim_start_matches('*');
            let mut stated = row.variables.iter().filter_map(|name| os::variable(name));
            !rule.is_loopback() && (settings.contains(host) || stated.any(|it| it.contains(host)))
        };
        self.policy.hosts.iter().any(|rule| is_registry(rule) || is_mirror(rule))
    }

    /// Cargo rebuilds every dependency whose source has moved, so where it can, it keeps its home.
    fn keep_cargo_home(&mut self) {
        let cargo =
            os::variable("CARGO_HOME").map_or(files::user_home().join(".cargo"), PathBuf::from);
        let settings = cargo.join("config.toml");
        let text = fs::read_to_string(&settings).unwrap_or_default();
        let is_harmless = !["token", "secret", "env", "proxy", "@", "-dir", "wrapper"]
            .iter()
            .any(|it| text.contains(it));
        if is_harmless
            && self.workspace.home().join(".cargo/registry").is_symlink()
            && cargo.canonicalize().is_ok_and(|it| it == cargo)
            && !cargo.join("config").exists()
        {
            self.policy.share(settings);
            self.base.set("CARGO_HOME", &cargo);
        }
    }
}

/// Makes `depth` levels of writable directories like those of `target`, and links to what is below.
fn imitate(target: &Path, at: &Path, depth: u32) -> Result<()> {
    if depth == 0 {
        return link(target, at);
    }
    files::create_private_dir(at)?;
    for entry in files::children(target) {
        let copy = at.join(entry.file_name().unwrap_or_default());
        // The user's tool may be removing it at this moment.
        let Ok(file) = entry.symlink_metadata() else { continue };
        let is_inner = depth > 1;
        if is_inner && file.is_dir() {
            imitate(&entry, &copy, depth - 1)?;
        } else if is_inner && file.is_file() && file.len() <= MAX_COPIED_BYTES {
            files::if_present(fs::copy(&entry, copy))?;
        } else {
            std::os::unix::fs::symlink(&entry, copy)?;
        }
    }
    Ok(())
}

/// The topmost directories under `directory` that hold a file called `mark`.
fn marked(directory: &Path, mark: &str) -> Vec<PathBuf> {
    if directory.join(mark).exists() {
        return vec![directory.to_owned()];
    }
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let inner = entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir()));
    inner.flat_map(|it| marked(&it.path(), mark)).collect()
}
