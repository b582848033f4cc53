//! The sole right to run or finish one child.

use std::fs::File;
use std::process::Command;

use anyhow::Result;
use command_fds::{CommandFdExt, FdMapping};

use super::AgentFiles;
use crate::os::fifo::Fifo;
use crate::os::{files, process};

/// A lock that proves its holder alive, and a beacon that wakes waiters when the holder goes.
pub struct Tenure {
    lock: File,
    beacon: Fifo,
}

const LOCK_FD: i32 = 3;
const BEACON_FD: i32 = 4;

impl Tenure {
    pub fn try_take(agent: &AgentFiles) -> Result<Option<Self>> {
        let Some(lock) = files::try_lock(&agent.lock())? else { return Ok(None) };
        Ok(Some(Self { lock, beacon: Fifo::hold(&agent.beacon())? }))
    }

    /// Passes the tenure to a new process with no moment in which it is free.
    pub fn hand_to(&self, command: &mut Command) -> Result<()> {
        command.fd_mappings(vec![
            FdMapping { parent_fd: self.lock.try_clone()?.into(), child_fd: LOCK_FD },
            FdMapping { parent_fd: self.beacon.0.try_clone()?.into(), child_fd: BEACON_FD },
        ])?;
        Ok(())
    }

    pub fn inherit() -> Result<Self> {
        let lock = process::inherited(LOCK_FD)?.into();
        Ok(Self { lock, beacon: Fifo(process::inherited(BEACON_FD)?.into()) })
    }

    /// Wakes the waiters without letting go.
    pub fn flash(&mut self, agent: &AgentFiles) -> Result<()> {
        // A waiter that is slow to look would miss a beacon that is lit again, so it gets a new one.
        let fresh = agent.beacon().with_extension("next");
        let beacon = Fifo::hold(&fresh)?;
        std::fs::rename(fresh, agent.beacon())?;
        self.beacon = beacon;
        Ok(())
    }
}
