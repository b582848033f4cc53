//! Stopping children, with their work kept.

use anyhow::Result;

use super::wait::cards;
use super::{Agents, Call};
use crate::os::fifo::Fifo;
use crate::request::arguments::{CancelArgs, Until};
use crate::request::replies::Cards;

impl Agents {
    pub fn cancel(&self, args: &CancelArgs, call: &Call) -> Result<Cards> {
        let store = self.store()?;
        let ids: Vec<_> = self.find_all("ids", &args.ids)?.into_iter().map(|it| it.id).collect();
        // All are marked at once, so that no queued one takes the place of a stopped one.
        store.update_all(&ids, |records| {
            records
                .iter_mut()
                .for_each(|record| record.cancel_requested = !record.status.has_ended());
        })?;
        ids.iter().for_each(|id| Fifo::ring(&store.home.agent(id).bell()));
        let (records, _) = self.wait_for(&ids, Until::All, call.caller.patience(), call)?;
        Ok(Cards { agents: cards(&records), next_cursor: None })
    }
}
