//! Keeps a live trace's last minute, and makes a complete record stream of its last few seconds.

use std::collections::VecDeque;

use super::{
    ongoing,
    pruning::{self, Pruner, Start},
};
use crate::model::{
    ongoing::Ongoing,
    quality::Instrument,
    record::{Record, Series, Statement},
};

/// The longest that can be asked for.
pub const LONGEST_NS: u64 = 60_000_000_000;

/// Sums kept, in all intervals together. With thousands of queries, this shortens the window.
const MOST_SUMS: usize = 500_000;

/// What the records before the window have defined.
#[derive(Default)]
struct Past {
    start: Start,
    statements: Vec<Statement>,
    series: Vec<Series>,
}

impl Past {
    fn absorb(&mut self, record: Record) {
        self.start.move_past(&record);
        match record {
            Record::Header(_) | Record::Renumbered => {
                (self.statements, self.series) = Default::default()
            }
            Record::Statement(statement) => self.statements.push(statement),
            Record::Series(series) => self.series.push(series),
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
            // A window shows one id of a query.
            Record::QueryId(..) => return,
            Record::LongTimes(..) => {
                return (self.steps.back_mut()).map_or((), |step| step.records.push(record));
            }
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
        let mut start = self.past.start.clone();
        let mut pruner = Pruner::new(&self.past.statements, &self.past.series);
        for record in self.steps.range(..first).flat_map(|step| &step.records) {
            start.move_past(record);
            pruner.learn(record);
        }
        let (mut all, mut shift_ns) = (Vec::new(), start.time_ns);
        pruner.copy.extend(start.into_records());
        let kept = self.steps.range(first..).flat_map(|step| &step.records);
        for record in kept.chain(&self.latest) {
            if pruner.learn(record) {
                continue;
            }
            let mut record = record.clone();
            if matches!(record, Record::Header(_)) {
                all.append(&mut pruner.copy);
                shift_ns = 0;
            }
            pruning::shift(&mut record, shift_ns);
            pruner.push(record);
        }
        let end_ns = self.end_ns.saturating_sub(shift_ns);
        let has_budgets = matches!(pruner.copy.first(), Some(Record::Header(header)) if header.has(Instrument::Budgets));
        ongoing::add(&mut pruner, in_flight, Some(end_ns).filter(|_| has_budgets));
        all.extend(pruner.copy.into_iter().chain([Record::End]));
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
            record::{Interval, NonQuery, Owner, Pid, Process, SeriesId, StatementId},
            role::Role,
            syscall::Syscall,
        },
        source::catalog::Catalog,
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

    #[test]
    fn statements_that_had_the_same_id_stay_apart() {
        let mut window = Window::default();
        run(&mut window, 0, 0);
        let Some(Record::Series(Series::Row(_, row))) = window.latest.last().cloned() else {
            panic!("no row is defined");
        };
        let series = Series::Row(Owner::Statement(StatementId(0)), row);
        // In second N, the statement "N" makes N calls.
        for second in 1..=500 {
            let statement = Statement {
                text: second.to_string(),
                ..Statement::default()
            };
            window.push(Record::Renumbered);
            window.push(Record::Statement(statement));
            window.push(Record::Series(series.clone()));
            let calls = Calls {
                count: second,
                ..Calls::default()
            };
            window.push(Record::Interval(Interval {
                end_ns: second * SECOND,
                calls: vec![(SeriesId(0), calls)],
                ..Interval::default()
            }));
        }
        assert_eq!(
            [window.past.statements.len(), window.past.series.len()],
            [1, 1]
        );
        let mut fold = Fold::default();
        let records = window.last(3 * SECOND, Vec::new()).into_iter();
        records.for_each(|record| fold.push(record).unwrap());
        let queries = fold.finish().unwrap().queries.into_iter();
        let counts =
            queries.map(|query| format!("{}: {}", query.name.text, query.rows.sum().count));
        assert_eq!(Vec::from_iter(counts), ["498: 498", "499: 499", "500: 500"]);
    }

    #[test]
    fn a_process_that_is_retired_takes_its_calls_from_before_a_renumbering_along() {
        let (mut window, mut catalog) = (Window::default(), Catalog::default());
        run(&mut window, 0, 0);
        catalog.renumber();
        let (pid, role) = (Some(Pid(7)), Role::unknown());
        let process = catalog.define_process(Process { pid, role });
        let series = catalog.process_series(process, &Syscall("read".into()));
        let calls = Calls {
            count: 53,
            ..Calls::default()
        };
        catalog.add_calls(series, &calls);
        catalog.close_interval(SECOND, Default::default());
        catalog.renumber();
        catalog.retire(process, &Role::unknown());
        catalog.close_interval(2 * SECOND, Default::default());
        (catalog.take_records().into_iter()).for_each(|record| window.push(record));
        let profile = crate::fuzzing::fold(window.last(2 * SECOND, Vec::new()));
        let listed = (profile.processes.iter())
            .map(|listed| (listed.process.pid, Calls::sum(listed.calls.values()).count));
        assert_eq!(Vec::from_iter(listed), [(None, 53)]);
    }
}
