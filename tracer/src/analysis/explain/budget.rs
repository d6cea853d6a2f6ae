//! Where a query's wall time went.

use serde::{Serialize, Serializer};

use super::{timing::Timing, total};
use crate::{
    aggregate::profile::Profile,
    model::{
        measure::{Measure, Measures},
        part::Part,
    },
};

/// Times that do not overlap. One that cannot be told apart is `None`, and counts as `Other`.
#[derive(Clone, Debug, Default)]
pub struct Parts([Option<u64>; Part::ALL.len()]);

impl Parts {
    fn of(profile: &Profile, time_in: impl Fn(Part) -> u64) -> Self {
        let is_seen = |part: &Part| profile.why_part_is_unseen(*part).is_none();
        let mut times = Part::ALL.map(|part| is_seen(&part).then(|| time_in(part)));
        let others = Part::ALL
            .into_iter()
            .filter(|it| *it == Part::Other || !is_seen(it));
        times[Part::Other as usize] = Some(total(others.map(&time_in)));
        Self(times)
    }

    pub fn from_pairs(profile: &Profile, pairs: &[(Part, u64)]) -> Self {
        Self::of(profile, |part| {
            total(pairs.iter().filter(|it| it.0 == part).map(|it| it.1))
        })
    }

    pub fn get(&self, part: Part) -> Option<u64> {
        self.0[part as usize]
    }

    pub fn total_ns(&self) -> u64 {
        total(self.0.into_iter().flatten())
    }

    /// Those that took any time, longest first.
    pub fn by_time(&self) -> Vec<(Part, u64)> {
        let parts = Part::ALL
            .into_iter()
            .filter_map(|it| Some((it, self.get(it)?)));
        let mut parts: Vec<_> = parts.filter(|it| it.1 > 0).collect();
        parts.sort_by_key(|it| std::cmp::Reverse(it.1));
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
    /// These two ran beside the backend, and are no part of its wall time.
    pub parallel_workers_ns: Parts,
    pub io_workers_ns: u64,
    /// Those that began and ended within the trace, timed apart from the parts.
    pub round_trips: Timing,
}

impl Budget {
    pub fn of(profile: &Profile, measures: &Measures) -> Self {
        let parts = |lane: fn(Part) -> Measure| Parts::of(profile, |it| measures.time_ns(lane(it)));
        let parts_ns = parts(Measure::Spent);
        Self {
            wall_ns: parts_ns.total_ns(),
            parts_ns,
            parallel_workers_ns: parts(Measure::Parallel),
            io_workers_ns: measures.time_ns(Measure::Serving),
            round_trips: measures.get(Measure::RoundTrip).into(),
        }
    }
}
