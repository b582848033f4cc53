//! Confinement by namespaces, through the `bwrap` program.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result};
use bstr::ByteSlice;
use command_fds::{CommandFdExt, FdMapping};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::policy::Policy;
use super::proxy::{self, Gate};
use super::trace::Recorder;
use super::{HostRule, Launch, Mechanism};
use crate::os::{files, process};

/// All but the one for control groups. In that, `/sys` would not agree with `/proc`, and Java fails
/// as it looks up its memory limit.
const NAMESPACES: &str = "--unshare-user-try --unshare-ipc --unshare-pid --unshare-net \
    --unshare-uts --cap-drop ALL --die-with-parent --new-session";
const DOORWAY_FD: i32 = 3;
const PROGRAM_FD: i32 = 4;

/// Runs bubblewrap once for real, since a container or AppArmor may forbid what it needs.
pub fn probe() -> Result<Mechanism, String> {
    static WORKING: OnceLock<Mechanism> = OnceLock::new();
    if let Some(mechanism) = WORKING.get() {
        return Ok(mechanism.clone());
    }
    let program = which::which("bwrap").map_err(|_| "bubblewrap is not installed")?;
    let attempt = |extra: &str| {
        let arguments = format!("{NAMESPACES} --ro-bind / / --proc /proc --dev /dev {extra}true");
        match Command::new(&program).args(arguments.split(' ')).output() {
            Ok(output) if output.status.success() => Ok(()),
            Ok(output) => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
            Err(error) => Err(error.to_string()),
        }
    };
    let overlays = attempt("--overlay-src /usr/share --tmp-overlay /usr/share ").is_ok();
    if !overlays {
        attempt("").map_err(|cause| format!("bubblewrap does not work here ({cause})"))?;
    }
    Ok(WORKING.get_or_init(|| Mechanism::Bubblewrap { program, overlays }).clone())
}

/// The machine's Unix sockets in directories that the child may read. A read-only mount does not
/// stop `connect`.
fn exposed_sockets(policy: &Policy) -> Vec<PathBuf> {
    let table = std::fs::read("/proc/net/unix").unwrap_or_default();
    let bound = table.lines().filter_map(|row| Some(files::path_of(&row[row.find(" /")? + 1..])));
    let real = bound.collect::<BTreeSet<_>>().into_iter().flat_map(Path::canonicalize);
    real.filter(|it| policy.can_read(it) && !it.starts_with(&policy.workspace)).collect()
}

/// What must be covered up, under each path that leads to it: a directory that was granted
/// through a link is mounted at both places.
fn masked(policy: &Policy) -> BTreeSet<PathBuf> {
    let targets: Vec<_> = policy.holes().cloned().chain(exposed_sockets(policy)).collect();
    let mut masked = BTreeSet::new();
    for granted in policy.readable.iter().chain(&policy.caches) {
        let Ok(real) = granted.canonicalize() else { continue };
        let inside = targets.iter().filter_map(|target| target.strip_prefix(&real).ok());
        masked.extend(inside.map(|rest| granted.join(rest).components().collect::<PathBuf>()));
    }
    masked
}

/// Every mount, ordered so that the more specific path comes later.
fn mounts(policy: &Policy) -> Vec<OsString> {
    let workspace = policy.workspace();
    let mut mounts: Vec<(&Path, Vec<OsString>)> = Vec::new();
    let bind = |option: &str, from: &Path| vec![option.into(), from.into()];
    let masked = masked(policy);
    for path in &masked {
        let mask = if path.is_dir() {
            vec!["--tmpfs".into()]
        } else {
            bind("--ro-bind", "/dev/null".as_ref())
        };
        mounts.push((path, mask));
    }
    let readable = policy.readable.difference(&masked);
    mounts.extend(readable.map(|path| (&**path, bind("--ro-bind-try", path))));
    for path in policy.caches.difference(&masked) {
        let overlay = || [bind("--overlay-src", path), vec!["--tmp-overlay".into()]].concat();
        let overlays = policy.mechanism.has_overlays();
        mounts.push((path, if overlays { overlay() } else { bind("--ro-bind-try", path) }));
    }
    let home = workspace.home();
    let tree = match workspace.lower() {
        Some(lower) => [
            bind("--overlay-src", &lower.tree()),
            bind("--overlay", &workspace.tree()),
            vec![workspace.overlay_scratch().into()],
        ]
        .concat(),
        None => bind("--bind", &workspace.tree()),
    };
    mounts.extend([
        (Path::new("/proc"), vec!["--proc".into()]),
        (Path::new("/dev"), vec!["--dev".into()]),
        (Path::new("/tmp"), bind("--bind", &workspace.tmp())),
        (&*home, bind("--bind", &home)),
        (&*policy.tree_as_seen, tree),
    ]);
    mounts.extend(policy.substitutes.iter().map(|(at, copy)| (&**at, bind("--ro-bind", copy))));
    mounts.extend(policy.shared.iter().map(|path| (&**path, bind("--bind", path))));
    mounts.sort_by_key(|(at, _)| *at);
    mounts.into_iter().flat_map(|(at, how)| how.into_iter().chain([at.into()])).collect()
}

