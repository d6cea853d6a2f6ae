//! The server's processes were ready to run, and had no CPU.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule, SHORTEST_NS, Severity, ranking};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::{Summary, cpu::QUERY_PROCESSES},
        total,
    },
    model::{
        measure::{Measure, Waiter},
        part::Part,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "cpu-starved",
    needs: &[Need::CpuTime],
    find: Find::InCluster(|all| find(all).into_iter().collect()),
    leads_to: &["worker-handoff", "worker-pool-saturated"],
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.2;

/// Of the waiting. With this much throttling, the quota is the cause.
const THROTTLED: f64 = 0.1;

/// A parallel query with one process more than there are CPUs waits for up to a third of its time,
/// and is still quicker than without workers.
const NOTABLE_IN_PARALLEL: f64 = 0.4;

/// Whether a quota stopped the server for long enough to stretch any hand-off.
pub(super) fn is_throttled(summary: &Summary) -> bool {
    let throttled_ns = summary.measures.time_ns(Measure::Throttled);
    summary.duration_ns.and_then(|ns| ratio(throttled_ns, ns)) >= Some(THROTTLED)
}

fn find(all: &Case<'_>) -> Option<Conclusion> {
    all.outside()?;
    let (measures, summary) = (&all.query.measures, all.summary);
    let own_ns =
        measures.run_queue_ns(|wait| wait.is_long && QUERY_PROCESSES.contains(&wait.waiter));
    // A query sleeps while the io worker that it depends on waits.
    let workers_ns = summary
        .measures
        .run_queue_ns(|wait| wait.is_long && wait.waiter == Waiter::IoWorker);
    let workers_ns = workers_ns.min(all.net_ns(&[Part::IoWait]));
    let waited_ns = total([own_ns, workers_ns, ranking::unreceived_ns(all)]);
    let share = ratio(waited_ns, ranking::whole_ns(all))?;
    if share < NOTABLE || waited_ns < SHORTEST_NS {
        return None;
    }
    let cpus = summary.header.cpus?;
    let throttled_ns = cpus
        .quota
        .map(|_| summary.measures.time_ns(Measure::Throttled));
    // Many processes wait through the same throttling, so it can also be judged by the clock.
    let against_ns = waited_ns.min(summary.duration_ns.filter(|&ns| ns > 0).unwrap_or(u64::MAX));
    let throttling = cpus
        .quota
        .zip(throttled_ns)
        .filter(|&(_, ns)| ratio(ns, against_ns) >= Some(THROTTLED));
    let (proof, advice) = match throttling {
        Some((quota, ns)) => (
            format!(
                "The server's cgroup allows it {} of one CPU, and throttled it for {}.",
                units::percent(quota),
                units::duration(ns)
            ),
            "Raise the CPU limit of the server's container or service. Until then, more connections or workers only wait longer.",
        ),
        None => (
            format!(
                "More processes were ready to run than {} could take.",
                cpus.count.map_or("its CPUs".into(), |count| format!(
                    "its {}",
                    units::counted(count, "CPU", "CPUs")
                ))
            ),
            "See in top what uses the CPUs. If it is another program, move or limit that. If it is the server, make its top queries cheaper or add CPUs.",
        ),
    };
    let in_parallel_ns =
        measures.run_queue_ns(|wait| wait.is_long && wait.waiter == Waiter::ParallelWorker);
    let is_parallel = throttling.is_none() && in_parallel_ns >= waited_ns / 3;
    let notifies = (all.queries.iter())
        .any(|query| query.name.starts_with("notify") || query.name.text.contains("pg_notify"));
    let more = if is_parallel {
        " Parallel workers take part in the wait: if they crowd other queries out, lower max_parallel_workers_per_gather (SET is enough)."
    } else if notifies && ranking::unreceived_ns(all) >= waited_ns / 2 {
        " Most of the wait was between queries, and a NOTIFY wakes the listening sessions: send fewer, or have fewer listen."
    } else {
        ""
    };
    Some(Conclusion {
        severity: Severity::warning_if(!is_parallel || share >= NOTABLE_IN_PARALLEL),
        observation: format!(
            "Waiting for a CPU took {} ({} of all clients' time). {proof}",
            units::duration(waited_ns),
            units::percent(share)
        ),
        advice: format!("{advice}{more}"),
        evidence: json!({
            "run_queue_ns": waited_ns,
            "throttled_ns": throttled_ns,
            "cpus": cpus.count,
            "cpu_quota": cpus.quota,
        }),
        stake_ns: waited_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn waiting(is_long: bool, ms: u64) -> Example {
        (Example::new().second_with(&[])).queued(Part::OutsideSyscalls, is_long, ms * MS)
    }

    #[test]
    fn it_takes_a_fifth_of_the_time_in_long_waits() {
        assert_eq!(waiting(true, 200).severity(&RULE), Some(Severity::Warning));
        assert_eq!(waiting(true, 199).severity(&RULE), None);
        assert_eq!(waiting(false, 900).severity(&RULE), None);
    }

    #[test]
    fn parallel_workers_may_wait_for_two_fifths_of_the_time() {
        let severity = |ms| {
            let wait = crate::model::measure::RunQueueWait {
                waiter: Waiter::ParallelWorker,
                part: Part::OutsideSyscalls,
                is_long: true,
            };
            (Example::new().time(Measure::Parallel(Part::OutsideSyscalls), SECOND / 2))
                .time(Measure::Spent(Part::OutsideSyscalls), SECOND / 2)
                .time(Measure::RunQueue(wait), ms * MS)
                .severity(&RULE)
        };
        assert_eq!(
            [400, 399].map(severity),
            [Severity::Warning, Severity::Info].map(Some)
        );
    }

    #[test]
    fn a_quota_is_blamed_only_if_it_throttled() {
        let blames_quota = |throttled_ms| {
            let mut example = waiting(true, 900).time(Measure::Throttled, throttled_ms * MS);
            example.0.header.cpus.as_mut().unwrap().quota = Some(0.1);
            example
                .conclusion(&RULE)
                .unwrap()
                .observation
                .contains("10% of one CPU")
        };
        assert!(blames_quota(90) && !blames_quota(89));
    }

    #[test]
    fn a_wait_for_a_cpu_inside_a_read_is_not_the_storages() {
        let example = Example::new()
            .second_with(&[(Part::Read, 950 * MS)])
            .reads(SCATTERED, 100);
        let example = example
            .fetched(100 * BLOCK)
            .queued(Part::Read, true, 900 * MS);
        assert_eq!(example.ids(), ["cpu-starved"]);
    }
}
