//! Adds intervals to a stream's running total.

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::series_table::{Entry, SeriesTable};
use crate::model::{
    activity::{Activity, signed},
    calls::Calls,
    heat::Heat,
    long_time::LongTime,
    record::{Interval, SeriesId},
    storage::IntervalTotals,
    sums::Sums,
};

/// More than a day of seconds. Beyond it neighbours are joined, so memory stops growing.
const MOST_INTERVALS: usize = 100_000;

impl Sums {
    /// Returns how many syscalls the interval holds.
    pub(super) fn add(&mut self, interval: &Interval, series: &SeriesTable) -> Result<u64> {
        let mut totals = IntervalTotals {
            duration_ns: interval.end_ns.saturating_sub(self.duration_ns),
            disks: interval.disks.clone(),
            ..IntervalTotals::default()
        };
        self.duration_ns = interval.end_ns;
        let (mut syscalls, mut heat) = (0u64, Heat::default());
        let (mut activity, mut queries_ns) =
            (Activity::default(), FxHashMap::<u64, u64>::default());
        for (id, calls) in &interval.calls {
            self.of(*id)?.add(calls);
            match series.get(*id) {
                Some(Entry::Row(_, row)) => {
                    syscalls = syscalls.saturating_add(calls.count);
                    heat.add_row(row);
                }
                Some(Entry::Measure(_, measure)) => {
                    totals.add(measure, calls);
                    heat.add_measure(measure, calls);
                    if let Some((part, query)) = series.query_time(*id) {
                        activity.change(part, None, signed(calls.latency.total_ns));
                        if let Some(time_ns) =
                            query.map(|query| queries_ns.entry(query).or_default())
                        {
                            *time_ns = time_ns.saturating_add(calls.latency.total_ns);
                        }
                    }
                }
                _ => {}
            }
        }
        let round_trips = interval
            .replies
            .iter()
            .map(|(_, replies)| replies.round_trips);
        activity.round_trips = round_trips.fold(0, u64::saturating_add);
        activity.queries_ns.extend(queries_ns);
        activity.keep_heaviest();
        activity.queries_ns.shrink_to_fit();
        (totals.heat, totals.activity) = (Some(heat), Some(activity));
        match &interval.joined[..] {
            [] => self.push_totals(totals),
            joined => joined
                .iter()
                .for_each(|totals| self.push_totals(totals.clone())),
        }
        for &(id, replies) in &interval.replies {
            let sum = self.replies.get_mut(id.0 as usize);
            sum.context("a statement is undefined")?.add(replies);
        }
        for &(shortfall, count) in &interval.shortfalls {
            let sum = self.shortfalls.entry(shortfall).or_default();
            *sum = sum.saturating_add(count);
        }
        Ok(syscalls)
    }

    fn push_totals(&mut self, totals: IntervalTotals) {
        if self.intervals.len() >= MOST_INTERVALS {
            let pairs = self.intervals.chunks(2);
            self.intervals = pairs
                .filter_map(|pair| pair.iter().cloned().reduce(IntervalTotals::then))
                .collect();
        }
        self.intervals.push(totals);
    }

    /// Moves a long time to the intervals in which it was spent. The one that ends at `counted_at_ns`
    /// has all of it, and may lie beyond the end of a range.
    pub(super) fn spread(
        &mut self,
        time: &LongTime,
        counted_at_ns: u64,
        series: &SeriesTable,
    ) -> Result<()> {
        let is_counted = counted_at_ns <= self.duration_ns;
        let counted_ns = if is_counted { time.time_ns } else { 0 };
        let until_end_ns = if is_counted {
            time.time_ns
        } else {
            time.before(self.duration_ns)
        };
        let total_ns = &mut self.of(time.measure)?.latency.total_ns;
        *total_ns =
            (total_ns.saturating_add(until_end_ns - time.before(0))).saturating_sub(counted_ns);

        let Some((part, query)) = series.query_time(time.measure) else {
            return Ok(());
        };
        let (mut edge_ns, mut left_ns, mut held_ns) = (self.duration_ns, until_end_ns, counted_ns);
        for interval in self.intervals.iter_mut().rev() {
            edge_ns = edge_ns.saturating_sub(interval.duration_ns);
            if edge_ns >= counted_at_ns {
                continue;
            }
            let own_ns = left_ns.saturating_sub(time.before(edge_ns));
            if let Some(activity) = &mut interval.activity {
                activity.change(
                    part,
                    query,
                    signed(own_ns) - signed(std::mem::take(&mut held_ns)),
                );
            }
            left_ns -= own_ns;
            if left_ns == 0 {
                break;
            }
        }
        Ok(())
    }

    pub fn transfer(&mut self, from: SeriesId, to: SeriesId) -> Result<()> {
        let calls = std::mem::take(self.of(from)?);
        self.of(to)?.add(&calls);
        Ok(())
    }

    fn of(&mut self, id: SeriesId) -> Result<&mut Calls> {
        let sum = self.calls.get_mut(id.0 as usize);
        sum.context("a series is undefined")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::storage::DiskOperations;

    #[test]
    fn weeks_of_intervals_take_bounded_memory_and_lose_no_time() {
        const SECONDS: u64 = 3 * MOST_INTERVALS as u64 + 7;
        let mut sums = Sums::default();
        for second in 1..=SECONDS {
            let interval = Interval {
                end_ns: second * 1_000_000_000,
                disks: DiskOperations {
                    wal_writes: Some(3),
                    relation_reads: vec![None, Some(5)],
                    ..DiskOperations::default()
                },
                ..Interval::default()
            };
            sums.add(&interval, &SeriesTable::default()).unwrap();
        }
        assert!(sums.intervals.len() <= MOST_INTERVALS);
        let whole = sums
            .intervals
            .into_iter()
            .reduce(IntervalTotals::then)
            .unwrap();
        assert_eq!(whole.duration_ns, SECONDS * 1_000_000_000);
        assert_eq!(whole.disks.wal_writes, Some(3 * SECONDS));
        assert_eq!(whole.disks.relation_reads, [None, Some(5 * SECONDS)]);
    }
}
