//! The io workers were all busy with storage while the query waited for them.

use serde_json::json;

use super::{
    Case, Conclusion, FEWEST_READS, Find, Rule, Severity,
    advice::{self, Context, change},
    cpu_starved,
};
use crate::{
    analysis::{coverage::Need, ratio, summary::prefetch, total},
    units,
};

pub const RULE: Rule = Rule {
    id: "worker-pool-saturated",
    needs: &[Need::DeviceBytes, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &super::FETCHING,
    ..Rule::DEFAULT
};

const BUSY: f64 = 0.9;
const WAITING: f64 = 0.2;
/// Of the wait.
const QUEUED: f64 = 0.1;

/// Of the reads.
const BY_BACKEND: f64 = 0.05;

/// PostgreSQL's own limit.
const MOST_WORKERS: u64 = 32;

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (reads, workers) = (case.reads()?, case.query.workers.as_ref()?);
    let (size, busy) = (workers.pool_size?, workers.busy_fraction?);
    let full_queue = on_full_queue(case);
    let own_ns = full_queue
        .as_ref()
        .map_or(0, |_| reads.by_backend.total_ns());
    let waiting = case.share(total([workers.wait_ns, own_ns]))?;
    // Another worker needs a request to take: one of its own, or one stuck behind others'.
    let concurrency = case.query.prefetch.as_ref().ok()?.concurrency.value;
    let has_backlog = concurrency.is_some_and(|reads| u64::from(reads) > size)
        || ratio(workers.queued_ns, workers.wait_ns)? >= QUEUED;
    // Workers that are held by a limit look busy too.
    let is_limited = case.reads_are_capped || cpu_starved::is_throttled(case.summary);
    let is_saturated = !is_limited && busy >= BUSY && waiting >= WAITING && has_backlog;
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
             storage, {} of its time.{}{}",
            units::counted(size, "io worker", "io workers"),
            units::percent(busy),
            units::duration(total([workers.wait_ns, own_ns])),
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
            full_queue.unwrap_or_default(),
        ),
        advice: match size {
            MOST_WORKERS.. => format!(
                "The pool cannot grow further. {}",
                advice::on_io_uring(&case.summary.header.server)
            ),
            _ => format!(
                "More workers would help, if the storage can take more: try {}.",
                change(
                    &format!("{setting}={}", (size * 2).clamp(8, MOST_WORKERS)),
                    Context::Reload
                )
            ),
        },
        evidence: json!({
                   "workers": size,
                   "busy_fraction": busy,
                   "backend_wait_ns": workers.wait_ns,
                   "queued_ns": workers.queued_ns,
        "backend_reads": reads.by_backend.count,
                   "in_flight_mean": reads.in_flight_mean,
               }),
        stake_ns: total([workers.wait_ns, own_ns]),
    })
}

/// A sentence for a backend that made some of a scan's reads itself. An index scan always does, but
/// its reads jump about.
pub(super) fn on_full_queue(case: &Case<'_>) -> Option<String> {
    let (reads, concurrency) = (
        case.reads()?,
        case.query.prefetch.as_ref().ok()?.concurrency.value?,
    );
    let own = reads.by_backend.count;
    let backwards = case
        .query
        .measures
        .reads_where(|kind| kind.out_of_order)
        .count;
    let is_of_scan =
        concurrency > 0 && !prefetch::is_out_of_order(&case.query.measures) && backwards < own / 10;
    (is_of_scan && own >= FEWEST_READS && ratio(own, reads.count)? >= BY_BACKEND).then(|| {
        format!(" Backends made {} of the reads themselves, as they do when the workers' queue is full.", units::count(own))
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
                .contains("try io_workers=8 (needs a reload).")
        );
        assert!(find(99, 900, (200, 0), 4, 2).is_none());
        assert!(find(100, 899, (200, 0), 4, 2).is_none());
        assert!(find(100, 900, (199, 0), 4, 2).is_none());
        assert!(find(100, 900, (200, 0), 4, 1).is_none());
        assert!(find(100, 900, (181, 19), 3, 2).is_none());
        assert!(find(100, 900, (180, 20), 3, 2).is_some());
    }
}
