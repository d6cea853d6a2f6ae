//! Commits waited for a synchronous standby.

use serde_json::json;

use super::{Case, FEWEST_COMMITS, Finding, FindingId, Severity};
use crate::{
    model::{measure::Measure, part::Part},
    units,
};

const NOTABLE: f64 = 0.05;

/// A standby that is gone lets no commit finish, so a wait this long needs no second one.
const STALLED_NS: u64 = 2_000_000_000;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let waits = case
        .query
        .measures
        .get(Measure::Spent(Part::SyncReplication));
    let (wait_ns, commits) = (
        waits.latency.total_ns,
        case.measured.commits.as_ref()?.waited.count,
    );
    let share = case.share(wait_ns)?;
    let is_usual = waits.count.min(commits) >= FEWEST_COMMITS;
    if !is_usual && wait_ns < STALLED_NS || share < NOTABLE {
        return None;
    }
    Some(Finding {
        id: FindingId::SyncReplicationWait,
        severity: Severity::Warning,
        query: case.name(),
        observation: format!(
            "Commits waited {} for a synchronous standby, {} of this query's time{}.",
            units::duration(wait_ns),
            units::percent(share),
            match is_usual {
                true => format!(" and {} each", units::duration(wait_ns / commits)),
                false => ", and few or none finished".into(),
            },
        ),
        advice: "Look for the standby in pg_stat_replication, and trace it to tell its WAL syncs \
                 from the network. \
                 synchronous_commit=remote_write skips its sync, and local skips the wait, each \
                 at some risk to the last commits in a failover."
            .into(),
        evidence: json!({ "wait_ns": wait_ns, "commits": commits }),
        stake_ns: wait_ns,
    })
}
