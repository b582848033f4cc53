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
            files::save(
                &self.outage_file(),
                &Outage { since_millis: millis(), failure: failure.clone() },
            )?;
        }
        Ok(is_outage)
    }

    /// A request has succeeded.
    pub(super) fn end_outage(&self) {
        let _ = std::fs::remove_file(self.outage_file());
    }

    /// Waits while an outage lasts that began after this child joined the queue, or until it is time
    /// to try anyway. Returns whether there was one.
    pub(super) fn sit_out_outage(&mut self, tries: u32) -> Result<bool> {
        let current = || {
            Ok::<_, anyhow::Error>(
                files::load::<Outage>(&self.outage_file())?
                    .filter(|it| it.since_millis >= self.queued_at_millis),
            )
        };
        let Some(outage) = current()? else { return Ok(false) };
        let note = format!("paused, since another child failed: {}", outage.failure.detail);
        self.store.update(self.id, |record| {
            (record.status, record.paused) = (Status::Queued, Some(note))
        })?;
        let until = os::now() + FIRST_PAUSE.saturating_mul(1 << tries.min(10)).min(LONGEST_PAUSE);
        let mut stop = None;
        while stop.is_none() && os::now() < until && current()?.is_some() {
            fifo::wait_for_any([&self.vigil.bell], Duration::from_secs(1))?;
            self.vigil.bell.drain();
            stop = self.vigil.reason_to_stop();
        }
        self.store
            .update(self.id, |record| (record.status, record.paused) = (Status::Running, None))?;
        match stop {
            Some(failure) => bail!(failure),
            None => Ok(true),
        }
    }
}
