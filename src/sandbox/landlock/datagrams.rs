//! UDP. A datagram carries its own address, which a filter cannot judge, so a child's UDP sockets
//! are made unable to send, and deaf to others. They can be bound, which is all that Gradle and Java's
//! list of interfaces need, and the warden passes on what `sendto` sends to the child's own ports.

use std::collections::HashSet;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::io::Errno;
use rustix::net::sockopt::{
    set_ip_ttl, set_ipv6_unicast_hops, set_socket_reuseaddr, socket_reuseaddr,
};
use rustix::net::{AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType};

use crate::os::socket;
use crate::sandbox::seccomp::{Address, Call, instruction, masked, when};

/// The time to live by which a socket knows the datagrams that the warden passed on.
const RELAYED: u8 = 201;
const MAX_DATAGRAM_BYTES: u64 = 65_535;

/// The inodes of the UDP sockets that the child was given.
#[derive(Default)]
pub struct Datagrams(HashSet<u64>);

impl Datagrams {
    /// Answers a call to `socket`. Returns false, and leaves the call, unless it is for UDP.
    pub fn create(&mut self, call: &Call) -> bool {
        let [family, kind, protocol, ..] = call.arguments().map(|it| it as i32);
        let is_udp = matches!(family, libc::AF_INET | libc::AF_INET6)
            && kind & 0xF == libc::SOCK_DGRAM
            && matches!(protocol, 0 | libc::IPPROTO_UDP);
        if is_udp {
            let made = self.mute_socket(AddressFamily::from_raw(family as _), kind);
            call.hand_over(made, kind & libc::SOCK_CLOEXEC != 0);
        }
        is_udp
    }

    fn mute_socket(&mut self, family: AddressFamily, kind: i32) -> io::Result<OwnedFd> {
        let socket = udp_socket(family)?;
        rustix::io::ioctl_fionbio(&socket, kind & libc::SOCK_NONBLOCK != 0)?;
        // Linux says that it is not connected, and shuts it down all the same, for good.
        match rustix::net::shutdown(&socket, Shutdown::Write) {
            Ok(()) | Err(Errno::NOTCONN) => {}
            Err(error) => return Err(error.into()),
        }
        admit_only_relayed(&socket)?;
        self.0.insert(rustix::fs::fstat(&socket)?.st_ino);
        Ok(socket)
    }

    /// Whether the call's first argument is one of these sockets.
    pub fn holds(&self, call: &Call) -> bool {
        !self.0.is_empty() && call.socket_inode().is_some_and(|it| self.0.contains(&it))
    }

    /// Answers `bind`. A port that another program shares would lose its datagrams to the child.
    pub fn bind(&self, call: &Call) {
        let [_, address, length, ..] = call.arguments();
        match call.address(address, length) {
            Ok(Address::Internet(own)) if self.is_anothers(own.port()) => {
                call.finish(Err(Errno::ADDRINUSE.into()))
            }
            _ => call.let_through(),
        }
    }

    fn is_anothers(&self, port: u16) -> bool {
        socket::bound_to(["udp", "udp6"], port).iter().any(|it| !self.0.contains(it))
    }

    /// Connecting sends nothing. Programs do it to learn their own address.
    pub fn connect(&self, call: &Call) -> io::Result<()> {
        let [_, address, length, ..] = call.arguments();
        match call.address(address, length) {
            Ok(Address::Internet(peer)) => Ok(rustix::net::connect(self.borrow(call)?, &peer)?),
            _ => Ok(rustix::net::connect_unspec(self.borrow(call)?)?),
        }
    }

    /// Carries out `sendto`, and returns how much was sent.
    pub fn send(&self, call: &Call) -> io::Result<usize> {
        let [_, buffer, size, _, address, length] = call.arguments();
        let Address::Internet(peer) = call.address(address, length)? else {
            return Err(Errno::INVAL.into());
        };
        let ip = peer.ip().to_canonical();
        if !(ip.is_loopback() || ip.is_unspecified()) || self.is_anothers(peer.port()) {
            return Err(Errno::ACCESS.into());
        }
        if size > MAX_DATAGRAM_BYTES {
            return Err(Errno::MSGSIZE.into());
        }
        send_as(&self.borrow(call)?, &call.read(buffer, size as usize)?, peer)
    }

