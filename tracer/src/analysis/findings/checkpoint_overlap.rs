//! WAL syncs were slower while the checkpointer was syncing too.

use serde_json::json;

use super::{FEWEST_COMMITS, Finding, FindingId, Severity};
use crate::{analysis::explain::wal::Wal, units};

/// A stall holds up every commit, so few syncs fall within one.
const FEWEST_OVERLAPS: u64 = 6;
const TIMES_SLOWER: u64 = 3;
const NOTABLE_NS: u64 = 20_000_000;

pub(super) fn find(wal: &Wal) -> Option<Finding> {
    let (during, outside) = (
        wal.during_checkpoint.as_ref()?,
        wal.outside_checkpoint.as_ref()?,
    );
    let (slow_ns, usual_ns) = (during.mean_ns()?, outside.mean_ns()?);
    let extra_ns = during
        .count
        .saturating_mul(slow_ns.saturating_sub(usual_ns));
    let is_enough = during.count >= FEWEST_OVERLAPS && outside.count >= FEWEST_COMMITS;
    if !is_enough || slow_ns / TIMES_SLOWER < usual_ns || extra_ns < NOTABLE_NS {
        return None;
    }
    Some(Finding {
        id: FindingId::CheckpointSyncOverlap,
        severity: Severity::Warning,
        query: None,
        observation: format!(
            "The {} WAL syncs that coincided with the checkpointer's took {} on average and {} at \
             most, against {} for the rest.",
            units::count(during.count),
            units::duration(slow_ns),
            units::duration(during.max_ns?),
            units::duration(usual_ns),
        ),
        advice: "Try checkpoint_flush_after=256kB if it is off, a higher max_wal_size for fewer \
                 checkpoints, or a device of its own for the WAL."
            .into(),
        evidence: json!({
            "syncs": during.count,
            "mean_ns": slow_ns,
            "max_ns": during.max_ns,
            "other_mean_ns": usual_ns,
        }),
        stake_ns: extra_ns,
    })
}
