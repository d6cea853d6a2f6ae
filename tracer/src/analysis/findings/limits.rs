//! When findings cannot be looked for. Their absence must not then read as an all-clear.

use std::collections::BTreeMap;

use super::{
    FindingId::{self, *},
    by_counts,
};
use crate::{
    aggregate::profile::Profile,
    analysis::explain::ratio,
    model::quality::{Instrument, NEEDS_EBPF},
};

/// With more calls than this unattributed, a query's own may be among them.
const MOST_UNATTRIBUTED: f64 = 0.01;

const NEED_READS: [FindingId; 5] = [
    FadviseIssued,
    FadviseAbsent,
    SmallReads,
    CacheResident,
    ReadaheadAmplification,
];
const NEED_DEVICE_BYTES: [FindingId; 3] =
    [WorkerPoolSaturated, CacheResident, ReadaheadAmplification];
const NEED_BUDGET: [FindingId; 4] = [
    WorkerPoolSaturated,
    WorkerHandoff,
    CommitFlush,
    SyncReplicationWait,
];

pub fn is_mostly_attributed(profile: &Profile) -> bool {
    ratio(
        profile.quality.unattributed_calls,
        profile.totals().sum().count,
    ) <= Some(MOST_UNATTRIBUTED)
}

/// Why the rules that rest on measures are not applied.
pub fn why_withheld(profile: &Profile) -> Option<String> {
    let quality = &profile.quality;
    let reason = match profile.lacks(Instrument::Budgets) {
        Some(reason) => reason,
        None if !quality.has_every_call() => "the trace is incomplete, as the notes say",
        None if quality.mixed => "the captures differ in their settings; compare them with diff",
        None if !is_mostly_attributed(profile) => "over 1% of the calls are unattributed",
        None => return None,
    };
    Some(reason.to_owned())
}

/// Those that may have been missed where only counts could be judged.
pub fn beyond_counts(reason: &str) -> BTreeMap<&'static str, String> {
    let names = FindingId::NAMES.into_iter();
    let missed = names.filter(|&name| by_counts::FINDINGS.iter().all(|it| it.name() != name));
    missed.map(|name| (name, reason.to_owned())).collect()
}

/// The single findings that may have been missed, by name, each with the reason.
pub fn unavailable(profile: &Profile) -> BTreeMap<&'static str, String> {
    let is_untracked = profile.queries.iter().any(|query| query.replies.is_none());
    let has_no_disk = profile.header.storage.wal.is_none()
        || profile
            .intervals
            .iter()
            .all(|it| it.disks.wal_writes.is_none());
    let gaps: [(&[FindingId], Option<&str>); 6] = [
        (
            &[SmallReads, SyncReplicationWait],
            profile.lacks(Instrument::ServerState),
        ),
        (
            &[CheckpointSyncOverlap],
            profile.is_inflated().then_some(NEEDS_EBPF),
        ),
        (
            &NEED_BUDGET,
            is_untracked.then_some(match profile.header.scope.imported {
                true => profile.why_trips_are_unseen(),
                false => "track_activities was off for some queries",
            }),
        ),
        (&NEED_DEVICE_BYTES, profile.lacks(Instrument::DeviceBytes)),
        (&NEED_READS, profile.why_reads_are_unseen()),
        (
            &[IopsCeiling],
            match profile.is_inflated() {
                true => Some(NEEDS_EBPF),
                false => has_no_disk.then_some("there are no counters of one disk under the WAL"),
            },
        ),
    ];
    let gaps = gaps
        .into_iter()
        .filter_map(|(ids, reason)| Some((ids, reason?)));
    gaps.flat_map(|(ids, reason)| ids.iter().map(move |id| (id.name(), reason.to_owned())))
        .collect()
}
