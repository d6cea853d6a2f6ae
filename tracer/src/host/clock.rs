//! The machine's wall clock.

use std::time::SystemTime;

/// Nanoseconds since the epoch, on the clock that strace's `-ttt` uses too.
pub fn unix_ns() -> u64 {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}
