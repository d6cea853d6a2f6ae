//! The cluster's WAL syncs, and what happened inside them. One sync serves many queries.

use serde::Serialize;

use super::timing::Timing;
use crate::{
    analysis::{
        coverage::{Coverage, Known, Need, or_null},
        ratio, total,
    },
    model::measure::{Measure, Measures, SyncTiming},
};

/// With this many syncs, some write must have reached a device.
const ENOUGH_TO_SEE_A_WRITE: u64 = 20;

#[derive(Serialize)]
pub struct Wal {
    pub syncs: Timing,
    /// Those that overlapped one of the checkpointer's syncs, and the rest. `None` under strace.
    pub during_checkpoint: Option<Timing>,
    pub outside_checkpoint: Option<Timing>,
    pub written_bytes: u64,
    pub bytes_per_sync: Option<f64>,
    /// `None` under `-p`, as a sync serves backends that were not traced, and without commits.
    pub commits_per_sync: Option<f64>,
    /// These three are of the disks at the bottom, summed over all of them.
    pub device_writes: Option<u64>,
    pub device_flushes: Option<u64>,
    pub device_ops_per_sync: Option<f64>,
    /// The writes and flushes that the filesystem asked for, before any were split, merged or
    /// mirrored. `None` also before format 7.
    pub file_system_ops_per_sync: Option<f64>,
    /// These three add up to the syncs' time.
    pub at_device_ns: Option<u64>,
    /// Held by a throttle, a queue or the filesystem, or running in the kernel.
    pub held_ns: Option<u64>,
    #[serde(serialize_with = "or_null")]
    pub runnable_ns: Known<u64>,
    /// Why the device's figures are `None`.
    pub device_unavailable: Option<String>,
}

impl Wal {
    /// `commits` is how many the syncs made durable.
    pub fn of(coverage: &Coverage, measures: &Measures, commits: u64) -> Known<Self> {
        coverage.require(&[Need::Measures])?;
        let syncs = measures.wal_syncs();
        let written_bytes = measures.get(Measure::WalWritten).amount();

        let (writes, flushes) = (
            measures.get(Measure::SyncWrites),
            measures.get(Measure::SyncFlushes),
        );
        let submitted = measures.get(Measure::SyncSubmitted);
        let is_blind = writes.amount() == 0 && writes.count >= ENOUGH_TO_SEE_A_WRITE;
        let device_unavailable = coverage.why_not(Need::BlockLayer).or(is_blind.then_some(
            "no write could be tied to a sync; this storage stack hands them on out of sight",
        ));
        let seen = |value: u64| device_unavailable.is_none().then_some(value);
        let at_device_ns = seen(measures.time_ns(Measure::SyncAtDevice));
        let runnable_ns = (coverage.require(&[Need::Scheduler]))
            .map(|()| measures.time_ns(Measure::SyncRunnable));
        let explained_ns = at_device_ns.map(|ns| total(runnable_ns.iter().copied().chain([ns])));
        let timing = |when: SyncTiming| {
            coverage
                .has(Need::Ebpf)
                .then(|| measures.get(Measure::WalSync(when)).into())
        };
        let sees_commits =
            coverage.header.scope.is_whole_cluster() && coverage.has(Need::ServerState);
        Ok(Self {
            during_checkpoint: timing(SyncTiming::DuringCheckpoint),
            outside_checkpoint: timing(SyncTiming::Alone),
            written_bytes,
            bytes_per_sync: ratio(written_bytes, syncs.count),
            commits_per_sync: ratio(commits, syncs.count).filter(|_| sees_commits),
            device_writes: seen(writes.amount()),
            device_flushes: seen(flushes.amount()),
            device_ops_per_sync: seen(total([writes.amount(), flushes.amount()]))
                .and_then(|operations| ratio(operations, writes.count)),
            file_system_ops_per_sync: ratio(submitted.amount(), submitted.count),
            at_device_ns,
            held_ns: explained_ns.map(|ns| syncs.latency.total_ns.saturating_sub(ns)),
            runnable_ns,
            device_unavailable: device_unavailable.map(str::to_owned),
            syncs: syncs.into(),
        })
    }

    /// A time's share of all the syncs' time.
    pub fn share(&self, time_ns: Option<u64>) -> Option<f64> {
        ratio(time_ns?, self.syncs.total_ns())
    }

    pub fn runnable_share(&self) -> Option<f64> {
        self.share(self.runnable_ns.clone().ok())
    }
}
