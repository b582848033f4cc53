//! Seccomp: small programs that tell the kernel which system calls fail, and which wait for the
//! warden.

mod notification;
pub mod tracer;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_long, sock_filter};

pub use notification::{Address, Call, Listener};

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xC000_003E;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xC000_00B7;

pub const ALLOW: sock_filter = verdict(libc::SECCOMP_RET_ALLOW);
pub const ASK_WARDEN: sock_filter = verdict(libc::SECCOMP_RET_USER_NOTIF);

pub const fn instruction(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    sock_filter { code: code as u16, jt, jf, k }
}

const fn load(offset: u32) -> sock_filter {
    instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0)
}

/// Loads the lower half of an argument.
pub const fn argument(position: u32) -> sock_filter {
    load(16 + 8 * position)
}

pub const fn masked(mask: u32) -> sock_filter {
    instruction(libc::BPF_ALU | libc::BPF_AND, mask, 0, 0)
}

const fn verdict(action: u32) -> sock_filter {
    instruction(libc::BPF_RET, action, 0, 0)
}

pub const fn fail(errno: i32) -> sock_filter {
    verdict(libc::SECCOMP_RET_ERRNO | errno as u32)
}

/// Runs `body` when the loaded value passes `test` against `operand`.
pub fn when(test: u32, operand: impl TryInto<u32>, body: &[sock_filter]) -> Vec<sock_filter> {
    let operand = operand.try_into().unwrap_or(u32::MAX);
    [&[instruction(libc::BPF_JMP | test, operand, 0, body.len() as u8)], body].concat()
}

/// Gives `action` for any of `calls`.
pub fn for_calls(calls: &[c_long], action: sock_filter) -> Vec<sock_filter> {
    calls.iter().flat_map(|call| when(libc::BPF_JEQ, *call, &[action])).collect()
}

/// The start of every program, which leaves the call's number loaded. Another architecture's
/// calls, x32's included, have other numbers, and get `foreign`.
pub fn preamble(foreign: sock_filter) -> Vec<sock_filter> {
    let is_native = instruction(libc::BPF_JMP | libc::BPF_JEQ, ARCHITECTURE, 1, 0);
    [&[load(4), is_native, foreign, load(0)], &*when(libc::BPF_JGE, 0x4000_0000, &[foreign])]
        .concat()
}

/// Filters this thread and what it starts. Returns the descriptor on which waiting calls arrive.
#[allow(unsafe_code)]
pub fn install(mut program: Vec<sock_filter>) -> io::Result<OwnedFd> {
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
