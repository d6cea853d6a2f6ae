//! Where a query's wall time went.

use std::cmp::Reverse;

use serde::{Serialize, Serializer};

use super::{
    cpu::{self, Outside},
    timing::Timing,
};
use crate::{
    analysis::{
        coverage::{Coverage, Known, Need, or_null},
        total,
    },
    model::{
        measure::{Measure, Measures, Waiter},
        part::Part,
        record::SlowTrip,
    },
};

/// Times that do not overlap. A part that the trace cannot tell apart is unknown, and its time
/// counts as `Other`.
#[derive(Clone, Debug)]
pub struct Parts {
    times_ns: [u64; Part::ALL.len()],
    is_known: [bool; Part::ALL.len()],
}

impl Parts {
    pub(super) fn of(coverage: &Coverage, time_in: impl Fn(Part) -> u64) -> Self {
        let is_known = Part::ALL.map(|part| coverage.has(Need::Part(part)));
        let mut times_ns = [0u64; Part::ALL.len()];
        for part in Part::ALL {
            let counts_as = if is_known[part as usize] {
                part
            } else {
                Part::Other
            };
            times_ns[counts_as as usize] = total([times_ns[counts_as as usize], time_in(part)]);
        }
        Self { times_ns, is_known }
    }

    pub fn of_trip(coverage: &Coverage, trip: &SlowTrip) -> Self {
        Self::of_list(coverage, &trip.parts_ns)
    }

    pub(super) fn of_list(coverage: &Coverage, parts_ns: &[(Part, u64)]) -> Self {
        Self::of(coverage, |wanted| {
            total((parts_ns.iter()).filter_map(|&(part, ns)| (part == wanted).then_some(ns)))
        })
    }

    pub fn get(&self, part: Part) -> Option<u64> {
        self.is_known[part as usize].then_some(self.times_ns[part as usize])
    }

    pub fn total_ns(&self) -> u64 {
        total(self.times_ns)
    }

    /// Those that took any time, longest first.
    pub fn by_time(&self) -> Vec<(Part, u64)> {
        let parts = Part::ALL.into_iter().zip(self.times_ns);
        let mut parts = Vec::from_iter(parts.filter(|&(_, time_ns)| time_ns > 0));
        parts.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
        parts
    }
}

impl Serialize for Parts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(Part::ALL.map(|part| (part.key(), self.get(part))))
    }
}

#[derive(Serialize)]
pub struct Budget {
    /// In the backend. It includes what the trace saw of round trips that its edges cut.
    pub wall_ns: u64,
    pub parts_ns: Parts,
    #[serde(serialize_with = "or_null")]
    pub outside_ns: Known<Outside>,
    /// How much of each part was spent waiting for a CPU.
    pub run_queue_ns: Option<Parts>,
    /// These two ran beside the backend, and are no part of its wall time.
    pub parallel_workers_ns: Parts,
    pub io_workers_ns: u64,
    /// Those that began and ended within the trace, timed apart from the parts.
    pub round_trips: Timing,
    /// Time just before it in pipelines, which is in the pipeline row and not in `wall_ns`.
    pub unplaced_before_ns: Option<u64>,
}

impl Budget {
    /// Without the query's round trips, its beginning and end are unknown.
    pub fn of<T>(coverage: &Coverage, measures: &Measures, round_trips: &Known<T>) -> Known<Self> {
        coverage.require(&[Need::Measures])?;
        round_trips.as_ref()?;
        let parts = |measure: fn(Part) -> Measure| {
            Parts::of(coverage, |part| measures.time_ns(measure(part)))
        };
        let parts_ns = parts(Measure::Spent);
        let waiting = |part| cpu::run_queue_ns(measures, &[Waiter::Backend], &[part]);
        let spent = |part| measures.time_ns(Measure::Spent(part));
        let outside_ns = Outside::of(
            coverage,
            measures,
            &[Waiter::Backend],
            spent(Part::OutsideSyscalls),
        );
        Ok(Self {
            run_queue_ns: outside_ns
                .is_ok()
                .then(|| Parts::of(coverage, |part| waiting(part).min(spent(part)))),
            outside_ns,
            wall_ns: parts_ns.total_ns(),
            parts_ns,
            parallel_workers_ns: parts(Measure::Parallel),
            io_workers_ns: measures.time_ns(Measure::Serving),
            round_trips: measures.get(Measure::RoundTrip).into(),
            unplaced_before_ns: (coverage.has(Need::Transactions))
                .then(|| measures.time_ns(Measure::Unplaced)),
        })
    }

    pub fn is_parallel(&self) -> bool {
        self.parallel_workers_ns.total_ns() > 0
    }
}
