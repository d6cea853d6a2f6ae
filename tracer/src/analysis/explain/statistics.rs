//! Sets the traced counts beside the change in `pg_stat_io`.

use serde::Serialize;

use super::total;
use crate::{
    aggregate::profile::Profile,
    model::{
        calls::{Calls, FileClass, RowKey, Rows},
        measure::Reader,
        quality::Instrument,
        statistics::IoStatistics,
    },
};

#[derive(Serialize)]
pub struct Comparison {
    pub counter: &'static str,
    /// `None` where the trace did not see all of what the server counts.
    pub traced: Option<u64>,
    pub pg_stat_io: u64,
}

/// Only the counters that the server's version has. It comes before any selection.
pub fn compare(profile: &Profile) -> Vec<Comparison> {
    if profile.statistics.is_empty() {
        return Vec::new();
    }
    let (totals, scope) = (profile.totals(), &profile.header.scope);
    let is_whole = scope.syscalls.is_none() && scope.is_whole_cluster();
    let on_relation = |key: &RowKey| key.file_class == Some(FileClass::Relation);

    let mut reads = totals.sum_where(|key| on_relation(key) && key.syscall.reads());
    reads.add(
        &profile
            .measures
            .reads_where(|it| it.reader == Reader::IoUring),
    );
    let reads = profile.sees_every_read().then_some(reads);
    let has_events = profile.header.has(Instrument::ServerState);
    let under = |event: &str, wanted: fn(&RowKey) -> bool| {
        has_events.then(|| under(&totals, event, wanted))
    };
    let writes = under("IO:DataFileWrite", |key| key.syscall.writes());
    let wal_writes = under("IO:WalWrite", |key| key.syscall.writes());
    let wal_syncs = under("IO:WalSync", |_| true);

    type Counter = fn(&IoStatistics) -> Option<u64>;
    let counters: [(&str, Option<u64>, Counter); 5] = [
        ("reads", reads.as_ref().map(|it| it.count), |it| it.reads),
        ("read_bytes", reads.as_ref().map(Calls::amount), |it| {
            it.read_bytes
        }),
        ("write_bytes", writes.as_ref().map(Calls::amount), |it| {
            it.write_bytes
        }),
        ("wal_writes", wal_writes.map(|it| it.count), |it| {
            it.wal_writes
        }),
        ("wal_fsyncs", wal_syncs.map(|it| it.count), |it| {
            it.wal_fsyncs
        }),
    ];
    let compared = counters
        .into_iter()
        .filter_map(|(counter, traced, of_server)| {
            let rises: Option<Vec<_>> = profile.statistics.iter().map(of_server).collect();
            Some(Comparison {
                counter,
                traced: traced.filter(|_| is_whole),
                pg_stat_io: total(rises?),
            })
        });
    compared.collect()
}

fn under(rows: &Rows, event: &str, wanted: impl Fn(&RowKey) -> bool) -> Calls {
    rows.sum_where(|key| {
        let name = key.wait_event.as_ref();
        name.is_some_and(|it| it.0.eq_ignore_ascii_case(event)) && wanted(key)
    })
}
