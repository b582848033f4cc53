//! System calls that the kernel holds until the warden answers them.
//!
//! The warden carries out an allowed call itself, on its own copy of the arguments. Letting the
//! call go on instead would let another thread change them after they were judged.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};

use crate::os::files;

pub struct Listener(Arc<OwnedFd>);

pub struct Call {
    listener: Arc<OwnedFd>,
    request: libc::seccomp_notif,
}

#[allow(unsafe_code)]
fn control<T>(listener: &OwnedFd, request: libc::Ioctl, data: &mut T) -> io::Result<()> {
    // SAFETY: each caller in this file passes the structure that its request takes.
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(data)) } {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        Self(Arc::new(descriptor))
    }

    /// The next call, or `None` once no process is left.
    pub fn next(&self) -> Option<Call> {
        loop {
            let mut set = [PollFd::new(&self.0, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut set, None)).ok()?;
            if !set[0].revents().contains(PollFlags::IN) {
                return None;
            }
            let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
            let mut request = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
            if control(&self.0, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut request).is_ok() {
                return Some(Call { listener: self.0.clone(), request });
            }
        }
    }
}

impl Call {
    pub fn number(&self) -> libc::c_long {
        self.request.data.nr.into()
    }

    pub fn arguments(&self) -> [u64; 6] {
        self.request.data.args
    }

    /// An entry of the caller's directory in /proc.
    pub fn proc(&self, entry: impl AsRef<Path>) -> PathBuf {
        Path::new("/proc").join(self.request.pid.to_string()).join(entry)
    }

    /// Up to `length` bytes of the caller's memory.
    pub fn read(&self, address: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let count = File::open(self.proc("mem"))?.read_at(&mut bytes, address)?;
        bytes.truncate(count);
        Ok(bytes)
    }

    /// Opens what `path` means to the caller, provided that it lies in one of `roots`.
    pub fn resolve(
        &self,
        from: i32,
        path: &[u8],
        follow: bool,
        roots: &[PathBuf],
    ) -> io::Result<Pinned> {
        let path = files::path_of(path.split(|byte| *byte == 0).next().unwrap_or_default());
        let base =
            if from == libc::AT_FDCWD { self.proc("cwd") } else { self.proc(format!("fd/{from}")) };
        let (location, follow) = match path.strip_prefix("/proc/self") {
            Ok(own) => (self.proc(own), follow),
            Err(_) if path == OsStr::new("") => (base, true),
            Err(_) => (base.join(path), follow),
        };
        let flags = OFlags::PATH
            | OFlags::CLOEXEC
            | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        let pinned = Pinned(rustix::fs::open(location, flags, Mode::empty())?);
        let real = pinned.path().read_link()?;
        // Pipes and anonymous memory belong to no directory.
        let anonymous =
            real.is_relative() || real.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        if anonymous || roots.iter().any(|root| real.starts_with(root)) {
            Ok(pinned)
        } else {
            Err(io::Error::from_raw_os_error(libc::EACCES))
        }
    }

    /// Puts `descriptor` in the place of the caller's descriptor `number`.
    pub fn replace(&self, number: i32, descriptor: &OwnedFd, flags: u32) -> io::Result<()> {
        let mut order = libc::seccomp_notif_addfd {
            id: self.request.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SETFD as u32,
            srcfd: descriptor.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: flags,
        };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut order)
    }

    pub fn finish(&self, outcome: io::Result<()>) {
        self.respond(
            outcome.map_or_else(|error| -error.raw_os_error().unwrap_or(libc::EACCES), |()| 0),
            0,
        );
    }

    /// Only for a call that is harmless whatever its arguments.
    pub fn let_through(&self) {
        self.respond(0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: self.request.id, val: 0, error, flags };
        // This fails only when the caller has died.
        let _ = control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }
}

/// A file held open, so that its name can no longer be pointed elsewhere.
pub struct Pinned(OwnedFd);

impl Pinned {
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
