//! The query spent its time computing.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule};
use crate::{analysis::coverage::Need, model::part::Part, units};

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

/// A plain `COMMIT` computes for microseconds.
const SLOW_COMMIT_NS: u64 = 5_000_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let cpu_ns = case.outside()?.cpu;
    case.notable_share(cpu_ns, NOTABLE)?;
    let each_ns = case.per_trip_ns(cpu_ns);
    let mut observation = format!("Computing took {}", case.size(cpu_ns));
    if each_ns < cpu_ns {
        observation += &format!(", {} in each round trip", units::duration(each_ns));
    }
    observation += ". That time was spent on a CPU, outside any syscall.";
    let is_commit = case.query.name.is_commit();
    Some(Conclusion {
        severity: case.warning_from(if is_commit { SLOW_COMMIT_NS } else { SLOW_NS }, cpu_ns),
        observation,
        advice: match each_ns {
            SLOW_COMMIT_NS.. if is_commit => "Look in pg_trigger for a row with tginitdeferred, and make its work cheaper. SET CONSTRAINTS ALL IMMEDIATE lets EXPLAIN ANALYZE time it.",
            SLOW_NS.. => "No I/O setting shortens this. Look in EXPLAIN (ANALYZE, BUFFERS) for a step that handles more rows than it needs, or for a slow function.",
            _ => "That is how a quick query spends its time. Only fewer or cheaper statements would save any.",
        }
        .into(),
        evidence: json!({ "cpu_ns": cpu_ns }),
        stake_ns: cpu_ns,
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
