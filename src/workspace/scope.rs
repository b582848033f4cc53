//! Which of a child's changes may enter its result.

use std::collections::BTreeSet;

use bstr::{BStr, BString, ByteSlice};

use crate::git::{self, Edits, Entry, Kind, Listing};
use crate::request::Plan;

/// These configure a host or Offshoot, so a change could run code outside any sandbox.
pub const PROTECTED: [&str; 4] = [".claude", ".codex", ".mcp.json", ".offshoot"];

pub(super) struct Scope<'a> {
    pub plan: &'a Plan,
    pub snapshot: &'a Listing,
    pub absent: &'a BTreeSet<BString>,
}

impl Scope<'_> {
    /// Why this change is left out, if it is.
    pub fn objection(&self, path: &BStr, new: Option<&Entry>) -> Option<String> {
        let Plan { files, write, .. } = self.plan;
        if let Some(submodule) = git::submodule_of(self.snapshot, path) {
            return Some(format!("inside the submodule {submodule}"));
        }
        if self.absent.contains(path) {
            return Some("a path that the sparse checkout leaves out".into());
        }
        if path.starts_with(crate::merge::CONFLICTS.as_bytes()) {
            return Some("notes on a conflict that is not yet settled".into());
        }
        if !self.plan.rights.can_write(path) {
            return Some("a path that the parent, or the role, may not edit".into());
        }
        if files.excludes(path) || self.snapshot.contains_key(path) && !self.plan.shows(path) {
            return Some("a path that the child was not given".into());
        }
        if !self.plan.writable().matches(path) {
            return Some("outside `write`".into());
        }
        for component in path.split_str("/") {
            let name = component.to_str_lossy().to_lowercase();
            let named =
                || write.as_ref().is_some_and(|it| it.names(path, &component.to_str_lossy()));
            if PROTECTED.contains(&name.as_str()) && !named() {
                return Some(format!("host configuration: `write` must name {name} literally"));
            }
            let is_link = new.is_some_and(|entry| entry.kind == Kind::Symlink);
            let mut stems = name.split('\\').map(|it| it.split(':').next().unwrap_or(it));
            if stems.any(|it| matches!(it.trim_end_matches(['.', ' ']), ".git" | "git~1"))
                || name == ".gitmodules" && is_link
            {
                return Some("a name that git refuses".into());
            }
        }
        None
    }

    /// Whether a new file at `path` would push out a file or directory that stays.
    pub fn displaces(&self, path: &BStr, accepted: &Edits) -> bool {
        let stays =
            |path: &BStr| self.snapshot.contains_key(path) && accepted.get(path) != Some(&None);
        git::ancestors(path).any(|directory| stays(directory.as_bstr()))
            || git::paths_under(self.snapshot, path).any(|inside| stays(inside.as_bstr()))
    }
}
