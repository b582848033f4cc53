//! The repository that a check finds: the caller's branches, tags and history, with everything
//! since the last commit uncommitted on top. It has no stash, hook or credential.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice, ByteVec};

use super::history::{self, Refs};
use super::private::{self, Conversion, PrivateFile};
use super::{Listing, Oid, Repository, fields, quoted};
use crate::os::files;
use crate::toolchain::credentials;

/// The caller's history, copied to where a sandbox may read it.
pub struct History {
    pub refs: Refs,
    /// Directories of objects.
    pub layers: Vec<PathBuf>,
    /// The blobs that were left out of them.
    pub withheld: BTreeSet<Oid>,
}

/// Where the branches stand for one tree.
struct Position {
    /// The last commit.
    base: Option<Oid>,
    branch: Option<BString>,
}

/// `files` are those of `commit` that are on disk.
pub fn create_replica(
    parent: &Repository,
    history: &History,
    commit: &Oid,
    files: &[PrivateFile],
    conversion: &Conversion,
    at: &Path,
) -> Result<()> {
    let (position, settings) =
        rayon::join(|| position(parent, &history.refs, commit), || settings(parent));
    let position = position?;
    private::initialise(parent, conversion, &settings?, at)?;
    let layers =
        history.layers.iter().map(|it| [it.as_os_str().as_encoded_bytes(), b"\n"].concat());
    fs::write(at.join("objects/info/alternates"), layers.collect::<Vec<_>>().concat())?;
    parent.copy_shallow_ends(at)?;
    let (indexed, excluded) = rayon::join(
        || write_index(parent, history, &position, commit, files, at),
        || copy_excludes(parent, at),
    );
    indexed.and(excluded)?;
    write_refs(history, &position, files, at)
}

/// The user may have committed, or switched branches, since the snapshot was taken.
fn position(parent: &Repository, refs: &Refs, commit: &Oid) -> Result<Position> {
    let base = parent.committed_base(commit, &refs.tips())?;
    let is_on_branch = match (&base, &refs.head) {
        (Some(base), Some(head)) if base != head => {
            parent.merge_base(base, head)?.as_ref() == Some(base)
        }
        (None, _) | (_, Some(_)) => true,
        (Some(_), None) => false,
    };
    let mut branches = refs.named.iter().filter(|it| it.name.starts_with(b"refs/heads/"));
    let at_base = branches.find(|it| Some(&it.id) == base.as_ref() && base != refs.head);
    let branch = at_base.map(|it| it.name.clone()).or(refs.branch.clone().filter(|_| is_on_branch));
    Ok(Position { base, branch })
}

fn write_refs(
    history: &History,
    position: &Position,
    files: &[PrivateFile],
    at: &Path,
) -> Result<()> {
    let mut packed = BTreeMap::new();
    for named in &history.refs.named {
        if let Some(target) = &named.target {
            files::replace(&at.join(files::path_of(&named.name)), symbolic(target))?;
        } else if Some(&named.name) != position.branch.as_ref() {
            packed.insert(named.name.clone(), named.id.clone());
        }
    }
    packed.extend(position.branch.clone().zip(position.base.clone()));
    if !history.withheld.is_empty() {
        // Git stops at a blob that is missing, as in `git log -p`, unless another replaces it.
        let notice = history::store_in(at, "A deny rule hides this file.\n")?;
        let given: HashSet<_> = files.iter().map(|it| &it.entry.id).collect();
        let missing = history.withheld.iter().filter(|id| !given.contains(id));
        packed.extend(missing.map(|id| (format!("refs/replace/{id}").into(), notice.clone())));
    }
    let line = |(name, id): (BString, Oid)| [id.as_str().as_bytes(), b" ", &name, b"\n"].concat();
    fs::write(at.join("packed-refs"), packed.into_iter().flat_map(line).collect::<Vec<_>>())?;
    match (&position.branch, &position.base) {
        (Some(branch), _) => fs::write(at.join("HEAD"), symbolic(branch))?,
        (None, Some(base)) => fs::write(at.join("HEAD"), format!("{base}\n"))?,
        (None, None) => {}
    }
    Ok(())
}

fn symbolic(target: &[u8]) -> Vec<u8> {
    [b"ref: ", target, b"\n"].concat()
}

