//! A child at a glance.

use crate::request::replies::{Card, Status};
use crate::store::{MessageKind, Record, Wait};
use crate::text;

/// With room for a spawn's `overlaps`.
const CARD_BYTES: usize = 1900;

pub fn card(record: &Record) -> Card {
    let queued =
        record.inbox.iter().filter(|message| message.kind == MessageKind::FollowUp).count();
    let waiting = match (record.status, queued) {
        (Status::Queued, _) => {
            Some(record.paused.as_deref().unwrap_or("waiting for one of the `max_running` places"))
        }
        (_, 0) => None,
        (status, _) if status.has_ended() => {
            Some("its queued messages are delivered if it is resumed")
        }
        _ => Some("the message is queued until the child can take it"),
    };
    let failure = record.failure.as_ref().map(|failure| failure.detail.clone());
    let remark = record.workflow.as_ref().and_then(|it| it.remark.clone());
    let detail = failure.or(blockage(record)).or(waiting.map(Into::into)).or(remark);
    let mut card = Card {
        id: record.id.to_string(),
        name: record.name.as_ref().map(|name| text::clip_escaped(name, 300)),
        fork: record.fork,
        backend: record.backend_name.clone(),
        pattern: record.workflow.as_ref().map(|it| it.pattern),
        team: record.team.as_ref().map(|it| it.name.clone()),
        status: record.status,
        reason: record.failure.as_ref().map(|failure| failure.reason),
        detail: detail.map(|detail| text::clip_escaped(&detail, 520)),
        verdict: record.verdict,
        cause: record.cause.as_ref().map(|cause| text::clip_escaped(cause, 350)),
        summary: Some(record.summary.trim().to_owned()).filter(|summary| !summary.is_empty()),
        repo: Some(text::clip_escaped(&record.root.to_string_lossy(), 300)),
        changed: record.changed,
        violations: record.violations,
        usage: (record.backend.is_agent() || record.usage.turns > 0).then_some(record.usage),
        queued_messages: (queued > 0).then_some(queued),
        question: record.question().map(Into::into),
        stalled: matches!(record.waiting, Some(Wait::Stalled { .. })).then_some(true),
        overlaps: None,
        collected: record.collected,
        merged: record.is_merged(),
    };
    shrink(&mut card, CARD_BYTES);
    card
}

fn blockage(record: &Record) -> Option<String> {
    Some(match record.waiting.as_ref()? {
        Wait::Answered(_) => return None,
        Wait::Answer(_) => "it has a question; answer it with message_agent".into(),
        Wait::Peers => "waiting for a message from a peer".into(),
        Wait::Stalled { asker: Some(id) } => {
            format!("everyone in its team is waiting, and {id} has a question for you")
        }
        Wait::Stalled { asker: None } => {
            "everyone in its team is waiting for a peer, or for a place; wake one with message_agent".into()
        }
    })
}

/// Shrinks cards until together they take `limit` bytes. Status and verdict always stay.
pub fn fit_cards(cards: &mut [Card], limit: usize) {
    if text::json_size(&cards) > limit {
        let share = limit / cards.len();
        cards.iter_mut().for_each(|card| shrink(card, share));
    }
}

fn shrink(card: &mut Card, limit: usize) {
    let excess = |card: &Card| text::json_size(card).saturating_sub(limit);
    let texts: [fn(&mut Card) -> &mut Option<String>; 7] = [
        |it| &mut it.summary,
        |it| &mut it.repo,
        |it| &mut it.detail,
        |it| &mut it.cause,
        |it| &mut it.team,
        |it| &mut it.name,
        |it| &mut it.question,
    ];
    for (position, field) in texts.into_iter().enumerate() {
        if position == 2 && excess(card) > 0 {
            card.usage = None;
        }
        let over = excess(card);
        if let Some(text) = field(card).take() {
            let room = text::json_size(&text).saturating_sub(over);
            *field(card) = (over == 0 || room >= 24).then(|| text::clip_escaped(&text, room));
        }
    }
}
