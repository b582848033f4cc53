//! The programs on the user's `PATH`, and the installations that they belong to.

use std::path::{Path, PathBuf};

use anyhow::Result;

use super::Fitting;
use crate::os::files;
use crate::toolchain::{self, Prefix, matches_any};

impl Fitting<'_> {
    pub(super) fn share_search_path(&mut self) -> Result<()> {
        let inherited =
            std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        let mut search_path = Vec::new();
        for directory in std::env::split_paths(&inherited) {
            if let Some(inside) = self.as_seen(&directory) {
                search_path.push(inside);
            } else if directory.is_absolute() && self.policy.may_share(&directory) {
                self.share_programs(&directory);
                search_path.push(directory);
            }
        }
        self.base.set("PATH", std::env::join_paths(search_path)?);
        Ok(())
    }

    pub(super) fn share_programs(&mut self, directory: &Path) {
        // The system's own links stay within the system, and there are thousands.
        if ["/usr/bin", "/usr/sbin", "/bin", "/sbin"].map(Path::new).contains(&directory) {
            return;
        }
        if !self.policy.can_read(directory) {
            self.tools.places.push(directory.to_owned());
        }
        for path in prefix_of(directory).into_iter().chain([directory.to_owned()]) {
            self.policy.share(path);
        }
        let links = files::children(directory).filter(|it| it.is_symlink());
        for target in links.flat_map(|it| it.canonicalize()) {
            if !self.policy.can_read(&target) {
                installation(&target).into_iter().for_each(|path| self.policy.share(path));
            }
        }
    }

    /// Asked once every installation has been shared.
    pub(super) fn hide_secrets_of_installations(&mut self) {
        for kind in toolchain::all().flat_map(|it| &it.prefixes) {
            let marks = self
                .policy
                .lent()
                .filter(|it| kind.mark.as_ref().is_some_and(|mark| it.ends_with(mark)));
            let secrets =
                marks.flat_map(|mark| kind.secrets.iter().map(|it| mark.with_file_name(it)));
            for secret in secrets.flat_map(|it| it.canonicalize()).collect::<Vec<_>>() {
                self.policy.listable.extend(secret.parent().map(Path::to_owned));
                self.policy.hidden.insert(secret);
            }
        }
    }
}

/// A program and what it needs from beside it.
pub fn installation(program: &Path) -> Vec<PathBuf> {
    let Ok(real) = program.canonicalize() else { return Vec::new() };
    let mut paths = real.parent().map(prefix_of).unwrap_or_default();
    // A program in a virtualenv, as pipx installs one, runs on an interpreter that is elsewhere.
    let interpreter = real.with_file_name("python");
    if let Ok(linked) = interpreter.canonicalize()
        && linked.parent() != real.parent()
    {
        paths.extend(linked.parent().map(prefix_of).unwrap_or_default());
    }
    paths.push(real);
    paths
}

/// The rest of the installation that a directory of programs belongs to.
fn prefix_of(directory: &Path) -> Vec<PathBuf> {
    // A package finds its dependencies anywhere up to the outermost `node_modules`.
    if let Some(packages) = directory.ancestors().filter(|it| it.ends_with("node_modules")).last() {
        return vec![packages.to_owned()];
    }
    let home = files::user_home();
    // These hold the user's data, or another project, beside their programs.
    let personal = [home.join(".local"), home.join("go"), home];
    let Some(prefix) = directory.parent().filter(|it| !personal.iter().any(|own| own == it)) else {
        return Vec::new();
    };
    let is_marked = |kind: &&Prefix| {
        let mark = kind.mark.as_ref().and_then(|it| prefix.join(it).symlink_metadata().ok());
        mark.is_some_and(|it| !it.is_symlink())
    };
    let kinds = toolchain::all().flat_map(|it| &it.prefixes);
    let marked: Vec<_> = kinds.clone().filter(is_marked).collect();
    let holds_programs = ["bin", "sbin", "shims"].iter().any(|name| directory.ends_with(name));
    if marked.is_empty() && (!holds_programs || prefix.join(".git").exists()) {
        return Vec::new();
    }
    let kinds: Vec<_> = kinds.filter(|it| it.mark.is_none()).chain(marked).collect();
    let is_part = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        kinds.iter().any(|kind| matches_any(&kind.parts, &name))
    };
    files::children(prefix).filter(is_part).collect()
}
