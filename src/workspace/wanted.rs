//! Which git-ignored paths a worktree is to borrow, and their state in the parent's tree.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::ignored::IgnoreRules;
use super::ledger::Ledger;
use super::{Order, Purpose, mirror};
use crate::git::{self, Listing};
use crate::os::files::{self, Stamp};

/// A project's manifest, and the directories beside it that its tools fill.
const BY_MANIFEST: &[(&str, &str)] = &[
    ("Cargo.toml", "target"),
    ("package.json", "node_modules"),
    ("composer.json", "vendor"),
    ("pyproject.toml", ".venv venv"),
    ("setup.py", ".venv venv"),
    ("requirements.txt", ".venv venv"),
];
const AT_ROOT: &str = "node_modules .venv venv";

pub(super) struct Wanted {
    pub path: BString,
    pub is_named: bool,
    pub is_cargo: bool,
}

/// What a worktree's copies were made from. No tree id covers them, so this says whether the
/// worktree, or an outcome that was observed in it, still stands.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// Every path to borrow if the parent has it, and whether the caller named it.
    candidates: Vec<(BString, bool)>,
    state: u64,
}

impl Origin {
    /// One with no state noted yet.
    pub(super) fn of(order: &Order, ledger: &Ledger) -> Self {
        let mut candidates: Vec<(BString, _)> =
            order.plan.ignored.iter().map(|path| (path.as_str().into(), true)).collect();
        // Artifacts and bundles hold the code that they were made from.
        if order.is_whole_tree() {
            let beside = ledger.files.paths().filter_map(|path| {
                BY_MANIFEST.iter().find_map(|(manifest, names)| {
                    Some((git::directory_holding(path, manifest)?, *names))
                })
            });
            for (directory, names) in beside.chain([(&b""[..], AT_ROOT)]) {
                let paths = names.split(' ').map(|name| [directory, name.as_bytes()].concat());
                candidates.extend(paths.map(|path| (path.into(), false)));
            }
        }
        let is_given = |path: &[u8]| ledger.files.find(path).is_some();
        candidates.retain(|(path, _)| {
            !git::ancestors(path).chain([path.as_slice()]).any(is_given)
                && !ledger.files.has_any_under(path)
        });
        Self { candidates, state: 0 }
    }

    pub(super) fn wanted(&self, order: &Order) -> Result<Vec<Wanted>> {
        let (repository, none) = (&order.plan.repository, Listing::new());
        let mut rules = IgnoreRules::new(&repository.root, repository, &none);
        let mut wanted = Vec::new();
        for (path, is_named) in self.candidates.iter().cloned() {
            let source = repository.root.join(files::path_of(&path));
            // A directory that git does not ignore is the project's own: one that is still empty,
            // or that a child deleted. A virtualenv may ignore its contents from within.
            if is_named || source.is_dir() && rules.ignores(&[&path, &b"/-"[..]].concat(), false)? {
                wanted.push(Wanted { path, is_named, is_cargo: is_cargo(&source) });
            }
        }
        wanted.sort_by(|a, b| files::path_of(&a.path).cmp(files::path_of(&b.path)));
        wanted.dedup_by(|inner, outer| {
            files::path_of(&inner.path).starts_with(files::path_of(&outer.path))
        });
        Ok(wanted)
    }

    /// What tools derive from sources, and make again when it is stale, decides no outcome.
    pub(super) fn note(&mut self, wanted: &Wanted, entries: &[(BString, Metadata)]) {
        let mut hasher = DefaultHasher::new();
        (self.state, &wanted.path).hash(&mut hasher);
        for (path, file) in entries.iter().filter(|it| !wanted.is_cargo && !it.1.is_dir()) {
            if !path.contains_str("/__pycache__/") {
                (path, Stamp::from(file)).hash(&mut hasher);
            }
        }
        self.state = hasher.finish();
    }

    /// Whether a worktree that was filled for `order` now would get the same.
    pub fn is_current(&self, order: &Order) -> Result<bool> {
        let mut now = Self { candidates: Vec::new(), state: 0 };
        for wanted in self.wanted(order)? {
            now.note(&wanted, &if wanted.is_cargo { Vec::new() } else { wanted.survey(order)? });
        }
        Ok(now.state == self.state)
    }
}

impl Wanted {
    /// What there is to copy.
    pub fn survey(&self, order: &Order) -> Result<Vec<(BString, Metadata)>> {
        let plan = order.plan;
        let is_for_child = matches!(order.purpose, Purpose::Child { .. });
        let lock =
            plan.repository.root.join(files::path_of(&self.path)).with_file_name("Cargo.lock");
        let own = if self.is_cargo { own_packages(&lock) } else { Vec::new() };
        mirror::survey(&plan.repository.root, &self.path, &|inner, is_directory| {
            let rest = inner.get(self.path.len() + 1..).unwrap_or_default();
            plan.rights.can_read(inner)
                && !(is_for_child && plan.files.excludes(inner))
                && is_reusable(rest, is_directory, self.is_cargo)
                && !(is_directory && is_script_output(rest, &own))
        })
    }
}

fn is_cargo(source: &Path) -> bool {
    source.ends_with("target")
        && ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|it| source.join(it).exists())
}

/// Leaves out caches of the project's own code, and Cargo's finished programs, which a check could
/// run without building them. `inner` is a path within a borrowed directory.
fn is_reusable(inner: &[u8], is_directory: bool, is_cargo: bool) -> bool {
    let mut parts = inner.split_str("/");
    if !is_cargo {
        return !parts.next().is_some_and(|it| matches!(it, b".cache" | b".vite" | b".tmp"));
    }
    // These stand in `target/<profile>` or `target/<platform>/<profile>`.
    let is_intermediate =
        parts.clone().take(3).any(|it| matches!(it, b"deps" | b"build" | b".fingerprint"));
    let leads_there = is_directory
        && parts.clone().count() <= 2
        && !parts.any(|it| matches!(it, b"incremental" | b"doc"));
    is_intermediate || leads_there || matches!(inner, b"CACHEDIR.TAG" | b".rustc_info.json")
}

/// The packages that Cargo builds from a path.
fn own_packages(lock: &Path) -> Vec<String> {
    let lock = std::fs::read_to_string(lock).unwrap_or_default();
    let own = lock.split("[[package]]").filter(|it| !it.contains("\nsource = "));
    own.filter_map(|it| Some(it.split_once("name = \"")?.1.split('"').next()?.to_owned())).collect()
}

/// Cargo never empties a build script's directory, so what the script no longer writes would stay.
fn is_script_output(inner: &[u8], packages: &[String]) -> bool {
    let parts: Vec<_> = inner.splitn_str(5, "/").collect();
    let ([_, b"build", name] | [_, _, b"build", name]) = parts[..] else { return false };
    let package = name.rsplit_once_str("-").map(|it| it.0);
    packages.iter().any(|it| Some(it.as_bytes()) == package)
}
