//! Passing reads to io workers cost time that more workers would not win back.

use serde_json::json;

use super::{
    Case, Conclusion, Counts, FEWEST_READS, Find, Rule, Severity,
    advice::{self, Context, change},
    cpu_starved, storage_reads, worker_pool_saturated,
};
use crate::{
    analysis::{coverage::Need, ratio, total},
    model::{
        calls::{RowKey, Rows},
        measure::{Measures, Reader},
        part::Part,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "worker-handoff",
    needs: &[Need::EveryRoundTrip],
    find: Find::InQuery(find),
    from_counts: Some((&[Need::EveryRead], from_counts)),
    explains: &[Part::IoWait, Part::Wakeup],
    leads_to: &["cache-resident"],
    costs_cpu: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.05;

/// With a CPU free, a woken process runs within tens of microseconds.
const SHORT_OF_CPU_NS: u64 = 200_000;

/// Sleeps on the queue's lock are named from this fraction of the hand-off's time.
const CONTENDED_DIVISOR: u64 = 5;

/// Commits wake the WAL writer and senders too, but write as often.
const WAKEUPS_PER_WRITE: u64 = 10;

/// A hand-off is mostly syscalls, and each one stops twice for strace.
const UNDER_STRACE: &str = "strace inflates this cost more than any other. To see what \
    it really is, time the query untraced under io_method=worker, and then under sync.";

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (reads, workers) = (case.reads()?, case.query.workers.as_ref()?);
    let share = case.share(workers.overhead_ns())?;
    let is_cached = reads.is_cached() == Some(true);
    if reads.by_workers.count < FEWEST_READS
        || share < NOTABLE && !is_cached
        || worker_pool_saturated::find(case).is_some()
        || storage_reads::few_in_flight(case).is_some()
        || case.reads_are_capped
        || cpu_starved::is_throttled(case.summary)
    {
        return None;
    }
    let wakeups = total([workers.wakeups_sent.count, workers.wakeups_received.count]);
    let latencies = [&workers.worker_wake_latency, &workers.backend_wake_latency];
    let wake_ns = latencies
        .iter()
        .filter_map(|latency| latency.mean_ns())
        .max();
    // strace holds a woken process for longer than that.
    let wake_ns = wake_ns.filter(|_| !case.is_inflated());
    let mut remarks = String::new();
    let slow_wake_ns = wake_ns.filter(|&ns| ns >= SHORT_OF_CPU_NS);
    remarks.extend(slow_wake_ns.map(|wake_ns| {
        format!(
            " The pool is short of CPU: a woken process took {} on average to get a CPU.",
            units::duration(wake_ns)
        )
    }));
    let queue_lock_ns = queue_lock_ns(case);
    if queue_lock_ns > workers.overhead_ns() / CONTENDED_DIVISOR {
        remarks += &format!(
            " The server's processes slept {} on the lock of the workers' queue.",
            units::duration(queue_lock_ns)
        );
    }
    let more_workers = match remarks.is_empty() {
        true => "More workers would not help.",
        false => "More workers would make it worse.",
    };
    remarks.extend(worker_pool_saturated::on_full_queue(case));
    // In a COMMIT, the cause is that anything is read at all.
    let is_cause = is_cached && !case.query.name.is_commit() && !case.is_inflated();
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::warning_if(share >= NOTABLE && is_cause),
        observation: format!(
            "Handing {} {}reads to io workers took {}, {} of this {noun}'s time: {} in the calls \
             for {} wake-ups, and {} of waiting with no read under way. The workers' reads took {}.{}",
            units::count(reads.by_workers.count),
            if is_cached { "cached " } else { "" },
            units::duration(workers.overhead_ns()),
            units::percent(share),
            units::duration(workers.wakeup_calls_ns),
            units::count(wakeups),
            units::duration(workers.handoff_ns),
            units::duration(reads.by_workers.total_ns()),
            remarks,
        ),
        advice: match is_cached {
            _ if case.is_inflated() => UNDER_STRACE.into(),
            _ if case.query.name.is_commit() => "Have that work read less.".into(),
            _ if share < NOTABLE => "That is too little to be worth a change.".into(),
            true => format!(
                "{more_workers} If the data is usually cached, try {}, which hands nothing over but overlaps fewer reads from storage. {}{}",
                change("io_method=sync", Context::Restart),
                advice::on_io_uring(&case.summary.header.server),
                advice::on_shared_buffers(case, reads),
            ),
            false => format!(
                "{more_workers} While the reads come from storage, another io_method wins little of this back."
            ),
        },
        evidence: json!({
            "worker_reads": reads.by_workers.count,
            "backend_reads": reads.by_backend.count,
            "wakeups": wakeups,
            "wakeup_calls_ns": workers.wakeup_calls_ns,
            "backend_wait_ns": workers.wait_ns,
            "worker_read_ns": reads.by_workers.total_ns(),
            "own_read_ns": workers.own_read_ns,
            "queued_ns": workers.queued_ns,
            "handoff_ns": workers.handoff_ns,
            "busy_fraction": workers.busy_fraction,
            "queue_lock_ns": queue_lock_ns,
            "short_of_cpu": wake_ns.map(|_| slow_wake_ns.is_some()),
        }),
        stake_ns: workers.overhead_ns(),
    })
}

