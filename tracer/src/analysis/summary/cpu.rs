//! Time on a CPU, waiting for one, and blocked.

use serde::Serialize;

use crate::{
    analysis::coverage::{Coverage, Known, Need},
    model::{
        measure::{Measure, Measures, Waiter},
        part::Part,
    },
};

/// The processes whose time is a query's.
pub const QUERY_PROCESSES: [Waiter; 2] = [Waiter::Backend, Waiter::ParallelWorker];

/// Adds up to the time outside syscalls.
#[derive(Clone, Copy, Serialize)]
pub struct Outside {
    pub cpu: u64,
    pub run_queue: u64,
    pub blocked: u64,
}

impl Outside {
    /// `outside_ns` is those processes' time outside syscalls.
    pub fn of(
        coverage: &Coverage,
        measures: &Measures,
        processes: &[Waiter],
        outside_ns: u64,
    ) -> Known<Self> {
        coverage.require(&[Need::CpuTime])?;
        let run_queue = run_queue_ns(measures, processes, &[Part::OutsideSyscalls]).min(outside_ns);
        let blocked = measures.sum_where(
            |measure| matches!(measure, Measure::Blocked(waiter) if processes.contains(waiter)),
        );
        let blocked = blocked.latency.total_ns.min(outside_ns - run_queue);
        Ok(Self {
            cpu: outside_ns - run_queue - blocked,
            run_queue,
            blocked,
        })
    }

    /// With their names for programs and for people.
    pub fn named(self) -> [(&'static str, &'static str, u64); 3] {
        [
            ("cpu", "CPU", self.cpu),
            ("run_queue", "waiting for a CPU", self.run_queue),
            ("blocked", "blocked on page faults", self.blocked),
        ]
    }
}

pub fn run_queue_ns(measures: &Measures, processes: &[Waiter], parts: &[Part]) -> u64 {
    measures.run_queue_ns(|wait| processes.contains(&wait.waiter) && parts.contains(&wait.part))
}
