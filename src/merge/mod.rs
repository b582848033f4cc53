//! Bringing results into the parent's tree: computed aside, checked as a whole, then applied all
//! or nothing.

mod combine;
mod disk;
mod journal;

use std::fs::File;
use std::path::Path;

use anyhow::{Result, bail};

pub use journal::{journal_time, pending, recover, steady};

use self::combine::Combination;
use self::journal::Journal;
use crate::evidence::{self, Attention, Runner};
use crate::git::{Difference, Oid, Repository};
use crate::host::Rights;
use crate::os::files;
use crate::refusal::{Code, Refusal};
use crate::request::Plan;
use crate::request::arguments::MergeArgs;
use crate::request::replies::{Check, Conflict, Merge, REPLY_BYTES, Status, Verdict};
use crate::store::{AgentId, Applied, Record, Store};
use crate::text;
use crate::workspace::Survey;

pub fn merge(
    store: &Store,
    ids: &[AgentId],
    args: &MergeArgs,
    rights: &Rights,
    attention: Attention,
) -> Result<Merge> {
    let plans = ids.iter().map(|id| store.home.agent(id).plan()).collect::<Result<Vec<_>>>()?;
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

    let current = snapshot(store, repository)?;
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
        reply.checks = check(store, &plans, &current, &combination.commit, attention)?;
    }
    let is_clear =
        reply.conflicts.is_empty() && (args.force || reply.checks.iter().all(Check::passed));
    if args.dry_run {
        reply.would_merge = Some(is_clear);
    } else if is_clear {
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

/// Moves an ended child's work onto the parent's tree as it is now, conflicts and all.
pub fn rebase(store: &Store, plan: &Plan, record: &Record) -> Result<Rebased> {
    let repository = &plan.repository;
    let snapshot = snapshot(store, repository)?;
    let base = combine::base(store, repository, &snapshot, record)?;
    let merged = repository.merge(&base, &snapshot, record.result())?;
    let mut differences = repository.differences(&snapshot, &merged.commit)?.into_iter();
    if let Some(hidden) = differences
        .find(|it| !plan.writable().matches(&it.path) || it.old.is_some() && !plan.shows(&it.path))
    {
        let problem = format!(
            "`rebase` would put changes in {}, which is outside this child's files",
            hidden.path
        );
        bail!(Refusal::new(
            Code::NotAllowed,
            problem,
            "Spawn a new child with that file and this one in `inputs.agents`"
        ));
    }
    let left_out =
        repository.edits(record.result(), record.kept.as_ref().unwrap_or(record.result()))?;
    let kept = repository.commit_edits(&merged.commit, &left_out, "Left out of the result")?;
    let conflicted = merged.conflicts.keys().map(ToString::to_string).collect();
    Ok(Rebased { snapshot, commit: merged.commit, kept, conflicted })
}

pub struct Rebased {
    pub snapshot: Oid,
    pub commit: Oid,
    pub kept: Oid,
    pub conflicted: Vec<String>,
}

fn snapshot(store: &Store, repository: &Repository) -> Result<Oid> {
    let _steady = steady(store, &repository.root)?;
    Survey::take(repository, &store.home.scratch())?.commit()
}

fn admit(record: &Record, plan: &Plan, args: &MergeArgs) -> Result<()> {
    let (id, status) = (&record.id, text::label(record.status));
    let refuse = |problem: String, remedy: &str| Refusal::new(Code::WrongState, problem, remedy);
    if args.undo {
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
        if !plan.checks.is_empty() && !plans[..position].iter().any(|it| it.checks == plan.checks) {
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
        repository.edits(current, &snapshot(store, repository)?)?
    };
    let saved = differences
        .iter()
        .filter(|it| since.contains_key(&it.path))
        .map(|it| disk::changed_meanwhile(&it.path));
    let conflicts: Vec<_> = saved.chain(disk::obstacles(&repository.root, differences)).collect();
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
    let ids: Vec<_> = records.iter().map(|record| record.id.clone()).collect();
    journal.carry_out(store, |name| {
        store.update_all(&ids, |stored| {
            for ((stored, record), part) in stored.iter_mut().zip(records).zip(parts) {
                stored.last_journal = Some(name.to_owned());
                stored.merges.retain(|_| !undo);
                stored.merges.extend(part.clone().map(|(before, after)| Applied {
                    run: record.run,
                    origin: record.origin.clone(),
                    commit: record.result().clone(),
                    before,
                    after,
                    journal: name.to_owned(),
                }));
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
        None if reply.files.is_empty() => Some("There was nothing to change."),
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
