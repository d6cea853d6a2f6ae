//! The files of tables and indexes that a query read and wrote.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    aggregate::profile::{Profile, Query},
    model::{
        calls::Calls,
        measure::{FileUse, Measure, RelationPath},
    },
};

#[derive(Serialize)]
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
pub fn of(profile: &Profile, query: &Query) -> Vec<File> {
    let mut uses: BTreeMap<&RelationPath, (Calls, Calls)> = BTreeMap::new();
    for (measure, calls) in &query.measures.0 {
        match measure {
            Measure::File(FileUse::Read, path) => uses.entry(path).or_default().0.add(calls),
            Measure::File(FileUse::Write, path) => uses.entry(path).or_default().1.add(calls),
            _ => {}
        }
    }
    let files = uses.into_iter().map(|(path, (reads, writes))| File {
        path: path.0.clone(),
        relation: profile.relations.get(path).cloned(),
        reads: reads.count,
        read_bytes: reads.amount(),
        writes: writes.count,
        written_bytes: writes.amount(),
        total_ns: (reads.latency.total_ns).saturating_add(writes.latency.total_ns),
    });
    let mut files: Vec<_> = files.collect();
    files.sort_by_key(|it| std::cmp::Reverse(it.read_bytes.saturating_add(it.written_bytes)));
    files
}
