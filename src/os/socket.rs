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

/// What `pick` takes from the rows of one of Linux's tables of sockets.
pub fn table(name: &str, pick: impl for<'a> Fn(&[&'a str]) -> Option<&'a str>) -> Vec<u64> {
    let table = std::fs::read(format!("/proc/net/{name}")).unwrap_or_default();
    let row = |line: &str| pick(&line.split_whitespace().collect::<Vec<_>>())?.parse().ok();
    String::from_utf8_lossy(&table).lines().filter_map(row).collect()
}

/// The inodes of the sockets in `tables` that take traffic on `port`.
pub fn bound_to(tables: [&str; 2], port: u16) -> Vec<u64> {
    const LISTENING: &str = "0A";
    let suffix = format!(":{port:04X}");
    let in_table = |name: &str| {
        table(name, |row| {
            let is_open = name.starts_with("udp") || *row.get(3)? == LISTENING;
            (is_open && row.get(1)?.ends_with(&suffix)).then(|| row.get(9).copied())?
        })
    };
    tables.map(in_table).concat()
}