/// Its backends' sleeps on that lock, and of the io workers' the share that it has of their reads.
fn queue_lock_ns(case: &Case<'_>) -> u64 {
    let is_wait = |row: &RowKey| {
        row.wait_event
            .as_ref()
            .is_some_and(|event| event.is("LWLock:AioWorkerSubmissionQueue"))
    };
    let slept_ns = |rows: &Rows| rows.sum_where(is_wait).latency.total_ns;
    let reads = |measures: &Measures| {
        measures
            .reads_where(|kind| kind.reader == Reader::Worker)
            .count
    };
    let share = ratio(reads(&case.query.measures), reads(&case.summary.measures));
    let workers_ns = total(case.summary.non_query.values().map(slept_ns));
    total([
        slept_ns(&case.query.rows),
        (workers_ns as f64 * share.unwrap_or(0.0)) as u64,
    ])
}

fn from_counts(counts: &Counts<'_>) -> Option<Conclusion> {
    let (wakeups, own, theirs) = (counts.wakeups(), counts.reads(false), counts.reads(true));
    let is_seen = theirs.count >= FEWEST_READS && counts.was_traced("kill");
    let writes = counts.calls("fdatasync pwrite64", |_| true).count;
    let is_likely = wakeups.count >= FEWEST_READS
        && wakeups.count > own.count.max(writes.saturating_mul(WAKEUPS_PER_WRITE))
        && own.count > 0;
    let (wakeups_text, own_text) = (units::count(wakeups.count), units::count(own.count));
    let observation = match is_seen {
        true => format!(
            "io workers made {} reads and backends {own_text}, with {wakeups_text} wake-ups (kill) between them.",
            units::count(theirs.count)
        ),
        false if is_likely => format!(
            "There were {wakeups_text} wake-ups (kill) and only {own_text} reads, as when io \
                 workers read for a backend. No io worker's reads are known here."
        ),
        false => return None,
    };
    let evidence = json!({
        "worker_reads": is_seen.then_some(theirs.count),
        "backend_reads": own.count,
        "wakeups": wakeups.count,
        "backend_wait_ns": null,
        "worker_read_ns": theirs.latency.total().filter(|_| is_seen),
        "handoff_ns": null,
    });
    Some(counts.conclude(observation, UNDER_STRACE, evidence))
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{measure::Measure, role::Role};

    fn handing_off(reads: u64, wakeups_ms: u64, fetched: u64) -> Example {
        let example = Example::new().reads(BY_WORKER, reads).fetched(fetched);
        example.second_with(&[(Part::Wakeup, wakeups_ms * MS)])
    }

    #[test]
    fn it_takes_a_twentieth_of_the_time_or_cached_reads_and_warns_only_at_both() {
        let severity =
            |reads, ms, fetched| Some(handing_off(reads, ms, fetched).conclusion(&RULE)?.severity);
        assert_eq!(severity(100, 50, 0), Some(Severity::Warning));
        assert_eq!(severity(100, 50, 100 * BLOCK), Some(Severity::Info));
        assert_eq!(severity(100, 49, 100 * BLOCK), None);
        assert_eq!(severity(100, 49, 0), Some(Severity::Info));
        assert_eq!(severity(99, 50, 0), None);
    }

    #[test]
    fn io_uring_is_offered_only_to_a_server_that_would_start_with_it() {
        use crate::model::record::IoUringSupport::*;
        for (support, is_offered) in [
            (Usable, true),
            (Blocked("why".into()), false),
            (Unknown, false),
        ] {
            let mut example = handing_off(100, 50, 0);
            example.0.header.server.io_uring = support;
            let advice = example.conclusion(&RULE).unwrap().advice;
            assert_eq!(
                advice.contains("io_method=io_uring"),
                is_offered,
                "{advice}"
            );
        }
    }

    #[test]
    fn sleeps_on_the_queues_lock_are_named_above_a_fifth_of_the_hand_off() {
        let is_named = |ms| {
            let example = handing_off(100, 50, 0).in_calls(
                "futex LWLock:AioWorkerSubmissionQueue",
                None,
                1,
                ms * MS,
            );
            example
                .conclusion(&RULE)
                .unwrap()
                .advice
                .contains("make it worse")
        };
        assert!(is_named(11) && !is_named(10));
    }

    #[test]
    fn slow_wakeups_are_put_down_to_busy_cpus() {
        let blames_cpus = |wake_ns| {
            let example = handing_off(100, 50, 0).time(Measure::WorkerWakes, wake_ns);
            example
                .conclusion(&RULE)
                .unwrap()
                .observation
                .contains("to get a CPU")
        };
        assert!(blames_cpus(200 * US) && !blames_cpus(199 * US));
    }

    #[test]
    fn from_counts_it_takes_100_reads_by_workers_or_more_wakeups_than_reads_and_writes_explain() {
        let fires = |by_workers, own, wakeups, writes| {
            let example = Example::counts().row(Role::IO_WORKER, "pread64", timed(by_workers, US));
            let example = example
                .calls("pread64", own)
                .calls("kill", wakeups)
                .calls("pwrite64", writes);
            example.conclusion(&RULE).is_some()
        };
        assert!(fires(100, 0, 0, 0) && !fires(99, 0, 0, 0));
        assert!(fires(0, 99, 100, 9));
        assert!(
            !fires(0, 1, 99, 0)
                && !fires(0, 100, 100, 0)
                && !fires(0, 1, 100, 10)
                && !fires(0, 0, 100, 0)
        );
    }
}
