//! All the evidence on one child, cut to fit one reply.

use std::io::Read;

use anyhow::Result;
use serde::Serialize;

use super::card;
use super::comparison::comparison;
use crate::os::files;
use crate::request::Plan;
use crate::request::replies::{Claimed, Context, Observed, Overview, REPLY_BYTES};
use crate::store::{AgentFiles, Record, Store};
use crate::text;
use crate::workspace::{Captured, Workspace};

const SUMMARY_BYTES: usize = 8000;
const RESULT_BYTES: u64 = 12_000;

/// A running child's work as it stands. `None` if it has no workspace at this moment.
pub(super) fn live(plan: &Plan, record: &Record) -> Option<Captured> {
    let workspace = record.workspace.as_deref().filter(|_| !record.status.has_ended())?;
    Workspace::from(workspace).capture(plan, "Work in progress").ok()
}

pub fn overview(store: &Store, record: &Record) -> Result<Overview> {
    let agent = &store.home.agent(&record.id);
    let (plan, mut card) = (agent.plan()?, card(record));
    let mut observed = match live(&plan, record) {
        Some(captured) => super::observe(&plan.repository, record, &captured)?,
        None => super::observed(agent)?,
    };
    (card.changed, card.violations) = (observed.changes.len(), observed.violations.len());
    observed.usage = record.usage;
    if !record.status.has_ended() {
        observed.checks.clear();
    }
    let mut cut = Vec::new();
    let claimed = claimed(agent, &mut cut)?;
    let mut overview = Overview {
        card,
        claimed,
        observed: Observed::default(),
        children: None,
        context: Context {
            fidelity: plan.heritage.fidelity,
            prefix_kept: plan.heritage.prefix_kept,
            note: plan.heritage.note,
            role: plan.role.map(|role| text::clip(&role.name, 100)),
            sandbox: plan.confinement.mechanism.name().into(),
            directory: text::directory(&plan.directory),
            from: plan.from.map(|id| id.to_string()),
        },
        snapshot: record.snapshot.to_string(),
        commit: record.commit.as_ref().map(ToString::to_string),
        cut: None,
    };
    let mut room = REPLY_BYTES.saturating_sub(text::json_size(&overview) + 1000);
    if record.workflow.is_some() {
        let children = overview.children.insert(comparison(store, record)?);
        if text::json_size(children) > room / 2 {
            children.iter_mut().for_each(|child| child.cause = None);
            cut.push("the causes of its children's verdicts (see their own evidence)".into());
        }
        fit_list(children, 1, &mut room, "children (see list_agents with `run`)", &mut cut);
    }
    fit_list(&mut observed.refused_hosts, 8, &mut room, "refused hosts", &mut cut);
    fit_list(&mut observed.unknown_locations, 8, &mut room, "unknown locations", &mut cut);
    let share = room / 2 / observed.checks.len().max(1);
    for check in &mut observed.checks {
        check.command = text::clip_escaped(&check.command, (share / 4).max(40));
        check.hints.truncate(share / 1000);
        check.output = text::abridge(&check.output, (share / 2).max(16));
    }
    fit_list(&mut observed.checks, 1, &mut room, "checks (see `part: checks`)", &mut cut);
    fit_list(
        &mut observed.violations,
        3,
        &mut room,
        "violations (see `part: violations`)",
        &mut cut,
    );
    fit_list(
        &mut observed.ignored,
        6,
        &mut room,
        "ignored files (see `part: violations`)",
        &mut cut,
    );
    fit_list(&mut observed.inherited, 3, &mut room, "inherited changes", &mut cut);
    fit_list(&mut observed.changes, 1, &mut room, "changes (see `part: diff`)", &mut cut);
    overview.observed = observed;
    overview.cut = (!cut.is_empty()).then_some(cut);
    Ok(overview)
}

fn claimed(agent: &AgentFiles, cut: &mut Vec<String>) -> Result<Claimed> {
    let result = files::if_present(agent.result().metadata())?;
    let fits = result.as_ref().is_some_and(|file| file.len() <= RESULT_BYTES);
    // Beside a result, the summary is the same text again.
    let room = if result.is_some() { 500 } else { SUMMARY_BYTES };
    let mut start = Vec::new();
    if let Some(file) = files::if_present(std::fs::File::open(agent.summary()))? {
        file.take(room as u64 + 4).read_to_end(&mut start)?;
    }
    let start = String::from_utf8_lossy(&start);
    let summary = text::clip_escaped(&start, room);
    if !fits && (result.is_some() || summary != start) {
        cut.push("the child's own account (see `part: result`)".into());
    }
    Ok(Claimed {
        summary: summary.trim_end().into(),
        result: if fits { files::load(&agent.result())? } else { None },
    })
}

/// Keeps the first items that fit in one of `shares` of the `room`, and notes the rest in `cut`.
pub fn fit_list<T: Serialize>(
    items: &mut Vec<T>,
    shares: usize,
    room: &mut usize,
    what: &str,
    cut: &mut Vec<String>,
) {
    let (limit, mut used) = (*room / shares, 0);
    let fitting = items.iter().map(|item| text::json_size(item) + 1).take_while(|size| {
        let fits = used + size <= limit;
        used += if fits { *size } else { 0 };
        fits
    });
    let kept = fitting.count();
    if kept < items.len() {
        cut.push(format!("{} more {what}", items.len() - kept));
        items.truncate(kept);
    }
    *room -= used;
}
