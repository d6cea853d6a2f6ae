//! The query spent its time computing.

use serde_json::json;

use super::{Case, Conclusion, FETCHING, Find, Rule};
use crate::{
    analysis::{coverage::Need, total},
    model::part::Part,
    units,
};

pub const RULE: Rule = Rule {
    id: "cpu-bound",
    needs: &[Need::CpuTime, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::OutsideSyscalls],
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.25;

/// Every query computes, so only this much in one round trip is a warning.
const SLOW_NS: u64 = 100_000_000;

/// Or this much, in a query that keeps a whole CPU busy.
const HEAVY_NS: u64 = 10_000_000;

/// A look-up by an index computes for far less.
const WORTH_EXPLAINING_NS: u64 = 2_000_000;

/// These have no plan to improve, unless they hold a query.
const UTILITIES: &str = "copy vacuum autovacuum analyze analyse reindex cluster create alter drop";

/// A plain `COMMIT` computes for microseconds.
const SLOW_COMMIT_NS: u64 = 5_000_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let cpu_ns = case.outside()?.cpu;
    let is_commit = case.query.name.is_commit();
    // A plain `COMMIT` reads nothing, so its cached reads are part of the work that was deferred.
    let reading_ns = match case.reads().and_then(|reads| reads.is_cached()) {
        Some(true) if is_commit => total([case.net_ns(&FETCHING), case.net_ns(&[Part::Wakeup])]),
        _ => 0,
    };
    let work_ns = total([cpu_ns, reading_ns]);
    case.notable_share(work_ns, NOTABLE)?;
    let each_ns = case.per_trip_ns(cpu_ns);
    let mut observation = format!("Computing took {}", case.size(cpu_ns));
    if each_ns < cpu_ns {
        observation += &format!(", {} in each round trip", units::duration(each_ns));
    }
    observation += ". That time was spent on a CPU, outside any syscall.";
    if reading_ns > 0 {
        observation += &format!(
            " Reading cached blocks took {} more.",
            units::duration(reading_ns)
        );
    }
    let is_utility = case.query.name.starts_with(UTILITIES)
        && !case.query.name.text.to_lowercase().contains("select");
    let fills_a_cpu = (case.summary.duration_ns).is_some_and(|ns| (1..=cpu_ns).contains(&ns));
    let slow_ns = match fills_a_cpu {
        _ if is_commit => SLOW_COMMIT_NS,
        _ if is_utility => u64::MAX,
        true => HEAVY_NS,
        false => SLOW_NS,
    };
    Some(Conclusion {
        severity: case.warning_from(slow_ns, work_ns),
        observation,
        advice: match case.per_trip_ns(work_ns) {
            SLOW_COMMIT_NS.. if is_commit => "Look in pg_trigger for a row with tginitdeferred, and make its work cheaper. SET CONSTRAINTS ALL IMMEDIATE lets EXPLAIN ANALYZE time it.",
            _ if is_utility => "That is this command's own work, and no I/O setting shortens it. Indexes, constraints and triggers add to it.",
            WORTH_EXPLAINING_NS.. => "No I/O setting shortens this. Look in EXPLAIN (ANALYZE, BUFFERS) for a step that handles more rows than it needs, as without an index, or for a slow function or a long planning time.",
            _ => "That is how a quick query spends its time. Only fewer or cheaper statements would save any.",
        }
        .into(),
        evidence: json!({ "cpu_ns": cpu_ns }),
        stake_ns: work_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };

    #[test]
    fn a_commit_is_warned_of_at_5_ms() {
        let severity = |trips| {
            Example::new()
                .query("commit")
                .second_with(&[])
                .trips(trips)
                .severity(&RULE)
        };
        assert_eq!(
            [severity(200), severity(201)],
            [Severity::Warning, Severity::Info].map(Some)
        );
    }

    #[test]
    fn a_commit_that_mostly_waits_for_io_workers_is_put_down_to_its_deferred_work() {
        let example = Example::new()
            .query("commit")
            .reads(BY_WORKER, 1000)
            .fetched(0);
        let example = example.second_with(&[(Part::IoWait, 600 * MS), (Part::Wakeup, 300 * MS)]);
        let first = &example.summary().findings.found[0];
        assert!(first.id == RULE.id && first.conclusion.advice.contains("pg_trigger"));
    }

    #[test]
    fn a_share_of_some_queries_time_is_not_called_the_workloads() {
        let two = || {
            Example::new()
                .second_with(&[])
                .query("update")
                .second_with(&[])
        };
        let said = |example: Example| example.conclusion(&RULE).unwrap().observation;
        assert!(said(two()).contains("of this workload's time"));
        let with_a_wait = two().query("lock").second_with(&[(Part::Lock, 1000 * MS)]);
        assert!(said(with_a_wait).contains("of these 2 queries' time"));
    }

    #[test]
    fn a_query_that_fills_a_cpu_is_warned_of_at_10_ms_and_a_dump_never() {
        let severity = |text, trips, trace_ms| {
            let mut example = Example::new().query(text).second_with(&[]).trips(trips);
            example.0.duration_ns = trace_ms * MS;
            example.severity(&RULE).unwrap()
        };
        assert_eq!(severity("select", 100, 1000), Severity::Warning);
        assert_eq!(
            [severity("select", 101, 1000), severity("select", 100, 1001)],
            [Severity::Info; 2]
        );
        assert_eq!(severity("COPY t TO stdout", 1, 1000), Severity::Info);
        assert_eq!(
            severity("copy (select f()) to stdout", 1, 1000),
            Severity::Warning
        );
    }

    #[test]
    fn it_takes_a_quarter_of_the_time_on_a_cpu_and_warns_at_100_ms_a_trip() {
        let severity = |queued_ms, trips| {
            let example = Example::new().second_with(&[]).trips(trips);
            example
                .queued(Part::OutsideSyscalls, false, queued_ms * MS)
                .severity(&RULE)
        };
        assert_eq!(
            [severity(750, 1), severity(751, 1)],
            [Some(Severity::Warning), None]
        );
        assert_eq!(
            [severity(0, 10), severity(0, 11)],
            [Severity::Warning, Severity::Info].map(Some)
        );
    }
}
