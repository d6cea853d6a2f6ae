//! How long a task was off its CPU, from the scheduler's own counters.

use bytemuck::{Pod, Zeroable};

/// A task's counters, which change only when it leaves a CPU and gets one again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Scheduling {
    /// When it last got a CPU, by the scheduler's clock. 0 where that is not known, as in `/proc`.
    pub arrived_ns: u64,
    /// Its CPU time up to then.
    pub cpu_ns: u64,
    pub run_queue_ns: u64,
    /// Its voluntary context switches.
    pub sleeps: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffCpu {
    /// Ready to run. That includes being throttled by a cgroup's quota.
    pub run_queue_ns: u64,
    /// Asleep. Outside a syscall that is a major page fault, or a stop by a signal.
    pub blocked_ns: u64,
}

/// With a CPU free, a process that is ready runs within tens of microseconds.
pub const LONG_WAIT_NS: u64 = 250_000;

impl Scheduling {
    /// For a stretch of `span_ns` that began with these counters and ended with `after`.
    #[inline(always)]
    pub fn until(&self, after: &Self, span_ns: u64) -> OffCpu {
        let run_queue_ns = (after.run_queue_ns.saturating_sub(self.run_queue_ns)).min(span_ns);
        let elapsed_ns = match self.arrived_ns == 0 || after.arrived_ns == 0 {
            true => span_ns,
            false => after.arrived_ns.saturating_sub(self.arrived_ns),
        };
        let off_ns = elapsed_ns.saturating_sub(after.cpu_ns.saturating_sub(self.cpu_ns));
        OffCpu {
            run_queue_ns,
            blocked_ns: match after.sleeps == self.sleeps {
                true => 0,
                false => off_ns.min(span_ns).saturating_sub(run_queue_ns),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn off_cpu(before: [u64; 4], after: [u64; 4], span_ns: u64) -> [u64; 2] {
        let [before, after]: [Scheduling; 2] = [before, after].map(bytemuck::must_cast);
        let off = before.until(&after, span_ns);
        [off.run_queue_ns, off.blocked_ns]
    }

    #[test]
    fn only_a_task_that_slept_was_blocked() {
        assert_eq!(off_cpu([100, 10, 5, 1], [200, 40, 25, 1], 90), [20, 0]);
        assert_eq!(off_cpu([100, 10, 5, 1], [200, 40, 25, 2], 90), [20, 50]);
    }

    #[test]
    fn without_an_arrival_the_rest_of_the_span_was_off_the_cpu() {
        assert_eq!(off_cpu([0, 10, 5, 1], [900, 40, 25, 2], 90), [20, 40]);
        assert_eq!(off_cpu([100, 10, 5, 1], [0, 40, 25, 2], 90), [20, 40]);
    }

    #[test]
    fn nothing_exceeds_the_span() {
        assert_eq!(off_cpu([100, 10, 5, 1], [900, 40, 500, 2], 90), [90, 0]);
    }
}