pub(super) fn start(
    bwrap: &Path,
    policy: &Policy,
    launch: &Launch,
    gate: &Arc<Gate>,
    recorder: Arc<Recorder>,
) -> Result<Child> {
    let mut forwarded: Vec<&HostRule> = policy.hosts.iter().filter(|it| it.is_loopback()).collect();
    forwarded.sort_by_key(|rule| rule.address().1);
    forwarded.dedup_by_key(|rule| rule.address().1);
    let (doorway, inside) = UnixStream::pair()?;
    let child = {
        let mut command = Command::new(bwrap);
        command
            .args(NAMESPACES.split(' '))
            .args(mounts(policy))
            .arg("--chdir")
            .arg(&launch.directory);
        command.args([&format!("/proc/self/fd/{PROGRAM_FD}"), "enter"]);
        command.args(forwarded.iter().map(|rule| format!("--forward={rule}")));
        command.args(policy.is_traced.then_some("--trace"));
        command.arg("--").arg(&launch.program).args(&launch.arguments);
        command.env_clear().envs(&launch.environment).process_group(0).fd_mappings(vec![
            FdMapping { parent_fd: inside.into(), child_fd: DOORWAY_FD },
            FdMapping {
                parent_fd: std::fs::File::open("/proc/self/exe")?.into(),
                child_fd: PROGRAM_FD,
            },
        ])?;
        command.spawn()?
    };
    // If bubblewrap dies early, its other half may hold the doorway open for good, so the warden
    // must not wait here. Its exit says what went wrong.
    let (forwarded, gate) = (forwarded.into_iter().cloned().collect::<Vec<_>>(), gate.clone());
    std::thread::spawn(move || {
        for target in forwarded {
            proxy::forward(receive(&doorway)?.into(), target);
        }
        gate.serve(receive(&doorway)?.into());
        receive(&doorway).map(|calls| serve_tracer(calls, &recorder))
    });
    Ok(child)
}

/// The first thing to run inside: opens ports in the empty network namespace, hands them to the
/// warden and becomes the real program.
pub fn enter(forwarded: &[HostRule], is_traced: bool, command: &[OsString]) -> Result<()> {
    let doorway = UnixStream::from(process::inherited(DOORWAY_FD)?);
    drop(process::inherited(PROGRAM_FD)?);
    for (host, port) in forwarded.iter().map(HostRule::address) {
        let ip = host.parse().unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
        let listener = TcpListener::bind((ip, port));
        send(&doorway, &listener.with_context(|| format!("cannot forward port {port}"))?)?;
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    send(&doorway, &listener)?;
    let (program, arguments) = command.split_first().context("no program to run")?;
    let variables = proxy::variables(listener.local_addr()?.port(), crate::os::variable);
    // Inside another sandbox that holds calls there can be no tracer, and the program runs without.
    if let Some(calls) = is_traced.then(install_tracer).flatten() {
        send(&doorway, &calls)?;
    }
    let error = Command::new(program).args(arguments).envs(variables).exec();
    Err(error).with_context(|| format!("cannot run {}", program.display()))
}

#[cfg(target_os = "linux")]
fn install_tracer() -> Option<OwnedFd> {
    super::seccomp::tracer::install().ok()
}

#[cfg(target_os = "linux")]
fn serve_tracer(calls: OwnedFd, recorder: &Recorder) {
    super::seccomp::tracer::serve(&super::seccomp::Listener::new(calls), recorder);
}

#[cfg(not(target_os = "linux"))]
fn install_tracer() -> Option<OwnedFd> {
    None
}

#[cfg(not(target_os = "linux"))]
fn serve_tracer(_: OwnedFd, _: &Recorder) {}

fn send(doorway: &UnixStream, listener: &impl AsFd) -> Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let (mut control, descriptors) = (SendAncillaryBuffer::new(&mut space), [listener.as_fd()]);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    rustix::net::sendmsg(doorway, &[IoSlice::new(b".")], &mut control, SendFlags::empty())?;
    Ok(())
}

fn receive(doorway: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(
        doorway,
        &mut [IoSliceMut::new(&mut [0])],
        &mut control,
        RecvFlags::empty(),
    )
    .ok()?;
    control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    })
}
