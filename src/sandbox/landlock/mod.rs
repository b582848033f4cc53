//! Confinement with nothing to install: Landlock for files and signals, and seccomp for what
//! Landlock does not see.

mod attributes;
mod datagrams;
mod filter;
mod sockets;
mod terminals;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};

use self::datagrams::Datagrams;
use self::sockets::Switchboard;
use super::Mechanism;
use super::policy::Policy;
use super::proxy::Gate;
use super::seccomp::{self, Listener, tracer};
use super::trace::{Operation, Recorder};
use crate::os::files;

const NEWEST: ABI = ABI::V10;

/// Before version 3, any file could be truncated.
pub fn probe() -> Result<Mechanism, String> {
    let required = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
    match required.handle_access(AccessFs::from_all(ABI::V3)).and_then(Ruleset::create) {
        Ok(_) => Ok(Mechanism::Landlock),
        Err(_) => Err("this kernel lacks Landlock 3".into()),
    }
}

pub fn start(
    policy: &Policy,
    mut command: Command,
    proxy_port: u16,
    gate: Arc<Gate>,
    recorder: Arc<Recorder>,
) -> Result<Child> {
    // This process holds the user's environment, and for a moment has a thread in the sandbox.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let (grants, is_traced, writable) = (grants(policy), policy.is_traced, policy.writable());
    let switchboard = Arc::new(Switchboard::new(proxy_port, gate, writable.clone()));
    // Starting the program may already wait for the warden, which must be listening by then.
    let (sender, receiver) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let recorder = is_traced.then_some(&*recorder);
        receiver.recv().map(|it| serve(&Listener::new(it), &switchboard, &writable, recorder))
    });
    // Both mechanisms bind only the thread that asks, and what it starts.
    let confined = std::thread::spawn(move || {
        restrict(grants)?;
        let listener = seccomp::install(filter::program(is_traced));
        sender.send(listener.context("cannot install the seccomp filter")?)?;
        Ok(command.spawn()?)
    });
    confined.join().map_err(|_| anyhow!("confining panicked"))?
}

/// Answers the calls that the filter holds, until no process is left.
fn serve(
    listener: &Listener,
    switchboard: &Arc<Switchboard>,
    writable: &[PathBuf],
    recorder: Option<&Recorder>,
) {
    let mut datagrams = Datagrams::default();
    let note = |operation| recorder.map(|it| it.note_operation(operation));
    while let Some(call) = listener.next() {
        if let Some(recorder) = recorder {
            tracer::observe(&call, recorder);
        }
        let arguments = call.arguments();
        match call.number() {
            libc::SYS_listen => switchboard.listen(call),
            libc::SYS_bind if datagrams.holds(&call) => datagrams.bind(&call),
            libc::SYS_bind => call.let_through(),
            libc::SYS_connect if datagrams.holds(&call) => call.finish(datagrams.connect(&call)),
            libc::SYS_connect => switchboard.connect(call),
            libc::SYS_sendto if datagrams.holds(&call) => {
                call.answer(datagrams.send(&call).map(|sent| sent as i64))
            }
            // No socket of the child's can send to an address by itself.
            libc::SYS_sendto => call.let_through(),
            libc::SYS_socket if datagrams.create(&call) => drop(note(Operation::Datagram)),
            libc::SYS_socket | libc::SYS_socketpair => {
                note(Operation::Socket);
                call.finish(Err(rustix::io::Errno::ACCESS.into()));
            }
            libc::SYS_ioctl => terminals::open_peer(&call),
            libc::SYS_openat => terminals::open_by_name(&call, arguments[1], arguments[2]),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_open => terminals::open_by_name(&call, arguments[0], arguments[1]),
            number if tracer::CALLS.contains(&number) => call.let_through(),
            _ => call.finish(attributes::change(&call, writable)),
        }
    }
}

fn grants(policy: &Policy) -> Vec<(PathBuf, BitFlags<AccessFs>)> {
    use AccessFs::*;
    let read = AccessFs::from_read(NEWEST);
    let mut readable = vec![PathBuf::from("/proc")];
    let holes: Vec<_> = policy.holes().collect();
    for path in policy.readable.iter().chain(&policy.caches) {
        carve(path, &holes, &mut readable);
    }
    let mut grants: Vec<_> = readable.into_iter().map(|path| (path, read)).collect();
    grants.extend(policy.writable().into_iter().map(|path| (path, AccessFs::from_all(NEWEST))));
    // The warden has left its session, so `tty` can only be a terminal that the child made.
    let devices = ["null", "zero", "full", "random", "urandom", "ptmx", "tty"];
    grants
        .extend(devices.map(|name| {
            (Path::new("/dev").join(name), ReadFile | WriteFile | Truncate | IoctlDev)
        }));
    let listable = policy.listable.iter().cloned().chain(["/etc".into()]);
    grants.extend(listable.map(|path| (path, ReadDir.into())));
    // POSIX semaphores live here. The directory cannot be listed.
    grants.push(("/dev/shm".into(), ReadFile | WriteFile | MakeReg | RemoveFile | Truncate));
    grants
}

/// Landlock can only allow, so a directory with a hole in it is granted entry by entry.
fn carve(path: &Path, holes: &[&PathBuf], granted: &mut Vec<PathBuf>) {
    if !holes.iter().any(|hole| hole.starts_with(path)) {
        granted.push(path.to_owned());
    } else if !holes.iter().any(|hole| *hole == path) {
        let entries = files::children(path).filter(|entry| !entry.is_symlink());
        entries.for_each(|entry| carve(&entry, holes, granted));
    }
}

fn restrict(grants: Vec<(PathBuf, BitFlags<AccessFs>)>) -> Result<()> {
    // No port is granted: the warden makes every allowed connection on the child's behalf.
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(NEWEST))?
        .handle_access(AccessNet::ConnectTcp)?
        .scope(Scope::from_all(NEWEST))?
        .create()?;
    for (path, access) in grants {
        if let Ok(opened) = PathFd::new(&path) {
            ruleset = ruleset.add_rule(PathBeneath::new(opened, access))?;
        }
    }
    ruleset.restrict_self()?;
    // With `no_new_privs`, which Landlock has set, not even root gets these back by `exec`.
    let none = CapabilitySet::empty();
    let sets = CapabilitySets { effective: none, permitted: none, inheritable: none };
    Ok(rustix::thread::set_capabilities(None, sets)?)
}
