//! The CPU time and the memory that a process has used.

use std::time::Duration;

use nix::{time::ClockId, unistd::Pid};

use super::process::{HostPid, own_status};

impl HostPid {
    pub fn own() -> Self {
        Self(Pid::this().as_raw())
    }

    /// The CPU time of all the process's threads together.
    pub fn cpu_ns(self) -> Option<u64> {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.0)).ok()?;
        Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
    }
}

/// pgstrace's own peak RSS. `getrusage` would include what its parent had at the fork.
pub fn peak_memory_bytes() -> Option<u64> {
    Some(own_status().ok()?.vmhwm? * 1024)
}

/// Returns freed memory to the kernel. glibc would otherwise keep the small blocks.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` takes no pointer, and touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
