//! A sandboxed program, seen from outside its warden.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::time::{Instant, SystemTime};

use anyhow::{Result, anyhow};
use command_fds::{CommandFdExt, FdMapping};
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};

use super::trace::Trace;
use super::warden::{LIFELINE_FD, Order};
use crate::os::fifo::{self, Fifo};
use crate::os::process;
use crate::workspace::Workspace;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    /// As a shell reports it: 128 plus the signal, if one ended the program.
    pub code: i32,
    /// What it was not allowed to connect to.
    pub refused: Vec<String>,
    pub first_refused_at: Option<SystemTime>,
    /// Empty unless the sandbox was traced.
    pub trace: Trace,
}

pub enum Signal {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    Bell,
    Deadline,
    /// The program and everything that it started are gone, and all output has been read.
    Exited(Exit),
}

pub struct Process {
    warden: Child,
    lifeline: UnixStream,
    workspace: Workspace,
    stdin: Option<std::fs::File>,
    unsent: VecDeque<u8>,
    closing: bool,
    /// Standard output and error, until each ends.
    outputs: [Option<std::fs::File>; 2],
    exit: Option<Exit>,
}

impl Process {
    pub(super) fn start(order: &Order) -> Result<Self> {
        let (mut lifeline, theirs) = UnixStream::pair()?;
        let mut warden = {
            let mut command = process::own_command("warden")?;
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
            command
                .fd_mappings(vec![FdMapping { parent_fd: theirs.into(), child_fd: LIFELINE_FD }])?;
            command.spawn()?
        };
        lifeline.write_all((serde_json::to_string(order)? + "\n").as_bytes())?;
        let unblocked = |pipe: Option<OwnedFd>| {
            pipe.map(|it| rustix::io::ioctl_fionbio(&it, true).map(|()| it.into())).transpose()
        };
        Ok(Self {
            stdin: unblocked(warden.stdin.take().map(Into::into))?,
            outputs: [
                unblocked(warden.stdout.take().map(Into::into))?,
                unblocked(warden.stderr.take().map(Into::into))?,
            ],
            warden,
            lifeline,
            workspace: order.policy.workspace(),
            unsent: VecDeque::new(),
            closing: false,
            exit: None,
        })
    }

    pub fn send(&mut self, bytes: &[u8]) {
        self.unsent.extend(bytes);
    }

    /// Ends the program's input once what was sent has gone.
    pub fn close_input(&mut self) {
        self.closing = true;
    }

    /// Asks every process inside to end, and kills those that have not a second later.
    pub fn stop(&mut self) {
        let _ = self.lifeline.shutdown(Shutdown::Write);
    }

    pub fn next(&mut self, deadline: Option<Instant>, bell: Option<&Fifo>) -> Result<Signal> {
        loop {
            self.feed();
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if let Some(exit) = self.exit.clone() {
                return Ok(self.read([true; 2]).unwrap_or(Signal::Exited(exit)));
            }
            if left.is_some_and(|left| left.is_zero()) {
                return Ok(Signal::Deadline);
            }
            let [stdout, stderr] = self.outputs.each_ref().map(|it| it.as_ref().map(AsFd::as_fd));
            let sources = [Some(self.lifeline.as_fd()), bell.map(AsFd::as_fd), stdout, stderr];
            let sink = self.stdin.as_ref().filter(|_| !self.unsent.is_empty());
            let mut set: Vec<_> =
                (sources.iter().flatten().map(|fd| PollFd::new(fd, PollFlags::IN)))
                    .chain(sink.map(|pipe| PollFd::new(pipe, PollFlags::OUT)))
                    .collect();
            fifo::poll(&mut set, left.unwrap_or(std::time::Duration::MAX))?;
            let mut events = set.iter().map(|it| !it.revents().is_empty());
            let [ended, rung, stdout, stderr] =
                sources.map(|it| it.is_some() && events.next() == Some(true));
            if ended {
                self.exit = Some(self.report()?);
            } else if rung && bell.is_some_and(Fifo::drain) {
                return Ok(Signal::Bell);
            } else if let Some(output) = self.read([stdout, stderr]) {
                return Ok(output);
            }
        }
    }

    fn feed(&mut self) {
        while let (Some(stdin), false) = (&mut self.stdin, self.unsent.is_empty()) {
            match stdin.write(self.unsent.as_slices().0) {
                Ok(count) => drop(self.unsent.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => self.stdin = None,
            }
        }
        if self.closing {
            self.stdin = None;
        }
    }

    fn read(&mut self, ready: [bool; 2]) -> Option<Signal> {
        let streams = self.outputs.iter_mut().zip([Signal::Stdout, Signal::Stderr]).zip(ready);
        for ((pipe, signal), _) in streams.filter(|(_, ready)| *ready) {
            let mut chunk = vec![0; 64 * 1024];
            match pipe.as_mut().map(|pipe| pipe.read(&mut chunk)) {
                Some(Ok(0)) => *pipe = None,
                Some(Ok(count)) => {
                    chunk.truncate(count);
                    return Some(signal(chunk));
                }
                _ => {}
            }
        }
        None
    }

    fn report(&mut self) -> Result<Exit> {
        let mut report = Vec::new();
        let _ = self.lifeline.read_to_end(&mut report);
        let status = self.warden.wait()?;
        match serde_json::from_slice::<Result<Exit, String>>(&report) {
            Ok(report) => report.map_err(|cause| anyhow!("the sandbox failed: {cause}")),
            Err(_) => {
                process::kill_adopted();
                self.workspace.vacate()?;
                Err(anyhow!("the sandbox's warden died ({status})"))
            }
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.stop();
        let _ = self.warden.wait();
    }
}
