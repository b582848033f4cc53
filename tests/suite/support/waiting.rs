//! Waiting for what must happen.

use std::time::{Duration, Instant};

/// Far longer than anything takes on a loaded machine, so reaching it means a hang.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `happened` is true, and panics with `what` if it never is.
#[track_caller]
pub fn eventually(what: &str, mut happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !happened() {
        assert!(Instant::now() < deadline, "gave up waiting: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
