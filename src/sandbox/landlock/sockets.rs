//! Connections. Without a network namespace the child shares the machine's loopback, so each
//! `connect` is judged: it may go to the proxy, an allowed port or the child's own server.

use std::collections::HashSet;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType};

use crate::os::socket;
use crate::sandbox::HostRule;
use crate::sandbox::proxy::Gate;
use crate::sandbox::seccomp::{Address, Call};

pub struct Switchboard {
    proxy_port: u16,
    gate: Arc<Gate>,
    writable: Vec<PathBuf>,
    /// The inodes of the sockets that the child listens on.
    own: Mutex<HashSet<u64>>,
}

impl Switchboard {
    pub fn new(proxy_port: u16, gate: Arc<Gate>, writable: Vec<PathBuf>) -> Self {
        Self { proxy_port, gate, writable, own: Mutex::default() }
    }

    pub fn listen(&self, call: Call) {
        self.own.lock().unwrap_or_else(PoisonError::into_inner).extend(call.socket_inode());
        call.let_through();
    }

    /// On a thread of its own, since a server with a full backlog makes it wait.
    pub fn connect(self: &Arc<Self>, call: Call) {
        let switchboard = self.clone();
        std::thread::spawn(move || call.finish(switchboard.judge(&call)));
    }

    fn judge(&self, call: &Call) -> io::Result<()> {
        let [_, address, length, ..] = call.arguments();
        match call.address(address, length)? {
            Address::Abstract(name) => {
                let shown = format!("@{}", String::from_utf8_lossy(&name).replace('\0', "@"));
                let owners = socket::table("unix", |row| {
                    (row.get(7)? == &shown && row[3] == "00010000").then(|| row[6])
                });
                self.require_own(&owners)?;
                dial(call, SocketAddrUnix::new_abstract_name(&name)?.into())
            }
            Address::Path(path) => {
                let socket = call.resolve(libc::AT_FDCWD, &path, true, &self.writable)?;
                dial(call, SocketAddrUnix::new(socket.path())?.into())
            }
            Address::Internet(target) => {
                self.admit(target.ip().to_canonical(), target.port())?;
                dial(call, target.into())
            }
        }
    }

    fn admit(&self, ip: IpAddr, port: u16) -> io::Result<()> {
        let is_local = ip.is_loopback() || ip.is_unspecified();
        if is_local {
            if port == self.proxy_port && ip == std::net::Ipv4Addr::LOCALHOST {
                return Ok(());
            }
            let owners = socket::bound_to(["tcp", "tcp6"], port);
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

    fn require_own(&self, inodes: &[u64]) -> Result<(), Errno> {
        let own = self.own.lock().unwrap_or_else(PoisonError::into_inner);
        match inodes {
            [] => Err(Errno::CONNREFUSED),
            _ if inodes.iter().all(|inode| own.contains(inode)) => Ok(()),
            _ => Err(Errno::ACCESS),
        }
    }
}

/// Connects the caller's socket.
fn dial(call: &Call, address: SocketAddrAny) -> io::Result<()> {
    let number = call.arguments()[0] as i32;
    match call.borrow(number) {
        Ok(socket) => return Ok(rustix::net::connect(socket, &address)?),
        Err(Errno::PERM | Errno::NOSYS) => {}
        Err(error) => return Err(error.into()),
    }
    // Docker forbids borrowing a descriptor, so there the caller's is swapped for a connected one.
    let flags = call.field(&format!("fdinfo/{number}"), "flags:", 8)?;
    let family: AddressFamily = address.address_family();
    let socket = rustix::net::socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    rustix::net::connect(&socket, &address)?;
    rustix::io::ioctl_fionbio(&socket, flags & libc::O_NONBLOCK != 0)?;
    call.replace(number, &socket, (flags & libc::O_CLOEXEC) as u32)
}
