//! What Offshoot observed, and bounded views of it.

mod card;
mod checks;
mod command;
mod comparison;
mod diagnosis;
mod excerpt;
mod failure;
pub mod locations;
mod overview;
mod paging;
mod parts;
mod redact;
pub mod result;
mod transcript;
mod trial;
mod verdict;

use anyhow::Result;

pub use card::{card, fit_cards};
pub use checks::{Checked, Runner};
pub use command::{Attention, Interrupted, Shell, needs_setup};
pub use diagnosis::Lack;
pub use overview::{fit_list, overview};
pub use paging::Source;
pub use parts::{part, source};
pub use redact::Redactor;
pub use transcript::{Entry, Lines, Recorder, SHELL_TOOL};
pub use verdict::judge;

use crate::git::{Difference, Repository};
use crate::os::files;
use crate::request::replies::{Change, ChangeKind, Observed};
use crate::store::{AgentFiles, Record};
use crate::workspace::Captured;

/// What was observed at the last capture.
pub fn observed(agent: &AgentFiles) -> Result<Observed> {
    Ok(files::load(&agent.outcome())?.unwrap_or_default())
}

pub fn observe(repository: &Repository, record: &Record, captured: &Captured) -> Result<Observed> {
    let change = |it: Difference| Change {
        change: match (&it.renamed_from, it.old, it.new) {
            (Some(_), ..) => ChangeKind::Renamed,
            (_, None, _) => ChangeKind::Added,
            (_, _, None) => ChangeKind::Deleted,
            _ => ChangeKind::Modified,
        },
        path: it.path.to_string(),
        from: it.renamed_from.map(|path| path.to_string()),
        added: it.lines.map(|lines| lines.0),
        removed: it.lines.map(|lines| lines.1),
    };
    let changes = |old, new| {
        anyhow::Ok(repository.counted_differences(old, new)?.into_iter().map(change).collect())
    };
    Ok(Observed {
        changes: changes(&record.snapshot, &captured.commit)?,
        inherited: if record.lineage.is_empty() {
            Vec::new()
        } else {
            changes(&record.origin, &record.snapshot)?
        },
        violations: captured.violations.clone(),
        ignored: captured.ignored.clone(),
        ..Observed::default()
    })
}
