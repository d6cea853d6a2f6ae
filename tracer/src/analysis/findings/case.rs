//! What a rule about one query may look at.

use super::FEWEST_READS;
use crate::{
    analysis::{
        ratio,
        summary::{QuerySummary, Summary, reads::Reads},
    },
    model::part::Part,
};

pub struct Case<'a> {
    pub summary: &'a Summary,
    pub query: &'a QuerySummary,
    /// An IOPS ceiling holds reads back, so asking for more at once cannot help.
    pub reads_are_capped: bool,
}

impl Case<'_> {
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
