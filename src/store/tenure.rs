//! The sole right to run or finish one child.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Result;
use command_fds::{CommandFdExt, FdMapping};

use super::AgentFiles;
use crate::os::fifo::Fifo;
use crate::os::{files, process};

/// A lock that proves its holder alive, and a beacon that wakes waiters when the holder goes.
pub struct Tenure {
    lock: File,
    beacon: Arc<Mutex<Fifo>>,
}

/// A way to wake the waiters from any thread. It does not keep the tenure from being let go.
#[derive(Clone)]
pub struct Beacon {
    held: Weak<Mutex<Fifo>>,
    path: PathBuf,
}

const LOCK_FD: i32 = 3;
const BEACON_FD: i32 = 4;

impl Tenure {
    pub fn try_take(agent: &AgentFiles) -> Result<Option<Self>> {
        let Some(lock) = files::try_lock(&agent.lock())? else { return Ok(None) };
        Ok(Some(Self { lock, beacon: Arc::new(Fifo::hold(&agent.beacon())?.into()) }))
    }

    /// Passes the tenure to a new process with no moment in which it is free.
    pub fn hand_to(&self, command: &mut Command) -> Result<()> {
        let beacon = self.beacon.lock().unwrap_or_else(PoisonError::into_inner);
        command.fd_mappings(vec![
            FdMapping { parent_fd: self.lock.try_clone()?.into(), child_fd: LOCK_FD },
            FdMapping { parent_fd: beacon.0.try_clone()?.into(), child_fd: BEACON_FD },
        ])?;
        Ok(())
    }

    pub fn inherit() -> Result<Self> {
        let lock = process::inherited(LOCK_FD)?.into();
        Ok(Self { lock, beacon: Arc::new(Fifo(process::inherited(BEACON_FD)?.into()).into()) })
    }

    pub fn beacon(&self, agent: &AgentFiles) -> Beacon {
        Beacon { held: Arc::downgrade(&self.beacon), path: agent.beacon() }
    }
}

impl Beacon {
    /// Wakes the waiters without letting go.
    pub fn flash(&self) -> Result<()> {
        let Some(held) = self.held.upgrade() else { return Ok(()) };
        let mut held = held.lock().unwrap_or_else(PoisonError::into_inner);
        // A waiter that is slow to look would miss a beacon that is lit again, so it gets a new one.
        let fresh = self.path.with_extension("next");
        let beacon = Fifo::hold(&fresh)?;
        std::fs::rename(fresh, &self.path)?;
        *held = beacon;
        Ok(())
    }
}
