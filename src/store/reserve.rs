//! Disk space held back, so that a child's end can still be recorded once the disk is full.

use std::path::PathBuf;

use super::Home;
use crate::os::files;

const BYTES: u64 = 1 << 20;

fn file(home: &Home) -> PathBuf {
    home.state.join("reserve")
}

fn free_bytes(home: &Home) -> u64 {
    let space = rustix::fs::statvfs(&home.state).ok().filter(|it| it.f_blocks > 0);
    space.map_or(u64::MAX, |it| it.f_bavail.saturating_mul(it.f_frsize))
}

pub fn replenish(home: &Home) {
    if !file(home).exists() && free_bytes(home) > 4 * BYTES {
        // Random, so that a filesystem which compresses holds it back too.
        let mut filling = vec![0; BYTES as usize];
        let _ = getrandom::fill(&mut filling);
        let _ = files::replace(&file(home), filling);
    }
}

pub fn release_if_short(home: &Home) {
    if free_bytes(home) < BYTES / 8 {
        let _ = std::fs::remove_file(file(home));
    }
}
