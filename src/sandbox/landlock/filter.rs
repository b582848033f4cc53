//! The seccomp program: which system calls fail, and which go to the warden.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_long, sock_filter};

pub const SYS_FCHMODAT2: c_long = 452;
const SYS_SETXATTRAT: c_long = 463;
const SYS_REMOVEXATTRAT: c_long = 466;
const SYS_FILE_SETATTR: c_long = 469;

#[cfg(target_arch = "x86_64")]
mod architecture {
    use libc::*;
    pub const AUDIT: u32 = 0xC000_003E;
    pub const BROKERED: &[c_long] = &[SYS_chmod, SYS_chown, SYS_lchown];
    pub const OBSOLETE: &[c_long] = &[SYS_utime, SYS_utimes, SYS_futimesat];
}

#[cfg(target_arch = "aarch64")]
mod architecture {
    pub const AUDIT: u32 = 0xC000_00B7;
    pub const BROKERED: &[libc::c_long] = &[];
    pub const OBSOLETE: &[libc::c_long] = &[];
}

const BROKERED: &[c_long] = &[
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

const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

const fn load(offset: u32) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

const fn argument(position: u32) -> sock_filter {
    load(16 + 8 * position)
}

const fn verdict(action: u32) -> sock_filter {
    instruction(libc::BPF_RET, action, 0, 0)
}

const fn fail(errno: i32) -> sock_filter {
    verdict(libc::SECCOMP_RET_ERRNO | errno as u32)
}

const ALLOW: sock_filter = verdict(libc::SECCOMP_RET_ALLOW);

/// Runs `body` when the loaded value passes `test` against `operand`.
fn when(test: u32, operand: impl TryInto<u32>, body: &[sock_filter]) -> Vec<sock_filter> {
    let operand = operand.try_into().unwrap_or(u32::MAX);
    [&[instruction(libc::BPF_JMP | test, operand, 0, body.len() as u8)], body].concat()
}

/// Streams can be judged at `connect`. Datagrams carry their own address, so there are none.
fn socket_rules() -> Vec<sock_filter> {
    use libc::*;
    let kind = [argument(1), instruction(BPF_ALU | BPF_AND, 0xF, 0, 0)];
    let refuse = [fail(EACCES)];
    let tcp = [
        &[argument(2)],
        &*when(BPF_JEQ, 0, &[ALLOW]),
        &when(BPF_JEQ, IPPROTO_TCP, &[ALLOW]),
        &refuse,
    ];
    let internet = [&kind[..], &when(BPF_JEQ, SOCK_STREAM, &tcp.concat()), &refuse].concat();
    let unix = [
        &kind[..],
        &when(BPF_JEQ, SOCK_STREAM, &[ALLOW]),
        &when(BPF_JEQ, SOCK_SEQPACKET, &[ALLOW]),
        &refuse,
    ];
    let interfaces = [&[argument(2)], &*when(BPF_JEQ, NETLINK_ROUTE, &[ALLOW]), &refuse];
    [
        &[argument(0)],
        &*when(BPF_JEQ, AF_UNIX, &unix.concat()),
        &when(BPF_JEQ, AF_INET, &internet),
        &when(BPF_JEQ, AF_INET6, &internet),
        &when(BPF_JEQ, AF_NETLINK, &interfaces.concat()),
        &refuse,
    ]
    .concat()
}

fn program() -> Vec<sock_filter> {
    use libc::*;
    // Another architecture's calls, x32's included, have other numbers.
    let mut program = vec![
        load(4),
        instruction(BPF_JMP | BPF_JEQ, architecture::AUDIT, 1, 0),
        fail(ENOSYS),
        load(0),
    ];
    program.extend(when(BPF_JGE, 0x4000_0000, &[fail(ENOSYS)]));
    for (calls, action) in [
        (BROKERED, verdict(SECCOMP_RET_USER_NOTIF)),
        (architecture::BROKERED, verdict(SECCOMP_RET_USER_NOTIF)),
        (UNSUPPORTED, fail(EOPNOTSUPP)),
        (ABSENT, fail(ENOSYS)),
        (architecture::OBSOLETE, fail(ENOSYS)),
    ] {
        program.extend(calls.iter().flat_map(|call| when(BPF_JEQ, *call, &[action])));
    }
    // Either end of a pair of datagram sockets can send to any other socket too.
    for call in [SYS_socket, SYS_socketpair] {
        program.extend(when(BPF_JEQ, call, &socket_rules()));
    }
    // TCP Fast Open connects without `connect`.
    for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
        let body =
            [&[argument(flags)], &*when(BPF_JSET, MSG_FASTOPEN, &[fail(EOPNOTSUPP)]), &[ALLOW]];
        program.extend(when(BPF_JEQ, call, &body.concat()));
    }
    program.push(ALLOW);
    program
}

/// Filters this thread and what it starts. Returns the descriptor on which brokered calls arrive.
#[allow(unsafe_code)]
pub fn install() -> io::Result<OwnedFd> {
    let mut program = program();
    let program = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    // A signal must not restart a call that the warden has already carried out.
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, and a result of 0 or more is a new descriptor.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) {
            -1 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}
