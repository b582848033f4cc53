//! Pseudo-terminals. A child may make one, but its other end is in `/dev/pts`, among the user's own
//! terminals. So the warden opens that end, for a child that holds the first.

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use crate::os::{files, process};
use crate::sandbox::seccomp::Call;

/// Answers an `open` of a path in `/dev/pts`. Landlock judges any other.
pub fn open_by_name(call: &Call, path: u64, flags: u64) {
    let path = call.path(path).unwrap_or_default();
    match path.strip_prefix("/dev/pts").ok().and_then(|it| it.to_str()?.parse().ok()) {
        Some(number) => hand_over(call, Some(number), flags as i32),
        None => call.let_through(),
    }
}

/// Answers the `ioctl` that asks a terminal's first end for its other one.
pub fn open_peer(call: &Call) {
    let [descriptor, _, flags, ..] = call.arguments();
    hand_over(call, number_in(&call.proc(format!("fdinfo/{}", descriptor as i32))), flags as i32);
}

fn hand_over(call: &Call, number: Option<u32>, flags: i32) {
    let opened = number.ok_or(Errno::NOTTY.into()).and_then(|it| open(it, flags));
    call.hand_over(opened, flags & libc::O_CLOEXEC != 0);
}

fn open(number: u32, flags: i32) -> io::Result<OwnedFd> {
    let require_own = || if is_own(number) { Ok(()) } else { Err(Errno::ACCESS) };
    require_own()?;
    let asked = OFlags::from_bits_retain(flags as u32) & (OFlags::RWMODE | OFlags::NONBLOCK);
    let flags = asked | OFlags::NOCTTY | OFlags::CLOEXEC;
    let terminal = rustix::fs::open(format!("/dev/pts/{number}"), flags, Mode::empty())?;
    // The number could have passed to another terminal until it was opened, and no longer can.
    require_own()?;
    Ok(terminal)
}

/// Whether a process in the sandbox holds the first end of this terminal.
fn is_own(number: u32) -> bool {
    let descriptors = |pid: rustix::process::Pid| {
        files::children(&PathBuf::from(format!("/proc/{}/fdinfo", pid.as_raw_pid())))
    };
    process::descendants()
        .into_iter()
        .flat_map(descriptors)
        .any(|it| number_in(&it) == Some(number))
}

fn number_in(description: &Path) -> Option<u32> {
    let text = std::fs::read_to_string(description).ok()?;
    text.lines().find_map(|line| line.strip_prefix("tty-index:"))?.trim().parse().ok()
}
