//! Computing the merged tree, away from the user's files.

use anyhow::Result;
use bstr::ByteSlice;

use crate::git::{Merged, Oid, Repository};
use crate::request::replies::Conflict;
use crate::store::{AgentId, Applied, Record, Store};

const CONFLICTS_SHOWN_IN_FULL: usize = 50;
const HUNK_CONTEXT_LINES: usize = 2;

pub struct Combination {
    pub commit: Oid,
    /// For each child that brought something: the tree before and after it.
    pub parts: Vec<Option<(Oid, Oid)>>,
    /// Those of the first child that has any. `commit` is then incomplete.
    pub conflicts: Vec<Conflict>,
}

impl Combination {
    pub fn applying(
        store: &Store,
        repository: &Repository,
        current: &Oid,
        records: &[Record],
    ) -> Result<Self> {
        let mut combination =
            Self { commit: current.clone(), parts: Vec::new(), conflicts: Vec::new() };
        for (position, record) in records.iter().enumerate() {
            // An ancestor earlier in this same call is as good as merged.
            let earlier = |id: &AgentId, run| {
                records[..position].iter().any(|it| it.id == *id && it.run == run)
            };
            let ancestor = record
                .lineage
                .iter()
                .rfind(|it| earlier(&it.id, it.run) && record.merges.is_empty());
            let base = ancestor.map_or_else(
                || base(store, repository, current, record),
                |it| Ok(it.commit.clone()),
            )?;
            let (before, is_new) = (combination.commit.clone(), base != *record.result());
            if is_new && !combination.add(repository, &record.id, &base, record.result())? {
                break;
            }
            combination.parts.push(is_new.then(|| (before, combination.commit.clone())));
        }
        Ok(combination)
    }

    pub fn undoing(repository: &Repository, current: &Oid, records: &[Record]) -> Result<Self> {
        let mut combination = Self {
            commit: current.clone(),
            parts: vec![None; records.len()],
            conflicts: Vec::new(),
        };
        let merges =
            records.iter().flat_map(|record| record.merges.iter().map(|merge| (&record.id, merge)));
        let mut merges: Vec<_> = merges.collect();
        merges.retain(|(_, merge)| merge.via.is_none());
        merges.sort_by_key(|(_, merge)| &merge.journal);
        for (id, merge) in merges.into_iter().rev() {
            if !combination.add(repository, id, &merge.after, &merge.before)? {
                break;
            }
        }
        Ok(combination)
    }

    /// Applies what changed from `base` to `theirs`. False on a conflict.
    fn add(
        &mut self,
        repository: &Repository,
        id: &AgentId,
        base: &Oid,
        theirs: &Oid,
    ) -> Result<bool> {
        let merged = repository.merge(base, &self.commit, theirs)?;
        if merged.conflicts.is_empty() {
            self.commit = merged.commit;
        } else {
            self.conflicts = describe(repository, id, &merged)?;
        }
        Ok(self.conflicts.is_empty())
    }
}

/// The latest state of a child's work that the parent's tree already holds.
pub fn base(store: &Store, repository: &Repository, current: &Oid, record: &Record) -> Result<Oid> {
    let latest =
        |of: &Record| of.merges.iter().rfind(|merge| merge.origin == record.origin).cloned();
    let mut merged = latest(record).map(|merge| (merge.commit, merge.via));
    for ancestor in record.lineage.iter().rev() {
        let merge = store.find(ancestor.id.as_str())?.as_ref().and_then(latest);
        let commit = |merge: Applied| {
            if merge.run >= ancestor.run { ancestor.commit.clone() } else { merge.commit }
        };
        merged = merged.or(merge.map(|merge| (commit(merge.clone()), merge.via)));
    }
    match merged {
        None => Ok(record.origin.clone()),
        // The child that brought it along may have changed or removed any of it.
        Some((commit, Some(_))) => Ok(commit),
        Some((commit, None)) => still_held(repository, current, &record.origin, &commit),
    }
}

/// `merged` without the files whose changes the user has since thrown away. Such a file is one
/// in which taking the changes back out would do nothing.
fn still_held(repository: &Repository, current: &Oid, origin: &Oid, merged: &Oid) -> Result<Oid> {
    let reversed = repository.merge(merged, current, origin)?;
    let held = repository.edits(current, &reversed.commit)?;
    let mut discarded = repository.edits(merged, origin)?;
    discarded.retain(|path, _| !held.contains_key(path) && !reversed.conflicts.contains_key(path));
    repository.commit_edits(merged, &discarded, "Still merged")
}

fn describe(repository: &Repository, id: &AgentId, merged: &Merged) -> Result<Vec<Conflict>> {
    let listing = repository.listing(&merged.commit)?;
    let conflicts = merged.conflicts.iter().enumerate().map(|(position, (path, why))| {
        let entry = listing.get(path).filter(|_| position < CONFLICTS_SHOWN_IN_FULL);
        let content = entry.and_then(|entry| repository.blob(&entry.id).ok());
        let hunks = content.map(|content| hunks(&content)).filter(|hunks| !hunks.is_empty());
        Conflict { path: path.to_string(), id: Some(id.to_string()), why: why.clone(), hunks }
    });
    Ok(conflicts.collect())
}

/// The stretches between conflict markers, each with its line number and a little context.
fn hunks(content: &[u8]) -> String {
    let lines: Vec<_> = content.lines().collect();
    let (mut text, mut start) = (String::new(), None);
    for (number, line) in lines.iter().enumerate() {
        if line.starts_with(b"<<<<<<< ") {
            start = Some(number);
        } else if let Some(start) = start.take_if(|_| line.starts_with(b">>>>>>> ")) {
            text += &format!("@@ line {}\n", start + 1);
            let shown = start.saturating_sub(HUNK_CONTEXT_LINES)
                ..lines.len().min(number + 1 + HUNK_CONTEXT_LINES);
            for at in shown {
                let marker = [(start, "<<<<<<< parent"), (number, ">>>>>>> child")]
                    .into_iter()
                    .find(|it| it.0 == at);
                text += &marker.map_or_else(|| lines[at].to_str_lossy(), |it| it.1.into());
                text.push('\n');
            }
        }
    }
    text
}
