//! The machine's wall clock.

use std::time::SystemTime;

/// It is also the clock of strace's `-ttt`.
pub fn unix_ns() -> u64 {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}
