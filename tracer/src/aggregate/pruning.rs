//! Copies a part of a stream, with only the statements and series that the part uses.
//!
//! Each is defined just before its first use, and numbered anew. So the copy has no id twice, even
//! where the stream has `Record::Renumbered`.

use rustc_hash::FxHashMap;

use crate::model::record::{Owner, Record, Series, Statement, StatementId};

#[derive(Default)]
pub struct Pruner<'a> {
    /// By their ids in the original stream. Each has its id in the copy, once it has been used.
    statements: Vec<(&'a Statement, Option<u32>)>,
    series: Vec<(&'a Series, Option<u32>)>,
    statements_copied: u32,
    series_copied: u32,
    /// A process's series keeps one id, so that `Record::Retired` moves all of its sum.
    process_series: FxHashMap<&'a Series, u32>,
    pub copy: Vec<Record>,
}

impl<'a> Pruner<'a> {
    /// Takes what the stream has defined so far.
    pub fn new(statements: &'a [Statement], series: &'a [Series]) -> Self {
        Self {
            statements: statements.iter().map(|entry| (entry, None)).collect(),
            series: series.iter().map(|entry| (entry, None)).collect(),
            ..Self::default()
        }
    }

    /// Notes what the record defines. Returns whether that is all it does, so that it is not copied.
    pub fn learn(&mut self, record: &'a Record) -> bool {
        match record {
            Record::Statement(new) => self.statements.push((new, None)),
            Record::Series(new) => self.series.push((new, None)),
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
            self.copy.push(Record::Statement((*statement).clone()));
            self.statements_copied += 1;
            self.statements_copied - 1
        });
    }

    fn use_series(&mut self, id: &mut u32) {
        let (series, known) = self.series[*id as usize];
        let new_id = known.unwrap_or_else(|| self.copy_series(series));
        self.series[*id as usize].1 = Some(new_id);
        *id = new_id;
    }

    /// Returns its id in the copy.
    fn copy_series(&mut self, original: &'a Series) -> u32 {
        let (mut series, next) = (original.clone(), self.series_copied);
        let id = match &mut series {
            Series::Row(owner, _) | Series::Measure(owner, _) => {
                self.use_owner(owner);
                next
            }
            _ => *self.process_series.entry(original).or_insert(next),
        };
        if id == next {
            self.copy.push(Record::Series(series));
            self.series_copied += 1;
        }
        id
    }
}
