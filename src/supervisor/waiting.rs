//! Looking at a child from outside: its true state, and something to sleep on until it changes.

use std::time::Duration;

use anyhow::Result;

use super::{finish, launch, secure};
use crate::os;
use crate::os::fifo::Fifo;
use crate::request::replies::Reason;
use crate::store::{AgentId, Failure, Record, Store, Tenure};
use crate::workspace::{self, Workspace};

/// A run whose supervisor dies more often than this is ended.
const MAX_REVIVALS: u32 = 5;

/// The record, after finishing the job of a supervisor that has died. A run gets a new one.
pub fn current(store: &Store, record: Record) -> Result<Record> {
    // A supervisor that a child's own server started would be killed with that child.
    let is_out_of_reach = record.workflow.is_some() && os::variable(workspace::MARKER).is_some();
    if record.status.has_ended() || is_out_of_reach {
        return Ok(record);
    }
    let Some(tenure) = Tenure::try_take(&store.home.agent(&record.id))? else { return Ok(record) };
    // It may have ended in good order just before its lock was taken.
    let record = store.get(&record.id)?;
    if record.status.has_ended() {
        return Ok(record);
    }
    let workspace = record.workspace.as_deref().map(Workspace::from);
    workspace.iter().try_for_each(Workspace::vacate)?;
    // It may have been running checks, in a workspace of which the record knows nothing.
    Workspace::orphans(&store.home).try_for_each(|orphan| orphan.vacate())?;
    crate::cleanup::make_due(&store.home);
    if record.workflow.as_ref().is_some_and(|it| it.revivals < MAX_REVIVALS) {
        store.update(&record.id, |run| run.workflow.iter_mut().for_each(|it| it.revivals += 1))?;
        launch(store, &record.id, tenure)?;
        return store.get(&record.id);
    }
    let died = || match record.cancel_requested {
        true => Failure::new(Reason::Cancelled, "cancelled; its work so far is kept"),
        false => Failure::new(
            Reason::Crashed,
            "its supervisor died; its work is kept, and message_agent resumes it",
        ),
    };
    finish(store, &record.id, Some(secure(store, &record.id).err().unwrap_or_else(died)))?;
    let record = store.get(&record.id)?;
    workspace.filter(|_| record.workspace.is_none()).iter().for_each(Workspace::remove);
    Ok(record)
}

/// The current record and, unless it has ended, a pipe that wakes its reader at the next change.
pub fn watch(store: &Store, id: &AgentId) -> Result<(Record, Option<Fifo>)> {
    loop {
        // The pipe is opened first, so that no change after the reading can be missed.
        let beacon = Fifo::watch(&store.home.agent(id).beacon())?;
        let is_lit = beacon.drain();
        let record = store.get(id)?;
        let record = if is_lit { record } else { current(store, record)? };
        if record.status.has_ended() {
            return Ok((record, None));
        }
        if is_lit {
            return Ok((record, Some(beacon)));
        }
        // Someone has the lock and not yet, or no longer, the beacon.
        std::thread::sleep(Duration::from_millis(2));
    }
}
