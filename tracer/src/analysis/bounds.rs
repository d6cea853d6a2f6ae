//! How far a quantity's true value can be from the measured one, given what the trace lost.

use super::{
    quantity::{Events, Metric, Quantity, Sample},
    ratio, total,
};
use crate::model::calls::Calls;

/// Of the time. A busy server always has a few calls under way when a trace ends.
const NEGLIGIBLE: f64 = 0.01;

/// Both ends are possible.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

/// The events that a quantity may lack.
struct Missing {
    /// Counted under no query, so their times and bytes are known.
    known: Calls,
    /// How many more there can be, of which nothing is known.
    unknown: u64,
}

impl Bounds {
    pub fn at_least(low: f64) -> Self {
        Self {
            low,
            high: f64::INFINITY,
        }
    }

    /// `by_query` says that the sample is of chosen queries, and so lacks the unattributed calls.
    pub fn under_loss(sample: Sample<'_>, quantity: &Quantity, value: f64, by_query: bool) -> Self {
        let loss = &sample.summary.loss;
        match quantity {
            Quantity::Of(events, metric) => {
                Self::of_events(sample, events, *metric, value, by_query)
            }
            Quantity::Budget(_) if loss.lost_calls > 0 || loss.gap_ns > 0 => Self::at_least(value),
            Quantity::Budget(_) => Self {
                low: value,
                high: value + loss.unplaced_ns() as f64,
            },
            Quantity::BudgetShare(_) => {
                let wall_ns = (sample.query.budget.as_ref()).map_or(0, |budget| budget.wall_ns);
                let missed_ns = loss.missed_ns(wall_ns, sample.query.rows.sum().count);
                let more = total([missed_ns, loss.unplaced_ns()]) as f64 / wall_ns as f64;
                Self {
                    low: value / (1.0 + more),
                    high: (value + more) / (1.0 + more),
                }
            }
        }
    }

    /// The most that a time can be with the events that an edge of the trace cut, as far as those
    /// were seen. `None` if they are too short to matter.
    pub fn with_unfinished(sample: Sample<'_>, quantity: &Quantity) -> Option<f64> {
        let Quantity::Of(events, metric) = quantity else {
            return None;
        };
        let (cut, seen) = (sample.cut(events)?, sample.calls(events).ok()?);
        let all_ns = total([cut.total_ns, seen.latency.total_ns]);
        // They count by their time, since a stuck session fails to make all its later calls too.
        let share = ratio(cut.total_ns, all_ns)?;
        match *metric {
            Metric::Total if share > NEGLIGIBLE => Some(all_ns as f64),
            Metric::Mean if share > NEGLIGIBLE => ratio(all_ns, seen.count),
            Metric::Percentile(percent) if share > 1.0 - f64::from(percent) / 100.0 => {
                Some(cut.max_ns as f64)
            }
            _ => None,
        }
    }

    fn of_events(
        sample: Sample<'_>,
        events: &Events,
        metric: Metric,
        value: f64,
        by_query: bool,
    ) -> Self {
        let loss = &sample.summary.loss;
        let seen = sample.calls(events).unwrap_or_default();
        let Missing { known, unknown } = Missing::of(sample, events, by_query);
        // A gap has no bound, since a server that has just started does what it never does again.
        // But for a rank or a mean, it is enough that the gap was no busier than the rest.
        let missing = total([known.count, unknown, loss.in_gaps(seen.count)]) as f64;
        let (count, most_events) = (seen.count as f64, total([known.count, unknown]));
        let up_to = |more: u64, is_bounded: bool| match is_bounded && loss.gap_ns == 0 {
            true => value + more as f64,
            false => f64::INFINITY,
        };
        let (low, high) = match metric {
            Metric::Count => (value, up_to(most_events, true)),
            Metric::Errors => (value, up_to(total([known.errors, unknown]), true)),
            Metric::Bytes => (value, up_to(known.amount(), unknown == 0)),
            Metric::DeviceBytes => (value, up_to(known.device_bytes.unwrap_or(0), unknown == 0)),
            Metric::Total => (value, up_to(known.latency.total_ns, unknown == 0)),
            Metric::Max => (
                value,
                up_to(0, unknown == 0).max(known.latency.max_ns as f64),
            ),
            Metric::Mean => {
                let more_ns = known.latency.total_ns.div_ceil(seen.count.max(1));
                (
                    value * count / (count + missing),
                    up_to(more_ns, unknown == 0),
                )
            }
            Metric::PerTrip => {
                let trips = sample.query.round_trips().unwrap_or(0);
                let more_trips =
                    total([loss.unplaced_calls(), loss.lost_calls, loss.in_gaps(trips)]);
                let (trips, all_trips) = (trips as f64, total([trips, more_trips]) as f64);
                (
                    value * (trips / all_trips),
                    up_to(0, true) + most_events as f64 / trips,
                )
            }
            Metric::Percentile(_) if missing == 0.0 => (value, value),
            Metric::Percentile(percent) => {
                // The missing ones may all be faster than those that were seen, or all slower.
                let rank = f64::from(percent) / 100.0 * (count + missing);
                let at = |rank: f64| {
                    let quantile = Some(rank / count).filter(|&share| share > 0.0 && share <= 1.0);
                    Some(seen.latency.quantiles([quantile?])?[0] as f64)
                };
                (
                    at(rank - missing).unwrap_or(0.0),
                    at(rank).unwrap_or(f64::INFINITY),
                )
            }
        };
        Self {
            low: low.min(value),
            high: high.max(value),
        }
    }
}

impl Missing {
    fn of(sample: Sample<'_>, events: &Events, by_query: bool) -> Self {
        let (loss, mut known) = (&sample.summary.loss, Calls::default());
        let unplaced = match events {
            Events::Syscalls(syscalls) => {
                if by_query {
                    known = (loss.unplaced.rows).sum_where(|key| syscalls.contains(&key.syscall));
                }
                0
            }
            // Any call can be a read or end a round trip, but one call can submit many reads.
            _ => {
                let reads = loss.unplaced.measures.reads_where(|_| true);
                loss.unplaced_calls().max(reads.count)
            }
        };
        let unknown = total([unplaced, loss.lost_calls]);
        Self { known, unknown }
    }
}
