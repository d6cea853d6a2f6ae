//! The io workers were all busy with storage while the query waited for them.

use serde_json::json;

use super::{Case, Conclusion, FEWEST_READS, Find, Rule, Severity};
use crate::{
    analysis::{coverage::Need, ratio},
    model::part::Part,
    units,
};

pub const RULE: Rule = Rule {
    id: "worker-pool-saturated",
    needs: &[Need::DeviceBytes, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::IoWait],
    ..Rule::DEFAULT
};

const BUSY: f64 = 0.9;
const WAITING: f64 = 0.2;
/// Of the wait.
const QUEUED: f64 = 0.1;

/// PostgreSQL's own limit.
const MOST_WORKERS: u64 = 32;

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (reads, workers) = (case.reads()?, case.query.workers.as_ref()?);
    let (size, busy) = (workers.pool_size?, workers.busy_fraction?);
    let waiting = case.share(workers.wait_ns)?;
    // Another worker needs a request to take: one of its own, or one stuck behind others'.
    let concurrency = case.query.prefetch.as_ref().ok()?.concurrency.value;
    let has_backlog = concurrency.is_some_and(|reads| u64::from(reads) > size)
        || ratio(workers.queued_ns, workers.wait_ns)? >= QUEUED;
    // Workers that are held by a limit look busy too.
    let is_saturated = !case.reads_are_capped && busy >= BUSY && waiting >= WAITING && has_backlog;
    if reads.by_workers.count < FEWEST_READS || reads.is_cached()? || !is_saturated {
        return None;
    }
    let (setting, _) = case.summary.header.server.io_worker_limit()?;
    let is_parallel = case.query.budget.as_ref().ok()?.is_parallel();
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::Warning,
        observation: format!(
            "The pool of {} was {} busy while this {noun} waited {}{} for its reads from \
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

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::measure::{Measure, WaitCause};

    /// With three workers, in a second.
    fn find(
        reads: u64,
        busy_ms: u64,
        (own_ms, queued_ms): (u64, u64),
        concurrency: u16,
        fetched: u64,
    ) -> Option<Conclusion> {
        (Example::new().second_with(&[]).setting("io_workers", 3))
            .reads(BY_WORKER, reads)
            .fetched(fetched * BLOCK)
            .backend_settings(concurrency, 16)
            .measure(Measure::Pool, moving(3 * busy_ms * MS, timed(1, SECOND)))
            .time(Measure::WorkerWait(WaitCause::OwnRead), own_ms * MS)
            .time(Measure::WorkerWait(WaitCause::Queued), queued_ms * MS)
            .conclusion(&RULE)
    }

    #[test]
    fn it_takes_a_busy_pool_a_long_wait_for_storage_and_requests_for_another_worker() {
        assert!(
            find(100, 900, (200, 0), 4, 2)
                .unwrap()
                .advice
                .ends_with("try io_workers=8.")
        );
        assert!(find(99, 900, (200, 0), 4, 2).is_none());
        assert!(find(100, 899, (200, 0), 4, 2).is_none());
        assert!(find(100, 900, (199, 0), 4, 2).is_none());
        assert!(find(100, 900, (200, 0), 4, 1).is_none());
        assert!(find(100, 900, (181, 19), 3, 2).is_none());
        assert!(find(100, 900, (180, 20), 3, 2).is_some());
    }
}
