//! What a program asked of the system while it was traced, whether or not it got it.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use serde::{Deserialize, Serialize};

/// A test run that names more is searching the disk, or making up names.
const MOST_PATHS: usize = 200_000;
const MOST_CONNECTIONS: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Use {
    /// Opened, run or looked at.
    Read,
    List,
    Write,
    Connect,
}

/// What only a sandbox with its own network can allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Operation {
    /// Making a socket of a kind whose traffic cannot be judged.
    Socket,
    /// Sending a datagram in a way that the warden cannot pass on.
    Datagram,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Trace {
    /// Absolute, and as the program sees them.
    pub paths: BTreeSet<(PathBuf, Use)>,
    pub connections: BTreeSet<SocketAddr>,
    pub operations: BTreeSet<Operation>,
    /// Whether a program was started after the last connection, so that the check went on.
    pub went_on: bool,
}

/// Filled by the warden's threads.
#[derive(Default)]
pub struct Recorder(Mutex<Trace>);

#[cfg_attr(not(target_os = "linux"), expect(dead_code, reason = "only Linux can trace"))]
impl Recorder {
    fn trace(&self) -> MutexGuard<'_, Trace> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn note_path(&self, path: Option<PathBuf>, purpose: Use) {
        let mut trace = self.trace();
        // The report is JSON, which holds only text.
        let path = path.filter(|it| it.to_str().is_some() && trace.paths.len() < MOST_PATHS);
        trace.paths.extend(path.map(|it| (it, purpose)));
    }

    pub fn note_connection(&self, address: SocketAddr) {
        let mut trace = self.trace();
        trace.went_on = false;
        if trace.connections.len() < MOST_CONNECTIONS {
            trace.connections.insert(address);
        }
    }

    pub fn note_program(&self) {
        self.trace().went_on = true;
    }

    pub fn note_operation(&self, operation: Operation) {
        self.trace().operations.insert(operation);
    }

    pub fn finish(&self) -> Trace {
        std::mem::take(&mut self.trace())
    }
}
