//! How cards, evidence and transcripts look in a terminal.

use anstyle::Style;
use serde_json::Value;

use super::exit::{Exit, reword};
use super::screen::{ACCENT, BAD, BOLD, DIM, GOOD, PLAIN, Screen, WARN, one_line};
use crate::evidence::SHELL_TOOL;
use crate::request::replies::{
    Card, ChangeKind, Check, Compared, Observed, Overview, Status, Usage, Verdict,
};
use crate::text;

const OUTPUT_LINES: usize = 15;

/// The one word that says most about a child.
pub fn state(card: &Card) -> (Style, String) {
    match (&card.question, card.stalled) {
        (Some(_), _) => (WARN, "asking".into()),
        (_, Some(_)) => (WARN, "stalled".into()),
        _ => progress(card.status, card.verdict),
    }
}

fn progress(status: Status, verdict: Option<Verdict>) -> (Style, String) {
    match (status, verdict) {
        (Status::Done, Some(Verdict::Verified)) => (GOOD, "verified".into()),
        (Status::Done, Some(Verdict::Refuted)) => (BAD, "refuted".into()),
        (Status::Done, _) => (WARN, "unchecked".into()),
        (Status::Failed, _) => (BAD, "failed".into()),
        (Status::Cancelled, _) => (DIM, "cancelled".into()),
        (status, _) => (ACCENT, text::label(status)),
    }
}

pub fn title(card: &Card) -> String {
    card.name.as_ref().map_or(card.id.clone(), |it| format!("{} ({})", one_line(it, 40), card.id))
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds}s"),
        60..3600 => format!("{}m", seconds / 60),
        3600..86_400 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}

pub fn cost(usage: &Usage) -> String {
    let tokens = match usage.tokens() {
        few @ 0..1000 => format!("{few} tokens"),
        some @ 1000..1_000_000 => format!("{:.1}k tokens", some as f64 / 1e3),
        many => format!("{:.1}M tokens", many as f64 / 1e6),
    };
    usage.usd.map_or(tokens.clone(), |usd| format!("{tokens}, ${usd:.2}"))
}

