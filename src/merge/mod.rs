//! Bringing results into the parent's tree: computed aside, checked as a whole, then applied all
//! or nothing.

mod combine;
mod disk;
mod journal;
mod rebase;

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use bstr::ByteSlice;

pub use journal::{journal_time, pending, recover, steady};
pub use rebase::{CONFLICTS, rebase, unresolved};

use self::combine::Combination;
use self::journal::Journal;
use crate::evidence::{self, Attention, Interrupted, Runner};
use crate::git::{Difference, Edits, Entry, Kind, Listing, Oid, Repository};
use crate::host::Rights;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::Plan;
use crate::request::arguments::MergeArgs;
use crate::request::replies::{Check, Conflict, Merge, REPLY_BYTES, Status, Verdict};
use crate::store::{AgentId, Ancestor, Applied, Record, Store};
use crate::text;
use crate::workspace::Survey;

/// `load` gives a child's plan under the settings as they are now.
pub fn merge(
    store: &Store,
    ids: &[AgentId],
    args: &MergeArgs,
    rights: &Rights,
    load: impl Fn(&AgentId) -> Result<Plan>,
    attention: Attention,
) -> Result<Merge> {
    let plans = ids.iter().map(&load).collect::<Result<Vec<_>>>()?;
    let repository = &plans[0].repository;
    if let Some(other) = plans.iter().find(|plan| plan.repository.root != repository.root) {
        let roots = (repository.root.display(), other.repository.root.display());
        let problem = format!("`ids` holds children of both {} and {}", roots.0, roots.1);
        bail!(Refusal::invalid(
            problem,
            "Merge each working tree's children in a call of their own"
        ));
    }
    let _turn = exclude_others(store, &repository.root)?;
    let records = ids.iter().map(|id| store.get(id)).collect::<Result<Vec<_>>>()?;
    for (record, plan) in records.iter().zip(&plans) {
        admit(record, plan, args)?;
    }

    let current = parent_tree(store, repository, &records)?;
    let combination = if args.undo {
        Combination::undoing(repository, &current, &records)?
    } else {
        Combination::applying(store, repository, &current, &records)?
    };
    let differences = repository.differences(&current, &combination.commit)?;
    if let Some(denied) = differences
        .iter()
        .find(|it| combination.conflicts.is_empty() && !rights.can_write(&it.path))
    {
        let problem =
            format!("the merge would change {}, which the caller may not edit", denied.path);
        bail!(Refusal::new(
            Code::NotAllowed,
            problem,
            "Have the child leave that file alone, or ask the user"
        ));
    }
    let mut reply = Merge {
        repo: repository.root.display().to_string(),
        conflicts: combination.conflicts,
        ..Merge::default()
    };
    if reply.conflicts.is_empty() {
        reply.files = differences.iter().map(|it| it.path.to_string()).collect();
        reply.conflicts = disk::obstacles(&repository.root, &differences);
    }
    if reply.conflicts.is_empty() && !args.undo && !differences.is_empty() {
        // Work that comes along through `from` is held to its own checks too.
        let ancestors =
            carried(store, &records)?.into_iter().map(|(_, ancestor)| load(&ancestor.id));
        let plans = plans.iter().cloned().map(Ok).chain(ancestors).collect::<Result<Vec<_>>>()?;
        reply.checks = check(store, &plans, &current, &combination.commit, attention)?;
    }
    let is_clear =
        reply.conflicts.is_empty() && (args.force || reply.checks.iter().all(Check::passed));
    if args.dry_run {
        reply.would_merge = Some(is_clear);
    } else if is_clear {
        ensure!((attention.is_wanted)(), Interrupted);
        reply.conflicts = apply(
            store,
            repository,
            &current,
            &differences,
            &records,
            &combination.parts,
            args.undo,
        )?;
        reply.merged = reply.conflicts.is_empty();
    }
    reply.detail = detail(&reply, is_clear, args).map(str::to_owned);
    Ok(fitted(reply))
}

/// Waits for any merge into `root` to finish, and holds off the next while the result is held.
pub fn exclude_others(store: &Store, root: &Path) -> Result<File> {
    files::lock(&store.home.lock(format!("merge {}", root.display())))
}

