//! Which git-ignored paths a worktree is to borrow, and their state in the parent's tree.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::{BString, ByteSlice};
use serde::{Deserialize, Serialize};

use super::ignored::IgnoreRules;
use super::ledger::Ledger;
use super::recognise::{Recognised, may_be_copied_secret, recognise};
use super::{Order, Purpose, cargo, mirror};
use crate::git::{self, Listing};
use crate::os::files::{self, Stamp};
use crate::toolchain::{self, IgnoredRule, Kind};

pub(super) struct Wanted {
    pub path: BString,
    pub kind: Kind,
    pub rule: Option<&'static IgnoredRule>,
    /// The directory of the project that it belongs to.
    pub project: PathBuf,
    /// The caller or the user asked for it, so it comes whatever its size.
    pub is_named: bool,
}

/// What a worktree's copies were made from. No tree id covers them, so this says whether the
/// worktree, or an outcome that was observed in it, still stands.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    /// The worktree's manifests and lock files.
    pub project_files: Vec<PathBuf>,
    /// Whether it is meant to hold all of the project's code.
    pub is_whole_tree: bool,
    /// The parent's ignored paths in whose place the worktree has files of its own.
    displaced: Vec<BString>,
    state: u64,
}

impl Origin {
    /// One with no state noted yet, and what is to be borrowed. `ignored` are the parent's
    /// ignored paths, from [`Order::ignored_paths`].
    pub(super) fn of(
        order: &Order,
        ledger: &Ledger,
        ignored: &[String],
    ) -> Result<(Self, Vec<Wanted>)> {
        let describes_project = |path: &&BString| {
            toolchain::describes_project(path.rsplit_str("/").next().unwrap_or_default())
        };
        let project_files = ledger.files.paths().filter(describes_project);
        let mut origin = Self {
            project_files: project_files.map(|it| files::path_of(it).to_owned()).collect(),
            is_whole_tree: order.may_hold_any_code(),
            displaced: Vec::new(),
            state: 0,
        };
        let is_given = |path: &[u8]| ledger.files.find(path).is_some();
        let is_displaced = |it: &mut Wanted| {
            git::ancestors(&it.path).chain([it.path.as_slice()]).any(is_given)
                || ledger.files.has_any_under(&it.path)
        };
        let mut wanted = origin.wanted(order, ignored)?;
        origin.displaced = wanted.extract_if(.., is_displaced).map(|it| it.path).collect();
        Ok((origin, wanted))
    }

    fn wanted(&self, order: &Order, ignored: &[String]) -> Result<Vec<Wanted>> {
        let (plan, none) = (order.plan, Listing::new());
        let root = &plan.repository.root;
        let mut rules = IgnoreRules::new(root, &plan.repository, &none);
        let of_project = plan.project.ignored.iter().filter(|_| self.is_whole_tree);
        let named: Vec<_> = plan.ignored.iter().chain(of_project).cloned().collect();
        let mut wanted = Vec::new();
        // What is named is recognised too, to be treated as its kind needs.
        let candidates = if ignored.is_empty() { &named } else { ignored };
        for Recognised { path, kind, rule, project } in
            recognise(root, candidates, &self.project_files)
        {
            let is_named = named.iter().any(|it| path == Path::new(it));
            let is_directory = root.join(&path).symlink_metadata().is_ok_and(|it| it.is_dir());
            let path = BString::from(path.into_os_string().into_encoded_bytes());
            // Git also lists a directory that it does not ignore, if it ignores all that is in it.
            // What a child adds there is its work. A virtualenv may ignore its contents from within.
            let is_ignored =
                !is_directory || rules.ignores(&[&path, &b"/-"[..]].concat(), false)?;
            if (is_named || is_ignored) && !self.displaced.contains(&path) {
                wanted.push(Wanted { path, kind, rule, project, is_named });
            }
        }
        let rest = named.into_iter().map(BString::from).filter(|it| !self.displaced.contains(it));
        wanted.extend(rest.map(|path| Wanted {
            path,
            kind: Kind::Named,
            rule: None,
            project: PathBuf::new(),
            is_named: true,
        }));
        wanted.sort_by(|a, b| files::path_of(&a.path).cmp(files::path_of(&b.path)));
        wanted.dedup_by(|inner, outer| {
            files::path_of(&inner.path).starts_with(files::path_of(&outer.path))
        });
        Ok(wanted)
    }

    pub(super) fn note(&mut self, wanted: &Wanted, entries: &[(BString, Metadata)]) {
        self.state = next_state(self.state, wanted, entries);
    }

    /// Whether a worktree that was filled for `order` now would get the same.
    pub fn is_current(&self, order: &Order) -> Result<bool> {
        let mut state = 0;
        for wanted in self.wanted(order, &order.ignored_paths()?)? {
            let entries = if wanted.is_cargo() { Vec::new() } else { wanted.survey(order)? };
            state = next_state(state, &wanted, &entries);
        }
        Ok(state == self.state)
    }
}

/// What tools derive from sources, and make again when it is stale, decides no outcome.
fn next_state(state: u64, wanted: &Wanted, entries: &[(BString, Metadata)]) -> u64 {
    let mut hasher = DefaultHasher::new();
    (state, &wanted.path).hash(&mut hasher);
    for (path, file) in entries.iter().filter(|it| !wanted.is_cargo() && !it.1.is_dir()) {
        if !path.contains_str("/__pycache__/") {
            (path, Stamp::from(file)).hash(&mut hasher);
        }
    }
    hasher.finish()
}

impl Wanted {
    fn is_cargo(&self) -> bool {
        self.kind == Kind::CargoTarget
    }

    /// What there is to copy.
    pub fn survey(&self, order: &Order) -> Result<Vec<(BString, Metadata)>> {
        let plan = order.plan;
        let is_for_child = matches!(order.purpose, Purpose::Child { .. });
        let rights = match self.kind {
            Kind::Dependencies | Kind::CargoTarget => plan.rights.for_building_with(&self.path),
            _ => plan.rights.clone(),
        };
        let location = plan.repository.root.join(files::path_of(&self.path));
        let target = self.is_cargo().then(|| cargo::Target::at(&location));
        let skipped = self.rule.map_or(&[][..], |rule| &rule.skip);
        // A build may have copied the user's own into its output.
        let holds_secrets = |name: &[u8]| {
            self.kind == Kind::Build && !self.is_named && may_be_copied_secret(files::path_of(name))
        };
        mirror::survey(&plan.repository.root, &self.path, &|inner, is_directory| {
            let rest = inner.get(self.path.len() + 1..).unwrap_or_default();
            let is_left_out = is_for_child && plan.files.excludes(inner)
                || skipped.iter().any(|it| it.as_bytes() == rest)
                || !is_directory && rest.rsplit_str("/").next().is_some_and(holds_secrets)
                || target.as_ref().is_some_and(|it| !it.is_reusable(rest, is_directory));
            rights.can_read(inner) && !is_left_out
        })
    }
}
