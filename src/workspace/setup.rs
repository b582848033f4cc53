//! When a project's `setup` is needed, and what becomes of the files that it writes.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::Result;

use super::drift::Drift;
use super::ignored::IgnoreRules;
use super::ledger::Ledger;
use super::{Loan, Workspace};
use crate::git::Repository;
use crate::os::files;
use crate::toolchain::{self, Kind, manifests};

impl Workspace {
    /// Whether this tree declares other dependencies than the user's, for which those that it was
    /// lent were installed.
    pub fn has_other_dependencies(&self, root: &Path) -> Result<bool> {
        let tree = self.given_tree();
        let differs = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            // A link is not followed. What it leads to in the tree is compared in its own place.
            let ours = || {
                let mut bytes = Vec::new();
                files::open_beneath(&tree, path).ok()?.read_to_end(&mut bytes).ok().map(|_| bytes)
            };
            let is_same = |ours: Vec<u8>| {
                fs::read(root.join(path))
                    .is_ok_and(|theirs| manifests::need_the_same(&name, &ours, &theirs))
            };
            toolchain::declares_dependencies(&name) && !ours().is_none_or(is_same)
        };
        Ok(self.origin()?.project_files.iter().any(|it| differs(it)))
    }

    /// Whether the user has installed anything in the tree that came along.
    pub fn has_dependencies(&self) -> Result<bool> {
        let is_installed = |loan: &Loan| match loan.kind {
            Kind::Dependencies | Kind::CargoTarget => true,
            Kind::Build | Kind::Named => self.given_tree().join(&loan.path).is_dir(),
            Kind::Generated | Kind::Pin | Kind::Metadata => false,
        };
        Ok(self.loans()?.iter().any(|it| it.is_copied && is_installed(it)))
    }

    /// Whether a manifest in `directory`, or above it, has none of the dependencies that its
    /// toolchain always installs in the tree.
    pub fn lacks_dependencies_for(&self, directory: &Path) -> Result<bool> {
        let mut manifests = self.origin()?.project_files;
        manifests.retain(|it| it.parent().is_some_and(|it| directory.starts_with(it)));
        let loans = self.loans()?;
        let lent =
            || loans.iter().filter(|it| it.is_copied).flat_map(|it| it.path.rsplit('/').next());
        Ok(toolchain::all().any(|row| {
            !row.installs_into.is_empty()
                && row.is_used_by(&manifests)
                && !lent().any(|name| toolchain::matches_any(&row.installs_into, name))
        }))
    }

    /// Puts back the given files that `setup` changed, so that a check runs on the very result.
    pub fn restore_given_files(&self, repository: &Repository) -> Result<()> {
        let mut ledger = Ledger::load(&self.0)?;
        let drift = Drift::of(&self.tree(), &ledger)?;
        // What stands in a given file's place, or on the way to one, could lead out of the tree.
        let in_the_way =
            drift.strays.iter().map(|it| &it.0).filter(|path| {
                ledger.files.find(path).is_some() || ledger.files.has_any_under(path)
            });
        let touched = drift.touched.iter().map(|it| &it.0);
        for path in in_the_way.chain(touched.clone()) {
            files::remove_any(&self.file(path))?;
        }
        touched.chain(&drift.missing).for_each(|path| ledger.files.unstamp(path));
        self.write_unstamped(repository, &mut ledger)?;
        ledger.seal(&self.0)
    }

    /// Keeps what `setup` wrote from passing for a child's work: what git ignores counts as lent,
    /// and the rest is removed.
    pub fn disown_new_files(&self, repository: &Repository) -> Result<()> {
        let (ledger, tree, mut loans) = (Ledger::load(&self.0)?, self.tree(), self.loans()?);
        let mut rules = IgnoreRules::new(&tree, repository, &ledger.hidden_ignores);
        let mut pending = Drift::of(&tree, &ledger)?.strays;
        pending.retain(|(path, _)| path != ".git");
        while let Some((path, file)) = pending.pop() {
            let inside = [&path, &b"/"[..]].concat();
            if ledger.borrowed.contains(&path) {
                continue;
            } else if rules.ignores(&path, file.is_dir())?
                || file.is_dir() && rules.ignores(&[&inside, &b"-"[..]].concat(), false)?
            {
                loans.push(Loan {
                    path: path.to_string(),
                    kind: Kind::Dependencies,
                    is_copied: true,
                    ..Loan::default()
                });
            } else if file.is_dir() {
                pending.extend(super::drift::entries(&tree, &inside)?);
            } else {
                files::remove_any(&self.file(&path))?;
            }
        }
        files::save(&self.loans_file(), &loans)?;
        ledger.seal(&self.0)
    }
}
