//! Commits waited for a synchronous standby.

use serde_json::json;

use super::{Case, Conclusion, FEWEST_COMMITS, Find, Rule, Severity};
use crate::{
    analysis::coverage::Need,
    model::{measure::Measure, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "sync-replication-wait",
    needs: &[Need::EveryRoundTrip, Need::ServerState],
    find: Find::InQuery(find),
    explains: &[Part::SyncReplication],
    is_about_commits: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.05;

/// A standby that is gone lets no commit finish, so a wait this long needs no second one.
const STALLED_NS: u64 = 2_000_000_000;

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let waits = case
        .query
        .measures
        .get(Measure::Spent(Part::SyncReplication));
    let (wait_ns, commits) = (
        waits.latency.total_ns,
        case.query.commits.as_ref().ok()?.waited.count,
    );
    let share = case.share(wait_ns)?;
    let is_usual = waits.count.min(commits) >= FEWEST_COMMITS;
    if !is_usual && wait_ns < STALLED_NS || share < NOTABLE {
        return None;
    }
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::Warning,
        observation: format!(
            "Commits waited {} for a synchronous standby, {} of this {noun}'s time{}.{}",
            units::duration(wait_ns),
            units::percent(share),
            match is_usual {
                true => format!(
                    " and {} each on average",
                    units::duration(wait_ns / commits)
                ),
                false => ", and few or none finished".into(),
            },
            case.strace_caveat(),
        ),
        advice: match is_usual {
            true => "Look for the standby in pg_stat_replication, and trace it to tell its WAL syncs \
                 from the network. \
                 synchronous_commit=remote_write skips its sync, and local skips the wait, each \
                 at some risk to the last commits in a failover. SET is enough for either.",
            false => "Look in pg_stat_replication for a standby whose sync_state is sync or quorum, and bring it back if it is gone. An empty synchronous_standby_names (needs a reload) frees the sessions, but their commits are then on this server alone.",
        }.into(),
        evidence: json!({ "wait_ns": wait_ns, "commits": commits }),
        stake_ns: wait_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::measure::CommitKind;

    #[test]
    fn it_takes_a_twentieth_of_the_time_and_20_commits_or_two_seconds() {
        let fires = |commits, wait_ns, other_ns| {
            let waits = timed(commits, wait_ns / commits);
            let example = (Example::new().time(Measure::Spent(Part::Other), other_ns))
                .measure(Measure::Spent(Part::SyncReplication), waits.clone())
                .measure(Measure::Commit(CommitKind::Leader), waits);
            example.conclusion(&RULE).is_some()
        };
        assert!(fires(20, 50 * MS, 950 * MS) && !fires(20, 49 * MS, 951 * MS));
        assert!(!fires(19, 950 * MS, 0));
        assert!(fires(1, 2 * SECOND, 0) && !fires(1, 1999 * MS, 0));
    }
}
