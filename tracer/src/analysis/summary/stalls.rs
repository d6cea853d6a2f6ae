//! Finds the stretches in which the server served its clients much worse than it usually did.
//!
//! With a fixed number of clients, a stall shows as few round trips. With clients that keep arriving,
//! it shows as many active sessions. A pause in the workload has neither, since no session is active.

use std::{cmp::Reverse, collections::HashMap, rc::Rc};

use super::{
    Summary,
    activity::{self, Period},
};
use crate::{
    aggregate::profile::QueryName,
    analysis::coverage::Need,
    model::part::{Part, PartGroup},
};

const SHORTEST_PERIOD_NS: u64 = 750_000_000;

/// With fewer busy seconds than this, nothing is usual.
const FEWEST_PERIODS: usize = 8;

/// Fewer round trips a second than this vary too much by chance.
const FEWEST_TRIPS: f64 = 10.0;

/// A round trip takes this many times as long as usual.
const SLOWER: f64 = 3.0;

/// At least this many more sessions are in some part of the budget.
const MORE_SESSIONS: f64 = 0.5;

/// Without a fall in round trips, this many more are active.
const PILE_UP: f64 = 2.0;

const MOST_STALLS: usize = 3;

/// Averages over a stretch, or medians over the trace.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub sessions: f64,
    pub trips_per_second: f64,
    /// By `Part`.
    parts: [f64; Part::ALL.len()],
}

pub struct Stall {
    pub start_ns: i64,
    pub duration_ns: u64,
    pub load: Load,
    pub usual: Load,
    /// The part that grew most.
    pub part: Part,
    /// The query with the most time in it.
    pub query: Option<Rc<QueryName>>,
    pub has_checkpoint: bool,
}

impl Load {
    fn of(period: &Period) -> Self {
        Self {
            sessions: period.sessions(period.parts_ns.total_ns()),
            trips_per_second: period.sessions(period.round_trips) * 1e9,
            parts: Part::ALL.map(|part| period.sessions(period.parts_ns.get(part).unwrap_or(0))),
        }
    }

    fn median(all: &[Self]) -> Self {
        let median = |figure: &dyn Fn(&Self) -> f64| {
            let mut values = Vec::from_iter(all.iter().map(figure));
            *values
                .select_nth_unstable_by(all.len() / 2, f64::total_cmp)
                .1
        };
        Self {
            sessions: median(&|load| load.sessions),
            trips_per_second: median(&|load| load.trips_per_second),
            parts: Part::ALL.map(|part| median(&|load| load.sessions_in(part))),
        }
    }

    pub fn sessions_in(&self, part: Part) -> f64 {
        self.parts[part as usize]
    }

    /// The part with the most sessions beyond the usual, and how many those are.
    fn growth(&self, usual: &Self) -> (Part, f64) {
        let growths =
            Part::ALL.map(|part| (part, self.sessions_in(part) - usual.sessions_in(part)));
        (growths.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))).unwrap_or((Part::Other, 0.0))
    }

    /// Queries that do not usually run are only more work, unless they wait for locks or for commits.
    fn is_stalled(&self, usual: &Self, is_of_usual_query: bool) -> bool {
        let is_slower = self.sessions * usual.trips_per_second
            >= SLOWER * usual.sessions * self.trips_per_second;
        let has_fallen = self.trips_per_second <= usual.trips_per_second / 2.0;
        let (part, growth) = self.growth(usual);
        let waits_for_others = matches!(part.group(), PartGroup::Locks | PartGroup::Commit);
        is_slower
            && growth >= MORE_SESSIONS
            && (waits_for_others || is_of_usual_query)
            && (has_fallen || self.sessions >= usual.sessions + PILE_UP)
    }
}

