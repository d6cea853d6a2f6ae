//! The backends' time, interval by interval. No selection narrows it.

use std::rc::Rc;

use super::{Summary, budget::Parts};
use crate::{
    aggregate::profile::QueryName,
    analysis::coverage::{Known, Need},
    model::storage::IntervalTotals,
};

const IN_OLD_SUMS: &str =
    "a long capture in a format before 7 holds this only for a range; use --from or --to";

/// One interval, or several that follow each other.
pub struct Period {
    /// Since the trace began.
    pub start_ns: i64,
    pub duration_ns: u64,
    pub parts_ns: Parts,
    pub round_trips: u64,
    /// Those with the most time, the most first. Each interval names only a few, so in a longer period
    /// these are lower bounds.
    pub queries_ns: Vec<(Rc<QueryName>, u64)>,
    /// A checkpoint began, or the checkpointer was writing.
    pub has_checkpoint: bool,
}

impl Period {
    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add_unsigned(self.duration_ns)
    }

    /// How many sessions it takes, on average, to spend this long in the period.
    pub fn sessions(&self, time_ns: u64) -> f64 {
        time_ns as f64 / self.duration_ns.max(1) as f64
    }

    pub(super) fn of(summary: &Summary, intervals: &[IntervalTotals]) -> Option<Self> {
        let totals = intervals.iter().cloned().reduce(IntervalTotals::then)?;
        let activity = totals.activity?;
        let named = |(key, time_ns)| Some((summary.names_by_text.get(&key)?.clone(), time_ns));
        let [start_ns, end_ns] = [0, totals.duration_ns].map(|offset_ns| {
            summary
                .header
                .clock_ns_at(totals.start_ns.saturating_add_unsigned(offset_ns))
        });
        Some(Self {
            start_ns: totals.start_ns,
            duration_ns: totals.duration_ns,
            parts_ns: Parts::of_list(&summary.coverage, &activity.parts_ns),
            round_trips: activity.round_trips,
            queries_ns: activity
                .queries_ns
                .into_iter()
                .filter(|query| query.1 > 0)
                .filter_map(named)
                .collect(),
            has_checkpoint: totals.heat.is_some_and(|heat| heat.has_checkpoint)
                || summary
                    .checkpoint_starts_ns
                    .iter()
                    .any(|at_ns| (start_ns..end_ns).contains(at_ns)),
        })
    }
}

/// The intervals, joined where they are shorter than `shortest_ns`, but never across a restart.
pub(super) fn runs(summary: &Summary, shortest_ns: u64) -> Known<Vec<&[IntervalTotals]>> {
    summary.coverage.require(&[Need::Queries, Need::Measures])?;
    if summary
        .intervals
        .iter()
        .any(|interval| interval.activity.is_none())
    {
        return Err(IN_OLD_SUMS.into());
    }
    let mut runs = Vec::new();
    let follows = |one: &IntervalTotals, next: &IntervalTotals| {
        one.start_ns.saturating_add_unsigned(one.duration_ns) == next.start_ns
    };
    for mut rest in summary.intervals.chunk_by(follows) {
        while let Some((first, last)) = rest.first().zip(rest.last()) {
            let until_ns = first.start_ns.saturating_add_unsigned(shortest_ns);
            let end_ns = last.start_ns.saturating_add_unsigned(last.duration_ns);
            // A short last run would be drawn as a burst or a lull, so it joins the one before.
            let count = match rest
                .iter()
                .skip(1)
                .position(|next| next.start_ns >= until_ns)
            {
                Some(at) if end_ns.abs_diff(rest[at + 1].start_ns) >= shortest_ns / 2 => at + 1,
                _ => rest.len(),
            };
            runs.extend(rest.split_off(..count));
        }
    }
    Ok(runs)
}

/// With 0, there is one for each interval.
pub fn periods(summary: &Summary, shortest_ns: u64) -> Known<Vec<Period>> {
    let runs = runs(summary, shortest_ns)?.into_iter();
    Ok(runs.filter_map(|run| Period::of(summary, run)).collect())
}

/// At most about `most`, of a second or more, for a chart.
pub fn columns(summary: &Summary, most: u64) -> Known<Vec<Period>> {
    const SECOND: u64 = 1_000_000_000;
    let seconds = summary.duration_ns.unwrap_or(0).saturating_add(SECOND / 2) / SECOND;
    let mut columns = periods(
        summary,
        seconds.div_ceil(most.max(1)).max(1) * SECOND - SECOND / 4,
    )?;
    columns.retain(|column| column.duration_ns > 0);
    Ok(columns)
}
