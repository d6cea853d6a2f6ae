//! Adds intervals to a stream's running total.

use anyhow::{Context, Result};

use super::series_table::{Entry, SeriesTable};
use crate::model::{
    calls::Calls,
    heat::Heat,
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
                }
                _ => {}
            }
        }
        totals.heat = Some(heat);
        if self.intervals.len() >= MOST_INTERVALS {
            let pairs = self.intervals.chunks(2);
            self.intervals = pairs
                .filter_map(|pair| pair.iter().cloned().reduce(IntervalTotals::then))
                .collect();
        }
        self.intervals.push(totals);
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
