//! Keeps a live trace's last minute, and makes a complete record stream of its last few seconds.

use std::collections::{BTreeMap, VecDeque};

use super::{ongoing, pruning};
use crate::model::{
    ongoing::Ongoing,
    record::{Header, Process, ProcessId, Record},
};

/// The longest that can be asked for.
pub const LONGEST_NS: u64 = 60_000_000_000;

/// Sums kept, in all intervals together. With thousands of queries, this shortens the window.
const MOST_SUMS: usize = 500_000;

/// What the records before some point have defined.
#[derive(Clone, Default)]
struct Past {
    header: Option<Header>,
    processes: BTreeMap<ProcessId, Process>,
    statements_and_series: Vec<Record>,
    /// Since its stream began.
    end_ns: u64,
}

impl Past {
    fn absorb(&mut self, record: Record) {
        match record {
            Record::Header(header) => {
                *self = Self::default();
                self.header = Some(header);
            }
            Record::Process(id, process) => drop(self.processes.insert(id, process)),
            Record::Statement(_) | Record::Series(_) => self.statements_and_series.push(record),
            Record::Interval(interval) => self.end_ns = interval.end_ns,
            _ => {}
        }
    }
}

/// An interval, with the records that came since the interval before.
struct Step {
    records: Vec<Record>,
    duration_ns: u64,
    sums: usize,
}

#[derive(Default)]
pub struct Window {
    past: Past,
    steps: VecDeque<Step>,
    /// Those since the last interval.
    latest: Vec<Record>,
    end_ns: u64,
}

impl Window {
    pub fn push(&mut self, record: Record) {
        let closed = match &record {
            Record::Header(_) => {
                self.end_ns = 0;
                None
            }
            Record::Interval(interval) => Some((interval.end_ns, interval.calls.len())),
            _ => None,
        };
        self.latest.push(record);
        let Some((end_ns, sums)) = closed else {
            return;
        };
        self.steps.push_back(Step {
            records: std::mem::take(&mut self.latest),
            duration_ns: end_ns.saturating_sub(std::mem::replace(&mut self.end_ns, end_ns)),
            sums,
        });
        for step in self.steps.drain(..self.first_step_of(LONGEST_NS)) {
            step.records
                .into_iter()
                .for_each(|record| self.past.absorb(record));
        }
    }

    /// Where the last `length_ns` begin. They always include the newest step.
    fn first_step_of(&self, length_ns: u64) -> usize {
        let (mut total_ns, mut sums) = (0, 0);
        let newest_first = self.steps.iter().rev().take_while(|step| {
            let has_room = total_ns + step.duration_ns / 2 < length_ns && sums < MOST_SUMS;
            (total_ns, sums) = (total_ns + step.duration_ns, sums + step.sums);
            has_room
        });
        self.steps.len().saturating_sub(newest_first.count().max(1))
    }

    /// What a trace of about the last `length_ns` would have recorded, had it ended with these calls
    /// in flight.
    pub fn last(&self, length_ns: u64, in_flight: Vec<Ongoing>) -> Vec<Record> {
        let first = self.first_step_of(length_ns);
        let mut past = self.past.clone();
        for record in self.steps.range(..first).flat_map(|step| &step.records) {
            match record {
                Record::Interval(interval) => past.end_ns = interval.end_ns,
                other => past.absorb(other.clone()),
            }
        }
        let mut shift_ns = past.end_ns;
        let header = past.header.map(|mut header| {
            header.started_ns += shift_ns;
            Record::Header(header)
        });
        let processes = past
            .processes
            .into_iter()
            .map(|(id, process)| Record::Process(id, process));
        let kept = self.steps.range(first..).flat_map(|step| &step.records);
        let kept = kept.chain(&self.latest).cloned().map(|mut record| {
            match &mut record {
                Record::Header(_) => shift_ns = 0,
                Record::Interval(interval) => interval.end_ns -= shift_ns,
                Record::SlowTrip(trip) => trip.start_ns -= shift_ns.cast_signed(),
                Record::Slow(call) => call.start_ns -= shift_ns.cast_signed(),
                _ => {}
            }
            record
        });
        let definitions = header
            .into_iter()
            .chain(processes)
            .chain(past.statements_and_series);
        let (mut all, mut stream) = (Vec::new(), Vec::new());
        let mut close = |stream: &mut Vec<Record>| {
            pruning::prune(stream);
            all.extend(stream.drain(..).chain([Record::End]));
        };
        for record in definitions.chain(kept) {
            match record {
                Record::End => close(&mut stream),
                other => stream.push(other),
            }
        }
        let length_ns = self.steps.range(first..).map(|step| step.duration_ns).sum();
        ongoing::add(&mut stream, in_flight, length_ns);
        close(&mut stream);
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        aggregate::fold::Fold,
        model::{
            calls::{Calls, RowKey},
            record::{Interval, NonQuery, Owner, Series, SeriesId},
            role::Role,
            syscall::Syscall,
        },
    };

    const SECOND: u64 = 1_000_000_000;

    fn run(window: &mut Window, seconds: u64, calls_a_second: u64) {
        let header =
            crate::source::strace::pipeline::header(Default::default(), Default::default(), None);
        window.push(Record::Header(header));
        let row = RowKey {
            role: Role::unknown(),
            syscall: Syscall("read".into()),
            wait_event: None,
            file_class: None,
        };
        window.push(Record::Series(Series::Row(
            Owner::NonQuery(NonQuery::Idle),
            row,
        )));
        for second in 1..=seconds {
            let calls = vec![(
                SeriesId(0),
                Calls {
                    count: calls_a_second,
                    ..Calls::default()
                },
            )];
            window.push(Record::Interval(Interval {
                end_ns: second * SECOND,
                calls,
                ..Interval::default()
            }));
        }
    }

    /// Its start, its length and its calls.
    fn last(window: &Window, seconds: u64) -> [u64; 3] {
        let mut fold = Fold::default();
        let records = window.last(seconds * SECOND, Vec::new()).into_iter();
        records.for_each(|record| fold.push(record).unwrap());
        let profile = fold.finish().unwrap();
        assert!(profile.quality.is_complete());
        [
            profile.header.started_ns / SECOND,
            profile.duration_ns / SECOND,
            profile.totals().sum().count,
        ]
    }

    #[test]
    fn it_holds_exactly_the_last_seconds_even_across_a_restart() {
        let mut window = Window::default();
        run(&mut window, 500, 1);
        assert_eq!(window.steps.len(), 60);
        assert_eq!(last(&window, 1), [499, 1, 1]);
        assert_eq!(last(&window, 60), [440, 60, 60]);
        window.push(Record::End);
        run(&mut window, 3, 100);
        assert_eq!(last(&window, 10), [493, 10, 7 + 300]);
        assert_eq!(last(&window, 2), [1, 2, 200]);
    }
}
