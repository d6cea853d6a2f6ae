//! When findings cannot be looked for. Their absence must not then read as an all-clear.

use std::collections::BTreeMap;

use super::FindingId::{self, *};
use crate::{
    analysis::explain::ratio,
    model::{profile::Profile, quality::Instrument},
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

/// Why none is looked for.
pub fn why_withheld(profile: &Profile) -> Option<String> {
    let quality = &profile.quality;
    let unattributed = ratio(quality.unattributed_calls, profile.totals().sum().count);
    let reason = match profile.lacks(Instrument::Budgets) {
        Some(reason) => reason,
        None if !quality.has_every_call() => "the trace is incomplete, as the notes say",
        None if quality.mixed => "the captures differ in their settings; compare them with diff",
        None if unattributed > Some(MOST_UNATTRIBUTED) => "over 1% of the calls are unattributed",
        None => return None,
    };
    Some(reason.to_owned())
}

/// The single findings that may have been missed, by name, each with the reason.
pub fn unavailable(profile: &Profile) -> BTreeMap<&'static str, String> {
    let is_untracked = profile.queries.iter().any(|query| query.replies.is_none());
    let has_no_disk = profile.header.storage.wal.is_none()
        || profile.ticks.iter().all(|it| it.disks.wal_writes.is_none());
    let gaps: [(&[FindingId], Option<&str>); 4] = [
        (
            &NEED_BUDGET,
            is_untracked.then_some("track_activities was off for some queries"),
        ),
        (&NEED_DEVICE_BYTES, profile.lacks(Instrument::DeviceBytes)),
        (&NEED_READS, profile.lacks(Instrument::IoUring)),
        (
            &[IopsCeiling],
            has_no_disk.then_some("there are no counters of one disk under the WAL"),
        ),
    ];
    let gaps = gaps
        .into_iter()
        .filter_map(|(ids, reason)| Some((ids, reason?)));
    gaps.flat_map(|(ids, reason)| ids.iter().map(move |id| (id.name(), reason.to_owned())))
        .collect()
}
