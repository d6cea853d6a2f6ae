//! What the trace itself cost the machine.

use serde::{Deserialize, Serialize};

/// From the moment that tracing began. The fields are JSON keys too.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cost {
    pub elapsed_ns: u64,
    /// pgstrace's, and that of an strace that it runs.
    pub cpu_ns: Option<u64>,
    /// pgstrace's resident memory, with the kernel's buffers that it maps.
    pub peak_memory_bytes: Option<u64>,
    pub kernel_map_bytes: Option<u64>,
    /// `None` with strace, and where the kernel did not time them.
    pub probes: Option<ProbeTime>,
}

/// The kernel times the probes only for moments, as that costs about as much as a short probe.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProbeTime {
    /// The length of those moments together.
    pub timed_ns: u64,
    /// Made in them, by every process on the machine.
    pub syscalls: u64,
    /// Spent in the probes in them, on all CPUs.
    pub run_ns: u64,
}

impl ProbeTime {
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self {
            timed_ns: self.timed_ns.saturating_add(other.timed_ns),
            syscalls: self.syscalls.saturating_add(other.syscalls),
            run_ns: self.run_ns.saturating_add(other.run_ns),
        }
    }
}

impl Cost {
    /// Of two traces. What one of them lacks is unknown.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        let most = |one: Option<u64>, other: Option<u64>| Some(one?.max(other?));
        Self {
            elapsed_ns: self.elapsed_ns.saturating_add(other.elapsed_ns),
            cpu_ns: (self.cpu_ns.zip(other.cpu_ns))
                .map(|(first, second)| first.saturating_add(second)),
            peak_memory_bytes: most(self.peak_memory_bytes, other.peak_memory_bytes),
            kernel_map_bytes: most(self.kernel_map_bytes, other.kernel_map_bytes),
            probes: self
                .probes
                .zip(other.probes)
                .map(|(first, second)| first.plus(second)),
        }
    }
}
