//! Modes, owners and times. Landlock lets a process change those of any file that it owns.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{AtFlags, CWD, Timespec, Timestamps};

use super::filter::SYS_FCHMODAT2;
use crate::sandbox::seccomp::Call;

enum Change {
    Mode(u64),
    Owner(u64, u64),
    /// The address of two `timespec`s, or 0 for now.
    Times(u64),
}

/// Carries out `call` if its file lies in `writable`.
pub fn change(call: &Call, writable: &[PathBuf]) -> io::Result<()> {
    let [a, b, c, d, e, _] = call.arguments();
    let (directory, path, flags, change) = match call.number() {
        libc::SYS_fchmod => (a as i32, 0, 0, Change::Mode(b)),
        libc::SYS_fchmodat => (a as i32, b, 0, Change::Mode(c)),
        SYS_FCHMODAT2 => (a as i32, b, d as i32, Change::Mode(c)),
        libc::SYS_fchown => (a as i32, 0, 0, Change::Owner(b, c)),
        libc::SYS_fchownat => (a as i32, b, e as i32, Change::Owner(c, d)),
        libc::SYS_utimensat => (a as i32, b, d as i32, Change::Times(c)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chmod => (AT_FDCWD, a, 0, Change::Mode(b)),
        #[cfg(target_arch = "x86_64")]
        libc::SYS_chown => (AT_FDCWD, a, 0, Change::Owner(b, c)),
        _ => (AT_FDCWD, a, AT_SYMLINK_NOFOLLOW, Change::Owner(b, c)),
    };
    let path = if path == 0 { PathBuf::new() } else { call.path(path)? };
    let file = call.resolve(directory, &path, flags & AT_SYMLINK_NOFOLLOW == 0, writable)?;
    match change {
        Change::Mode(mode) => {
            std::fs::set_permissions(file.path(), PermissionsExt::from_mode(mode as u32))
        }
        Change::Owner(user, group) => {
            // The warden may be root with all its powers, which the child is not.
            let is_own = |asked: u64, own: u32| [u32::MAX, own].contains(&(asked as u32));
            let (own_user, own_group) = (rustix::process::geteuid(), rustix::process::getegid());
            if own_user.is_root() && !(is_own(user, 0) && is_own(group, own_group.as_raw())) {
                return Err(io::Error::from_raw_os_error(libc::EPERM));
            }
            std::os::unix::fs::chown(file.path(), Some(user as u32), Some(group as u32))
        }
        Change::Times(address) => {
            let mut fields = [0, libc::UTIME_NOW, 0, libc::UTIME_NOW];
            if address != 0 {
                let bytes = call.read(address, 32)?;
                for (field, bytes) in fields.iter_mut().zip(bytes.as_chunks().0) {
                    *field = i64::from_ne_bytes(*bytes);
                }
            }
            let times = Timestamps {
                last_access: Timespec { tv_sec: fields[0], tv_nsec: fields[1] },
                last_modification: Timespec { tv_sec: fields[2], tv_nsec: fields[3] },
            };
            Ok(rustix::fs::utimensat(CWD, file.path(), &times, AtFlags::empty())?)
        }
    }
}
