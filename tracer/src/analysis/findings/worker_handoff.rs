//! Passing reads to io workers cost time that more workers would not win back.

use serde_json::json;

use super::{Case, FEWEST_READS, Finding, FindingId, Severity, worker_saturation};
use crate::{analysis::explain::total, units};

const NOTABLE: f64 = 0.05;

/// With a CPU free, a woken process runs within tens of microseconds.
const SHORT_OF_CPU_NS: u64 = 200_000;

/// A hand-off is mostly syscalls, and each one stops twice for strace.
pub(super) const UNDER_STRACE: &str = "strace inflates this cost more than any other. To see what \
    it really is, time the query untraced under io_method=worker, and then under sync or io_uring.";

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let (reads, workers) = (case.reads()?, case.measured.workers.as_ref()?);
    let share = case.share(workers.overhead_ns())?;
    let is_cached = reads.is_cached() == Some(true);
    if reads.by_workers.count < FEWEST_READS
        || share < NOTABLE && !is_cached
        || worker_saturation::find(case).is_some()
    {
        return None;
    }
    let wakeups = total([workers.wakeups_sent.count, workers.wakeups_received.count]);
    let latencies = [&workers.worker_wake_latency, &workers.backend_wake_latency];
    let wake_ns = latencies.iter().filter_map(|it| it.mean_ns()).max();
    // strace holds a woken process for longer than that.
    let wake_ns = wake_ns.filter(|_| !case.profile.is_inflated());
    let caveat = wake_ns.filter(|&it| it >= SHORT_OF_CPU_NS).map(|wake_ns| {
        format!(
            " A woken process took {} to get a CPU, and on CPUs this busy no method wins all of \
             that time back.",
            units::duration(wake_ns)
        )
    });
    Some(Finding {
        id: FindingId::WorkerHandoff,
        severity: if share >= NOTABLE && !case.profile.is_inflated() {
            Severity::Warning
        } else {
            Severity::Info
        },
        query: case.name(),
        observation: format!(
            "Handing {} {}reads to io workers took {}, {} of this query's time: {} in the calls \
             for {} wake-ups, and {} of waiting with no read under way. The workers' reads took {}.{}",
            units::count(reads.by_workers.count),
            if is_cached { "cached " } else { "" },
            units::duration(workers.overhead_ns()),
            units::percent(share),
            units::duration(workers.wakeup_calls_ns),
            units::count(wakeups),
            units::duration(workers.handoff_ns),
            units::duration(reads.by_workers.total_ns),
            caveat.unwrap_or_default(),
        ),
        advice: match is_cached {
            _ if case.profile.is_inflated() => UNDER_STRACE,
            true => {
                "More workers would not help. Try io_method=io_uring or io_method=sync, or \
                     more shared_buffers."
            }
            false => "More workers would not remove this cost. Try io_method=io_uring.",
        }
        .into(),
        evidence: json!({
            "worker_reads": reads.by_workers.count,
            "backend_reads": reads.by_backend.count,
            "wakeups": wakeups,
            "wakeup_calls_ns": workers.wakeup_calls_ns,
            "backend_wait_ns": workers.wait_ns,
            "worker_read_ns": reads.by_workers.total_ns,
            "own_read_ns": workers.own_read_ns,
            "queued_ns": workers.queued_ns,
            "handoff_ns": workers.handoff_ns,
            "busy_fraction": workers.busy_fraction,
        }),
        stake_ns: workers.overhead_ns(),
    })
}
