//! Sleeping until children end, or need their parent.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::{Agents, Call, company};
use crate::os::fifo;
use crate::request::arguments::{AwaitArgs, Until};
use crate::request::replies::{Awaited, Card, REPLY_BYTES};
use crate::store::{AgentId, Record};
use crate::{evidence, supervisor};

pub(super) const HEARTBEAT: Duration = Duration::from_secs(5);

impl Agents {
    pub fn wait(&self, args: &AwaitArgs, call: &Call) -> Result<Awaited> {
        let ids: Vec<_> = self.find_all("ids", &args.ids)?.into_iter().map(|it| it.id).collect();
        let asked = args.timeout.map(|it| Duration::try_from_secs_f64(it).unwrap_or(Duration::MAX));
        let limit = asked.unwrap_or_else(|| call.caller.patience());
        let (records, timed_out) =
            self.wait_for(&ids, args.until.unwrap_or(Until::All), limit, call)?;
        Ok(Awaited { timed_out, agents: cards(&records) })
    }

    /// The card of a child that was just started, after waiting `seconds` for its end.
    pub(super) fn card_after(
        &self,
        id: AgentId,
        seconds: Option<f64>,
        call: &Call,
    ) -> Result<Card> {
        let limit = Duration::try_from_secs_f64(seconds.unwrap_or(0.0)).unwrap_or(Duration::MAX);
        let (records, _) = self.wait_for(&[id], Until::All, limit, call)?;
        Ok(evidence::card(&records[0]))
    }

    /// The children as they are when the wait is over, and whether it timed out.
    pub(super) fn wait_for(
        &self,
        ids: &[AgentId],
        until: Until,
        limit: Duration,
        call: &Call,
    ) -> Result<(Vec<Record>, bool)> {
        let (store, patron, started) = (self.store()?, self.patron()?, Instant::now());
        let mut beat = started;
        loop {
            let (mut records, mut beacons) = (Vec::new(), Vec::new());
            for id in ids {
                let (mut record, beacon) = supervisor::watch(store, id)?;
                if beacon.is_some() && !patron.is_patron_of(&record) {
                    store.update(id, |record| patron.adopt(&store.home, record))?;
                }
                beacons.extend(company::situate(store, &mut record)?);
                records.push(record);
                beacons.extend(beacon);
            }
            let ended = records.iter().filter(|it| it.status.has_ended()).count();
            let is_over = ended == ids.len()
                || until == Until::Any && ended > 0
                || records.iter().any(Record::needs_parent);
            let left = limit.saturating_sub(started.elapsed());
            if is_over || left.is_zero() {
                return Ok((records, !is_over));
            }
            if beat <= Instant::now() {
                beat = Instant::now() + HEARTBEAT;
                if !(call.heartbeat)(&format!("{ended} of {} ended", ids.len())) {
                    return Ok((records, true));
                }
            }
            fifo::wait_for_any(&beacons, left.min(beat.saturating_duration_since(Instant::now())))?;
        }
    }
}

pub(super) fn cards(records: &[Record]) -> Vec<Card> {
    let mut cards: Vec<_> = records.iter().map(evidence::card).collect();
    evidence::fit_cards(&mut cards, REPLY_BYTES - 500);
    cards
}
