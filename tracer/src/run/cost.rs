//! Measures the CPU time and the memory that tracing itself uses.

use std::time::Instant;

use crate::{
    host::{process::HostPid, usage},
    model::{cost::Cost, record::Record},
    source::Tracing,
};

pub struct CostTracker {
    started: Instant,
    cpu_before_ns: Option<u64>,
    last: Option<Cost>,
}

/// pgstrace's own CPU time, plus that of the probes or of strace.
fn cpu_ns(of_source: &Cost) -> Option<u64> {
    Some(HostPid::own().cpu_ns()? + of_source.cpu_ns?)
}

impl CostTracker {
    pub fn start(tracer: &dyn Tracing) -> Self {
        Self {
            started: Instant::now(),
            cpu_before_ns: cpu_ns(&tracer.cost()),
            last: None,
        }
    }

    pub fn read(&mut self, tracer: &dyn Tracing) -> Record {
        let of_source = tracer.cost();
        let both = cpu_ns(&of_source).zip(self.cpu_before_ns);
        let cost = Cost {
            elapsed_ns: self.started.elapsed().as_nanos() as u64,
            cpu_ns: both.map(|(now_ns, before_ns)| now_ns.saturating_sub(before_ns)),
            peak_memory_bytes: usage::peak_memory_bytes(),
            ..of_source
        };
        // Once strace has exited its CPU time cannot be read, so the previous reading stands.
        let last = self.last.take().filter(|_| cost.cpu_ns.is_none());
        Record::Cost(self.last.insert(last.unwrap_or(cost)).clone())
    }
}
