//! First come, first served, across every server.

use anyhow::{Result, bail};

use super::run::Run;
use super::watch;
use crate::os::fifo;
use crate::request::replies::Status;
use crate::store::AgentId;

impl Run<'_> {
    /// Returns once fewer than `max_running` children are ahead of this one.
    pub(super) fn await_place(&mut self) -> Result<()> {
        let (store, vigil) = (self.store, self.vigil);
        loop {
            vigil.bell.drain();
            if let Some(failure) = vigil.reason_to_stop() {
                bail!(failure);
            }
            let ahead = self.ahead()?;
            let Some(previous) = ahead.last().filter(|_| ahead.len() >= self.plan.max_running)
            else {
                store.update(self.id, |record| record.status = Status::Running)?;
                return vigil.beacon.flash();
            };
            // Behind another that waits, only its start matters. So one end wakes one waiter.
            let (record, beacon) = watch(store, previous)?;
            let mut beacons = vec![beacon];
            if record.status != Status::Queued {
                for other in &ahead[..ahead.len() - 1] {
                    beacons.push(watch(store, other)?.1);
                }
            }
            // One that left the queue before it was watched will wake nobody.
            if let Some(beacons) = beacons.into_iter().collect::<Option<Vec<_>>>()
                && self.ahead()? == ahead
            {
                fifo::wait_for_any(beacons.iter().chain([&vigil.bell]), vigil.interval())?;
            }
        }
    }

    fn ahead(&self) -> Result<Vec<AgentId>> {
        Ok(self.store.active()?.into_iter().take_while(|other| other != self.id).collect())
    }
}
