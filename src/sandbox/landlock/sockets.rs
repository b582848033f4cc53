//! Connections. Without a network namespace the child shares the machine's loopback, so each
//! `connect` is judged: it may go to the proxy, an allowed port or the child's own server.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::notification::Call;
use crate::sandbox::HostRule;
use crate::sandbox::proxy::Gate;

pub struct Switchboard {
    proxy_port: u16,
    gate: Arc<Gate>,
    writable: Vec<PathBuf>,
    /// The inodes of the sockets that the child listens on.
    own: Mutex<HashSet<String>>,
}

impl Switchboard {
    pub fn new(proxy_port: u16, gate: Arc<Gate>, writable: Vec<PathBuf>) -> Self {
        Self { proxy_port, gate, writable, own: Mutex::default() }
    }

    pub fn listen(&self, call: Call) {
        let link = call.proc(format!("fd/{}", call.arguments()[0] as i32)).read_link();
        let inode =
            link.ok().and_then(|it| Some(it.to_str()?.strip_prefix("socket:[")?.replace(']', "")));
        self.own.lock().unwrap_or_else(PoisonError::into_inner).extend(inode);
        call.let_through();
    }

    /// On a thread of its own, since a server with a full backlog makes it wait.
    pub fn connect(self: &Arc<Self>, call: Call) {
        let switchboard = self.clone();
        std::thread::spawn(move || call.finish(switchboard.judge(&call)));
    }

    fn judge(&self, call: &Call) -> io::Result<()> {
        let [_, address, length, ..] = call.arguments();
        let bytes = call.read(address, (length as u32).min(128) as usize)?;
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::INVAL)?;
        let part = |from: usize, to: usize| rest.get(from..to).ok_or(Errno::INVAL);
        let ip = match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_UNIX, [0, name @ ..]) => {
                let shown = format!("@{}", String::from_utf8_lossy(name).replace('\0', "@"));
                let owners = table("unix", |row| {
                    (row.get(7)? == &shown && row[3] == "00010000").then(|| row[6])
                });
                self.require_own(&owners)?;
                return dial(call, SocketAddrUnix::new_abstract_name(name)?.into());
            }
            (libc::AF_UNIX, path) => {
                let socket = call.resolve(libc::AT_FDCWD, path, true, &self.writable)?;
                return dial(call, SocketAddrUnix::new(socket.path())?.into());
            }
            (libc::AF_INET, _) => <[u8; 4]>::try_from(part(2, 6)?).map(IpAddr::from),
            (libc::AF_INET6, _) => <[u8; 16]>::try_from(part(6, 22)?).map(IpAddr::from),
            _ => return Err(Errno::ACCESS.into()),
        };
        let target =
            SocketAddr::new(ip.map_err(|_| Errno::INVAL)?, u16::from_be_bytes([rest[0], rest[1]]));
        self.admit(target.ip().to_canonical(), target.port())?;
        dial(call, target.into())
    }

    fn admit(&self, ip: IpAddr, port: u16) -> io::Result<()> {
        let is_local = ip.is_loopback() || ip.is_unspecified();
        if is_local {
            if port == self.proxy_port && ip == std::net::Ipv4Addr::LOCALHOST {
                return Ok(());
            }
            let suffix = format!(":{port:04X}");
            let listening = |name| {
                table(name, |row| {
                    (row.get(3)? == &"0A" && row[1].ends_with(&suffix))
                        .then(|| row.get(9).copied())?
                })
            };
            let owners = [listening("tcp"), listening("tcp6")].concat();
            // Waiting for its own server to come up is not a refusal.
            if let verdict @ (Ok(()) | Err(Errno::CONNREFUSED)) = self.require_own(&owners) {
                return Ok(verdict?);
            }
        }
        let host = if is_local { "localhost".into() } else { ip.to_string() };
        if self.gate.admits(&HostRule::exact(&host, port)) {
            Ok(())
        } else {
            Err(Errno::ACCESS.into())
        }
    }

    fn require_own(&self, inodes: &[String]) -> Result<(), Errno> {
        let own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        match inodes {
            [] => Err(Errno::CONNREFUSED),
            _ if inodes.iter().all(|inode| own.contains(inode)) => Ok(()),
            _ => Err(Errno::ACCESS),
        }
    }
}

/// What `pick` takes from the rows of one of the kernel's socket tables.
fn table(name: &str, pick: impl for<'a> Fn(&[&'a str]) -> Option<&'a str>) -> Vec<String> {
    let table = fs::read(format!("/proc/net/{name}")).unwrap_or_default();
    let row = |line: &str| pick(&line.split_whitespace().collect::<Vec<_>>()).map(str::to_owned);
    String::from_utf8_lossy(&table).lines().filter_map(row).collect()
}

/// Connects the caller's socket.
fn dial(call: &Call, address: SocketAddrAny) -> io::Result<()> {
    let number = call.arguments()[0] as i32;
    match borrow(call, number) {
        Ok(socket) => return Ok(rustix::net::connect(socket, &address)?),
        Err(Errno::PERM | Errno::NOSYS) => {}
        Err(error) => return Err(error.into()),
    }
    // Docker forbids borrowing a descriptor, so there the caller's is swapped for a connected one.
    let flags = field(call.proc(format!("fdinfo/{number}")), "flags:", 8)?;
    let family: AddressFamily = address.address_family();
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    rustix::net::connect(&socket, &address)?;
    rustix::io::ioctl_fionbio(&socket, flags & libc::O_NONBLOCK != 0)?;
    call.replace(number, &socket, (flags & libc::O_CLOEXEC) as u32)
}

fn borrow(call: &Call, number: i32) -> Result<OwnedFd, Errno> {
    let process = Pid::from_raw(field(call.proc("status"), "Tgid:", 10)?).ok_or(Errno::SRCH)?;
    let process = rustix::process::pidfd_open(process, PidfdFlags::empty())?;
    rustix::process::pidfd_getfd(process, number, PidfdGetfdFlags::empty())
}

fn field(file: PathBuf, name: &str, radix: u32) -> Result<i32, Errno> {
    let text = fs::read(file).map_err(|_| Errno::BADF)?;
    let text = String::from_utf8_lossy(&text);
    let value = text.lines().find_map(|line| line.strip_prefix(name));
    value.and_then(|value| i32::from_str_radix(value.trim(), radix).ok()).ok_or(Errno::BADF)
}
