//! The files of tables and indexes that a query read and wrote.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{QuerySummary, Summary};
use crate::{
    analysis::total,
    model::measure::{FileUse, Measure},
};

#[derive(Default, Serialize)]
pub struct File {
    pub path: String,
    /// Only with `--dsn`.
    pub relation: Option<String>,
    pub reads: u64,
    pub read_bytes: u64,
    pub writes: u64,
    pub written_bytes: u64,
    pub total_ns: u64,
}

/// Most bytes first.
pub fn of(summary: &Summary, query: &QuerySummary) -> Vec<File> {
    let mut by_path = BTreeMap::new();
    for (measure, calls) in &query.measures.0 {
        let Measure::File(purpose, path) = measure else {
            continue;
        };
        let file = by_path.entry(path).or_insert_with(|| File {
            path: path.0.clone(),
            relation: summary.relations.get(path).cloned(),
            ..File::default()
        });
        match purpose {
            FileUse::Read => (file.reads, file.read_bytes) = (calls.count, calls.amount()),
            FileUse::Write => (file.writes, file.written_bytes) = (calls.count, calls.amount()),
        }
        file.total_ns = total([file.total_ns, calls.latency.total_ns]);
    }
    let mut files = Vec::from_iter(by_path.into_values());
    files.sort_by_key(|file| Reverse(total([file.read_bytes, file.written_bytes])));
    files
}