/// The last commit's files, and those that the user has staged.
fn write_index(
    parent: &Repository,
    history: &History,
    position: &Position,
    commit: &Oid,
    files: &[PrivateFile],
    at: &Path,
) -> Result<()> {
    let base = position.base.as_ref();
    let (listing, (edits, staged)) = rayon::join(
        || base.map(|it| parent.tree_listing(it)).transpose(),
        || {
            rayon::join(
                || base.map(|it| parent.edits(it, commit)).transpose(),
                || staged(parent, &history.refs, base),
            )
        },
    );
    let (mut listing, edits): (Listing, _) =
        (listing?.unwrap_or_default(), edits?.unwrap_or_default());
    let on_disk = |path: &BString| {
        files.binary_search_by(|it| it.path.cmp(path)).ok().map(|position| &files[position])
    };
    // The blobs that the index needs and the layers lack.
    let mut lacking: Vec<_> =
        files.iter().filter(|it| history.withheld.contains(&it.entry.id)).copied().collect();
    for (path, is_removed) in staged? {
        match on_disk(&path).filter(|_| !is_removed) {
            Some(file) => {
                listing.insert(path, file.entry.clone());
                lacking.push(*file);
            }
            None if is_removed => drop(listing.remove(&path)),
            None => {}
        }
    }
    private::copy_blobs(parent, &lacking, at)?;
    let entries = listing.iter().map(|(path, entry)| match on_disk(path) {
        Some(file) if file.entry == entry => *file,
        // A file that a deny rule or a sparse checkout keeps off the disk was not deleted.
        file => PrivateFile {
            path,
            entry,
            stamp: None,
            is_assumed_unchanged: file.is_none() && edits.get(path) != Some(&None),
        },
    });
    Ok(fs::write(at.join("index"), private::index(parent, &entries.collect::<Vec<_>>())?)?)
}

/// The paths that are staged on top of `base`, each with whether it is staged for removal.
fn staged(parent: &Repository, refs: &Refs, base: Option<&Oid>) -> Result<Vec<(BString, bool)>> {
    if base != refs.head.as_ref() {
        return Ok(Vec::new());
    }
    let empty_tree = hex::encode(parent.hash(b"tree 0\0"));
    let query = parent.git("diff-index --cached --name-status --no-renames -z");
    let output = query.arg(base.map_or(&*empty_tree, Oid::as_str)).arg("--").run()?;
    let fields: Vec<_> = fields(&output).collect();
    Ok(fields.chunks_exact(2).map(|it| (it[1].into(), it[0] == b"D")).collect())
}

fn copy_excludes(parent: &Repository, at: &Path) -> Result<()> {
    let mut rules = Vec::new();
    for file in parent.exclude_files()? {
        // Git too goes on without a file of rules that it cannot read.
        rules.push_str(fs::read(file).unwrap_or_default());
        rules.push(b'\n');
    }
    Ok(fs::write(at.join("info/exclude"), rules)?)
}

/// The caller's remotes and upstream branches, as sections of a git config file.
fn settings(parent: &Repository) -> Result<String> {
    let keys = r"^(remote\..*\.(url|fetch)|branch\..*\.(remote|merge)|submodule\..*\.url)$";
    let output = parent.git("config -z --get-regexp").arg(keys).output()?.stdout;
    let mut sections = String::new();
    for setting in fields(&output).filter_map(|it| it.to_str().ok()) {
        let Some((key, value)) = setting.split_once('\n') else { continue };
        let Some((section, (name, key))) =
            key.split_once('.').and_then(|(section, rest)| Some((section, rest.rsplit_once('.')?)))
        else {
            continue;
        };
        // A submodule's files are there without its repository, so there is nothing to update.
        let (key, value) = if section == "submodule" { ("update", "none") } else { (key, value) };
        let value = credentials::without_logins(value);
        let is_plain = |text: &str| quoted(text.as_bytes()).len() == text.len() + 2;
        if is_plain(name) && is_plain(&value) && !credentials::are_in(&value) {
            writeln!(sections, "[{section} \"{name}\"]\n\t{key} = \"{value}\"")?;
        }
    }
    Ok(sections)
}
