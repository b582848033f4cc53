//! Giving disk space back. Only an explicit removal ever deletes work that is not merged.

mod leftovers;
mod records;

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;

pub use records::remove;

use crate::os::files;
use crate::settings::Settings;
use crate::store::{AgentId, Home, Store};

const SWEEP_INTERVAL: Duration = Duration::from_secs(600);
const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(86_400);

/// What a clean-up did.
#[derive(Debug, Default, Serialize)]
pub struct Swept {
    /// The children that are no longer on record.
    pub removed: Vec<AgentId>,
    pub freed_bytes: u64,
    /// Ended children that stay for the sake of work that is not merged.
    pub unmerged: usize,
    /// What could not be removed, and why. The rest was.
    pub problems: Vec<String>,
}

impl Swept {
    fn delete(&mut self, path: &Path) {
        let size = files::disk_usage(path);
        let deleted = match path.symlink_metadata() {
            Ok(file) if file.is_dir() => files::remove_tree(path),
            _ => files::if_present(std::fs::remove_file(path)).map(drop),
        };
        match deleted {
            Ok(()) => self.freed_bytes += size,
            Err(error) => self.problems.push(format!("{}: {error}", path.display())),
        }
    }
}

/// Sweeps, unless that was done lately. Supervisors call this as they leave, so no caller waits.
pub fn sweep_if_due(store: &Store) -> Result<()> {
    if files::age(&store.home.last_sweep()).is_none_or(|age| age > SWEEP_INTERVAL) {
        for problem in sweep(store)?.problems {
            tracing::warn!("cannot clean up {problem}");
        }
    }
    Ok(())
}

/// Has the next supervisor to leave sweep, since a crash may have left something.
pub fn make_due(home: &Home) {
    let _ = std::fs::remove_file(home.last_sweep());
}

pub fn sweep(store: &Store) -> Result<Swept> {
    // On a full disk this fails, and a sweep is needed all the more.
    let _ = files::replace(&store.home.last_sweep(), "");
    let _turn = files::lock(&store.home.lock("sweep"))?;
    let limits = Settings::load(&store.home.settings)?.cleanup;
    let mut swept = Swept::default();
    leftovers::sweep(store, &mut swept)?;
    records::sweep(store, &limits, &mut swept)?;
    Ok(swept)
}

fn is_older(path: &Path, limit: Duration) -> bool {
    files::age(path).is_some_and(|age| age > limit)
}
