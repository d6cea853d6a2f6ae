//! The cluster's WAL syncs, and what happened inside them. One sync serves many queries.

use serde::Serialize;

use super::{commits::Commits, ratio, timing::Timing, total};
use crate::{
    aggregate::profile::Profile,
    model::{
        measure::{Measure, SyncTiming},
        quality::Instrument,
        record::Source,
    },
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
    pub device_writes: Option<u64>,
    pub device_flushes: Option<u64>,
    pub device_ops_per_sync: Option<f64>,
    /// These three add up to the syncs' time.
    pub at_device_ns: Option<u64>,
    /// Held by a throttle, a queue or the filesystem, or running in the kernel.
    pub held_ns: Option<u64>,
    pub runnable_ns: Option<u64>,
    /// Why the device's figures are `None`.
    pub device_unavailable: Option<String>,
}

impl Wal {
    /// Needs every query, so it comes before any selection.
    pub fn of(profile: &Profile) -> Option<Self> {
        if !profile.has(Instrument::Budgets) {
            return None;
        }
        let measures = &profile.measures;
        let syncs = measures.wal_syncs();
        let written_bytes = measures.get(Measure::WalWritten).amount();
        let commits = total(profile.queries.iter().map(|it| Commits::of(it).synced()));

        let (writes, flushes) = (
            measures.get(Measure::SyncWrites),
            measures.get(Measure::SyncFlushes),
        );
        let is_blind = writes.amount() == 0 && writes.count >= ENOUGH_TO_SEE_A_WRITE;
        let device_unavailable = profile.lacks(Instrument::BlockLayer).or(is_blind.then_some(
            "no write could be tied to a sync; this storage stack hands them on out of sight",
        ));
        let seen = |value: u64| device_unavailable.is_none().then_some(value);
        let at_device_ns = seen(measures.time_ns(Measure::SyncAtDevice));
        let runnable_ns =
            (profile.has(Instrument::Scheduler)).then(|| measures.time_ns(Measure::SyncRunnable));
        let explained_ns = at_device_ns.map(|it| it.saturating_add(runnable_ns.unwrap_or(0)));
        let timing = |when: SyncTiming| {
            (profile.header.source == Source::Ebpf)
                .then(|| measures.get(Measure::WalSync(when)).into())
        };
        let sees_commits =
            profile.header.scope.is_whole_cluster() && profile.has(Instrument::ServerState);
        Some(Self {
            during_checkpoint: timing(SyncTiming::DuringCheckpoint),
            outside_checkpoint: timing(SyncTiming::Alone),
            written_bytes,
            bytes_per_sync: ratio(written_bytes, syncs.count),
            commits_per_sync: ratio(commits, syncs.count).filter(|_| sees_commits),
            device_writes: seen(writes.amount()),
            device_flushes: seen(flushes.amount()),
            device_ops_per_sync: seen(total([writes.amount(), flushes.amount()]))
                .and_then(|it| ratio(it, writes.count)),
            at_device_ns,
            held_ns: explained_ns.map(|it| syncs.latency.total_ns.saturating_sub(it)),
            runnable_ns,
            device_unavailable: device_unavailable.map(str::to_owned),
            syncs: syncs.into(),
        })
    }

    /// A time's share of all the syncs' time.
    pub fn share(&self, time_ns: Option<u64>) -> Option<f64> {
        ratio(time_ns?, self.syncs.total_ns)
    }
}