/// The parent's tree as it is, with the files that these children's merges wrote even if git has
/// since been told to ignore them.
fn parent_tree(store: &Store, repository: &Repository, records: &[Record]) -> Result<Oid> {
    let _steady = steady(store, &repository.root)?;
    let snapshot = Survey::take(repository, &store.home.scratch())?.commit()?;
    let mut written = BTreeSet::new();
    for merge in records.iter().flat_map(|record| &record.merges) {
        written.extend(repository.edits(&merge.before, &merge.after)?.into_keys());
    }
    let listing =
        if written.is_empty() { Listing::new() } else { repository.listing(&snapshot)? };
    let unlisted = written.iter().filter(|path| !listing.contains_key(*path));
    let ignored =
        unlisted.filter_map(|path| Some((path.as_bstr(), disk::locate(&repository.root, path)?)));
    let ignored: Vec<_> = ignored.filter(|(_, file)| !file.is_symlink()).collect();
    let mut edits = Edits::new();
    for ((path, file), id) in ignored.iter().zip(repository.store_as(&ignored, &listing)?) {
        let kind = if file.metadata()?.mode() & 0o100 == 0 { Kind::File } else { Kind::Executable };
        edits.insert((*path).into(), Some(Entry { kind, id }));
    }
    repository.commit_edits(&snapshot, &edits, "Snapshot")
}

fn admit(record: &Record, plan: &Plan, args: &MergeArgs) -> Result<()> {
    let (id, status) = (&record.id, text::label(record.status));
    let refuse = |problem: String, remedy: &str| Refusal::new(Code::WrongState, problem, remedy);
    if args.undo {
        if let Some(other) = record
            .merges
            .last()
            .and_then(|it| it.via.as_ref())
            .filter(|it| !args.ids.contains(&it.to_string()))
        {
            bail!(
                refuse(
                    format!("child {id} in `ids` was merged as part of {other}"),
                    "Undo that one"
                )
                .set("ids", vec![other.as_str()])
            );
        }
        return Ok(());
    }
    if !record.status.has_ended() {
        bail!(refuse(
            format!("child {id} in `ids` is still {status}"),
            "Call await_agent or cancel_agent first"
        ));
    }
    if args.force || record.is_merged() {
        return Ok(());
    }
    let remedy = "Read its evidence, then mend it with message_agent, or pass `force`";
    if record.status != Status::Done {
        bail!(refuse(format!("child {id} in `ids` is {status}, not done"), remedy));
    }
    if record.verdict != Some(Verdict::Verified)
        && !(plan.checks.is_empty() && record.conflicted.is_empty())
    {
        let (verdict, cause) =
            (text::label(record.verdict), record.cause.as_deref().unwrap_or_default());
        bail!(refuse(format!("child {id} in `ids` is {verdict}, not verified: {cause}"), remedy));
    }
    Ok(())
}

/// Each unmerged ancestor that these children bring along, and the child that brings it.
fn carried<'a>(store: &Store, records: &'a [Record]) -> Result<Vec<(&'a Record, &'a Ancestor)>> {
    let mut carried: Vec<(_, &Ancestor)> = Vec::new();
    for (record, ancestor) in
        records.iter().flat_map(|record| record.lineage.iter().map(move |it| (record, it)))
    {
        let is_listed = records.iter().any(|it| it.id == ancestor.id)
            || carried.iter().any(|it| it.1.id == ancestor.id);
        let is_unmerged = |it: Record| it.merges.iter().all(|merge| merge.run < ancestor.run);
        if !is_listed && store.find(ancestor.id.as_str())?.is_some_and(is_unmerged) {
            carried.push((record, ancestor));
        }
    }
    Ok(carried)
}

/// Every child's checks, on the tree that holds all of their changes.
fn check(
    store: &Store,
    plans: &[Plan],
    current: &Oid,
    combined: &Oid,
    attention: Attention,
) -> Result<Vec<Check>> {
    let mut checks = Vec::new();
    for (position, plan) in plans.iter().enumerate() {
        let is_same =
            |it: &Plan| it.checks == plan.checks && it.check_directory() == plan.check_directory();
        if !plan.checks.is_empty() && !plans[..position].iter().any(is_same) {
            checks
                .extend(Runner { home: &store.home, plan, attention }.confirm(current, combined)?);
        }
    }
    Ok(checks)
}

