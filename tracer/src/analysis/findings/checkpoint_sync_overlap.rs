//! WAL syncs were slower while the checkpointer was syncing too.

use serde_json::json;

use super::{Case, Conclusion, FEWEST_COMMITS, Find, Rule, Severity};
use crate::{analysis::coverage::Need, model::part::Part, units};

pub const RULE: Rule = Rule {
    id: "checkpoint-sync-overlap",
    needs: &[Need::Ebpf],
    find: Find::InCluster(|all| find(all).into_iter().collect()),
    leads_to: &["commit-flush"],
    ..Rule::DEFAULT
};

/// A stall holds up every commit, so few syncs fall within one.
const FEWEST_OVERLAPS: u64 = 6;
const TIMES_SLOWER: u64 = 3;
const NOTABLE_NS: u64 = 20_000_000;

fn find(all: &Case<'_>) -> Option<Conclusion> {
    let wal = all.summary.wal.as_ref().ok()?;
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
    // Other commits wait for a slow sync too.
    let others_ns = all.net_ns(&[Part::WalWait]) as f64 * wal.share(Some(extra_ns))?;
    Some(Conclusion {
        severity: Severity::Warning,
        observation: format!(
            "The {} WAL syncs that coincided with the checkpointer's took {} on average and {} at \
             most, against {} for the rest.",
            units::count(during.count),
            units::duration(slow_ns),
            units::duration(during.max_ns()?),
            units::duration(usual_ns),
        ),
        advice: "Give the WAL a device of its own, or have fewer checkpoints: a higher max_wal_size and \
                 checkpoint_timeout need a reload, and make recovery after a crash longer."
            .into(),
        evidence: json!({
            "syncs": during.count,
            "mean_ns": slow_ns,
            "max_ns": during.max_ns(),
            "other_mean_ns": usual_ns,
        }),
        stake_ns: extra_ns.saturating_add(others_ns as u64),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::measure::{Measure, SyncTiming};

    fn find(overlaps: u64, slow_ns: u64, others: u64, usual_ns: u64) -> Option<Conclusion> {
        (Example::new().measure(
            Measure::WalSync(SyncTiming::DuringCheckpoint),
            timed(overlaps, slow_ns),
        ))
        .measure(Measure::WalSync(SyncTiming::Alone), timed(others, usual_ns))
        .conclusion(&RULE)
    }

    #[test]
    fn it_takes_enough_syncs_that_were_three_times_slower_and_lost_20_ms() {
        assert_eq!(find(6, 30 * MS, 20, 10 * MS).unwrap().stake_ns, 120 * MS);
        assert!(find(5, 30 * MS, 20, 10 * MS).is_none());
        assert!(find(6, 30 * MS, 19, 10 * MS).is_none());
        assert!(find(6, 29 * MS, 20, 10 * MS).is_none());
        assert!(find(10, 3 * MS, 20, MS).is_some() && find(9, 3 * MS, 20, MS).is_none());
    }
}
