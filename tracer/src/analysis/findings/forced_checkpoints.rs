//! Checkpoints came early, because the WAL had outgrown `max_wal_size`.

use serde_json::json;

use super::{
    Case, Conclusion, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{analysis::coverage::Need, model::part::Part, units};

pub const RULE: Rule = Rule {
    id: "forced-checkpoints",
    needs: &[Need::Samples],
    find: Find::InCluster(|all| find(all).into_iter().collect()),
    leads_to: &[
        "commit-flush",
        "checkpoint-sync-overlap",
        "wal-segment-creation",
        "cpu-bound",
    ],
    costs_cpu: true,
    ..Rule::DEFAULT
};

const FEWEST: u64 = 2;

/// The server forces one at about half of `max_wal_size`, or in whole segments at a third. With far
/// less WAL between them, they were asked for.
const LEAST_WAL_DIVISOR: u64 = 5;

fn find(all: &Case<'_>) -> Option<Conclusion> {
    let summary = all.summary;
    let (count, wal) = (
        summary.checkpoints.as_ref().ok()?.forced,
        summary.wal.as_ref().ok()?,
    );
    let most_bytes = summary.header.server.setting_bytes("max_wal_size")?;
    if count < FEWEST || wal.written_bytes / count < most_bytes / LEAST_WAL_DIVISOR {
        return None;
    }
    let stake_ns = all.net_ns(&[
        Part::WalWrite,
        Part::WalSync,
        Part::WalWait,
        Part::WalSegment,
    ]);
    let every_ns = summary.duration_ns? / count;
    Some(Conclusion {
        severity: Severity::warning_if(!all.is_inflated()),
        observation: format!(
            "The amount of WAL forced {count} checkpoints, one every {}, at max_wal_size={}. After each, the first change to a block writes all of it to the WAL again. Writing and syncing {} of WAL took {}.",
            units::duration(every_ns),
            summary.header.server.setting("max_wal_size")?,
            units::bytes(wal.written_bytes),
            all.size(stake_ns),
        ),
        advice: format!(
            "If the WAL's disk has room, try {}. Recovery after a crash then takes longer.",
            change(
                "a max_wal_size that is several times as high",
                Context::Reload
            )
        ),
        evidence: json!({ "count": count, "every_ns": every_ns, "wal_bytes": wal.written_bytes }),
        stake_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{measure::Measure, record::Checkpoint};

    #[test]
    fn it_takes_two_forced_ones_with_a_fifth_of_max_wal_size_for_each() {
        let fires = |count, is_forced, wal_mb: u64| {
            let example = Example::new()
                .second_with(&[(Part::WalSync, 100 * MS)])
                .setting("max_wal_size", "100MB");
            let mut example =
                example.measure(Measure::WalWritten, moving(wal_mb << 20, timed(1, 0)));
            example.0.checkpoints = vec![
                Checkpoint {
                    unix_ns: 0,
                    is_forced
                };
                count
            ];
            example.severity(&RULE).is_some()
        };
        assert!(fires(2, true, 40));
        assert!(!fires(1, true, 900) && !fires(2, false, 900) && !fires(2, true, 39));
    }
}
