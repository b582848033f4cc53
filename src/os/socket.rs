//! A Unix socket that a sandboxed program can call.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;

use anyhow::{Context, Result};

use super::files;

/// Answers connections one at a time, until it is dropped.
pub struct Service(UnixListener);

impl Service {
    pub fn start(
        directory: &Path,
        name: &str,
        mut answer: impl FnMut(UnixStream) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        files::remove_any(&directory.join(name))?;
        // A socket's path is limited to about 100 bytes, so it is reached through its directory.
        let opened = File::open(directory)?;
        let short = format!("/proc/self/fd/{}", opened.as_raw_fd());
        let listener = UnixListener::bind(
            if cfg!(target_os = "linux") { short.as_ref() } else { directory }.join(name),
        )?;
        let service = Self(listener.try_clone()?);
        std::thread::spawn(move || {
            for stream in listener.incoming().map_while(Result::ok) {
                if let Err(error) = answer(stream) {
                    tracing::warn!("cannot answer a sandboxed program: {error:#}");
                }
                super::process::release_memory();
            }
        });
        Ok(service)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both);
    }
}

/// Connects from the socket's own directory, since its whole path may be too long.
pub fn connect(socket: &Path) -> Result<UnixStream> {
    std::env::set_current_dir(socket.parent().context("not a socket's path")?)?;
    Ok(UnixStream::connect(socket.file_name().context("not a socket's path")?)?)
}
