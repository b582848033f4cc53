//! Whether anyone still wants a child.

use std::cell::Cell;
use std::fs::File;
use std::time::Duration;

use anyhow::Result;

use crate::os::fifo::Fifo;
use crate::os::{self, files};
use crate::request::replies::Reason;
use crate::store::{AgentId, Beacon, Failure, Home, Record, Store, Tenure};

/// A server's proof of life. A child with no living patron is stopped after a while.
pub struct Patron {
    name: String,
    _lock: Option<File>,
}

/// Marks a person at the command line, whose children are bounded by their limits alone.
const PERSON: &str = "person-";

impl Patron {
    pub fn register(home: &Home) -> Result<Self> {
        let name = os::random_hex::<8>()?;
        Ok(Self { _lock: Some(files::lock(&home.servers().join(&name))?), name })
    }

    pub fn person() -> Result<Self> {
        Ok(Self { name: format!("{PERSON}{}", os::random_hex::<8>()?), _lock: None })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_patron_of(&self, record: &Record) -> bool {
        record.patrons.contains(&self.name)
    }

    pub fn adopt(&self, home: &Home, record: &mut Record) {
        record.patrons.retain(|name| *name != self.name && is_alive(home, name));
        record.patrons.push(self.name.clone());
        record.attended_at = os::now();
    }
}

fn is_alive(home: &Home, name: &str) -> bool {
    name.starts_with(PERSON)
        || File::open(home.servers().join(name)).is_ok_and(|lock| lock.try_lock_shared().is_err())
}

pub struct Vigil<'a> {
    store: &'a Store,
    id: &'a AgentId,
    abandon_after: Duration,
    patron_seen_at: Cell<u64>,
    pub bell: Fifo,
    pub beacon: Beacon,
}

impl<'a> Vigil<'a> {
    pub fn begin(
        store: &'a Store,
        id: &'a AgentId,
        abandon_after: Duration,
        tenure: &Tenure,
    ) -> Result<Self> {
        let agent = store.home.agent(id);
        let (bell, beacon) = (Fifo::hold(&agent.bell())?, tenure.beacon(&agent));
        Ok(Self { store, id, abandon_after, patron_seen_at: Cell::new(os::now()), bell, beacon })
    }

    /// How often to look for patrons. Everything else rings the bell.
    pub fn interval(&self) -> Duration {
        (self.abandon_after / 20).max(Duration::from_millis(100))
    }

    pub fn reason_to_stop(&self) -> Option<Failure> {
        let record = self.store.get(self.id).ok()?;
        if record.cancel_requested {
            return Some(Failure::new(Reason::Cancelled, "cancelled; its work so far is kept"));
        }
        if record.patrons.iter().any(|name| is_alive(&self.store.home, name)) {
            self.patron_seen_at.set(os::now());
            return None;
        }
        let alone = os::now().saturating_sub(self.patron_seen_at.get().max(record.attended_at));
        let limit = (self.abandon_after + self.interval()).as_secs();
        let detail = "its host has gone; its work is kept, and message_agent resumes it";
        (alone > limit).then(|| Failure::new(Reason::Abandoned, detail))
    }
}
