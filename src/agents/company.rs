//! What a child's card owes to others: its team's deadlock, a run's children, and the writers
//! beside it.

use anyhow::Result;

use super::Agents;
use crate::os::fifo::Fifo;
use crate::request::replies::Status;
use crate::store::{Record, Store, Wait};
use crate::supervisor;

const MAX_OVERLAPS: usize = 5;

/// Fills in, in memory, what `record` shares with its team or its run. Returns pipes that wake
/// their reader when that may have changed.
pub(super) fn situate(store: &Store, record: &mut Record) -> Result<Vec<Fifo>> {
    let list = || match (&record.team, &record.workflow) {
        _ if record.status.has_ended() => Ok(Vec::new()),
        (Some(team), _)
            if record.waiting == Some(Wait::Peers) || record.status == Status::Queued =>
        {
            store.team(&team.key)
        }
        (_, Some(_)) => store.members(&record.id),
        _ => Ok(Vec::new()),
    };
    let mut beacons = Vec::new();
    for other in list()?.iter().filter(|it| !it.status.has_ended()) {
        beacons.extend(supervisor::watch(store, &other.id)?.1);
    }
    // Read again, all at one moment, now that no later change can be missed.
    let others = list()?;
    if let Some(team) = &record.team {
        if team.is_stalled(store, &others)? {
            let asker = others.iter().find(|it| it.question().is_some());
            record.waiting = Some(Wait::Stalled { asker: asker.map(|it| it.id.clone()) });
        }
    } else if !others.is_empty() {
        record.usage = store.usage_of(&others)?;
        record.waiting = others.iter().find_map(Record::question).map(|it| Wait::Answer(it.into()));
    }
    Ok(beacons)
}

pub(super) fn situated(store: &Store, mut record: Record) -> Result<Record> {
    situate(store, &mut record)?;
    Ok(record)
}

impl Agents {
    /// The running siblings that may write where `record` may. A run stands for its children.
    pub(super) fn overlaps(&self, record: &Record) -> Result<Vec<String>> {
        let store = self.store()?;
        let (mut others, mut found) = (store.active()?, Vec::new());
        others.retain(|id| *id != record.id);
        if others.is_empty() {
            return Ok(found);
        }
        let own = store.home.agent(&record.id).plan()?;
        for id in others.iter().filter(|_| !own.writable().is_empty()) {
            let is_sibling = |it: &Record| it.root == record.root && it.spawners == record.spawners;
            let Some(other) = store.find(id.as_str())?.filter(is_sibling) else { continue };
            let shown = other.membership.map_or(other.id, |it| it.run).to_string();
            let plan = store.home.agent(id).plan();
            if !found.contains(&shown)
                && plan.is_ok_and(|it| it.writable().overlaps(own.writable()))
            {
                found.push(shown);
            }
            if found.len() == MAX_OVERLAPS {
                break;
            }
        }
        Ok(found)
    }
}
