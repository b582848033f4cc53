//! Files that no record needs: what killed processes left, and what can be made again.

use std::collections::HashSet;
use std::fs::File;

use anyhow::Result;

use super::{DAY, HOUR, Swept, is_older, records};
use crate::merge;
use crate::os::files;
use crate::store::{AgentFiles, Store};
use crate::workspace::Workspace;

pub fn sweep(store: &Store, swept: &mut Swept) -> Result<()> {
    let home = &store.home;
    // The record is read after the claim: with its owner gone, nobody can start to need it.
    for orphan in Workspace::orphans(home) {
        if !store.needs_workspace(&orphan.0)? {
            orphan.vacate()?;
            swept.delete(&orphan.tmp());
            swept.delete(&orphan.0);
        }
    }
    // Here and below, the age spares what is made a moment before it is locked or recorded.
    for server in files::children(&home.servers()).filter(|it| is_older(it, HOUR)) {
        if let Ok(Some(_dead)) = File::open(&server).and_then(files::locked_if_free) {
            swept.delete(&server);
        }
    }
    for directory in files::children(&home.agents()) {
        let id = directory.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let agent = AgentFiles(directory);
        if is_older(&agent.0, HOUR) && store.find(&id)?.is_none() {
            records::delete_files(&id.into(), &agent, swept);
        }
        agent.views().filter(|it| is_older(it, DAY)).for_each(|view| swept.delete(&view));
    }
    for team in files::children(&home.teams()) {
        if store.team(&team.file_name().unwrap_or_default().to_string_lossy())?.is_empty() {
            swept.delete(&team);
        }
    }
    let passing = files::children(&home.scratch()).chain(files::children(&home.checks()));
    passing.filter(|it| is_older(it, DAY)).for_each(|path| swept.delete(&path));
    sweep_journals(store, swept)
}

/// Deletes the backups of merges that can no longer be undone.
pub fn sweep_journals(store: &Store, swept: &mut Swept) -> Result<()> {
    let journals = files::children(&store.home.journals());
    let mut unwanted: HashSet<_> = journals.filter(|it| is_older(it, HOUR)).collect();
    unwanted.remove(&merge::pending(&store.home));
    if !unwanted.is_empty() {
        // An unfinished merge needs its journal in order to be taken back.
        merge::recover(store)?;
        store.for_each(|record| {
            for merge in record.merges {
                unwanted.remove(&store.home.journals().join(merge.journal));
            }
        })?;
    }
    unwanted.iter().for_each(|journal| swept.delete(journal));
    Ok(())
}
