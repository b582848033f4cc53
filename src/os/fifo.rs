//! Waking another process through a named pipe.

use std::ffi::CString;
use std::fs::{File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};

/// One end of a named pipe. It never blocks.
pub struct Fifo(pub File);

impl Fifo {
    /// Opens both ends. Those who [`watch`](Self::watch) are woken when this closes, however
    /// its process ends; the holder is woken by [`ring`](Self::ring).
    pub fn hold(path: &Path) -> io::Result<Self> {
        Self::open(path, OpenOptions::new().read(true).write(true))
    }

    pub fn watch(path: &Path) -> io::Result<Self> {
        Self::open(path, OpenOptions::new().read(true))
    }

    /// Wakes the holder. If there is none, or it has rings waiting, there is nothing to do.
    pub fn ring(path: &Path) {
        let _ =
            Self::open(path, OpenOptions::new().write(true)).and_then(|mut it| it.0.write(b"!"));
    }

    /// Discards rings so far, and says whether anyone holds the pipe.
    pub fn drain(&self) -> bool {
        loop {
            match (&self.0).read(&mut [0; 256]) {
                Ok(0) => return false,
                Ok(_) => {}
                Err(_) => return true,
            }
        }
    }

    fn open(path: &Path, options: &mut OpenOptions) -> io::Result<Self> {
        let name = CString::new(path.as_os_str().as_bytes())?;
        // SAFETY: `name` is a C string. A failure other than "exists" shows again in `open`.
        #[allow(unsafe_code)]
        unsafe {
            libc::mkfifo(name.as_ptr(), 0o600)
        };
        options.custom_flags(libc::O_NONBLOCK).open(path).map(Self)
    }
}

impl AsFd for Fifo {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sleeps until one of `pipes` is rung or loses its holder, or `limit` passes.
pub fn wait_for_any<'a>(
    pipes: impl IntoIterator<Item = &'a Fifo>,
    limit: Duration,
) -> io::Result<()> {
    let mut set: Vec<_> = pipes.into_iter().map(|pipe| PollFd::new(pipe, PollFlags::IN)).collect();
    // On macOS, `poll` may not report that a named pipe has lost its last writer.
    let limit =
        if cfg!(target_os = "macos") { limit.min(Duration::from_millis(50)) } else { limit };
    poll(&mut set, limit)
}

/// `poll(2)`, where a signal counts as an early wake-up.
pub fn poll(set: &mut [PollFd<'_>], limit: Duration) -> io::Result<()> {
    let limit = Timespec::try_from(limit.min(Duration::from_secs(86_400))).ok();
    match rustix::event::poll(set, limit.as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
