//! The verdict, from observations alone.

use crate::request::Plan;
use crate::request::replies::{Observed, Verdict};
use crate::store::Record;
use crate::text;

/// The verdict on an ended child, and its cause unless it is `verified`.
pub fn judge(plan: &Plan, record: &Record, observed: &Observed) -> (Verdict, Option<String>) {
    let shown = |command: &str| text::clip(command, 80);
    if let Some(check) = observed.checks.iter().find(|check| check.failed()) {
        let before = if check.failed_on_snapshot == Some(true) {
            "; it fails on the snapshot too"
        } else {
            ""
        };
        let command = shown(check.what_ran());
        let hint = check.hints.first().map(|it| format!(". Hint: the sandbox lacked {it}"));
        let cause = format!(
            "`{command}` exited with code {}{before}{}",
            check.exit_code,
            hint.unwrap_or_default()
        );
        return (Verdict::Refuted, Some(cause));
    }
    let mut causes = Vec::new();
    if record.failure.is_some() {
        causes.push(
            if record.workflow.is_some() {
                "the run did not succeed"
            } else {
                "the child did not finish"
            }
            .to_owned(),
        );
    } else if plan.checks.is_empty() {
        causes.push("no checks".into());
    } else if observed.checks.len() != plan.checks.len() {
        causes.push("the checks did not run".into());
    }
    if record.failure.is_none() && observed.changes.is_empty() && !plan.writable().is_empty() {
        causes.push("nothing changed".into());
    }
    if !observed.violations.is_empty() {
        causes.push("edits were left out (see violations)".into());
    }
    if let Some(path) = record.conflicted.first() {
        causes.push(format!("a conflict remains in {path}"));
    }
    causes.extend(observed.checks.iter().find_map(|check| {
        Some(format!(
            "`{}` is inconclusive: {}",
            shown(&check.command),
            check.inconclusive.as_ref()?
        ))
    }));
    if causes.is_empty() {
        (Verdict::Verified, None)
    } else {
        (Verdict::Unchecked, Some(causes.join("; ")))
    }
}
