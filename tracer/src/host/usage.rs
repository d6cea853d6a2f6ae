//! The CPU time and the memory that a process has used.

use std::time::Duration;

use nix::{time::ClockId, unistd::Pid};

use super::process::HostPid;

impl HostPid {
    pub fn own() -> Self {
        Self(Pid::this().as_raw())
    }

    /// Of all its threads.
    pub fn cpu_ns(self) -> Option<u64> {
        let clock = ClockId::pid_cpu_clock_id(Pid::from_raw(self.0)).ok()?;
        Some(Duration::from(clock.now().ok()?).as_nanos() as u64)
    }
}

/// This process's. getrusage would count what its parent held when it forked.
pub fn peak_memory_bytes() -> Option<u64> {
    let status = procfs::process::Process::myself().ok()?.status().ok()?;
    Some(status.vmhwm? * 1024)
}

/// glibc otherwise keeps small blocks that have been freed.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
