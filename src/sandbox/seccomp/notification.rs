//! System calls that the kernel holds until the warden answers them.
//!
//! The warden carries out an allowed call itself, on its own copy of the arguments. Letting the
//! call go on instead would let another thread change them after they were judged.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use crate::os::files;

pub struct Listener(Arc<OwnedFd>);

pub struct Call {
    listener: Arc<OwnedFd>,
    request: libc::seccomp_notif,
}

/// Where a socket is to connect or send.
pub enum Address {
    Internet(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
}

#[allow(unsafe_code)]
fn control<T>(listener: &OwnedFd, request: libc::Ioctl, data: &mut T) -> io::Result<i32> {
    // SAFETY: each caller in this file passes the structure that its request takes.
    match unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(data)) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}

impl Listener {
    #[allow(unsafe_code)]
    pub fn new(descriptor: OwnedFd) -> Self {
        // The caller and the warden then take turns on one processor, which makes a held call
        // several times cheaper. Before Linux 6.6 this fails, and calls are only slower.
        const SYNC_WAKE_UP: libc::c_ulong = 1;
        // SAFETY: this request takes its flags by value.
        unsafe {
            libc::ioctl(descriptor.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS, SYNC_WAKE_UP)
        };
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

    /// The path at `address` in the caller's memory.
    pub fn path(&self, address: u64) -> io::Result<PathBuf> {
        Ok(up_to_nul(&self.read(address, libc::PATH_MAX as usize)?))
    }

    /// The socket address at `address` in the caller's memory.
    pub fn address(&self, address: u64, length: u64) -> io::Result<Address> {
        let bytes = self.read(address, (length as u32).min(128) as usize)?;
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let part = |from: usize, to: usize| rest.get(from..to).ok_or(Errno::INVAL);
        let ip = match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_UNIX, [0, name @ ..]) => return Ok(Address::Abstract(name.to_vec())),
            (libc::AF_UNIX, path) => return Ok(Address::Path(up_to_nul(path))),
            (libc::AF_INET, _) => <[u8; 4]>::try_from(part(2, 6)?).map(IpAddr::from),
            (libc::AF_INET6, _) => <[u8; 16]>::try_from(part(6, 22)?).map(IpAddr::from),
            _ => return Err(Errno::ACCESS.into()),
        };
        let port = u16::from_be_bytes([rest[0], rest[1]]);
        Ok(Address::Internet(SocketAddr::new(ip.map_err(|_| Errno::INVAL)?, port)))
    }

    /// The entry in /proc for the directory that a relative path starts `from`.
    fn start(&self, from: i32) -> PathBuf {
        if from == libc::AT_FDCWD { self.proc("cwd") } else { self.proc(format!("fd/{from}")) }
    }

    /// `path` as the caller would spell it from its root.
    pub fn absolute(&self, from: i32, path: &Path) -> Option<PathBuf> {
        if path.is_absolute() {
            Some(path.to_owned())
        } else {
            Some(self.start(from).read_link().ok()?.join(path))
        }
    }

    /// The inode of the socket that is the call's first argument.
    pub fn socket_inode(&self) -> Option<u64> {
        let link = self.proc(format!("fd/{}", self.arguments()[0] as i32)).read_link().ok()?;
        link.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    }

    /// A number in one of the caller's files in /proc.
    pub fn field(&self, file: &str, name: &str, radix: u32) -> Result<i32, Errno> {
        let text = std::fs::read(self.proc(file)).map_err(|_| Errno::BADF)?;
        let text = String::from_utf8_lossy(&text);
        let value = text.lines().find_map(|line| line.strip_prefix(name));
        value.and_then(|value| i32::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::BADF)
    }

    /// A copy of one of the caller's descriptors.
    pub fn borrow(&self, number: i32) -> Result<OwnedFd, Errno> {
        let process = Pid::from_raw(self.field("status", "Tgid:", 10)?).ok_or(Errno::SRCH)?;
        let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
        rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
    }

    /// Opens what `path` means to the caller, provided that it lies in one of `roots`.
    pub fn resolve(
        &self,
        from: i32,
        path: &Path,
        follow: bool,
        roots: &[PathBuf],
    ) -> io::Result<Pinned> {
        let base = self.start(from);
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
        self.add(Some(number), descriptor, flags).map(drop)
    }

    /// Answers a call that makes a descriptor.
    pub fn hand_over(&self, descriptor: io::Result<OwnedFd>, closes_on_exec: bool) {
        let flags = if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
        self.answer(descriptor.and_then(|it| self.add(None, &it, flags)).map(i64::from));
    }

    fn add(&self, number: Option<i32>, descriptor: &OwnedFd, flags: u32) -> io::Result<i32> {
        let mut order = libc::seccomp_notif_addfd {
            id: self.request.id,
            flags: number.map_or(0, |_| libc::SECCOMP_ADDFD_FLAG_SETFD as u32),
            srcfd: descriptor.as_raw_fd() as u32,
            newfd: number.unwrap_or(0) as u32,
            newfd_flags: flags,
        };
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut order)
    }

    pub fn finish(&self, outcome: io::Result<()>) {
        self.answer(outcome.map(|()| 0));
    }

    pub fn answer(&self, outcome: io::Result<i64>) {
        match outcome {
            Ok(value) => self.respond(value, 0, 0),
            Err(error) => self.respond(0, -error.raw_os_error().unwrap_or(libc::EACCES), 0),
        }
    }

    /// Only for a call that is harmless whatever its arguments, or that the sandbox judges anyway.
    pub fn let_through(&self) {
        self.respond(0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32);
    }

    fn respond(&self, val: i64, error: i32, flags: u32) {
        let mut response = libc::seccomp_notif_resp { id: self.request.id, val, error, flags };
        // This fails only when the caller has died.
        let _ = control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response);
    }
}

fn up_to_nul(bytes: &[u8]) -> PathBuf {
    files::path_of(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).to_owned()
}

/// A file held open, so that its name can no longer be pointed elsewhere.
pub struct Pinned(OwnedFd);

impl Pinned {
    pub fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }
}
