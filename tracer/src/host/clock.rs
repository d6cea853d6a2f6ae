//! The machine's wall clock.

use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};

/// Nanoseconds since the epoch, on the clock that strace's `-ttt` uses too.
pub fn unix_ns() -> u64 {
    let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH);
    since_epoch.unwrap_or_default().as_nanos() as u64
}

/// What to add to a time on the monotonic clock to get one on the wall clock.
pub fn unix_offset_ns() -> nix::Result<u64> {
    // An interruption between the two readings can only make the difference too large.
    (0..3).try_fold(u64::MAX, |least, _| {
        let monotonic = Duration::from(clock_gettime(ClockId::CLOCK_MONOTONIC)?);
        Ok(least.min(unix_ns().wrapping_sub(monotonic.as_nanos() as u64)))
    })
}
