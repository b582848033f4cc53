//! Comparing two trees.

use std::fs::File;

use anyhow::{Context, Result, bail};
use bstr::{BString, ByteSlice};

use super::command::Git;
use super::{Edits, Entry, Oid, Repository, fields};

/// One path that differs.
pub struct Difference {
    pub path: BString,
    pub renamed_from: Option<BString>,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
    /// Lines added and removed; `None` for a binary file, or where they were not counted.
    pub lines: Option<(u64, u64)>,
}

impl Repository {
    fn compare(&self, options: &str, old: &Oid, new: &Oid) -> Git {
        let verb = format!("diff-tree -r --no-ext-diff --no-textconv {options}");
        self.git(&verb).args([old.as_str(), new.as_str()])
    }

    /// Path by path, without reading any file.
    pub fn differences(&self, old: &Oid, new: &Oid) -> Result<Vec<Difference>> {
        self.read_differences("-z --raw --no-renames", old, new)
    }

    /// With renames found and lines counted.
    pub fn counted_differences(&self, old: &Oid, new: &Oid) -> Result<Vec<Difference>> {
        self.read_differences("-z --raw --numstat -M", old, new)
    }

    pub fn edits(&self, old: &Oid, new: &Oid) -> Result<Edits> {
        Ok(self.differences(old, new)?.into_iter().map(|it| (it.path, it.new)).collect())
    }

    pub fn write_patch(&self, old: &Oid, new: &Oid, into: File) -> Result<()> {
        self.compare("--patch -M", old, new).into_file(into)
    }

    /// Commits a tree that is `new`, except that the paths which `shown` rejects are as in `old`.
    /// Also returns the count of differences shown and left out.
    pub fn narrow(
        &self,
        old: &Oid,
        new: &Oid,
        shown: impl Fn(&[u8]) -> bool,
    ) -> Result<(Oid, usize, usize)> {
        let (edits, left_out): (Edits, Edits) =
            self.edits(old, new)?.into_iter().partition(|(path, _)| shown(path));
        let narrowed =
            if left_out.is_empty() { new.clone() } else { self.commit_edits(old, &edits, "Part")? };
        Ok((narrowed, edits.len(), left_out.len()))
    }

    fn read_differences(&self, options: &str, old: &Oid, new: &Oid) -> Result<Vec<Difference>> {
        if old == new {
            return Ok(Vec::new());
        }
        let output = self.compare(options, old, new).run()?;
        let mut fields = fields(&output).peekable();
        let mut found = Vec::new();
        while let Some(head) = fields.next_if(|field| field.starts_with(b":")) {
            let [old_mode, new_mode, old_id, new_id, status] =
                head[1..].fields().collect::<Vec<_>>()[..]
            else {
                bail!("git diff-tree gave an unknown record");
            };
            let renamed_from = status.starts_with(b"R").then(|| fields.next()).flatten();
            found.push(Difference {
                renamed_from: renamed_from.map(BString::from),
                path: fields.next().context("git diff-tree gave no path")?.into(),
                old: Entry::parse(old_mode, old_id)?,
                new: Entry::parse(new_mode, new_id)?,
                lines: None,
            });
        }
        // The counts follow in the same order; those of a rename come with two more fields.
        for difference in &mut found {
            let Some(counts) = fields.next() else { break };
            let mut counts = counts.split_str("\t").map(|it| it.to_str().ok()?.parse().ok());
            difference.lines = counts.next().flatten().zip(counts.next().flatten());
            if difference.renamed_from.is_some() {
                fields.nth(1);
            }
        }
        Ok(found)
    }
}
