//! Copies a part of a stream, with only the statements and series that the part uses.
//!
//! Each is defined just before its first use, and numbered anew. So the copy has no id twice, even
//! where the stream has `Record::Renumbered`.

use std::{borrow::Cow, collections::BTreeMap};

use rustc_hash::FxHashMap;

use crate::model::record::{
    Header, Owner, Process, ProcessId, Record, Series, Statement, StatementId,
};

#[derive(Default)]
pub struct Pruner<'a> {
    /// By their ids in the original stream. Each has its id in the copy, once it has been used.
    statements: Vec<(Cow<'a, Statement>, Option<u32>)>,
    series: Vec<(Cow<'a, Series>, Option<u32>)>,
    statements_copied: u32,
    series_copied: u32,
    /// A process's series keeps one id, so that `Record::Retired` moves all of its sum.
    process_series: FxHashMap<Series, u32>,
    pub copy: Vec<Record>,
}

impl<'a> Pruner<'a> {
    /// Takes what the stream has defined so far.
    pub fn new(statements: &'a [Statement], series: &'a [Series]) -> Self {
        Self {
            statements: statements
                .iter()
                .map(|entry| (Cow::Borrowed(entry), None))
                .collect(),
            series: series
                .iter()
                .map(|entry| (Cow::Borrowed(entry), None))
                .collect(),
            ..Self::default()
        }
    }

    /// Notes what the record defines. Returns whether that is all it does, so that it is not copied.
    pub fn learn(&mut self, record: &'a Record) -> bool {
        match record {
            Record::Statement(new) => self.statements.push((Cow::Borrowed(new), None)),
            Record::Series(new) => self.series.push((Cow::Borrowed(new), None)),
            Record::Renumbered => (self.statements, self.series) = Default::default(),
            Record::Header(_) => {
                *self = Self {
                    copy: std::mem::take(&mut self.copy),
                    ..Self::default()
                };
                return false;
            }
            _ => return false,
        }
        true
    }

    /// The same for a record that is not kept elsewhere. Returns it if it is to be copied.
    pub fn learn_owned(&mut self, record: Record) -> Option<Record> {
        match record {
            Record::Statement(new) => self.statements.push((Cow::Owned(new), None)),
            Record::Series(new) => self.series.push((Cow::Owned(new), None)),
            Record::Renumbered => (self.statements, self.series) = Default::default(),
            Record::Header(_) => {
                *self = Self::default();
                return Some(record);
            }
            _ => return Some(record),
        }
        None
    }

    /// Starts another copy of the same stream, in which nothing is defined yet.
    pub fn begin_copy(&mut self) {
        self.statements.iter_mut().for_each(|entry| entry.1 = None);
        self.series.iter_mut().for_each(|entry| entry.1 = None);
        (self.statements_copied, self.series_copied) = (0, 0);
        self.process_series.clear();
    }

    pub fn next_series(&self) -> u32 {
        self.series_copied
    }

    /// Copies any other record.
    pub fn push(&mut self, mut record: Record) {
        match &mut record {
            Record::Interval(interval) => {
                (interval.calls.iter_mut()).for_each(|(id, _)| self.use_series(&mut id.0));
                (interval.replies.iter_mut()).for_each(|(id, _)| self.use_statement(id));
            }
            Record::Retired(_, transfers) => (transfers.iter_mut())
                .flat_map(|(from, to)| [from, to])
                .for_each(|id| self.use_series(&mut id.0)),
            Record::SingleCalls(calls) => {
                (calls.iter_mut()).for_each(|call| self.use_series(&mut call.series.0));
            }
            Record::LongTimes(_, times) => {
                for time in times {
                    self.use_series(&mut time.measure.0);
                    (time.call.iter_mut()).for_each(|(row, _)| self.use_series(&mut row.0));
                }
            }
            Record::QueryId(statement, _) => self.use_statement(statement),
            Record::SlowTrip(trip) => self.use_statement(&mut trip.statement),
            Record::Slow(call) => self.use_owner(&mut call.owner),
            Record::Partial(call) => self.use_owner(&mut call.owner),
            _ => {}
        }
        self.copy.push(record);
    }

    /// Makes it an owner in the copy.
    pub fn use_owner(&mut self, owner: &mut Owner) {
        if let Owner::Statement(id) = owner {
            self.use_statement(id);
        }
    }

    fn use_statement(&mut self, id: &mut StatementId) {
        let (statement, new_id) = &mut self.statements[id.0 as usize];
        id.0 = *new_id.get_or_insert_with(|| {
            self.copy.push(Record::Statement((**statement).clone()));
            self.statements_copied += 1;
            self.statements_copied - 1
        });
    }

    fn use_series(&mut self, id: &mut u32) {
        let new_id = match &self.series[*id as usize] {
            (_, Some(known)) => *known,
            (series, None) => self.copy_series((**series).clone()),
        };
        self.series[*id as usize].1 = Some(new_id);
        *id = new_id;
    }

    /// Returns its id in the copy.
    fn copy_series(&mut self, mut series: Series) -> u32 {
        let next = self.series_copied;
        let id = match &mut series {
            Series::Row(owner, _) | Series::Measure(owner, _) => {
                self.use_owner(owner);
                next
            }
            other => *self.process_series.entry(other.clone()).or_insert(next),
        };
        if id == next {
            self.copy.push(Record::Series(series));
            self.series_copied += 1;
        }
        id
    }
}

/// What a stream that begins at some point must start with.
#[derive(Clone, Default)]
pub struct Start {
    pub header: Option<Header>,
    processes: BTreeMap<ProcessId, Process>,
    /// Since the whole stream began.
    pub time_ns: u64,
}

impl Start {
    pub fn move_past(&mut self, record: &Record) {
        match record {
            Record::Header(header) => {
                *self = Self::default();
                self.header = Some(header.clone());
            }
            Record::Process(id, process) => drop(self.processes.insert(*id, process.clone())),
            Record::Retired(id, _) => drop(self.processes.remove(id)),
            Record::Interval(interval) => self.time_ns = interval.end_ns,
            _ => {}
        }
    }

    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let header = self.header.map(|mut header| {
            header.started_ns += self.time_ns;
            Record::Header(header)
        });
        let processes =
            (self.processes.into_iter()).map(|(id, process)| Record::Process(id, process));
        header.into_iter().chain(processes)
    }
}

/// Makes a record's times count from a later start.
pub fn shift(record: &mut Record, shift_ns: u64) {
    let shift = |at_ns: &mut i64| *at_ns = at_ns.saturating_sub_unsigned(shift_ns);
    match record {
        Record::Interval(interval) => interval.end_ns = interval.end_ns.saturating_sub(shift_ns),
        Record::Slow(call) => shift(&mut call.start_ns),
        Record::SlowTrip(trip) => shift(&mut trip.start_ns),
        Record::SingleCalls(calls) => calls.iter_mut().for_each(|call| shift(&mut call.start_ns)),
        Record::LongTimes(counted_ns, times) => {
            *counted_ns = counted_ns.saturating_sub(shift_ns);
            times.iter_mut().for_each(|time| shift(&mut time.start_ns));
        }
        _ => {}
    }
}
