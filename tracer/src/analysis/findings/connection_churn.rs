//! Clients spent their time on connecting.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule, SHORTEST_NS, Severity, ranking};
use crate::{
    analysis::{coverage::Need, ratio},
    model::{measure::Measure, record::NonQuery},
    units,
};

pub const RULE: Rule = Rule {
    id: "connection-churn",
    needs: &[Need::CpuTime],
    find: Find::InCluster(|all| find(all).into_iter().collect()),
    leads_to: &["file-churn"],
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.2;
const FEWEST: u64 = 20;

/// A server can easily afford fewer connections a second than this.
const MANY_A_SECOND: f64 = 5.0;

fn find(all: &Case<'_>) -> Option<Conclusion> {
    let summary = all.summary;
    let accepts = summary
        .non_query
        .get(&NonQuery::Background)?
        .sum_where(|row| row.syscall.is_among("accept accept4"));
    let connections = accepts.count.saturating_sub(accepts.errors);
    let time_ns = summary.measures.time_ns(Measure::Connecting);
    let share = ratio(time_ns, ranking::whole_ns(all))?;
    if connections < FEWEST || time_ns < SHORTEST_NS || share < NOTABLE {
        return None;
    }
    let rate = ratio(connections, summary.duration_ns?)? * 1e9;
    Some(Conclusion {
        severity: Severity::warning_if(rate >= MANY_A_SECOND),
        observation: format!(
            "Starting, authenticating and closing connections took {} ({} of all clients' time). There were {}, or {} a second, and each took {} on average.",
            units::duration(time_ns),
            units::percent(share),
            units::count(connections),
            units::number(rate),
            units::duration(time_ns / connections),
        ),
        advice: "Keep connections open: use the application's connection pool, or a pooler such as PgBouncer.".into(),
        evidence: json!({ "connections": connections, "total_ns": time_ns }),
        stake_ns: time_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn it_takes_20_connections_and_a_fifth_of_the_time_and_warns_at_5_a_second() {
        let severity = |connections, ms, duration_ms| {
            let mut example = Example::new().calls("accept", connections);
            let accepts = std::mem::take(&mut example.0.queries[0].rows);
            example.0.non_query.insert(NonQuery::Background, accepts);
            example.0.duration_ns = duration_ms * MS;
            example
                .second_with(&[])
                .time(Measure::Connecting, ms * MS)
                .severity(&RULE)
        };
        assert_eq!(severity(20, 250, 3999), Some(Severity::Warning));
        assert_eq!(severity(20, 250, 4001), Some(Severity::Info));
        assert_eq!(
            [severity(19, 900, 1000), severity(20, 249, 1000)],
            [None; 2]
        );
    }
}
