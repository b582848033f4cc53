//! Turning a child's files into commits, without trusting or running anything that it wrote.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;

use anyhow::{Context, Result};
use bstr::{BString, ByteSlice};
use tempfile::TempDir;

use super::Workspace;
use super::drift::Drift;
use super::ignored::IgnoreRules;
use super::ledger::Ledger;
use super::scan::{Borrowed, Scan, Scanner};
use super::scope::Scope;
use crate::evidence::Redactor;
use crate::git::{self, Contents, Edits, Entry, Kind, Listing, Oid, Repository};
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::{ChangeKind, Violation};
use crate::toolchain;

pub struct Captured {
    /// The snapshot with the permitted changes.
    pub commit: Oid,
    /// `commit` with the violations and ignored files too.
    pub kept: Oid,
    pub violations: Vec<Violation>,
    pub ignored: Vec<String>,
}

/// How a tree has departed from its snapshot, and what is needed to judge that.
struct Departure {
    scan: Scan,
    contents: Contents,
    /// The ignore files to read from the snapshot instead of the tree.
    ignores: Listing,
}

impl Workspace {
    /// Safe while the child runs, though it may then catch a file half written.
    pub fn capture(&self, plan: &Plan, message: &str) -> Result<Captured> {
        let repository = &plan.repository;
        let base: Oid = files::load(&self.snapshot_file())?.context("the workspace is gone")?;
        let tree = self.tree();
        let Some(Departure { scan, contents, ignores }) = self.departure(plan, &base)? else {
            return Ok(Captured {
                commit: base.clone(),
                kept: base,
                violations: Vec::new(),
                ignored: Vec::new(),
            });
        };
        let (Contents { listing: snapshot, absent }, mut rules) =
            (contents, IgnoreRules::new(&tree, repository, &ignores));
        let mut edits: Edits = scan.deleted.into_iter().map(|path| (path, None)).collect();
        let (stored, leaking) = self.store(repository, &scan.touched, &snapshot)?;
        edits.extend(stored);
        // An empty directory that stands for a submodule is no file to lose.
        edits.retain(|path, new| {
            snapshot.get(path).filter(|it| it.kind != Kind::Submodule) != new.as_ref()
        });

        let scope = Scope { plan, snapshot: &snapshot, absent: &absent };
        let (mut accepted, mut left_out) = (Edits::new(), Edits::new());
        let (mut violations, mut ignored) = (Vec::new(), Vec::new());
        // Deletions are settled first: one may make room for a file in place of a directory.
        let (deletions, writes): (Edits, Edits) = edits.into_iter().partition(|it| it.1.is_none());
        for (path, new) in deletions.into_iter().chain(writes) {
            let change = match (snapshot.contains_key(&path), &new) {
                (false, _) => ChangeKind::Added,
                (true, None) => ChangeKind::Deleted,
                (true, Some(_)) => ChangeKind::Modified,
            };
            let is_new = change == ChangeKind::Added;
            if is_new && rules.ignores(&path, false)? {
                ignored.push(path.to_string());
                left_out.insert(path, new);
                continue;
            }
            let displaces = is_new && scope.displaces(path.as_bstr(), &accepted);
            let objection = (scope.objection(path.as_bstr(), new.as_ref()))
                .or(displaces.then(|| "in place of a file or directory that stays".into()))
                .or(leaking.contains(&path).then(|| "holds a credential".into()));
            if let Some(why) = objection {
                violations.push(Violation { path: path.to_string(), change, why });
                left_out.insert(path, new);
            } else {
                accepted.insert(path, new);
            }
        }
        ignored
            .extend(scan.discarded.iter().map(|path| format!("{path} (build output; not kept)")));
        ignored.extend(scan.overwritten.iter().map(|path| format!("{path} (changed; not kept)")));
        let commit = repository.commit_edits(&base, &accepted, message)?;
        let kept = repository.commit_edits(&commit, &left_out, "Left out of the result")?;
        Ok(Captured { commit, kept, violations, ignored })
    }

