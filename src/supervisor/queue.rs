//! First come, first served, across every server.

use anyhow::{Result, bail};

use super::vigil::Vigil;
use super::watch;
use crate::os::fifo;
use crate::request::replies::Status;
use crate::store::{AgentId, Store};

/// Returns once fewer than `places` unfinished children are ahead of this one.
pub fn await_place(store: &Store, id: &AgentId, places: usize, vigil: &Vigil) -> Result<()> {
    loop {
        vigil.bell.drain();
        if let Some(failure) = vigil.reason_to_stop() {
            bail!(failure);
        }
        let ahead: Vec<_> = store.active()?.into_iter().take_while(|other| other != id).collect();
        let Some(previous) = ahead.last().filter(|_| ahead.len() >= places) else {
            store.update(id, |record| record.status = Status::Running)?;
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
        if let Some(beacons) = beacons.into_iter().collect::<Option<Vec<_>>>() {
            fifo::wait_for_any(beacons.iter().chain([&vigil.bell]), vigil.interval())?;
        }
    }
}
