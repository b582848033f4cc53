//! When a backend's login or rate limit fails one child, those queued behind it wait instead of
//! failing one after another.

use std::time::Duration;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::run::Run;
use crate::os::{self, fifo, files};
use crate::request::replies::{Reason, Status};
use crate::store::Failure;

/// The pause doubles with each try that fails too, up to the longest.
const FIRST_PAUSE: u64 = 30;
const LONGEST_PAUSE: u64 = 15 * 60;

#[derive(Serialize, Deserialize)]
struct Outage {
    since_millis: u128,
    /// The length of the pause in seconds, and its end in Unix seconds.
    pause: u64,
    until: u64,
    failure: Failure,
}

pub fn millis() -> u128 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis()
}

impl Run<'_> {
    fn outage_file(&self) -> std::path::PathBuf {
        self.store.home.state.join("outages").join(self.plan.backend_name())
    }

    /// Tells the other children of this backend. Returns whether the failure is an outage.
    pub(super) fn report_outage(&self, failure: &Failure) -> Result<bool> {
        let is_outage = matches!(failure.reason, Reason::Auth | Reason::RateLimited);
        if is_outage {
            let now = os::now();
            let pause = match self.last_outage() {
                Some(last) if now < last.until => last.pause,
                Some(last) if now < last.until + LONGEST_PAUSE => LONGEST_PAUSE.min(2 * last.pause),
                _ => FIRST_PAUSE,
            };
            let (since_millis, failure) = (millis(), failure.clone());
            files::save(
                &self.outage_file(),
                &Outage { since_millis, pause, until: now + pause, failure },
            )?;
        }
        Ok(is_outage)
    }

    /// A request has succeeded.
    pub(super) fn end_outage(&self) {
        let _ = std::fs::remove_file(self.outage_file());
    }

    /// A file that a power loss has damaged must not stop every later child.
    fn last_outage(&self) -> Option<Outage> {
        files::load(&self.outage_file()).ok().flatten()
    }

    /// An outage that began after this child joined the queue.
    fn outage(&self) -> Option<Outage> {
        self.last_outage().filter(|it| it.since_millis >= self.queued_at_millis)
    }

    fn pause(&self) -> Option<Outage> {
        self.outage().filter(|it| os::now() < it.until)
    }

    /// Waits until an outage is over, or it is time to try anyway. Returns true in the second case.
    /// Meanwhile its place goes to others, such as the children of a backend that works.
    pub(super) fn sit_out_outage(&mut self) -> Result<bool> {
        while let Some(outage) = self.pause() {
            let note = format!("paused, since another child failed: {}", outage.failure.detail);
            self.vacate_site()?;
            self.store.update(self.id, |record| {
                (record.status, record.paused) = (Status::Queued, Some(note))
            })?;
            self.vigil.beacon.flash()?;
            while self.pause().is_some() {
                fifo::wait_for_any([&self.vigil.bell], Duration::from_secs(1))?;
                self.vigil.bell.drain();
                if let Some(failure) = self.vigil.reason_to_stop() {
                    bail!(failure);
                }
            }
            self.store.update(self.id, |record| record.paused = None)?;
            self.await_place()?;
        }
        Ok(self.outage().is_some())
    }
}