/// Writes the files and records the merge. Returns what the user changed meanwhile, if anything,
/// and then nothing was written.
fn apply(
    store: &Store,
    repository: &Repository,
    current: &Oid,
    differences: &[Difference],
    records: &[Record],
    parts: &[Option<(Oid, Oid)>],
    undo: bool,
) -> Result<Vec<Conflict>> {
    let undone = records.iter().filter(|_| undo).flat_map(|record| &record.merges);
    let journal = Journal::prepare(store, repository, differences, &records[0].id, undone)?;
    // The backups are taken; if the tree is still as it was merged, they are of that very tree.
    let since = if differences.is_empty() {
        Default::default()
    } else {
        repository.edits(current, &parent_tree(store, repository, records)?)?
    };
    let saved = differences
        .iter()
        .filter(|it| since.contains_key(&it.path))
        .map(|it| disk::changed_meanwhile(&it.path));
    let lossy = journal
        .lossy
        .iter()
        .filter(|path| !since.contains_key(*path))
        .map(disk::holds_unstored_content);
    let conflicts: Vec<_> =
        saved.chain(lossy).chain(disk::obstacles(&repository.root, differences)).collect();
    if !conflicts.is_empty() {
        journal.discard();
        return Ok(conflicts);
    }
    for (record, (_, after)) in
        records.iter().zip(parts).filter_map(|(record, part)| Some((record, part.as_ref()?)))
    {
        let name = format!("{}/merge-{}", record.id, record.merges.len() + 1);
        let both = repository.commit_tree(
            &repository.tree_of(after)?,
            &[after, record.result()],
            "Merged",
        )?;
        repository.keep_durably(&name, &both)?;
    }
    let carried = if undo { Vec::new() } else { carried(store, records)? };
    let mut ids: Vec<_> = records.iter().map(|record| record.id.clone()).collect();
    for ancestor in records.iter().flat_map(|record| &record.lineage) {
        if !ids.contains(&ancestor.id) && store.find(ancestor.id.as_str())?.is_some() {
            ids.push(ancestor.id.clone());
        }
    }
    journal.carry_out(store, |name| {
        let applied = |of: &Record, run, commit: &Oid, (before, after), via| Applied {
            run,
            origin: of.origin.clone(),
            commit: commit.clone(),
            before,
            after,
            journal: name.to_owned(),
            via,
        };
        store.update_all(&ids, |stored| {
            for (position, stored) in stored.iter_mut().enumerate() {
                stored.last_journal = Some(name.to_owned());
                let is_undone = |via: Option<&AgentId>| {
                    undo && records.iter().any(|it| it.id == *via.unwrap_or(&stored.id))
                };
                stored.merges.retain(|merge| !is_undone(merge.via.as_ref()));
                if let (Some(record), Some(Some(part))) =
                    (records.get(position), parts.get(position))
                {
                    stored.merges.push(applied(
                        record,
                        record.run,
                        record.result(),
                        part.clone(),
                        None,
                    ));
                }
                if let Some((by, it)) = carried.iter().find(|(_, it)| it.id == stored.id) {
                    let nothing = (it.commit.clone(), it.commit.clone());
                    stored.merges.push(applied(
                        by,
                        it.run,
                        &it.commit,
                        nothing,
                        Some(by.id.clone()),
                    ));
                }
            }
        })
    })
}

fn detail(reply: &Merge, is_clear: bool, args: &MergeArgs) -> Option<&'static str> {
    match reply.conflicts.first() {
        Some(Conflict { id: Some(_), .. }) if args.undo => {
            Some("Nothing was changed: those lines were edited after the merge.")
        }
        Some(Conflict { id: Some(_), .. }) => Some(
            "Nothing was changed. To have the child resolve this, call message_agent with `rebase`.",
        ),
        Some(_) => Some("Nothing was changed. Deal with the files named, then merge again."),
        None if !is_clear => {
            Some("Nothing was changed: the combined tree does not pass its checks.")
        }
        None if reply.files.is_empty() => Some(
            "There was nothing to change. Edits made since an earlier merge were left as they are.",
        ),
        None if reply.merged && reply.checks.iter().any(|it| it.setup.is_some()) => {
            Some("Its checks ran after the project's setup. Run that in your checkout too.")
        }
        None => None,
    }
}

fn fitted(mut reply: Merge) -> Merge {
    let (mut room, mut cut) = (REPLY_BYTES - 5000, Vec::new());
    let share = room / 2 / (reply.conflicts.len() + reply.checks.len()).max(1);
    for hunks in reply.conflicts.iter_mut().filter_map(|it| it.hunks.as_mut()) {
        *hunks = text::clip_escaped(hunks, share.max(100));
    }
    reply.checks.sort_by_key(Check::passed);
    for check in &mut reply.checks {
        check.command = text::clip_escaped(&check.command, 300);
        check.output = text::abridge(&check.output, (share / 2).max(100));
    }
    evidence::fit_list(&mut reply.conflicts, 1, &mut room, "conflicts", &mut cut);
    evidence::fit_list(&mut reply.checks, 1, &mut room, "checks", &mut cut);
    evidence::fit_list(&mut reply.files, 1, &mut room, "files", &mut cut);
    reply.cut = (!cut.is_empty()).then_some(cut);
    reply
}
