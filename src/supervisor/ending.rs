//! Securing a child's work and recording its end. A supervisor does this, or whoever finds it dead.

use anyhow::Result;

use super::session;
use crate::evidence;
use crate::git::Repository;
use crate::os::{self, files};
use crate::request::replies::{Reason, Status};
use crate::store::{AgentId, Failure, Record, Store};
use crate::workspace::Workspace;

/// Captures the workspace, in which nothing may be running. If that fails, the workspace stays.
pub fn secure(store: &Store, id: &AgentId) -> Result<(), Failure> {
    let failed = |detail: String| Failure::new(Reason::CaptureFailed, detail);
    let record = store.get(id).map_err(|error| failed(format!("{error:#}")))?;
    let Some(workspace) = record.workspace.as_deref().map(Workspace::from) else { return Ok(()) };
    if !workspace.tree().exists() {
        let _ = store.update(id, |record| record.workspace = None);
        return Err(failed(format!("its worktree {} was deleted", workspace.tree().display())));
    }
    let attempt = || capture(store, &record, &workspace);
    let captured = attempt().or_else(|_| {
        // The child may have locked its owner out of a file.
        files::restore_access(&workspace.tree());
        attempt()
    });
    captured.map_err(|error| {
        let tree = workspace.tree();
        failed(format!(
            "its files stay in {}; message_agent tries again. Cause: {error:#}",
            tree.display()
        ))
    })
}

fn capture(store: &Store, record: &Record, workspace: &Workspace) -> Result<()> {
    let (id, agent) = (&record.id, store.home.agent(&record.id));
    let plan = agent.plan()?;
    let repository = &plan.repository;
    let session = session::save(&agent, record, workspace)?;
    let title = record.name.as_deref().unwrap_or(id.as_str()).replace(char::is_control, " ");
    let captured = workspace.capture(&plan, &format!("Offshoot: {title}\n"))?;
    // With no work to lose, a child is spared the wait for the disk.
    let has_work = captured.kept != record.snapshot;
    let keep = if has_work { Repository::keep_durably } else { Repository::keep };
    keep(repository, &format!("{id}/result"), &captured.commit)?;
    if captured.kept != captured.commit {
        keep(repository, &format!("{id}/left-out"), &captured.kept)?;
    }
    let mut observed = evidence::observe(repository, record, &captured)?;
    observed.refused_hosts = record.refused_hosts.iter().map(Into::into).collect();
    files::save(&agent.outcome(), &observed)?;
    if has_work {
        files::sync_beneath(
            &store.home.state,
            [agent.plan_file(), agent.outcome(), agent.session()],
        )?;
    }

    let conflicted = crate::merge::unresolved(repository, &captured.kept, &record.conflicted)?;
    store.update(id, |record| {
        (record.commit, record.kept) = (Some(captured.commit), Some(captured.kept));
        (record.changed, record.violations) = (observed.changes.len(), observed.violations.len());
        (record.conflicted, record.workspace) = (conflicted, None);
        record.session = session.or(record.session.take());
    })?;
    if has_work { store.sync() } else { Ok(()) }
}

/// Records the end. Returns false, and records nothing, if a child that succeeded has a message
/// waiting.
pub fn finish(store: &Store, id: &AgentId, failure: Option<Failure>) -> Result<bool> {
    let agent = store.home.agent(id);
    let (plan, observed) = (agent.plan()?, evidence::observed(&agent)?);
    store.update(id, |record| {
        record.status = match &failure {
            None if !record.inbox.is_empty() => return false,
            None => Status::Done,
            Some(Failure { reason: Reason::Cancelled, .. }) => Status::Cancelled,
            Some(_) => Status::Failed,
        };
        (record.failure, record.ended_at, record.paused) = (failure, Some(os::now()), None);
        record.waiting = None;
        let (verdict, cause) = evidence::judge(&plan, record, &observed);
        (record.verdict, record.cause) = (Some(verdict), cause);
        true
    })
}
