//! Worktrees and copies of history that were kept for the next child.

use anyhow::Result;

use super::{DAY, Swept, is_older};
use crate::os::files;
use crate::settings::Cleanup;
use crate::store::Home;
use crate::workspace::{Workspace, history};

const KEEP_DAYS: u32 = 3;

/// Keeps the most recently used, as many as fit the budget.
pub fn sweep(home: &Home, limits: &Cleanup, swept: &mut Swept) -> Result<()> {
    let mut pooled: Vec<_> =
        Workspace::pooled(home).into_iter().map(|it| (files::age(&it), it)).collect();
    pooled.sort();
    let mut room = Some(u64::from(limits.pool_mb) << 20);
    for (age, directory) in pooled {
        let is_recent = age.is_none_or(|age| age < DAY * KEEP_DAYS);
        room = room
            .filter(|_| is_recent)
            .and_then(|room| room.checked_sub(files::disk_usage(&directory)));
        if room.is_none() {
            Workspace::evict(&directory)?.iter().for_each(|workspace| swept.delete(&workspace.0));
        }
    }
    for layer in history::layers(home).filter(|it| is_older(it, DAY * KEEP_DAYS)) {
        swept.delete(&layer);
    }
    Ok(())
}
