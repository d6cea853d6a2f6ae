//! Sets the traced counts beside the change in `pg_stat_io`.

use serde::Serialize;

use crate::{
    aggregate::profile::Profile,
    analysis::{
        coverage::{Coverage, Need},
        total,
    },
    model::{
        calls::{Calls, RowKey},
        measure::Reader,
        quality::Instrument,
        statistics::IoStatistics,
        syscall::Syscall,
    },
};

#[derive(Serialize)]
pub struct Comparison {
    pub counter: &'static str,
    /// `None` where the trace did not see all of what the server counts.
    pub traced: Option<u64>,
    pub pg_stat_io: u64,
}

/// Only the counters that the server's version has.
pub fn compare(coverage: &Coverage, profile: &Profile) -> Vec<Comparison> {
    if profile.statistics.is_empty() {
        return Vec::new();
    }
    let (totals, scope) = (profile.totals(), &profile.header.scope);
    let is_whole = scope.syscalls.is_none() && scope.is_whole_cluster();
    let mut reads = totals.sum_where(RowKey::reads_relation);
    reads.add(&profile.measures.reads_by(Reader::IoUring));
    let reads = coverage.has(Need::EveryRead).then_some(reads);
    let under = |event: &str, is_wanted: fn(&Syscall) -> bool| {
        let has_event = |key: &RowKey| {
            (key.wait_event.as_ref()).is_some_and(|name| name.0.eq_ignore_ascii_case(event))
        };
        let calls = totals.sum_where(|key| has_event(key) && is_wanted(&key.syscall));
        profile.header.has(Instrument::ServerState).then_some(calls)
    };
    let writes = under("IO:DataFileWrite", Syscall::writes);
    let wal_writes = under("IO:WalWrite", Syscall::writes);
    let wal_syncs = under("IO:WalSync", Syscall::syncs);

    let count = |calls: &Option<Calls>| Some(calls.as_ref()?.count);
    let bytes = |calls: &Option<Calls>| Some(calls.as_ref()?.amount());
    let compare = |counter, traced: Option<u64>, of_server: fn(&IoStatistics) -> Option<u64>| {
        let rises: Option<Vec<_>> = profile.statistics.iter().map(of_server).collect();
        Some(Comparison {
            counter,
            traced: traced.filter(|_| is_whole),
            pg_stat_io: total(rises?),
        })
    };
    let all = [
        compare("reads", count(&reads), |rise| rise.reads),
        compare("read_bytes", bytes(&reads), |rise| rise.read_bytes),
        compare("write_bytes", bytes(&writes), |rise| rise.write_bytes),
        compare("wal_writes", count(&wal_writes), |rise| rise.wal_writes),
        compare("wal_fsyncs", count(&wal_syncs), |rise| rise.wal_fsyncs),
    ];
    all.into_iter().flatten().collect()
}
