//! A run's children side by side.

use anyhow::Result;

use crate::request::replies::{Change, Compared};
use crate::store::{Record, Store};
use crate::text;

pub fn comparison(store: &Store, run: &Record) -> Result<Vec<Compared>> {
    let Some(workflow) = &run.workflow else { return Ok(Vec::new()) };
    let compare = |child: Record| {
        let observed = super::observed(&store.home.agent(&child.id))?;
        let lines = |of: fn(&Change) -> Option<u64>| observed.changes.iter().filter_map(of).sum();
        let score = child.membership.as_ref().and_then(|it| it.score.clone());
        let unscored = score.clone().and_then(Result::err).map(|why| format!("`score` {why}"));
        // Planners, judges and steps have no checks of their own, which needs no explaining.
        let cause = child.cause.clone().filter(|it| it != "no checks");
        let cause = child.failure.as_ref().map(|it| it.detail.clone()).or(unscored).or(cause);
        Ok(Compared {
            id: child.id.to_string(),
            step: child.step().into(),
            chosen: workflow.chosen.contains(&child.id).then_some(true),
            status: child.status,
            verdict: child.verdict,
            cause: cause.map(|it| text::clip_escaped(&it, 120)),
            score: score.and_then(Result::ok),
            checks_passed: observed.checks.iter().filter(|it| it.passed()).count(),
            changed: child.changed,
            added: lines(|it| it.added),
            removed: lines(|it| it.removed),
            tokens: child.backend.is_agent().then(|| child.usage.tokens()),
            usd: child.usage.usd,
            backend: child.backend_name,
        })
    };
    store.members(&run.id)?.into_iter().map(compare).collect()
}
