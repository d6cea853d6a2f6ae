//! What a rule about one query may look at.

use super::{FEWEST_READS, FindInQuery};
use crate::{
    analysis::{
        ratio,
        summary::{QuerySummary, Summary, reads::Reads},
        total,
    },
    model::{
        calls::Calls,
        measure::{Measure, Measures},
        part::Part,
    },
};

pub struct Case<'a> {
    pub summary: &'a Summary,
    pub query: &'a QuerySummary,
    /// An IOPS ceiling holds reads back, so asking for more at once cannot help.
    pub reads_are_capped: bool,
}

impl Case<'_> {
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
        self.query.measures.in_parts(parts).latency.total_ns
    }

    pub fn fetch_ns(&self) -> u64 {
        self.time_ns(&[Part::Read, Part::Prefetch, Part::IoSubmit, Part::IoWait])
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
