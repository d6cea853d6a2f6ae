//! A stream's series. Thousands of them have the same row or measure, which is kept once.

use std::{collections::HashSet, hash::Hash, rc::Rc};

use crate::model::{
    calls::RowKey,
    measure::Measure,
    record::{Owner, ProcessId, Series, SeriesId},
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