/// The worst first. `None` if the trace is too short or too quiet to tell what is usual.
pub fn find(summary: &Summary) -> Option<Vec<Stall>> {
    summary.coverage.require(&[Need::EveryRoundTrip]).ok()?;
    let runs = activity::runs(summary, SHORTEST_PERIOD_NS).ok()?;
    let periods = runs
        .iter()
        .map(|run| Period::of(summary, run))
        .collect::<Option<Vec<_>>>()?;
    let loads = Vec::from_iter(periods.iter().map(Load::of));
    let busy = Vec::from_iter(
        loads
            .iter()
            .copied()
            .filter(|load| load.trips_per_second >= FEWEST_TRIPS),
    );
    if busy.len() < FEWEST_PERIODS {
        return None;
    }
    let usual = Load::median(&busy);
    let mut periods_of: HashMap<_, usize> = HashMap::new();
    for (period, _) in periods
        .iter()
        .zip(&loads)
        .filter(|(_, load)| load.trips_per_second >= FEWEST_TRIPS)
    {
        period
            .queries_ns
            .iter()
            .for_each(|(name, _)| *periods_of.entry(name.text_key).or_default() += 1);
    }
    let is_of_usual_query = |period: &Period| {
        let Some((name, time_ns)) = period.queries_ns.first() else {
            return true;
        };
        // With many different queries, none has much of the time, and none is usual.
        *time_ns < period.parts_ns.total_ns() / 4
            || periods_of.get(&name.text_key) > Some(&(busy.len() / 2))
    };
    let stalled = (0..periods.len())
        .filter(|&at| loads[at].is_stalled(&usual, is_of_usual_query(&periods[at])));
    let stalled = Vec::from_iter(stalled);
    let stretches = stalled.chunk_by(|&one, &next| periods[one].end_ns() == periods[next].start_ns);
    let mut stalls = Vec::from_iter(stretches.filter_map(|stretch| {
        let intervals = Vec::from_iter(stretch.iter().flat_map(|&at| runs[at]).cloned());
        let period = Period::of(summary, &intervals)?;
        let load = Load::of(&period);
        Some(Stall {
            start_ns: period.start_ns,
            duration_ns: period.duration_ns,
            part: load.growth(&usual).0,
            query: period.queries_ns.into_iter().next().map(|(name, _)| name),
            has_checkpoint: period.has_checkpoint,
            load,
            usual,
        })
    }));
    stalls.sort_by_key(|stall| {
        Reverse((stall.load.growth(&usual).1 * stall.duration_ns as f64) as u64)
    });
    stalls.truncate(MOST_STALLS);
    Some(stalls)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::findings::example::{Example, SECOND},
        model::{activity::Activity, storage::IntervalTotals},
    };

    /// Each second has its round trips, and its sessions that compute and that wait for a lock.
    fn stalls(seconds: &[(u64, f64, f64)]) -> Option<Vec<(i64, u64, Part)>> {
        let mut example = Example::new();
        let interval = |(&(round_trips, computing, locked), second): (&(u64, f64, f64), i64)| {
            let time_ns = |sessions| (sessions * 1e9) as u64;
            IntervalTotals {
                start_ns: second * SECOND.cast_signed(),
                duration_ns: SECOND,
                activity: Some(Activity {
                    parts_ns: vec![
                        (Part::OutsideSyscalls, time_ns(computing)),
                        (Part::Lock, time_ns(locked)),
                    ],
                    round_trips,
                    // Three sessions that compute run a query of their own.
                    queries_ns: vec![((computing == 3.0).into(), time_ns(computing + locked))],
                }),
                ..IntervalTotals::default()
            }
        };
        example.0.intervals = seconds.iter().zip(0..).map(interval).collect();
        let name = |text_key| {
            (
                text_key,
                Rc::new(QueryName {
                    text_key,
                    ..QueryName::default()
                }),
            )
        };
        example.0.names_by_text = [0, 1].map(name).into();
        let found = example.summary().stalls?.into_iter();
        Some(Vec::from_iter(found.map(|stall| {
            (
                stall.start_ns / SECOND.cast_signed(),
                stall.duration_ns / SECOND,
                stall.part,
            )
        })))
    }

    const USUAL: (u64, f64, f64) = (1000, 1.0, 0.0);

    fn amid_usual(odd: &[(u64, f64, f64)]) -> Vec<(i64, u64, Part)> {
        stalls(&[&[USUAL; 300][..], odd, &[USUAL; 300]].concat()).unwrap()
    }

    #[test]
    fn three_seconds_in_ten_minutes_are_found_and_the_worst_comes_first() {
        let stuck = (0, 0.0, 1.0);
        assert_eq!(
            amid_usual(&[stuck, USUAL, stuck, stuck, stuck]),
            [(302, 3, Part::Lock), (300, 1, Part::Lock)]
        );
    }

    #[test]
    fn a_pile_up_is_a_stall_but_more_work_a_pause_or_one_slow_query_is_not() {
        assert_eq!(
            amid_usual(&[(1000, 1.0, 2.0), USUAL, (1000, 4.0, 0.0)]).len(),
            2
        );
        for odd in [
            (1000, 1.0, 1.9),
            (1000, 3.0, 0.0),
            (0, 3.0, 0.0),
            (5000, 5.0, 0.0),
            (0, 0.0, 0.0),
            (1000, 2.0, 0.0),
            (400, 1.0, 0.0),
        ] {
            assert_eq!(amid_usual(&[odd]), [], "{odd:?}");
        }
    }

    #[test]
    fn a_stall_may_be_most_of_the_trace_but_something_must_be_usual() {
        let with = |usual| stalls(&[vec![USUAL; usual], vec![(0, 0.0, 4.0); 30]].concat());
        assert_eq!([with(7), with(8)], [None, Some(vec![(8, 30, Part::Lock)])]);
    }
}
