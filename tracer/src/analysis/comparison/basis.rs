//! Chooses the time that is compared, and takes it from each round.

use std::collections::BTreeMap;

use serde::Serialize;
use statrs::statistics::{Data, Median};

use crate::model::runs::{MeasureChoice, Run, RunLog};

/// Fewer could be autovacuum's.
pub const FEWEST_TRANSACTIONS: u64 = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Duration,
    /// The inverse of the rate that pgbench printed.
    PgbenchThroughput,
    /// The duration over the transactions that the server counted.
    ServerThroughput,
    /// The queries' wall time for each round trip, from captures.
    QueryTime,
}

impl Basis {
    /// `round_trips` has those of each traced run.
    pub fn choose(logs: &[&RunLog], round_trips: &[u64]) -> Self {
        let runs = Vec::from_iter(logs.iter().flat_map(|log| &log.runs));
        match logs.first().map(|log| log.measure).unwrap_or_default() {
            MeasureChoice::Duration => Self::Duration,
            _ if !runs.is_empty() && runs.iter().all(|run| run.tps.is_some()) => {
                Self::PgbenchThroughput
            }
            MeasureChoice::Throughput => Self::ServerThroughput,
            MeasureChoice::Auto
                if runs_for_fixed_time(&runs) && !repeats_its_work(logs, round_trips) =>
            {
                Self::ServerThroughput
            }
            MeasureChoice::Auto => Self::Duration,
        }
    }

    pub fn is_throughput(self) -> bool {
        matches!(self, Self::PgbenchThroughput | Self::ServerThroughput)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Duration => "the command's duration",
            Self::PgbenchThroughput => "the work done, by pgbench's transactions a second",
            Self::ServerThroughput => "the work done, by the server's count of transactions",
            Self::QueryTime => "the queries' wall time per round trip",
        }
    }

    pub fn time_ns(self, run: &Run) -> Option<f64> {
        let time_ns = match self {
            Self::Duration => run.elapsed_ns as f64,
            Self::PgbenchThroughput => 1e9 / run.tps?,
            Self::ServerThroughput => run.elapsed_ns as f64 / run.transactions? as f64,
            Self::QueryTime => return None,
        };
        (time_ns.is_finite() && time_ns > 0.0).then_some(time_ns)
    }

    /// Runs of one round are not independent, so each round gives one time: their median.
    pub fn by_round(self, log: &RunLog, traced: bool) -> BTreeMap<u32, f64> {
        let mut rounds: BTreeMap<u32, Vec<f64>> = BTreeMap::new();
        for run in log.runs.iter().filter(|run| run.traced == traced) {
            if let Some(time_ns) = self.time_ns(run) {
                rounds.entry(run.round).or_default().push(time_ns);
            }
        }
        let median = |(round, times)| (round, Data::new(times).median());
        rounds.into_iter().map(median).collect()
    }
}

/// Whether the work varies from run to run, and by much more than the duration does.
fn runs_for_fixed_time(runs: &[&Run]) -> bool {
    let Some(counts) = (runs.iter().map(|run| run.transactions)).collect::<Option<Vec<_>>>() else {
        return false;
    };
    let times = |count: &u64| counts.iter().filter(|&other| other == count).count();
    // Autovacuum adds to the count of a few runs, and leaves most of them equal.
    let mostly_equal = counts.iter().any(|count| 2 * times(count) > counts.len());
    let work = spread(counts.iter().copied());
    counts.iter().all(|&count| count >= FEWEST_TRANSACTIONS)
        && !mostly_equal
        && work > 0.02
        && work > 2.0 * spread(runs.iter().map(|run| run.elapsed_ns))
}

/// A parallel worker counts as transactions too, so the same work can have another count in another
/// variant. It still has the same round trips, and the same count in each run of one variant.
fn repeats_its_work(logs: &[&RunLog], round_trips: &[u64]) -> bool {
    match round_trips {
        [first, rest @ ..] if !rest.is_empty() => rest.iter().all(|trips| trips == first),
        _ => logs.iter().all(|log| {
            let is_same = |pair: &[Run]| pair[0].transactions == pair[1].transactions;
            log.runs.len() > 1 && log.runs.windows(2).all(is_same)
        }),
    }
}

/// The logarithm of the largest over the smallest.
pub fn spread(values: impl Iterator<Item = u64> + Clone) -> f64 {
    let ends = values.clone().max().zip(values.min());
    ends.map_or(0.0, |(most, least)| (most as f64 / least as f64).ln())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_compared_only_where_the_time_is_fixed() {
        let basis = |runs: &[(u64, Option<u64>)]| {
            let run = |&(elapsed_ns, transactions)| Run {
                elapsed_ns,
                transactions,
                ..Run::default()
            };
            Basis::choose(
                &[&RunLog {
                    runs: runs.iter().map(run).collect(),
                    ..RunLog::default()
                }],
                &[],
            )
        };
        let fixed_time = [(1000, Some(500)), (1003, Some(410)), (1001, Some(520))];
        assert_eq!(basis(&fixed_time), Basis::ServerThroughput);
        for other in [
            [(1000, Some(500)), (1300, Some(501)), (1001, Some(502))],
            [(1000, Some(12)), (1003, Some(12)), (1001, Some(19))],
            [(1000, Some(2)), (1003, Some(4)), (1001, Some(6))],
            [(1000, Some(500)), (1003, None), (1001, Some(700))],
        ] {
            assert_eq!(basis(&other), Basis::Duration, "{other:?}");
        }
    }
}
