//! A stream's series. Thousands of them have the same row or measure, which is kept once.

use std::{collections::HashSet, hash::Hash, rc::Rc};

use rustc_hash::FxHashMap;

use crate::model::{
    calls::RowKey,
    measure::Measure,
    part::Part,
    record::{Owner, ProcessId, Series, SeriesId, StatementId},
    syscall::Syscall,
};

/// A `Series`, in a fraction of its memory.
pub enum Entry {
    Row(Owner, Rc<RowKey>),
    Process(ProcessId, Rc<Syscall>),
    Measure(Owner, Rc<Measure>),
    Busy(ProcessId),
}

#[derive(Default)]
pub struct SeriesTable {
    entries: Vec<Entry>,
    /// Of each statement, by the id that `entries` have for it.
    pub text_keys: FxHashMap<StatementId, u64>,
    rows: HashSet<Rc<RowKey>>,
    syscalls: HashSet<Rc<Syscall>>,
    measures: HashSet<Rc<Measure>>,
}

impl SeriesTable {
    pub fn push(&mut self, series: Series) {
        self.entries.push(match series {
            Series::Row(owner, row) => Entry::Row(owner, share(&mut self.rows, row)),
            Series::Process(id, syscall) => Entry::Process(id, share(&mut self.syscalls, syscall)),
            Series::Measure(owner, measure) => {
                Entry::Measure(owner, share(&mut self.measures, measure))
            }
            Series::Busy(id) => Entry::Busy(id),
        });
    }

    pub fn get(&self, id: SeriesId) -> Option<&Entry> {
        self.entries.get(id.0 as usize)
    }

    /// For a part of a query's wall time, the part and the query's `text_key`.
    pub fn query_time(&self, id: SeriesId) -> Option<(Part, Option<u64>)> {
        let Entry::Measure(owner, measure) = self.get(id)? else {
            return None;
        };
        match (owner, &**measure) {
            (Owner::Statement(id), Measure::Spent(part)) => {
                Some((*part, self.text_keys.get(id).copied()))
            }
            (_, Measure::Spent(part)) if owner.is_query() => Some((*part, None)),
            _ => None,
        }
    }

    pub fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.into_iter()
    }
}

fn share<T: Eq + Hash>(known: &mut HashSet<Rc<T>>, value: T) -> Rc<T> {
    known.get(&value).cloned().unwrap_or_else(|| {
        let shared = Rc::new(value);
        known.insert(Rc::clone(&shared));
        shared
    })
}
