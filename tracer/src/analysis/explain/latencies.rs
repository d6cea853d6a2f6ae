//! The distributions that are worth a picture, for one query.

use std::{cmp::Reverse, collections::BTreeMap};

use super::Explanation;
use crate::{
    aggregate::profile::{Profile, Query},
    model::latency::Latency,
};

/// Each with what it is of. The syscalls come last, longest first. One that was not measured is
/// left out.
pub struct Latencies(pub Vec<(String, Latency)>);

impl Latencies {
    pub fn of(profile: &Profile, query: &Query) -> Self {
        let mut all = Vec::new();
        if let Some(measured) = Explanation::of(profile, query) {
            let reads = measured
                .reads
                .map(|_| query.measures.reads_where(|_| true).latency);
            let named = [
                (
                    "round trips",
                    measured.budget.map(|it| it.round_trips.latency),
                ),
                ("table reads", reads),
                (
                    "commits that waited",
                    measured.commits.map(|it| it.waited.latency),
                ),
            ];
            all.extend(
                named
                    .into_iter()
                    .filter_map(|it| Some((it.0.to_owned(), it.1?))),
            );
        }
        let mut by_syscall: BTreeMap<_, Latency> = BTreeMap::new();
        for (key, calls) in &query.rows.0 {
            by_syscall
                .entry(key.syscall.0.clone())
                .or_default()
                .add(&calls.latency);
        }
        let mut syscalls = Vec::from_iter(by_syscall);
        syscalls.sort_by_key(|it| Reverse(it.1.total_ns));
        all.extend(syscalls);
        all.retain(|it| it.1.max().is_some() && it.1.buckets.counts().next().is_some());
        Self(all)
    }
}
