//! The files of tables and indexes that a query, or the whole cluster, read and wrote.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use super::{QuerySummary, Summary};
use crate::{
    analysis::{
        coverage::{Known, Need},
        total,
    },
    model::measure::{FileUse, Measure, Measures, RelationPath},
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
    sum(summary, [&query.measures], |path| &path.0)
}

/// One entry for each table or index, with all its segments and forks. It has what the checkpointer
/// and other background processes wrote too, unless the queries were narrowed.
pub fn by_table(summary: &Summary) -> Known<Vec<File>> {
    summary
        .coverage
        .require(&[Need::Measures, Need::EveryRead])?;
    let of_queries = summary.queries.iter().map(|query| &query.measures);
    let mut tables = sum(
        summary,
        of_queries.chain([&summary.outside_files]),
        first_file,
    );
    tables.retain(|table| table.path != RelationPath::server_log().0);
    Ok(tables)
}

/// `base/5/16384` for `base/5/16384_fsm.1`, and `pg_xact` for `pg_xact/0001`.
fn first_file(RelationPath(path): &RelationPath) -> &str {
    let Some((directory, name)) = path.rsplit_once('/') else {
        return path;
    };
    if directory.starts_with("pg_") && !directory.starts_with("pg_tblspc") {
        return directory;
    }
    let name = name.split_once('.').map_or(name, |(name, _)| name);
    let name = ["_fsm", "_vm", "_init"]
        .iter()
        .find_map(|fork| name.strip_suffix(fork))
        .unwrap_or(name);
    &path[..directory.len() + 1 + name.len()]
}

fn sum<'a>(
    summary: &Summary,
    all: impl IntoIterator<Item = &'a Measures>,
    name: fn(&RelationPath) -> &str,
) -> Vec<File> {
    let mut by_path = BTreeMap::new();
    for (measure, calls) in all.into_iter().flat_map(|measures| &measures.0) {
        let Measure::File(purpose, path) = measure else {
            continue;
        };
        let file = by_path.entry(name(path)).or_insert_with(|| File {
            path: name(path).into(),
            ..File::default()
        });
        // A fork's name has the fork in it, so the main one's is better.
        if file.relation.is_none() || path.0 == file.path {
            file.relation = summary
                .relations
                .get(path)
                .cloned()
                .or(file.relation.take());
        }
        let (count, bytes) = match purpose {
            FileUse::Read => (&mut file.reads, &mut file.read_bytes),
            FileUse::Write => (&mut file.writes, &mut file.written_bytes),
        };
        (*count, *bytes) = (
            total([*count, calls.count]),
            total([*bytes, calls.amount()]),
        );
        file.total_ns = total([file.total_ns, calls.latency.total_ns]);
    }
    let mut files = Vec::from_iter(by_path.into_values());
    files.sort_by_key(|file| Reverse(total([file.read_bytes, file.written_bytes])));
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn segments_and_forks_belong_to_their_table() {
        for (path, table) in [
            ("base/5/16384", "base/5/16384"),
            ("base/5/16384.12", "base/5/16384"),
            ("base/5/t3_16384_fsm.1", "base/5/t3_16384"),
            ("pg_tblspc/9/PG_18_1/5/7_vm", "pg_tblspc/9/PG_18_1/5/7"),
            ("pg_multixact/members/0001", "pg_multixact/members"),
            ("(other files)", "(other files)"),
        ] {
            assert_eq!(first_file(&RelationPath(path.into())), table);
        }
    }
}