    /// `None` if nothing at all was done.
    fn departure(&self, plan: &Plan, base: &Oid) -> Result<Option<Departure>> {
        let copied: Vec<_> = self.loans()?.into_iter().filter(|it| it.is_copied).collect();
        let installed = copied.iter().filter(|it| it.kind == toolchain::Kind::Dependencies);
        let borrowed = &Borrowed {
            paths: copied.iter().map(|it| it.path.as_str().into()).collect(),
            guessed: copied
                .iter()
                .filter(|it| it.kind != toolchain::Kind::Named)
                .map(|it| it.path.as_str().into())
                .collect(),
            dependencies: installed.map(|it| it.path.as_str().into()).collect(),
            since: self.lent_at()?,
        };
        let (repository, tree, named) = (&plan.repository, self.tree(), plan.writable().patterns());
        let scanner = |ignores| Scanner {
            tree: &tree,
            rules: IgnoreRules::new(&tree, repository, ignores),
            borrowed,
            named,
        };
        if self.lower().is_some() {
            if files::children(&tree).all(|it| it.ends_with(".git")) {
                return Ok(None);
            }
            let contents = repository.contents(base)?;
            let pick = |keeps: &dyn Fn(&BString) -> bool| {
                contents
                    .listing
                    .iter()
                    .filter(|it| keeps(it.0))
                    .map(|it| (it.0.clone(), it.1.clone()))
                    .collect()
            };
            let ignores: Listing = pick(&|path| path.ends_with(b".gitignore"));
            let scan = scanner(&ignores)
                .scan_layer(&pick(&|path| plan.shows(path) && !contents.absent.contains(path)))?;
            return Ok(Some(Departure { scan, contents, ignores }));
        }
        let ledger = Ledger::load(&self.0)?;
        let scan = scanner(&ledger.hidden_ignores).scan(Drift::of(&tree, &ledger)?)?;
        let contents = match (scan.touched.is_empty() && scan.deleted.is_empty(), ledger.is_whole())
        {
            (true, _) => Contents::default(),
            (_, true) => Contents { listing: ledger.listing(), ..Contents::default() },
            (_, false) => repository.contents(base)?,
        };
        Ok(Some(Departure { scan, contents, ignores: ledger.hidden_ignores }))
    }

    /// The given files that no longer hold what they were given with.
    pub fn altered(&self, repository: &Repository) -> Result<Vec<BString>> {
        let ledger = Ledger::load(&self.0)?;
        let Drift { touched, mut missing, .. } = Drift::of(&self.tree(), &ledger)?;
        if let (Some(commit), false) = (&ledger.commit, touched.is_empty()) {
            let given = repository.listing(commit)?;
            let (stored, _) = self.store(repository, &touched, &given)?;
            let changed = stored.into_iter().filter(|(path, new)| given.get(path) != new.as_ref());
            missing.extend(changed.map(|(path, _)| path));
        }
        Ok(missing)
    }

    /// Stores files as blobs. Also returns those from which a credential had to be removed.
    fn store(
        &self,
        repository: &Repository,
        touched: &[(BString, Kind)],
        before: &Listing,
    ) -> Result<(Edits, BTreeSet<BString>)> {
        if touched.is_empty() {
            return Ok(Default::default());
        }
        let (copies, redactor) = (TempDir::new_in(&self.0)?, Redactor::load(&self.secrets())?);
        let (mut verbatim, mut regular) = (Vec::new(), Vec::new());
        let mut leaking = BTreeSet::new();
        for (number, (path, kind)) in touched.iter().enumerate() {
            // Git reads a copy, so that no link put in meanwhile can lead it out of the tree.
            let copy = copies.path().join(number.to_string());
            let copied = files::if_present(self.copy_out(path, *kind, &copy));
            if copied.with_context(|| format!("cannot read {path}"))?.is_none() {
                continue;
            }
            if redactor.finds(File::open(&copy)?)? {
                let old = before.get(path).map(|entry| repository.blob(&entry.id)).transpose()?;
                if !redactor.finds(old.unwrap_or_default().as_slice())? {
                    redactor.clean_file(File::open(&copy)?, &copy)?;
                    leaking.insert(path.clone());
                }
            }
            let is_verbatim = *kind == Kind::Symlink || git::submodule_of(before, path).is_some();
            let group = if is_verbatim { &mut verbatim } else { &mut regular };
            group.push((path.as_bstr(), *kind, copy));
        }
        let sources: Vec<_> = regular.iter().map(|it| (it.0, it.2.clone())).collect();
        let targets: Vec<_> = verbatim.iter().map(|it| it.2.as_path()).collect();
        let ids =
            [repository.store_as(&sources, before)?, repository.store_raw(&targets)?].concat();
        let stored = regular.iter().chain(&verbatim).zip(ids);
        let edits =
            stored.map(|((path, kind, _), id)| ((*path).into(), Some(Entry { kind: *kind, id })));
        Ok((edits.collect(), leaking))
    }

    fn copy_out(&self, path: &[u8], kind: Kind, copy: &Path) -> std::io::Result<()> {
        let (tree, path) = (self.tree(), files::path_of(path));
        if kind == Kind::Symlink {
            return fs::write(copy, files::read_link_beneath(&tree, path)?);
        }
        std::io::copy(&mut files::open_beneath(&tree, path)?, &mut File::create(copy)?).map(drop)
    }
}
