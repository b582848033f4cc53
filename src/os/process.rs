//! Starting Offshoot's own helper processes, and finding those that a child left behind.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::files;

/// This program with a hidden subcommand.
pub fn own_command(subcommand: &str) -> io::Result<Command> {
    // The link in /proc still leads to this version after an upgrade has replaced the file.
    let program =
        if cfg!(target_os = "linux") { "/proc/self/exe".into() } else { std::env::current_exe()? };
    let mut command = Command::new::<PathBuf>(program);
    command.arg0("offshoot").arg(subcommand).current_dir("/");
    Ok(command)
}

/// Starts a process outside the caller's session and process tree, so that it outlives a host
/// that kills either.
#[allow(unsafe_code)]
pub fn detach(mut command: Command) -> io::Result<()> {
    // SAFETY: the closure makes only async-signal-safe calls.
    unsafe {
        command.pre_exec(|| match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(rustix::process::setsid().map(drop)?),
            _ => libc::_exit(0),
        });
    }
    command.spawn()?.wait().map(drop)
}

/// Takes over a descriptor that the parent process passed by number. Call it once.
#[allow(unsafe_code)]
pub fn inherited(number: i32) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` proves that the descriptor is open, and nothing else in this process owns it.
    unsafe {
        match libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(OwnedFd::from_raw_fd(number)),
        }
    }
}

/// Feeds a trusted program `input` and reads its output until `enough` or the end, for at most
/// `limit`.
pub fn converse(
    command: &mut Command,
    input: &str,
    enough: impl Fn(&str) -> bool,
    limit: Duration,
) -> io::Result<String> {
    let stdin = if input.is_empty() { Stdio::null() } else { Stdio::piped() };
    let mut child = command
        .process_group(0)
        .stdin(stdin)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let _ = child.stdin.as_mut().map(|stdin| stdin.write_all(input.as_bytes()));
    let mut stdout = child.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let (deadline, mut output, mut chunk) = (Instant::now() + limit, Vec::new(), [0; 4096]);
    while !enough(&String::from_utf8_lossy(&output)) && Instant::now() < deadline {
        let mut set = [rustix::event::PollFd::new(&stdout, rustix::event::PollFlags::IN)];
        super::fifo::poll(&mut set, deadline.saturating_duration_since(Instant::now()))?;
        if !set[0].revents().is_empty() {
            match stdout.read(&mut chunk)? {
                0 => break,
                count => output.extend(&chunk[..count]),
            }
        }
    }
    let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::TERM);
    child.wait()?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

fn all() -> impl Iterator<Item = (Pid, PathBuf)> {
    files::children("/proc".as_ref()).filter_map(|path| {
        Some((Pid::from_raw(path.file_name()?.to_str()?.parse().ok()?)?, path.clone()))
    })
}

/// Every process below this one.
pub fn descendants() -> Vec<Pid> {
    let mut children: HashMap<i32, Vec<Pid>> = HashMap::new();
    for (pid, path) in all() {
        let stat = std::fs::read(path.join("stat")).unwrap_or_default();
        // The name in brackets may hold anything; the parent is the second field after it.
        let stat = String::from_utf8_lossy(&stat);
        let parent = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1));
        if let Some(parent) = parent.and_then(|field| field.parse().ok()) {
            children.entry(parent).or_default().push(pid);
        }
    }
    let mut found = children.remove(&(std::process::id() as i32)).unwrap_or_default();
    let mut next = 0;
    while let Some(pid) = found.get(next) {
        found.extend(children.remove(&pid.as_raw_pid()).unwrap_or_default());
        next += 1;
    }
    found
}

/// Makes orphans below this process its own children, so that `setsid` and double forks hide
/// nothing. Only Linux can.
pub fn adopt_orphans() -> io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    Ok(())
}

/// In a process that [adopts orphans](adopt_orphans), kills and reaps everything below it.
pub fn kill_adopted() {
    #[cfg(target_os = "linux")]
    if matches!(rustix::process::child_subreaper(), Ok(Some(_))) {
        use rustix::process::{WaitOptions, kill_process, wait};
        while let Ok(reaped) = wait(WaitOptions::NOHANG) {
            if reaped.is_none() {
                for pid in descendants() {
                    let _ = kill_process(pid, Signal::KILL);
                }
                let _ = wait(WaitOptions::empty());
            }
        }
    }
}

/// Kills every process that was started with the variable `name` set to `value`.
pub fn kill_marked(name: &str, value: &str) {
    let mark = format!("{name}={value}");
    for _ in 0..200 {
        let marked = all().filter(|(_, path)| {
            let environment = std::fs::read(path.join("environ")).unwrap_or_default();
            environment.split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
        });
        if marked
            .filter(|(pid, _)| rustix::process::kill_process(*pid, Signal::KILL).is_ok())
            .count()
            == 0
        {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
