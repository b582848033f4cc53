//! The seccomp program: which system calls fail, and which go to the warden.

use libc::{c_long, sock_filter};

use crate::sandbox::seccomp::{
    ALLOW, ASK_WARDEN, argument, fail, for_calls, masked, preamble, tracer, when,
};

pub const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

#[cfg(target_arch = "x86_64")]
mod architecture {
    use libc::*;
    pub const BROKERED: &[c_long] = &[SYS_chmod, SYS_chown, SYS_lchown];
    pub const OBSOLETE: &[c_long] = &[SYS_utime, SYS_utimes, SYS_futimesat];
    /// Each call that opens a file, and the position of its flags.
    pub const OPENING: &[(c_long, u32)] = &[(SYS_open, 1), (SYS_openat, 2)];
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    pub const BROKERED: &[libc::c_long] = &[];
    pub const OBSOLETE: &[libc::c_long] = &[];
    pub const OPENING: &[(libc::c_long, u32)] = &[(libc::SYS_openat, 2)];
}

const BROKERED: &[c_long] = &[
    libc::SYS_bind,
    libc::SYS_connect,
    libc::SYS_listen,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
];

/// Copying tools carry on when a filesystem has no extended attributes.
const UNSUPPORTED: &[c_long] = &[
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    SYS_SETXATTRAT,
    SYS_REMOVEXATTRAT,
    SYS_FILE_SETATTR,
];

/// An io_uring would make calls that this filter never sees; key rings hold the user's secrets.
const ABSENT: &[c_long] =
    &[libc::SYS_io_uring_setup, libc::SYS_keyctl, libc::SYS_add_key, libc::SYS_request_key];

/// Streams can be judged at `connect`. The warden makes or refuses every other socket.
fn socket_rules() -> Vec<sock_filter> {
    use libc::*;
    let kind = [argument(1), masked(0xF)];
    let otherwise = [ASK_WARDEN];
    let tcp = [
        &[argument(2)],
        &*when(BPF_JEQ, 0, &[ALLOW]),
        &when(BPF_JEQ, IPPROTO_TCP, &[ALLOW]),
        &otherwise,
    ];
    let internet = [&kind[..], &when(BPF_JEQ, SOCK_STREAM, &tcp.concat()), &otherwise].concat();
    let unix = [
        &kind[..],
        &when(BPF_JEQ, SOCK_STREAM, &[ALLOW]),
        &when(BPF_JEQ, SOCK_SEQPACKET, &[ALLOW]),
        &otherwise,
    ];
    let interfaces = [&[argument(2)], &*when(BPF_JEQ, NETLINK_ROUTE, &[ALLOW]), &otherwise];
    [
        &[argument(0)],
        &*when(BPF_JEQ, AF_UNIX, &unix.concat()),
        &when(BPF_JEQ, AF_INET, &internet),
        &when(BPF_JEQ, AF_INET6, &internet),
        &when(BPF_JEQ, AF_NETLINK, &interfaces.concat()),
        &otherwise,
    ]
    .concat()
}

/// With `is_traced`, the calls that the tracer observes go to the warden too.
pub fn program(is_traced: bool) -> Vec<sock_filter> {
    use libc::*;
    let mut program = preamble(fail(ENOSYS));
    for (calls, action) in [
        (BROKERED, ASK_WARDEN),
        (architecture::BROKERED, ASK_WARDEN),
        (if is_traced { tracer::CALLS } else { &[] }, ASK_WARDEN),
        (UNSUPPORTED, fail(EOPNOTSUPP)),
        (ABSENT, fail(ENOSYS)),
        (architecture::OBSOLETE, fail(ENOSYS)),
    ] {
        program.extend(for_calls(calls, action));
    }
    // Either end of a pair of datagram sockets can send to any other socket too.
    for call in [SYS_socket, SYS_socketpair] {
        program.extend(when(BPF_JEQ, call, &socket_rules()));
    }
    // TCP Fast Open connects without `connect`.
    let no_fast_open =
        |flags| [&[argument(flags)], &*when(BPF_JSET, MSG_FASTOPEN, &[fail(EOPNOTSUPP)])].concat();
    for (call, flags) in [(SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        program.extend(when(BPF_JEQ, call, &[no_fast_open(flags), vec![ALLOW]].concat()));
    }
    let with_address = [&[argument(5)], &*when(BPF_JEQ, 0, &[ALLOW]), &[ASK_WARDEN]].concat();
    program.extend(when(BPF_JEQ, SYS_sendto, &[no_fast_open(3), with_address].concat()));
    // Terminals are opened with these flags, and little else is.
    for (call, flags) in architecture::OPENING {
        let kind = [argument(*flags), masked((O_ACCMODE | O_NOCTTY | O_CREAT) as u32)];
        let body = [&kind[..], &when(BPF_JEQ, O_RDWR | O_NOCTTY, &[ASK_WARDEN]), &[ALLOW]];
        program.extend(when(BPF_JEQ, *call, &body.concat()));
    }
    let for_peer = [&[argument(1)], &*when(BPF_JEQ, TIOCGPTPEER, &[ASK_WARDEN]), &[ALLOW]];
    program.extend(when(BPF_JEQ, SYS_ioctl, &for_peer.concat()));
    program.push(ALLOW);
    program
}
