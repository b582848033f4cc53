//! Git-ignored paths that a worktree gets a copy of: dependencies, build output, and what the
//! caller named.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use super::mirror::{Mirror, Stamps};
use super::{Order, Workspace};
use crate::git;
use crate::os::files;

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
    is_named: bool,
}

/// One borrowed path, for the manifest.
#[derive(Serialize, Deserialize)]
pub struct Loan {
    pub path: String,
    pub bytes: u64,
    /// False if it was over the limit.
    pub is_copied: bool,
    /// A copy of the project's own code inside it, which the child's changes do not reach.
    pub frozen_copy: Option<String>,
    /// A program outside it that it needs.
    pub interpreter: Option<PathBuf>,
}

#[derive(Default)]
pub(super) struct Lent {
    pub paths: Vec<BString>,
    pub has_build_output: bool,
}

pub(super) fn wanted(order: &Order, ledger: &Ledger) -> Vec<Wanted> {
    let named =
        order.plan.ignored.iter().map(|path| Wanted { path: path.as_str().into(), is_named: true });
    let mut wanted: Vec<_> = named.collect();
    // Artifacts and bundles hold the code that they were made from.
    if order.is_whole_tree() {
        let beside = ledger.files.paths().filter_map(|path| {
            BY_MANIFEST.iter().find_map(|(manifest, names)| {
                let directory = path.strip_suffix(manifest.as_bytes())?;
                matches!(directory, [] | [.., b'/']).then_some((directory, *names))
            })
        });
        let paths = beside.chain([(&b""[..], AT_ROOT)]).flat_map(|(directory, names)| {
            names.split(' ').map(move |name| BString::from([directory, name.as_bytes()].concat()))
        });
        let is_directory =
            |path: &BString| order.plan.repository.root.join(files::path_of(path)).is_dir();
        wanted.extend(paths.filter(is_directory).map(|path| Wanted { path, is_named: false }));
    }
    // What is not in the snapshot although it is on disk, git ignores.
    let is_given = |path: &[u8]| ledger.files.find(path).is_some();
    wanted.retain(|it| {
        !git::ancestors(&it.path).chain([it.path.as_slice()]).any(is_given)
            && !ledger.files.has_any_under(&it.path)
    });
    wanted.sort_by(|a, b| a.path.cmp(&b.path));
    wanted.dedup_by(|inner, outer| {
        files::path_of(&inner.path).starts_with(files::path_of(&outer.path))
    });
    wanted
}

/// Brings the worktree's copies up to date with the parent's, whichever of the two has changed.
pub(super) fn lend(workspace: &Workspace, order: &Order, wanted: &[Wanted]) -> Result<Lent> {
    let (record, loans_file) = (workspace.0.join("lent"), workspace.0.join("loans"));
    let earlier: Stamps =
        fs::read(&record).ok().and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default();
    [&record, &loans_file].into_iter().try_for_each(|file| files::remove_any(file))?;
    if wanted.is_empty() {
        return Ok(Lent::default());
    }
    let (plan, tree) = (order.plan, workspace.tree());
    let root = &plan.repository.root;
    let mirror = Mirror {
        from: root,
        to: &tree,
        moved: !plan.confinement.mechanism.has_mounts(),
        earlier: &earlier,
    };
    let (mut lent, mut loans, mut stamps) = (Lent::default(), Vec::new(), Stamps::new());
    for Wanted { path, is_named } in wanted {
        let source = root.join(files::path_of(path));
        let is_cargo = source.ends_with("target")
            && (source.join("CACHEDIR.TAG").exists() || source.join(".rustc_info.json").exists());
        let keeps = |inner: &[u8], is_directory: bool| {
            let rest = inner.get(path.len() + 1..).unwrap_or_default();
            plan.rights.can_read(inner)
                && !plan.files.excludes(inner)
                && is_reusable(rest, is_directory, is_cargo)
        };
        let entries = mirror.survey(path, &keeps)?;
        let bytes = entries.iter().map(|(_, file)| file.len()).sum();
        let is_copied =
            *is_named || bytes <= plan.warm_bytes && (is_cargo || !source.ends_with("target"));
        let frozen_copy = entries
            .iter()
            .find_map(|(inner, _)| is_frozen_copy(root, inner).then(|| inner.to_string()));
        let interpreter =
            source.join("bin/python").canonicalize().ok().filter(|it| !it.starts_with(root));
        loans.push(Loan {
            path: path.to_string(),
            bytes,
            is_copied,
            frozen_copy: frozen_copy.filter(|_| is_copied),
            interpreter,
        });
        if is_copied {
            stamps.extend(mirror.update(path, &entries)?);
            lent.paths.push(path.clone());
            lent.has_build_output |= is_cargo || *is_named && source.is_dir();
        } else {
            files::remove_any(&workspace.file(path))?;
        }
    }
    fs::write(record, postcard::to_stdvec(&stamps)?)?;
    fs::write(loans_file, serde_json::to_vec(&loans)?)?;
    Ok(lent)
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

/// A package that pip or pnpm installed by copying it from this very repository.
fn is_frozen_copy(root: &Path, path: &[u8]) -> bool {
    if path.ends_with(b".dist-info/direct_url.json") {
        let origin: serde_json::Value =
            files::load(&root.join(files::path_of(path))).ok().flatten().unwrap_or_default();
        let url = percent_encoding::percent_decode_str(origin["url"].as_str().unwrap_or_default())
            .decode_utf8_lossy()
            .into_owned();
        return url.strip_prefix("file://").is_some_and(|it| Path::new(it).starts_with(root))
            && origin["dir_info"].is_object()
            && origin["dir_info"]["editable"] != true;
    }
    let name = path.rsplit_once_str("/.pnpm/").map(|it| it.1).filter(|name| !name.contains(&b'/'));
    name.is_some_and(|name| name.contains_str("file+") && !name.contains_str(".tgz"))
}
