//! Three-way merges that touch no working tree.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use bstr::{BString, ByteSlice};

use super::{Oid, Repository, fields};

pub struct Merged {
    /// A child of `ours`. Files in conflict hold conflict markers.
    pub commit: Oid,
    /// Each path in conflict, with git's account of it.
    pub conflicts: BTreeMap<BString, String>,
}

impl Repository {
    /// Applies to `ours` what changed from `base` to `theirs`.
    pub fn merge(&self, base: &Oid, ours: &Oid, theirs: &Oid) -> Result<Merged> {
        // Git picks the base by ancestry, so both sides are remade as children of this one.
        let side = |commit, label| self.commit_tree(&self.tree_of(commit)?, &[base], label);
        let (left, right) = (side(ours, "Parent")?, side(theirs, "Child")?);
        let verb = "-c merge.directoryRenames=false -c merge.renames=true \
                    -c merge.conflictStyle=merge merge-tree --write-tree -z --name-only";
        let output = self.git(verb).args([left.as_str(), right.as_str()]).output()?;
        let mut fields = fields(&output.stdout);
        let (Some(status @ (0 | 1)), Some(tree)) = (output.status.code(), fields.next()) else {
            let cause = output.stderr.trim().as_bstr();
            bail!("git merge-tree, which needs git 2.39 or newer, failed: {cause}");
        };
        let paths = fields.by_ref().take_while(|path| !path.is_empty());
        let mut conflicts: BTreeMap<_, _> = paths.map(|it| (it.into(), String::new())).collect();
        // Each message is: a count, that many paths, a type and a sentence.
        while let Some(count) = fields.next().and_then(|it| it.to_str().ok()?.parse().ok()) {
            let paths: Vec<_> = fields.by_ref().take(count).collect();
            let sentence = fields.nth(1).context("git merge-tree gave half a message")?;
            let sentence = sentence.trim().to_str_lossy();
            if sentence.starts_with("CONFLICT") {
                let named = sentence
                    .replace(&format!(" {left}"), " parent")
                    .replace(&format!(" {right}"), " child");
                for path in paths {
                    conflicts.entry(BString::from(path)).and_modify(|it| it.clone_from(&named));
                }
            }
        }
        if status == 1 && conflicts.is_empty() {
            bail!("git merge-tree found a conflict and named no path");
        }
        Ok(Merged { commit: self.commit_tree(&Oid::parse(tree)?, &[ours], "Merge")?, conflicts })
    }
}
