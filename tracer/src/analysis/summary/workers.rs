//! What it cost a query to have io workers read for it.

use serde::Serialize;

use super::timing::Timing;
use crate::{
    analysis::{
        coverage::{Coverage, Need},
        ratio, total,
    },
    model::{
        measure::{Measure, Measures, Reader, WaitCause},
        part::Part,
    },
};

/// Parallel workers count as the backend here, since each waits for reads of its own.
#[derive(Serialize)]
pub struct Workers {
    pub wakeups_sent: Timing,
    pub wakeups_received: Timing,
    /// Both kinds, for each read by a worker.
    pub wakeups_per_read: Option<f64>,
    /// The backend's time in sending signals and in draining them.
    pub wakeup_calls_ns: u64,
    pub worker_wake_latency: Timing,
    pub backend_wake_latency: Timing,
    /// The sum of the next four.
    pub wait_ns: u64,
    pub own_read_ns: u64,
    pub queued_ns: u64,
    /// `None` under strace, where it counts as queued.
    pub shared_read_ns: Option<u64>,
    pub handoff_ns: u64,
    /// The most workers that it can have.
    pub pool_size: Option<u64>,
    /// Of the whole pool, while this query depended on it.
    pub busy_fraction: Option<f64>,
}

impl Workers {
    pub fn of(coverage: &Coverage, measures: &Measures) -> Option<Self> {
        coverage
            .require(&[Need::Measures, Need::Part(Part::IoWait)])
            .ok()?;
        let causes = [
            WaitCause::OwnRead,
            WaitCause::Queued,
            WaitCause::Shared,
            WaitCause::Handoff,
        ];
        let waits = causes.map(|cause| measures.time_ns(Measure::WorkerWait(cause)));
        let [own_read_ns, queued_ns, shared_read_ns, handoff_ns] = waits;
        let reads = measures.reads_by(Reader::Worker).count;
        if reads == 0 && total(waits) == 0 {
            return None;
        }
        let sent = measures.get(Measure::WakeupSent);
        let received = measures.get(Measure::WakeupReceived);
        let pool = measures.get(Measure::Pool);
        let pool_size = coverage
            .header
            .server
            .io_worker_limit()
            .map(|(_, size)| size);
        let capacity_ns = pool_size.map(|size: u64| size.saturating_mul(pool.latency.total_ns));
        Some(Self {
            wakeups_per_read: ratio(total([sent.count, received.count]), reads),
            wakeups_sent: sent.into(),
            wakeups_received: received.into(),
            wakeup_calls_ns: measures.in_parts(&[Part::Wakeup]).latency.total_ns,
            worker_wake_latency: measures.get(Measure::WorkerWakes).into(),
            backend_wake_latency: measures.get(Measure::WaiterWakes).into(),
            wait_ns: total(waits),
            own_read_ns,
            queued_ns,
            shared_read_ns: coverage.has(Need::Ebpf).then_some(shared_read_ns),
            handoff_ns,
            pool_size,
            // A read counts when it ends, so one that began earlier can tip the sum over.
            busy_fraction: capacity_ns.and_then(|most| ratio(pool.amount().min(most), most)),
        })
    }

    /// The time that went to passing reads back and forth, and not to reading.
    pub fn overhead_ns(&self) -> u64 {
        self.handoff_ns.saturating_add(self.wakeup_calls_ns)
    }
}
