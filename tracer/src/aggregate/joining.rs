//! Joins a capture's intervals, so that a busy server's capture grows slowly. No figure changes.

use std::collections::BTreeMap;

use crate::model::{
    calls::{Calls, add_to},
    quality::Shortfall,
    record::{Interval, Record, Replies, SeriesId, StatementId},
    storage::IntervalTotals,
};
use crate::units::SECOND_NS;

// `docs/capture-format.md` states these.
/// A capture may have this size, and grow at this rate, without any joining.
const FREE_BYTES: u64 = 4 << 20;
const BYTES_PER_SECOND: u64 = 6_000;
const LONGEST_NS: u64 = 10 * SECOND_NS;

#[derive(Default)]
pub struct Joiner {
    calls: BTreeMap<SeriesId, Calls>,
    replies: BTreeMap<StatementId, Replies>,
    shortfalls: BTreeMap<Shortfall, u64>,
    totals: Vec<IntervalTotals>,
    end_ns: u64,
    /// Those that must follow the joined interval.
    later: Vec<Record>,
    /// Of all intervals so far.
    traced_ns: u64,
}

impl Joiner {
    fn is_empty(&self) -> bool {
        self.totals.is_empty()
    }

    /// Adds to `out` whatever is ready to be written. `written_bytes` is the capture's size.
    pub fn add_interval(
        &mut self,
        interval: Interval,
        totals: &IntervalTotals,
        written_bytes: u64,
        out: &mut Vec<Record>,
    ) {
        if !interval.joined.is_empty() {
            self.flush(out);
            return out.push(Record::Interval(interval));
        }
        self.traced_ns += totals.duration_ns;
        let has_room = written_bytes <= FREE_BYTES + self.traced_ns / SECOND_NS * BYTES_PER_SECOND;
        if self.totals.last().is_some_and(|last| differ(last, totals)) {
            self.flush(out);
        }
        if has_room && self.is_empty() {
            return out.push(Record::Interval(interval));
        }
        for (series, calls) in interval.calls {
            add_to(&mut self.calls, series, calls);
        }
        for (statement, replies) in interval.replies {
            self.replies.entry(statement).or_default().add(replies);
        }
        for (shortfall, count) in interval.shortfalls {
            *self.shortfalls.entry(shortfall).or_default() += count;
        }
        self.totals.push(totals.clone());
        self.end_ns = interval.end_ns;
        let joined_ns: u64 = self.totals.iter().map(|totals| totals.duration_ns).sum();
        if has_room || joined_ns + SECOND_NS / 2 >= LONGEST_NS {
            self.flush(out);
        }
    }

    /// For any other record.
    pub fn add(&mut self, record: Record, out: &mut Vec<Record>) {
        match &record {
            Record::LongTimes(..) if !self.is_empty() => return self.later.push(record),
            // Another process may take over the series before the joined interval ends.
            Record::Retired(_, transfers) => {
                for (from, to) in transfers {
                    if let Some(calls) = self.calls.remove(from) {
                        add_to(&mut self.calls, *to, calls);
                    }
                }
            }
            Record::End => self.flush(out),
            _ => {}
        }
        out.push(record);
    }

    pub fn flush(&mut self, out: &mut Vec<Record>) {
        if self.is_empty() {
            return;
        }
        let traced_ns = self.traced_ns;
        let pending = std::mem::replace(
            self,
            Self {
                traced_ns,
                ..Self::default()
            },
        );
        out.push(Record::Interval(Interval {
            end_ns: pending.end_ns,
            calls: pending.calls.into_iter().collect(),
            replies: pending.replies.into_iter().collect(),
            shortfalls: pending.shortfalls.into_iter().collect(),
            disks: Default::default(),
            joined: pending.totals,
        }));
        out.extend(pending.later);
    }
}

/// Whether the load has halved or doubled, as at an edge of a stall.
fn differ(one: &IntervalTotals, other: &IntervalTotals) -> bool {
    let [one, other] = [one, other].map(|totals| {
        let activity = totals.activity.iter();
        let active_ns = activity
            .clone()
            .flat_map(|activity| &activity.parts_ns)
            .map(|&(_, ns)| ns as f64);
        let round_trips = activity.map(|activity| activity.round_trips as f64 * 1e9);
        let duration_ns = totals.duration_ns.max(1) as f64;
        // What is added keeps small numbers from counting as a change.
        [
            active_ns.sum::<f64>() / duration_ns + 0.25,
            round_trips.sum::<f64>() / duration_ns + 5.0,
        ]
    });
    (one.into_iter().zip(other)).any(|(one, other)| one.max(other) > 2.0 * one.min(other))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{aggregate::fold::Fold, capture::read_from, fuzzing::fold};

    #[test]
    fn joining_changes_no_figure_and_keeps_the_edges_of_a_stall() {
        let (mut original, mut joined) = (Vec::new(), Vec::new());
        let capture = include_bytes!("../../tests/fixtures/format-7.pgstrace");
        read_from(&capture[..], "it", |record| {
            original.push(record);
            Ok(())
        })
        .unwrap();
        let (mut live, mut joiner) = (Fold::default(), Joiner::default());
        for record in original.clone() {
            if let Record::Interval(interval) = record {
                let totals = live.add_interval(&interval).unwrap().unwrap();
                joiner.add_interval(interval, totals, u64::MAX, &mut joined);
            } else {
                live.push(record.clone()).unwrap();
                joiner.add(record, &mut joined);
            }
        }
        let ends = joined.iter().filter_map(|record| match record {
            Record::Interval(interval) => Some(interval.end_ns / SECOND_NS),
            _ => None,
        });
        let ends = Vec::from_iter(ends);
        assert!(
            ends.len() <= 9 && ends.contains(&6) && ends.contains(&9),
            "{ends:?}"
        );
        let [original, joined] = [original, joined].map(|records| {
            let profile = fold(records);
            format!(
                "{:?}",
                (
                    profile.queries,
                    profile.intervals,
                    profile.processes,
                    profile.transactions
                )
            )
        });
        assert!(original == joined);
    }
}
