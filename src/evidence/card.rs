//! A child at a glance.

use crate::request::replies::{Card, Status};
use crate::store::{MessageKind, Record};
use crate::text;

const CARD_BYTES: usize = 2000;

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
    let detail = record.failure.as_ref().map(|failure| failure.detail.as_str()).or(waiting);
    let mut card = Card {
        id: record.id.to_string(),
        name: record.name.as_ref().map(|name| text::clip_escaped(name, 300)),
        fork: record.fork,
        backend: record.backend_name.clone(),
        status: record.status,
        reason: record.failure.as_ref().map(|failure| failure.reason),
        detail: detail.map(|detail| text::clip_escaped(detail, 520)),
        verdict: record.verdict,
        cause: record.cause.as_ref().map(|cause| text::clip_escaped(cause, 350)),
        summary: Some(record.summary.trim().to_owned()).filter(|summary| !summary.is_empty()),
        repo: Some(text::clip_escaped(&record.root.to_string_lossy(), 300)),
        changed: record.changed,
        violations: record.violations,
        usage: record.backend.is_agent().then_some(record.usage),
        queued_messages: (queued > 0).then_some(queued),
        collected: record.collected,
        merged: record.is_merged(),
    };
    shrink(&mut card, CARD_BYTES);
    card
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
    let texts: [fn(&mut Card) -> &mut Option<String>; 5] = [
        |it| &mut it.summary,
        |it| &mut it.repo,
        |it| &mut it.detail,
        |it| &mut it.cause,
        |it| &mut it.name,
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
