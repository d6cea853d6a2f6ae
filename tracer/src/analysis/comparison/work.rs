//! What one traced run's queries did, cut down to the figures that are compared.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    analysis::{
        summary::{QuerySummary, Summary},
        total,
    },
    model::{part::Part, syscall::Syscall},
};

pub struct TracedRun {
    queries: Vec<QueryWork>,
    /// `None` if all were traced.
    syscalls: Option<Vec<Syscall>>,
    pub settings: Vec<(String, String)>,
    pub uses_io_workers: bool,
    pub uses_parallel_workers: bool,
    /// Why its times cannot carry a verdict.
    pub flaw: Option<&'static str>,
}

struct QueryWork {
    text: String,
    round_trips: u64,
    parts_ns: [Option<u64>; Part::ALL.len()],
    run_queue_ns: Option<u64>,
    calls: BTreeMap<Syscall, u64>,
}

/// A run's figures for each round trip.
pub struct PerTrip {
    pub round_trips: u64,
    pub wall_ns: f64,
    pub parts_ns: [Option<f64>; Part::ALL.len()],
    pub run_queue_ns: Option<f64>,
    pub calls: BTreeMap<Syscall, f64>,
}

impl TracedRun {
    pub fn of(summary: &Summary) -> Self {
        let waited_for = || {
            summary
                .queries
                .iter()
                .filter(|query| !query.is_background())
        };
        let unfinished_ns = total(waited_for().filter_map(QuerySummary::partial_ns));
        let wall_ns = |query: &QuerySummary| Some(query.budget.as_ref().ok()?.wall_ns);
        let flaw = if summary.header.is_inflated() {
            Some("strace slows each syscall, so its times favour whichever makes fewer")
        } else if !summary.quality.is_complete() || summary.quality.listed_overflowed {
            Some("a capture is incomplete")
        } else if unfinished_ns > total(waited_for().filter_map(wall_ns)) / 4 {
            Some("too much of the time is in calls that an edge of a capture cut")
        } else {
            None
        };
        Self {
            queries: waited_for().filter_map(QueryWork::of).collect(),
            syscalls: summary.header.scope.syscalls.clone(),
            settings: summary.header.server.settings.clone(),
            uses_io_workers: waited_for().any(|query| query.workers.is_some()),
            uses_parallel_workers: waited_for()
                .any(|query| (query.budget.as_ref()).is_ok_and(|budget| budget.is_parallel())),
            flaw,
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.queries.iter().map(|query| query.text.as_str())
    }

    pub fn traces(&self, syscall: &Syscall) -> bool {
        (self.syscalls.as_ref()).is_none_or(|traced| traced.contains(syscall))
    }

    /// Of the queries with these texts. `None` if they finished no round trip.
    pub fn per_trip(&self, texts: &BTreeSet<&str>) -> Option<PerTrip> {
        let queries = || (self.queries.iter()).filter(|query| texts.contains(query.text.as_str()));
        let trips: f64 = queries().map(|query| query.round_trips as f64).sum();
        let each = |figure: &dyn Fn(&QueryWork) -> Option<u64>| {
            let figures = queries().map(|query| Some(figure(query)? as f64 / trips));
            figures.sum::<Option<f64>>()
        };
        let parts_ns = Part::ALL.map(|part| each(&|query| query.parts_ns[part as usize]));
        let mut calls = BTreeMap::new();
        for (syscall, &count) in queries().flat_map(|query| &query.calls) {
            *calls.entry(syscall.clone()).or_default() += count as f64 / trips;
        }
        let wall_ns: f64 = parts_ns.iter().flatten().sum();
        (trips > 0.0 && wall_ns > 0.0).then(|| PerTrip {
            round_trips: trips as u64,
            run_queue_ns: each(&|query| query.run_queue_ns),
            wall_ns,
            parts_ns,
            calls,
        })
    }
}

impl QueryWork {
    fn of(query: &QuerySummary) -> Option<Self> {
        let budget = query.budget.as_ref().ok()?;
        let mut calls = BTreeMap::<_, u64>::new();
        for (key, row) in &query.rows.0 {
            let count = calls.entry(key.syscall.clone()).or_default();
            *count = count.saturating_add(row.count);
        }
        Some(Self {
            text: query.name.text.clone(),
            round_trips: query.round_trips()?,
            parts_ns: Part::ALL.map(|part| budget.parts_ns.get(part)),
            run_queue_ns: budget.run_queue_ns.as_ref().map(|parts| parts.total_ns()),
            calls,
        })
    }
}