/// A child's state and the reason for it.
pub fn card(screen: &mut Screen, card: &Card) {
    let (style, word) = state(card);
    screen.put(style.bold(), word).put(BOLD, format!("  {}", title(card)));
    let reason = card.reason.filter(|_| card.status == Status::Failed).map(text::label);
    let merged = card.merged.then(|| "merged".to_owned());
    let team = card.team.as_ref().map(|it| format!("team {}", one_line(it, 60)));
    let facts = [
        reason,
        card.pattern.map(text::label),
        team,
        Some(card.backend.clone()),
        card.usage.as_ref().map(cost),
        merged,
    ];
    screen.line(DIM, format!("  {}", facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")));
    if let Some(why) = card.detail.as_ref().or(card.cause.as_ref()) {
        screen.line(PLAIN, format!("  {}", one_line(&reword(why), 600)));
    }
    if let Some(question) = &card.question {
        screen.quote(WARN, question);
    }
    if let Some(ids) = &card.overlaps {
        screen.line(WARN, format!("  {} may write the same files", ids.join(", ")));
    }
}

fn comparison(screen: &mut Screen, children: &[Compared]) {
    let row = |child: &Compared| {
        let facts = [
            child.score.map(|score| format!("score {score}")),
            child.tokens.map(|tokens| format!("{tokens} tokens")),
            child.cause.as_ref().map(|cause| one_line(&reword(cause), 60)),
        ];
        vec![
            (GOOD, if child.chosen.is_some() { "  *" } else { "   " }.into()),
            (BOLD, child.step.clone()),
            (DIM, child.id.clone()),
            progress(child.status, child.verdict),
            (PLAIN, child.backend.clone()),
            (PLAIN, format!("+{} -{}", child.added, child.removed)),
            (DIM, facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")),
        ]
    };
    screen.end().put(BOLD, "Children").line(DIM, " (* is chosen)");
    screen.table(&children.iter().map(row).collect::<Vec<_>>());
}

pub fn evidence(screen: &mut Screen, child: &Overview) {
    card(screen, &child.card);
    let result = child.claimed.result.as_ref().map(|result| format!("{result:#}"));
    let claim = result.as_ref().unwrap_or(&child.claimed.summary);
    if !claim.trim().is_empty() {
        screen.end().put(BOLD, "Claimed").line(DIM, " by the child").quote(PLAIN, claim);
    }
    screen.end().put(BOLD, "Observed").line(DIM, format!(" (sandbox: {})", child.context.sandbox));
    observed(screen, &child.observed);
    child.children.iter().for_each(|children| comparison(screen, children));
    for cut in child.cut.iter().flatten() {
        screen.line(DIM, format!("  not shown: {}", reword(cut)));
    }
    let Card { id, status, changed, merged, .. } = &child.card;
    if *changed > 0 && !merged && status.has_ended() {
        let next = match Exit::of(child) {
            Exit::Success => format!("offshoot merge {id}"),
            _ if child.children.is_some() && *status == Status::Done => {
                "offshoot show CHILD".into()
            }
            _ => format!("offshoot message {id} TEXT"),
        };
        screen.end().line(DIM, format!("Next: offshoot diff {id}, {next}"));
    }
}

fn observed(screen: &mut Screen, observed: &Observed) {
    if observed.changes.is_empty() {
        screen.line(DIM, "  no changes");
    }
    for change in &observed.changes {
        let (style, mark) = match change.change {
            ChangeKind::Added => (GOOD, 'A'),
            ChangeKind::Modified => (WARN, 'M'),
            ChangeKind::Deleted => (BAD, 'D'),
            ChangeKind::Renamed => (ACCENT, 'R'),
        };
        let from = change.from.as_ref().map(|from| format!("{from} -> ")).unwrap_or_default();
        screen.put(style, format!("  {mark} ")).put(PLAIN, one_line(&(from + &change.path), 400));
        match change.added.zip(change.removed) {
            Some((added, removed)) => {
                screen.put(GOOD, format!("  +{added}")).line(BAD, format!(" -{removed}"))
            }
            None => screen.line(DIM, "  binary"),
        };
    }
    if !observed.inherited.is_empty() {
        let files = count(observed.inherited.len(), "file");
        screen
            .line(DIM, format!("  a merge also brings the changes that it started from ({files})"));
    }
    for violation in &observed.violations {
        screen.put(BAD, "  ! ").put(PLAIN, one_line(&violation.path, 400));
        screen.line(DIM, format!("  left out: {}", reword(&violation.why)));
    }
    for refused in &observed.refused_hosts {
        screen.put(WARN, "  ! ").put(PLAIN, one_line(&refused.host, 200));
        screen.line(DIM, format!("  refused: {}", reword(&refused.remedy)));
    }
    checks(screen, &observed.checks);
}

pub fn checks(screen: &mut Screen, checks: &[Check]) {
    for check in checks {
        let (style, mark) = match (&check.inconclusive, check.exit_code) {
            (Some(_), _) => (WARN, '?'),
            (None, 0) => (GOOD, '✓'),
            (None, _) => (BAD, '✗'),
        };
        screen.put(style, format!("  {mark} ")).put(PLAIN, one_line(&check.command, 200));
        let note = match (&check.inconclusive, check.failed_on_snapshot) {
            (Some(why), _) => format!("; {}", one_line(&reword(why), 400)),
            (None, Some(true)) => "; it fails without the child's changes too".into(),
            _ => String::new(),
        };
        let directory = check.directory.as_ref().filter(|it| *it != ".");
        let place = directory.map(|it| format!("  in {}/", one_line(it, 200))).unwrap_or_default();
        let (code, setup) = (check.exit_code, after_setup(check));
        screen.line(DIM, format!("{place}  exit {code} in {:.1}s{setup}{note}", check.seconds));
        failure_output(screen, check);
        for hint in &check.hints {
            screen
                .line(DIM, format!("  hint: the sandbox lacked {}", one_line(&reword(hint), 400)));
        }
    }
}

pub fn after_setup(check: &Check) -> String {
    let relation = if check.setup_failed { "from" } else { "after" };
    check
        .setup
        .as_ref()
        .map(|it| format!(", {relation} `{}`", one_line(it, 80)))
        .unwrap_or_default()
}

pub fn failure_output(screen: &mut Screen, check: &Check) {
    if check.exit_code != 0 {
        let lines: Vec<_> = check.output.trim_end().lines().collect();
        screen.quote(PLAIN, &lines[lines.len().saturating_sub(OUTPUT_LINES)..].join("\n"));
    }
}

/// A tool call in one phrase, or the last line that the child wrote.
pub fn activity(entry: &Value) -> Option<String> {
    let input = &entry["input"];
    match (entry["type"].as_str()?, entry["tool"].as_str()) {
        ("tool_call", Some(SHELL_TOOL)) => Some(format!("$ {}", input["command"].as_str()?)),
        ("tool_call", Some(tool)) => {
            let path = input["file_path"].as_str().map(str::to_owned);
            Some(format!("{tool} {}", path.unwrap_or_else(|| input.to_string())))
        }
        ("text", _) => Some(entry["text"].as_str()?.trim_end().lines().next_back()?.to_owned()),
        _ => None,
    }
}

pub fn entry(screen: &mut Screen, entry: &Value) {
    let text = entry["text"].as_str().unwrap_or_default();
    match entry["type"].as_str().unwrap_or_default() {
        "prompt" => screen.line(BOLD, "Prompt").quote(DIM, text),
        "tool_call" => screen.line(ACCENT, activity(entry).unwrap_or_default()),
        "tool_result" => screen.quote(if entry["is_error"] == true { BAD } else { DIM }, text),
        "text" => screen.line(PLAIN, text.strip_suffix('\n').unwrap_or(text)),
        _ => screen.line(WARN, text.trim_end()),
    };
}
