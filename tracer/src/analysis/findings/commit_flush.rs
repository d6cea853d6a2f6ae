//! Commits spent the query's time on making the WAL durable.

use serde_json::json;

use super::{Case, FEWEST_COMMITS, Finding, FindingId, Severity};
use crate::{analysis::explain::ratio, model::part::Part, units};

const NOTABLE: f64 = 0.2;

/// A piece of the flush that is worth a remedy of its own.
const LARGE: f64 = 0.3;

/// An overwrite needs a write and a flush. Beyond this, the filesystem adds writes of its own.
const MANY_OPERATIONS: f64 = 3.5;

const FLUSH: [Part; 5] = [
    Part::WalWrite,
    Part::WalSync,
    Part::WalWait,
    Part::CommitDelay,
    Part::WalSegment,
];

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let (commits, wal) = (case.measured.commits.as_ref()?, case.wal);
    // Evicting a buffer flushes WAL too, and that is no commit's time.
    let in_commits_ns =
        (commits.waited.total_ns).saturating_sub(case.time_ns(&[Part::SyncReplication]));
    let flush_ns = case.time_ns(&FLUSH).min(in_commits_ns);
    let share = case.share(flush_ns)?;
    if commits.waited.count < FEWEST_COMMITS || wal.syncs.count == 0 || share < NOTABLE {
        return None;
    }
    let mut observation = format!(
        "Flushing the WAL for {} commits took {} of this query's time. A commit waited {} (p99 \
         {}), and a sync took {}",
        units::count(commits.synced()),
        units::percent(share),
        units::duration(commits.waited.p50_ns?),
        units::duration(commits.waited.p99_ns?),
        units::duration(wal.syncs.mean_ns()?),
    );
    observation.extend(
        wal.device_ops_per_sync
            .map(|it| format!(" on average, with {} device operations", units::number(it))),
    );
    observation += ".";
    observation.extend(wal.commits_per_sync.map(|it| match it {
        ..0.95 => format!(
            " The cluster made {} syncs for each commit.",
            units::number(1.0 / it)
        ),
        ..1.05 => " Each commit paid for a sync of its own.".into(),
        _ => format!(" Each sync served {} commits.", units::number(it)),
    }));
    Some(Finding {
        id: FindingId::CommitFlush,
        severity: Severity::Warning,
        query: case.name(),
        observation,
        advice: advice(case),
        evidence: json!({
            "commits": commits.synced(),
            "syncs": wal.syncs.count,
            "commits_per_sync": wal.commits_per_sync,
            "device_ops_per_sync": wal.device_ops_per_sync,
            "wal_bytes_per_sync": wal.bytes_per_sync,
            "leader_wait_ns": commits.leaders.total_ns,
            "follower_wait_ns": case.time_ns(&[Part::WalWait]),
            "flush_ns": flush_ns,
        }),
        stake_ns: flush_ns,
    })
}

fn advice(case: &Case<'_>) -> String {
    let wal = case.wal;
    let is_large = |share: Option<f64>| share.filter(|&it| it >= LARGE).map(units::percent);
    // Followers wait for whatever their leaders do, in any query, so only the leaders' time counts.
    let measures = &case.profile.measures;
    let leading_ns = measures.time_anywhere_ns(|it| FLUSH.contains(&it) && it != Part::WalWait);
    let part = |part: Part| {
        is_large(ratio(
            measures.time_anywhere_ns(|it| it == part),
            leading_ns,
        ))
    };
    let cause = if let Some(share) = part(Part::CommitDelay) {
        format!("{share} of a flush is commit_delay's sleep: try commit_delay=0.")
    } else if let Some(share) = part(Part::WalSegment) {
        format!("{share} of a flush is making new WAL segments: try a higher min_wal_size.")
    } else if let Some(share) = is_large(wal.share(wal.runnable_ns)) {
        format!("{share} of a sync is waiting for a CPU: try fewer active connections.")
    } else if let Some(share) = wal.share(wal.held_ns).filter(|&it| it >= 0.6) {
        let share = units::percent(share);
        format!("{share} of a sync is spent before the device: look for an I/O limit.")
    } else if wal.device_ops_per_sync > Some(MANY_OPERATIONS) {
        "The filesystem adds writes of its own: try the WAL on ext4 or XFS.".into()
    } else {
        "Try a faster device for the WAL.".into()
    };
    format!(
        "{cause} Larger transactions need fewer syncs, and synchronous_commit=off skips the wait \
         if a crash may lose the last commits."
    )
}
