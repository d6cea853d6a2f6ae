//! Measures what the trace costs.

use std::time::Instant;

use crate::{
    host::{process::HostPid, usage},
    model::{cost::Cost, record::Record},
    source::Tracing,
};

pub struct Meter {
    started: Instant,
    cpu_before_ns: Option<u64>,
    last: Option<Cost>,
}

fn cpu_ns(outside: &Cost) -> Option<u64> {
    Some(HostPid::own().cpu_ns()? + outside.cpu_ns?)
}

impl Meter {
    pub fn start(tracer: &dyn Tracing) -> Self {
        Self {
            started: Instant::now(),
            cpu_before_ns: cpu_ns(&tracer.cost()),
            last: None,
        }
    }

    pub fn read(&mut self, tracer: &dyn Tracing) -> Record {
        let outside = tracer.cost();
        let both = cpu_ns(&outside).zip(self.cpu_before_ns);
        let cost = Cost {
            elapsed_ns: self.started.elapsed().as_nanos() as u64,
            cpu_ns: both.map(|(now_ns, before_ns)| now_ns.saturating_sub(before_ns)),
            peak_memory_bytes: usage::peak_memory_bytes(),
            ..outside
        };
        // An strace that has exited can no longer be asked.
        let last = self.last.take().filter(|_| cost.cpu_ns.is_none());
        Record::Cost(self.last.insert(last.unwrap_or(cost)).clone())
    }
}
