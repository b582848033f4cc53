//! The process that stands just outside a sandbox: it starts the program, lets its traffic
//! through, and sees to it that nothing inside outlives the program or whoever asked for it.

use std::io::{BufRead, BufReader, Read};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use serde::{Deserialize, Serialize};

use super::policy::Policy;
use super::proxy::{self, Gate};
use super::trace::Recorder;
use super::{Exit, Launch, Mechanism, bubblewrap, seatbelt};
use crate::os::{fifo, files, process};

/// The socket that brings the order and takes the report. When it closes, everything is ended.
pub(super) const LIFELINE_FD: i32 = 3;

const GRACE: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(super) struct Order {
    pub policy: Policy,
    pub launch: Launch,
}

pub fn main() -> Result<()> {
    let lifeline = UnixStream::from(process::inherited(LIFELINE_FD)?);
    let report = keep(lifeline.try_clone()?).map_err(|error| format!("{error:#}"));
    Ok(std::io::Write::write_all(&mut &lifeline, &serde_json::to_vec(&report)?)?)
}

fn keep(lifeline: UnixStream) -> Result<Exit> {
    rustix::process::setsid()?;
    process::adopt_orphans()?;
    let (mut lifeline, mut line) = (BufReader::new(lifeline), String::new());
    lifeline.read_line(&mut line)?;
    let Order { policy, launch } = serde_json::from_str(&line)?;
    let occupancy = files::lock_file(&policy.workspace().occupancy())?;
    occupancy.lock_shared()?;
    // If the owner died before that lock was taken, its work may be being captured by now.
    let mut set = [PollFd::new(lifeline.get_ref(), PollFlags::IN)];
    fifo::poll(&mut set, Duration::ZERO)?;
    if !set[0].revents().is_empty() {
        return Ok(Exit { code: 128 + Signal::TERM.as_raw(), ..Exit::default() });
    }

    let gate = Gate::new(policy.hosts.clone());
    let program = launch.program.clone();
    let recorder = Arc::new(Recorder::default());
    let started = start(&policy, launch, &gate, recorder.clone());
    let first =
        Pid::from_child(&started.with_context(|| format!("cannot start {}", program.display()))?);
    // Bubblewrap kills everything inside as it dies, which would leave no time to clean up.
    let spared = policy.mechanism.has_mounts().then_some(first);
    std::thread::spawn(move || {
        let _ = lifeline.read(&mut [0]);
        signal_all(first, Signal::TERM, spared);
        std::thread::sleep(GRACE);
        signal_all(first, Signal::KILL, None);
    });

    let status = loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == first => break status,
            _ => {}
        }
    };
    let _ = rustix::process::kill_process_group(first, Signal::KILL);
    process::kill_adopted();
    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
    Ok(Exit {
        code: code.unwrap_or(-1),
        refused: gate.refused(),
        first_refused_at: gate.first_refused_at.get().copied(),
        trace: recorder.finish(),
    })
}

fn signal_all(first: Pid, signal: Signal, spared: Option<Pid>) {
    let found = process::descendants();
    if found.is_empty() {
        // Without /proc, the process group is all that can be named.
        let _ = rustix::process::kill_process_group(first, signal);
    }
    for pid in found.into_iter().filter(|pid| Some(*pid) != spared) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}

fn start(
    policy: &Policy,
    launch: Launch,
    gate: &Arc<Gate>,
    recorder: Arc<Recorder>,
) -> Result<Child> {
    let command = |program: &std::path::Path, before: &[String]| {
        let mut command = Command::new(program);
        command.args(before).args(&launch.arguments).env_clear().envs(&launch.environment);
        command.current_dir(&launch.directory).process_group(0);
        command
    };
    let variables = |port| proxy::variables(port, |name| launch.environment.get(name).cloned());
    let open_proxy = || -> Result<u16> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let port = listener.local_addr()?.port();
        gate.serve(listener);
        Ok(port)
    };
    match &policy.mechanism {
        Mechanism::Bubblewrap { program, .. } => {
            bubblewrap::start(program, policy, &launch, gate, recorder)
        }
        #[cfg(target_os = "linux")]
        Mechanism::Landlock => {
            let (port, mut command) = (open_proxy()?, command(&launch.program, &[]));
            command.envs(variables(port));
            super::landlock::start(policy, command, port, gate.clone(), recorder)
        }
        #[cfg(not(target_os = "linux"))]
        Mechanism::Landlock => anyhow::bail!("Landlock needs Linux"),
        Mechanism::Seatbelt => {
            let port = open_proxy()?;
            let before = [
                "-p".into(),
                seatbelt::profile(policy, port),
                launch.program.display().to_string(),
            ];
            Ok(command(seatbelt::PROGRAM.as_ref(), &before).envs(variables(port)).spawn()?)
        }
        Mechanism::Off => {
            let proxies = std::env::vars_os()
                .filter(|(name, _)| name.to_str().is_some_and(proxy::is_its_variable));
            Ok(command(&launch.program, &[]).envs(proxies).spawn()?)
        }
    }
}
