//! Confinement with nothing to install: Landlock for files and signals, and seccomp for what
//! Landlock does not see.

mod attributes;
mod filter;
mod notification;
mod sockets;

use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, PathFd,
    Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::thread::{CapabilitySet, CapabilitySets};

use self::notification::Listener;
use self::sockets::Switchboard;
use super::Mechanism;
use super::policy::Policy;
use super::proxy::Gate;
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
) -> Result<Child> {
    // This process holds the user's environment, and for a moment has a thread in the sandbox.
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    let grants = grants(policy);
    // Both mechanisms bind only the thread that asks, and what it starts.
    let confined = std::thread::spawn(move || {
        restrict(grants)?;
        let listener = filter::install().context("cannot install the seccomp filter")?;
        anyhow::Ok((command.spawn()?, listener))
    });
    let (child, listener) = confined.join().map_err(|_| anyhow!("confining panicked"))??;
    let (listener, writable) = (Listener::new(listener), policy.writable());
    let switchboard = Arc::new(Switchboard::new(proxy_port, gate, writable.to_vec()));
    std::thread::spawn(move || {
        while let Some(call) = listener.next() {
            match call.number() {
                libc::SYS_listen => switchboard.listen(call),
                libc::SYS_connect => switchboard.connect(call),
                _ => call.finish(attributes::change(&call, &writable)),
            }
        }
    });
    Ok(child)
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
    let devices = ["null", "zero", "full", "random", "urandom"];
    grants
        .extend(devices.map(|name| {
            (Path::new("/dev").join(name), ReadFile | WriteFile | Truncate | IoctlDev)
        }));
    grants.push(("/etc".into(), ReadDir.into()));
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
