//! The distributions that are worth a picture, for one query.

use std::{cmp::Reverse, collections::BTreeMap};

use super::QuerySummary;
use crate::model::latency::Latency;

/// Each with its title. The syscalls come last, longest first.
pub type Latencies = Vec<(String, Latency)>;

pub fn of(query: &QuerySummary) -> Latencies {
    let measured = [
        (
            "round trips",
            query
                .budget
                .as_ref()
                .map(|budget| &budget.round_trips.latency),
        ),
        (
            "table reads",
            query.reads.as_ref().map(|reads| &reads.all.latency),
        ),
        (
            "commits that waited",
            query
                .commits
                .as_ref()
                .map(|commits| &commits.waited.latency),
        ),
    ];
    let mut by_syscall: BTreeMap<_, Latency> = BTreeMap::new();
    for (key, calls) in &query.rows.0 {
        by_syscall
            .entry(key.syscall.0.clone())
            .or_default()
            .add(&calls.latency);
    }
    let mut syscalls = Vec::from_iter(by_syscall);
    syscalls.sort_by_key(|(_, latency)| Reverse(latency.total_ns));
    let known = (measured.into_iter())
        .filter_map(|(title, latency)| Some((title.into(), latency.ok()?.clone())));
    let all = known.chain(syscalls);
    all.filter(|(_, latency)| latency.has_histogram()).collect()
}
