//! Attempts in turn, each from the snapshot, with the evidence of the last failure.

use anyhow::Result;

use super::crew::Crew;
use super::outcome::{Outcome, Standing, is_verified};
use super::{Cast, Order};
use crate::store::Record;

pub fn play(crew: &mut Crew, attempts: usize) -> Result<Outcome> {
    let mut tried: Vec<Record> = Vec::new();
    for number in 1..=attempts {
        let mut order = Order::new(Cast::Worker, format!("attempt-{number}"));
        if let Some(last) = tried.last() {
            order.agents.push(last.id.clone());
            let why = last.failure.as_ref().map(|it| &it.detail).or(last.cause.as_ref());
            let note = format!(
                "The last attempt, by agent {}, was not verified: {}\nNone of its changes are in your files.",
                last.id,
                why.map_or("", String::as_str)
            );
            order = order.note("last-attempt", note);
        }
        let Some(child) = crew.one(order)? else { break };
        if is_verified(&child) {
            return Ok(Outcome::of(&child, "the first to be verified"));
        }
        tried.push(child);
    }
    let why = format!("the best of {}, none of them verified", tried.len());
    let best = Standing::leaders(crew.store, tried)?.pop();
    Ok(best.map(|it| Outcome::of(&it, &why)).unwrap_or_default())
}
