//! Git-ignored paths that a worktree gets a copy of: dependencies, build output, and what the
//! caller named.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::BString;
use serde::{Deserialize, Serialize};

use super::mirror::{Mirror, Stamps};
use super::wanted::{Origin, Wanted};
use super::{Order, Workspace, frozen};
use crate::os::files;
use crate::toolchain::{self, Kind};

/// One borrowed path, for the manifest.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Loan {
    pub path: String,
    pub kind: Kind,
    pub bytes: u64,
    /// False if it was over the limit.
    pub is_copied: bool,
    /// The records of the copies of the project's own code in it, which a child's changes miss.
    pub frozen_copies: Vec<String>,
    /// A program outside it that it needs.
    pub interpreter: Option<PathBuf>,
    /// Where the dependencies are, if it is a link to them that leads out of the repository.
    pub outside: Option<PathBuf>,
    /// The caller's rules deny it to tools that read, and not to builds.
    pub is_for_builds_only: bool,
    /// For a build: the directory and the extensions of its sources.
    pub project: PathBuf,
    pub made_from: Vec<String>,
}

#[derive(Default)]
pub(super) struct Lent {
    pub paths: Vec<BString>,
    pub has_build_output: bool,
}

/// Brings the worktree's copies up to date with the parent's, whichever of the two has changed.
pub(super) fn lend(
    workspace: &Workspace,
    order: &Order,
    wanted: &[Wanted],
    origin: &mut Origin,
) -> Result<Lent> {
    let (record, loans_file) = (workspace.0.join("lent"), workspace.loans_file());
    let earlier: Stamps =
        fs::read(&record).ok().and_then(|it| postcard::from_bytes(&it).ok()).unwrap_or_default();
    [&record, &loans_file].into_iter().try_for_each(|file| files::remove_any(file))?;
    if wanted.is_empty() {
        return Ok(Lent::default());
    }
    let (plan, tree) = (order.plan, workspace.tree());
    let root = &plan.repository.root;
    let (moved, home) = (!plan.confinement.mechanism.has_mounts(), &workspace.home());
    let (mut lent, mut loans, mut stamps) = (Lent::default(), Vec::new(), Stamps::new());
    for it @ Wanted { path, kind, rule, project, is_named } in wanted {
        let (source, entries) = (root.join(files::path_of(path)), it.survey(order)?);
        origin.note(it, &entries);
        if entries.is_empty() && !is_named {
            // A deny rule hides it, or it has just gone.
            files::remove_any(&workspace.file(path))?;
            continue;
        }
        let bytes = entries.iter().map(|(_, file)| file.len()).sum();
        let is_copied = *is_named || bytes <= plan.warm_bytes;
        let records = entries.iter().filter(|it| is_copied && frozen::is_copy(root, &it.0));
        let outside = |path: PathBuf| path.canonicalize().ok().filter(|it| !it.starts_with(root));
        loans.push(Loan {
            path: path.to_string(),
            kind: *kind,
            bytes,
            is_copied,
            frozen_copies: records.map(|it| it.0.to_string()).collect(),
            interpreter: outside(source.join("bin/python")),
            outside: outside(source.clone())
                .filter(|it| *kind == Kind::Dependencies && is_installed(it, &source)),
            is_for_builds_only: entries.iter().take(2).any(|it| !plan.rights.can_read(&it.0)),
            project: project.clone(),
            made_from: rule.map(|it| it.made_from.clone()).unwrap_or_default(),
        });
        if is_copied {
            let is_build = *kind == Kind::Build;
            let mirror = Mirror { from: root, to: &tree, moved, home, is_build, earlier: &earlier };
            stamps.extend(mirror.update(path, &entries)?);
            lent.paths.push(path.clone());
            // What the caller names may be an object file, unless it is a setting such as `.env`.
            let is_setting = source.is_file()
                && source.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
            lent.has_build_output |= match kind {
                Kind::CargoTarget | Kind::Build | Kind::Generated => true,
                Kind::Dependencies | Kind::Pin | Kind::Metadata => false,
                Kind::Named => !is_setting,
            };
        } else {
            files::remove_any(&workspace.file(path))?;
        }
    }
    fs::write(record, postcard::to_stdvec(&stamps)?)?;
    fs::write(loans_file, serde_json::to_vec(&loans)?)?;
    Ok(lent)
}

/// Whether the `link` leads to installed packages. Its own name proves nothing: a merged child
/// may have made it.
fn is_installed(target: &Path, link: &Path) -> bool {
    let rules =
        toolchain::all().flat_map(|it| &it.ignored).filter(|it| it.is == Kind::Dependencies);
    target.file_name() == link.file_name()
        || rules.flat_map(|it| &it.mark).any(|mark| target.join(mark).exists())
}
