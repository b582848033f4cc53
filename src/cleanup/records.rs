//! Taking ended children off the record, with their files and refs.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::{DAY, HOUR, Swept, leftovers};
use crate::merge;
use crate::os::{self, files};
use crate::refusal::{Code, Refusal};
use crate::settings::Cleanup;
use crate::store::{AgentFiles, AgentId, Record, Store, Tenure};
use crate::workspace::Workspace;

/// How long an ended child's supervisor may take to let go.
const HANDOVER: Duration = Duration::from_secs(5);

struct Candidate {
    id: AgentId,
    run: Option<AgentId>,
    age: Duration,
    /// Its caller has had what it came for.
    was_used: bool,
    /// The age before which it stays, even over the budget.
    grace: Duration,
}

/// Whether anything would be lost with this child but its account of itself.
fn holds_work(record: &Record) -> bool {
    !record.status.has_ended()
        || record.workspace.is_some()
        || record.has_unmerged_changes()
        || record.violations > 0 && !record.is_merged()
}

/// Removes the children that are too old, then the oldest others until the rest fit the budget.
pub(super) fn sweep(store: &Store, limits: &Cleanup, swept: &mut Swept) -> Result<()> {
    let (mut candidates, mut needed) = (Vec::new(), HashSet::new());
    store.for_each(|record| {
        if holds_work(&record) {
            swept.unmerged += usize::from(record.status.has_ended());
            // A run and its children stay together, since they are listed through it.
            needed
                .extend(record.workflow.map(|_| record.id).or(record.membership.map(|it| it.run)));
            // A merge looks at what became of the ancestors, and a message reads those it names.
            needed.extend(record.lineage.into_iter().map(|ancestor| ancestor.id));
            needed.extend(record.inbox.into_iter().flat_map(|message| message.given.agents));
        } else {
            let was_used = record.collected || record.is_merged();
            // The caps on spend are summed from a day's records.
            let grace = if record.usage.tokens() > 0 { DAY } else { HOUR };
            let (age, run) = (idle_time(&record), record.membership.map(|it| it.run));
            candidates.push(Candidate { age, was_used, grace, run, id: record.id });
        }
    })?;
    candidates.retain(|it| !it.run.iter().chain([&it.id]).any(|id| needed.contains(id)));
    candidates.sort_by_key(|it| std::cmp::Reverse((it.was_used, it.age)));

    let home = &store.home;
    let used: u64 = [home.agents(), home.journals(), home.checks()]
        .iter()
        .map(|it| files::disk_usage(it))
        .sum();
    let goal = swept.freed_bytes + used.saturating_sub(u64::from(limits.disk_mb) << 20);
    if swept.freed_bytes < goal {
        let views = files::children(&home.agents()).flat_map(|it| AgentFiles(it).views());
        views.filter(|it| super::is_older(it, HOUR)).for_each(|view| swept.delete(&view));
    }
    let (expired, others): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|it| it.age >= it.grace.max(DAY * limits.keep_days));
    for Candidate { id, age, .. } in &expired {
        remove_idle(store, id, *age, swept);
    }
    leftovers::sweep_journals(store, swept)?;
    for Candidate { id, age, .. } in others.iter().filter(|it| it.age > it.grace) {
        if swept.freed_bytes >= goal {
            break;
        }
        if remove_idle(store, id, *age, swept).is_some_and(|it| !it.merges.is_empty()) {
            leftovers::sweep_journals(store, swept)?;
        }
    }
    Ok(())
}

/// The time since the child ended or was last merged.
fn idle_time(record: &Record) -> Duration {
    let merged_at = record.last_journal.as_deref().and_then(merge::journal_time);
    let active_at = record.ended_at.max(merged_at).unwrap_or(record.created_at);
    Duration::from_secs(os::now().saturating_sub(active_at))
}

/// Removes a child unless it was resumed, merged or unmerged since it was chosen.
fn remove_idle(store: &Store, id: &AgentId, age: Duration, swept: &mut Swept) -> Option<Record> {
    let is_idle = |record: &Record| !holds_work(record) && idle_time(record) >= age;
    remove_if(store, id, is_idle, swept).unwrap_or_else(|error| {
        swept.problems.push(format!("child {id}: {error:#}"));
        None
    })
}

/// Removes ended children, whatever they hold.
pub fn remove(store: &Store, ids: &[AgentId]) -> Result<Swept> {
    let mut swept = Swept::default();
    for id in ids {
        let deadline = Instant::now() + HANDOVER;
        while remove_if(store, id, |record| record.status.has_ended(), &mut swept)?.is_none() {
            if Instant::now() > deadline {
                let problem = format!("child {id} is in use");
                bail!(Refusal::new(Code::WrongState, problem, "Cancel it first"));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
    }
    leftovers::sweep_journals(store, &mut swept)?;
    Ok(swept)
}

fn remove_if(
    store: &Store,
    id: &AgentId,
    condition: impl Fn(&Record) -> bool,
    swept: &mut Swept,
) -> Result<Option<Record>> {
    let agent = store.home.agent(id);
    // A merge that is unsettled when its child goes would be taken back.
    let _no_merge = merge::exclude_others(store, &store.get(id)?.root)?;
    merge::recover(store)?;
    files::create_private_dir(&agent.0)?;
    let Some(_tenure) = Tenure::try_take(&agent)? else { return Ok(None) };
    let record = store.get(id)?;
    if !condition(&record) {
        return Ok(None);
    }
    // The record goes first. If this is killed, the next sweep finds files that have none.
    store.delete(id)?;
    swept.removed.push(id.clone());
    if let Some(workspace) = record.workspace.as_deref().map(Workspace::from) {
        workspace.vacate()?;
        swept.delete(&workspace.0);
    }
    delete_files(id, &agent, swept);
    Ok(Some(record))
}

/// Deletes a child's refs and then its directory, which alone says where the refs are.
pub(super) fn delete_files(id: &AgentId, agent: &AgentFiles, swept: &mut Swept) {
    let repository = agent.plan().ok().map(|plan| plan.repository);
    match repository.filter(|it| it.common_dir.exists()).map(|it| it.forget(id.as_str())) {
        Some(Err(error)) => swept.problems.push(format!("the refs of {id}: {error:#}")),
        _ => swept.delete(&agent.0),
    }
}
