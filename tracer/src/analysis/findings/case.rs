//! What a rule may look at: one query, or the sum of several.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{FETCHING, FEWEST_READS, FindInQuery, SHORTEST_NS, Severity};
use crate::{
    analysis::{
        ratio,
        summary::{
            QuerySummary, Summary,
            cpu::{self, Outside, QUERY_PROCESSES},
            reads::Reads,
        },
        total,
    },
    model::{
        calls::{Calls, RowKey},
        measure::{Measure, Measures},
        part::Part,
        role::Role,
    },
    units,
};

pub struct Case<'a> {
    pub summary: &'a Summary,
    pub query: &'a QuerySummary,
    /// If `query` is a sum, the queries in it.
    pub queries: &'a [&'a QuerySummary],
    /// A ceiling holds reads back, so asking for more at once cannot help.
    pub reads_are_capped: bool,
}

/// Calls, with those that an edge of the trace cut.
#[derive(Clone, Copy, Default)]
pub struct Spent {
    pub calls: u64,
    pub bytes: u64,
    pub time_ns: u64,
}

impl<'a> Case<'a> {
    pub fn about<'b>(
        &'b self,
        query: &'b QuerySummary,
        queries: &'b [&'b QuerySummary],
    ) -> Case<'b> {
        Case {
            query,
            queries,
            ..*self
        }
    }

    /// As in "this query's time".
    pub fn noun(&self) -> &'static str {
        if self.queries.len() > 1 {
            "workload"
        } else {
            "query"
        }
    }

    /// What its shares are of. That of some queries must not read as that of all.
    pub fn whole_time(&self) -> String {
        let all = || (self.summary.queries.iter()).filter(|query| !query.is_background());
        match self.queries.len() {
            count @ 2.. if all().nth(count).is_some() => {
                format!("these {} queries' time", units::count(count as u64))
            }
            _ => format!("this {}'s time", self.noun()),
        }
    }

    /// The queries that have any time in these parts, the most first.
    pub fn by_time_in(&self, parts: &[Part]) -> Vec<(&'a QuerySummary, u64)> {
        let times = self
            .queries
            .iter()
            .map(|&query| (query, query.time_ns(parts)));
        let mut times = Vec::from_iter(times.filter(|&(_, time_ns)| time_ns > 0));
        times.sort_by_key(|&(_, time_ns)| Reverse(time_ns));
        times
    }

    /// The calls of its backends and parallel workers, summed under the keys that `key_of` gives.
    pub fn spent_by<K: Ord>(&self, key_of: impl Fn(&'a RowKey) -> Option<K>) -> BTreeMap<K, Spent> {
        let whole = (self.query.rows.0.iter())
            .map(|(key, calls)| (key, calls.count, calls.amount(), calls.latency.total_ns));
        let cut = (self.query.partial_calls.iter()).map(|call| (&call.row, 1, 0, call.observed_ns));
        let mut sums: BTreeMap<K, Spent> = BTreeMap::new();
        for (row, calls, bytes, time_ns) in whole.chain(cut) {
            if let Some(key) = key_of(row).filter(|_| row.role.0 != Role::IO_WORKER) {
                let sum = sums.entry(key).or_default();
                sum.calls = total([sum.calls, calls]);
                sum.bytes = total([sum.bytes, bytes]);
                sum.time_ns = total([sum.time_ns, time_ns]);
            }
        }
        for (row, time_ns) in &self.query.before_range_ns {
            if let Some(sum) = key_of(row).and_then(|key| sums.get_mut(&key)) {
                sum.time_ns = sum.time_ns.saturating_sub(*time_ns);
            }
        }
        sums
    }

    pub fn spent(&self, is_wanted: impl Fn(&RowKey) -> bool) -> Spent {
        let mut sums = self.spent_by(|row| is_wanted(row).then_some(()));
        sums.remove(&()).unwrap_or_default()
    }

    /// The key with the most time.
    pub fn longest<K: Ord>(&self, key_of: impl Fn(&'a RowKey) -> Option<K>) -> Option<(K, Spent)> {
        (self.spent_by(key_of).into_iter()).max_by_key(|(_, spent)| spent.time_ns)
    }

    /// Without the waits for a CPU in it, which a busy machine adds to any call.
    pub fn net_ns(&self, parts: &[Part]) -> u64 {
        let waiting_ns = cpu::run_queue_ns(&self.query.measures, &QUERY_PROCESSES, parts);
        self.time_ns(parts).saturating_sub(waiting_ns)
    }

    /// The same for some of the calls in a part, which are taken to wait like the rest of them.
    pub fn net_of(&self, part: Part, time_ns: u64) -> u64 {
        let kept = ratio(self.net_ns(&[part]), self.time_ns(&[part]));
        (time_ns as f64 * kept.unwrap_or(1.0)) as u64
    }

    pub fn outside(&self) -> Option<Outside> {
        let outside_ns = self.time_ns(&[Part::OutsideSyscalls]);
        Outside::of(
            &self.summary.coverage,
            &self.query.measures,
            &QUERY_PROCESSES,
            outside_ns,
        )
        .ok()
    }

    /// A time's share of the query's, if it is at least `least` and long enough to judge by.
    pub fn notable_share(&self, time_ns: u64, least: f64) -> Option<f64> {
        self.share(time_ns)
            .filter(|&share| share >= least && time_ns >= SHORTEST_NS)
    }

    /// A query that has finished no round trip counts as one.
    pub fn per_trip_ns(&self, time_ns: u64) -> u64 {
        time_ns / self.query.round_trips().unwrap_or(0).max(1)
    }

    /// A warning if a client would notice the time. strace's times prove nothing.
    pub fn warning_from(&self, per_trip_ns: u64, time_ns: u64) -> Severity {
        Severity::warning_if(self.per_trip_ns(time_ns) >= per_trip_ns && !self.is_inflated())
    }

    /// As in "1.20s (40% of this query's time)".
    pub fn size(&self, time_ns: u64) -> String {
        let share = units::or_none(self.share(time_ns), units::percent);
        let is_sum = self
            .summary
            .duration_ns
            .is_some_and(|ns| (1..time_ns).contains(&ns));
        format!(
            "{}{} ({share} of {})",
            units::duration(time_ns),
            if is_sum {
                " over all its processes"
            } else {
                ""
            },
            self.whole_time()
        )
    }

    /// Whether a rule still fires if what the trace lost was all this query's: first as time that
    /// has nothing to do with the rule, and then as the unattributed calls that it really was.
    pub fn holds_despite_loss(&self, find: FindInQuery) -> bool {
        let (loss, coverage) = (&self.summary.loss, &self.summary.coverage);
        let missed_ns = loss.missed_ns(self.time_ns(&Part::ALL), self.query.rows.sum().count);
        let unrelated = Calls::only_time(total([missed_ns, loss.unplaced_ns()]));
        let unrelated = Measures([(Measure::Spent(Part::Other), unrelated)].into());
        [&unrelated, &loss.unplaced.measures]
            .into_iter()
            .all(|more| {
                let query = &self.query.with_measures(coverage, more);
                find(&Case { query, ..*self }).is_some()
            })
    }

    /// The query's reads, if there are enough to judge by.
    pub fn reads(&self) -> Option<&Reads> {
        let reads = self.query.reads.as_ref().ok()?;
        (reads.count >= FEWEST_READS).then_some(reads)
    }

    /// Parallel workers included.
    pub fn time_ns(&self, parts: &[Part]) -> u64 {
        self.query.time_ns(parts)
    }

    pub fn fetch_ns(&self) -> u64 {
        self.time_ns(&FETCHING)
    }

    /// A time's share of the query's. `None` where that is unknown.
    pub fn share(&self, time_ns: u64) -> Option<f64> {
        self.query.budget.as_ref().ok()?;
        ratio(time_ns, self.time_ns(&Part::ALL))
    }

    pub fn is_inflated(&self) -> bool {
        self.summary.header.is_inflated()
    }

    /// To end an observation that rests on times.
    pub fn strace_caveat(&self) -> &'static str {
        match self.is_inflated() {
            true => " strace has inflated these times, and the query's.",
            false => "",
        }
    }
}