    /// Another thread may have put something else under that number since it was judged.
    fn borrow(&self, call: &Call) -> io::Result<OwnedFd> {
        let socket = call.borrow(call.arguments()[0] as i32)?;
        let is_own = self.0.contains(&rustix::fs::fstat(&socket)?.st_ino)
            && rustix::net::sockopt::socket_type(&socket)? == SocketType::DGRAM;
        if is_own { Ok(socket) } else { Err(Errno::ACCESS.into()) }
    }
}

fn udp_socket(family: AddressFamily) -> io::Result<OwnedFd> {
    Ok(rustix::net::socket_with(family, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?)
}

/// Has a socket drop, for good, whatever the network or another program on this machine sends it.
#[allow(unsafe_code)]
fn admit_only_relayed(socket: &OwnedFd) -> io::Result<()> {
    use libc::{BPF_ABS, BPF_B, BPF_JEQ, BPF_LD, BPF_RET, BPF_W};
    const LOOPBACK: u32 = 1;
    let header = |offset: i32| {
        instruction(BPF_LD | BPF_B | BPF_ABS, (libc::SKF_NET_OFF + offset) as u32, 0, 0)
    };
    let interface = instruction(
        BPF_LD | BPF_W | BPF_ABS,
        (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32,
        0,
        0,
    );
    let (keep, discard) = (instruction(BPF_RET, u32::MAX, 0, 0), instruction(BPF_RET, 0, 0, 0));
    let lives =
        |offset| [&[header(offset)], &*when(BPF_JEQ, RELAYED, &[keep]), &[discard]].concat();
    // An IP header starts with its version, which says where the time to live stands.
    let local = [&[header(0), masked(0xF0)], &*when(BPF_JEQ, 0x40, &lives(8)), &lives(7)].concat();
    let mut program = [&[interface], &*when(BPF_JEQ, LOOPBACK, &local), &[discard]].concat();
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    fn set<T>(socket: &OwnedFd, option: i32, value: &T) -> io::Result<()> {
        let (pointer, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as libc::socklen_t);
        // SAFETY: the value outlives the call, and is of the type that its option takes.
        match unsafe {
            libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, option, pointer, size)
        } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
    set(socket, libc::SO_ATTACH_FILTER, &program)?;
    set(socket, libc::SO_LOCK_FILTER, &1i32)
}

/// Sends from a second socket at the address of `sender`, so that a reply finds its way back.
fn send_as(sender: &OwnedFd, data: &[u8], peer: SocketAddr) -> io::Result<usize> {
    let address = || SocketAddr::try_from(rustix::net::getsockname(sender)?);
    if address()?.port() == 0 {
        rustix::net::bind(sender, &address()?)?;
    }
    let (own, was_shared) = (address()?, socket_reuseaddr(sender)?);
    let twin = udp_socket(if own.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 })?;
    set_ip_ttl(&twin, RELAYED.into())?;
    if own.is_ipv6() {
        set_ipv6_unicast_hops(&twin, Some(RELAYED))?;
    }
    set_socket_reuseaddr(&twin, true)?;
    set_socket_reuseaddr(sender, true)?;
    let bound = rustix::net::bind(&twin, &own);
    set_socket_reuseaddr(sender, was_shared)?;
    bound?;
    // Connected to a port from which nothing comes, it takes none of the sender's datagrams.
    let nowhere = match peer {
        SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
        SocketAddr::V6(it) if it.ip().to_ipv4_mapped().is_some() => peer.ip(),
        SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
    };
    rustix::net::connect(&twin, &SocketAddr::new(nowhere, 1))?;
    Ok(rustix::net::sendto(&twin, data, SendFlags::DONTWAIT, &peer)?)
}
