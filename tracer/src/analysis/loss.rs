//! What a trace missed or could not attribute, and how much that can amount to.

use super::{coverage::Coverage, ratio, summary::QuerySummary, total};
use crate::{
    aggregate::profile::Profile,
    model::{part::Part, quality::Shortfall},
    units,
};

pub struct Loss {
    /// The calls that were counted, but under no query.
    pub unplaced: QuerySummary,
    /// At most this many calls were not counted at all.
    pub lost_calls: u64,
    /// For this long the server ran untraced.
    pub gap_ns: u64,
    /// More is missing, and there is no telling how much.
    pub is_of_unknown_size: bool,
    all_calls: u64,
    duration_ns: u64,
}

impl Loss {
    pub(super) fn of(coverage: &Coverage, profile: &Profile, all_calls: u64) -> Self {
        let quality = &profile.quality;
        let lost = [
            Shortfall::CellsDropped,
            Shortfall::ProbeRunsMissed,
            Shortfall::IoUringRequestsDropped,
            Shortfall::LinesDamaged,
        ];
        Self {
            unplaced: QuerySummary::of(coverage, profile.unplaced(), Vec::new()),
            lost_calls: total(lost.map(|shortfall| quality.count_of(shortfall))),
            gap_ns: quality.gap_ns,
            is_of_unknown_size: quality.has_loss_of_unknown_size
                || quality.has(Shortfall::ProcessesDropped),
            all_calls,
            duration_ns: profile.duration_ns,
        }
    }

    pub fn unplaced_calls(&self) -> u64 {
        self.unplaced.rows.sum().count
    }

    /// The wall time of the backends and parallel workers that made the unplaced calls.
    pub fn unplaced_ns(&self) -> u64 {
        let in_calls = self.unplaced.rows.sum_where(|key| !key.waits_for_work());
        let spent = self.unplaced.measures.in_parts(&Part::ALL);
        // A log can leave calls unattributed without giving them a budget.
        spent.latency.total_ns.max(in_calls.latency.total_ns)
    }

    /// How much of something the gaps hold, had it gone on there as in the rest of the trace.
    pub fn in_gaps(&self, seen: u64) -> u64 {
        (seen as f64 * self.gap_ns as f64 / self.duration_ns.max(1) as f64).ceil() as u64
    }

    /// An estimate of the time that a query lacks, if every lost call was its own. `time_ns` and
    /// `calls` are what was seen of it.
    pub fn missed_ns(&self, time_ns: u64, calls: u64) -> u64 {
        let in_lost_calls = (time_ns / calls.max(1)).saturating_mul(self.lost_calls);
        total([in_lost_calls, self.in_gaps(time_ns)])
    }

    /// Of all calls, the share that was not counted.
    pub fn missed_share(&self) -> f64 {
        let missed = total([self.lost_calls, self.in_gaps(self.all_calls)]);
        ratio(missed, total([missed, self.all_calls])).unwrap_or(0.0)
    }

    pub fn unplaced_share(&self) -> f64 {
        ratio(self.unplaced_calls(), self.all_calls).unwrap_or(0.0)
    }

    /// As in "368ms untraced, 12 calls lost". `None` if nothing of a known size is missing.
    pub fn describe(&self) -> Option<String> {
        let calls = |count| units::counted(count, "call", "calls");
        let (unplaced, share) = (
            self.unplaced_calls(),
            units::number(100.0 * self.unplaced_share()),
        );
        let all = [
            (self.gap_ns > 0).then(|| format!("{} untraced", units::duration(self.gap_ns))),
            (self.lost_calls > 0).then(|| format!("up to {} lost", calls(self.lost_calls))),
            (unplaced > 0).then(|| format!("{} ({share}%) unattributed", calls(unplaced))),
        ];
        Some(Vec::from_iter(all.into_iter().flatten()).join(", ")).filter(|text| !text.is_empty())
    }
}
