//! The io workers were all busy with storage while the query waited for them.

use serde_json::json;

use super::{Case, FEWEST_READS, Finding, FindingId, Severity};
use crate::{analysis::explain::ratio, units};

const BUSY: f64 = 0.9;
const WAITING: f64 = 0.2;
/// Of the wait.
const QUEUED: f64 = 0.1;

/// PostgreSQL's own limit.
const MOST_WORKERS: u64 = 32;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let (reads, workers) = (case.reads()?, case.measured.workers.as_ref()?);
    let (size, busy) = (workers.pool_size?, workers.busy_fraction?);
    let waiting = case.share(workers.wait_ns)?;
    // Another worker needs a request to take: one of its own, or one stuck behind others'.
    let concurrency = case.measured.prefetch.as_ref()?.concurrency.1;
    let has_backlog = concurrency.is_some_and(|it| u64::from(it) > size)
        || ratio(workers.queued_ns, workers.wait_ns)? >= QUEUED;
    // Workers that are held by a limit look busy too.
    let is_saturated = !case.reads_are_capped && busy >= BUSY && waiting >= WAITING && has_backlog;
    if reads.by_workers.count < FEWEST_READS || reads.is_cached()? || !is_saturated {
        return None;
    }
    let (setting, _) = case.profile.header.server.io_worker_limit()?;
    let is_parallel = case
        .measured
        .budget
        .as_ref()?
        .parallel_workers_ns
        .total_ns()
        > 0;
    Some(Finding {
        id: FindingId::WorkerPoolSaturated,
        severity: Severity::Warning,
        query: case.name(),
        observation: format!(
            "The pool of {} was {} busy while this query waited {}{} for its reads from \
             storage, {} of its time.{}",
            units::counted(size, "io worker", "io workers"),
            units::percent(busy),
            units::duration(workers.wait_ns),
            if is_parallel {
                ", summed over its processes,"
            } else {
                ""
            },
            units::percent(waiting),
            match units::duration(workers.queued_ns) {
                _ if workers.queued_ns == 0 => String::new(),
                queued =>
                    format!(" Of that wait, {queued} was queued behind other processes' reads."),
            },
        ),
        advice: match size {
            MOST_WORKERS.. => "The pool cannot grow further: try io_method=io_uring.".into(),
            _ => format!(
                "More workers would help, if the storage can take more: try {setting}={}.",
                (size * 2).clamp(8, MOST_WORKERS)
            ),
        },
        evidence: json!({
            "workers": size,
            "busy_fraction": busy,
            "backend_wait_ns": workers.wait_ns,
            "queued_ns": workers.queued_ns,
            "in_flight_mean": reads.in_flight_mean,
        }),
        stake_ns: workers.wait_ns,
    })
}
