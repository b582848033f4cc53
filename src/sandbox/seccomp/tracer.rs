//! Recording what a failing check asks for. The tracer decides nothing: each call goes on as it
//! would have, and the sandbox judges it.

use std::io;
use std::os::fd::OwnedFd;

use libc::{AT_FDCWD, c_long};

use super::{ALLOW, ASK_WARDEN, Address, Call, Listener, for_calls, preamble};
use crate::sandbox::trace::{Recorder, Use};

pub const CALLS: &[c_long] = &[
    libc::SYS_openat,
    libc::SYS_openat2,
    libc::SYS_newfstatat,
    libc::SYS_statx,
    libc::SYS_faccessat,
    libc::SYS_faccessat2,
    libc::SYS_mkdirat,
    libc::SYS_chdir,
    libc::SYS_execve,
    libc::SYS_connect,
    libc::SYS_bind,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_stat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lstat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_access,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_mkdir,
];

/// For a sandbox that has no seccomp filter of its own.
pub fn install() -> io::Result<OwnedFd> {
    super::install([preamble(ALLOW), for_calls(CALLS, ASK_WARDEN), vec![ALLOW]].concat())
}

/// Returns once no process is left.
pub fn serve(listener: &Listener, recorder: &Recorder) {
    while let Some(call) = listener.next() {
        observe(&call, recorder);
        call.let_through();
    }
}

/// A call whose arguments cannot be read is about to fail, and tells nothing.
pub fn observe(call: &Call, recorder: &Recorder) {
    let [first, second, third, ..] = call.arguments();
    let opening = |flags: u64| match flags as i32 {
        flags if flags & (libc::O_ACCMODE | libc::O_CREAT) != 0 => Use::Write,
        flags if flags & libc::O_DIRECTORY != 0 => Use::List,
        _ => Use::Read,
    };
    let (directory, path, purpose) = match call.number() {
        libc::SYS_connect => {
            match call.address(second, third) {
                Ok(Address::Internet(address)) => recorder.note_connection(address),
                Ok(Address::Path(path)) => {
                    recorder.note_path(call.absolute(AT_FDCWD, &path), Use::Connect)
                }
                Ok(Address::Abstract(_)) | Err(_) => {}
            }
            return;
        }
        libc::SYS_bind => {
            if let Ok(Address::Path(path)) = call.address(second, third) {
                recorder.note_path(call.absolute(AT_FDCWD, &path), Use::Write);
            }
            return;
        }
        libc::SYS_execve => {
            recorder.note_program();
            (AT_FDCWD, first, Use::Read)
        }
        libc::SYS_openat => (first as i32, second, opening(third)),
        libc::SYS_mkdirat => (first as i32, second, Use::Write),
        libc::SYS_openat2
        | libc::SYS_newfstatat
        | libc::SYS_statx
        | libc::SYS_faccessat
        | libc::SYS_faccessat2 => (first as i32, second, Use::Read),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_open => (AT_FDCWD, first, opening(second)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_mkdir => (AT_FDCWD, first, Use::Write),
        number if CALLS.contains(&number) => (AT_FDCWD, first, Use::Read),
        _ => return,
    };
    if let Some(path) = call.path(path).ok().filter(|it| !it.as_os_str().is_empty()) {
        recorder.note_path(call.absolute(directory, &path), purpose);
    }
}
