//! Puts findings in order, by the time that they have at stake.

use std::cmp::Reverse;

use super::{Case, Finding, RULES, Severity, cpu_bound, transaction};
use crate::{
    aggregate::profile::QueryName,
    analysis::{ratio, total},
    model::{
        measure::{Measure, RunQueueWait, Waiter},
        part::{Part, PartGroup},
    },
    units,
};

/// Below this share of all the queries' time, a cause is not worth a warning.
const WORTH_A_WARNING: f64 = 0.02;

/// Time that is spent as it should be counts for less than time that is lost.
const INFO_DIVISOR: u64 = 4;

/// A cause ranks above its effect only with this fraction of the effect's time. What it adds to
/// computing cannot be measured, so there any time will do.
const CAUSE_DIVISOR: u64 = 4;

/// All that clients waited for: their queries, their connections, and a CPU to take a query up.
pub fn whole_ns(all: &Case<'_>) -> u64 {
    let connecting_ns = all.summary.measures.time_ns(Measure::Connecting);
    let in_queries_ns = all.time_ns(&Part::ALL);
    total([in_queries_ns, connecting_ns, unreceived_ns(all)])
}

/// How long backends waited for a CPU between queries, mostly with the next one already sent.
pub fn unreceived_ns(all: &Case<'_>) -> u64 {
    // That time is no application's, so under --application it would be mostly that of others.
    if all
        .summary
        .queries
        .iter()
        .any(|query| query.name.is_of_other_clients())
    {
        return 0;
    }
    let of_backends = |wait: RunQueueWait| wait.is_long && wait.waiter == Waiter::Backend;
    let in_queries = all
        .summary
        .queries
        .iter()
        .map(|query| query.measures.run_queue_ns(of_backends));
    (all.summary.measures.run_queue_ns(of_backends)).saturating_sub(total(in_queries))
}

pub fn rank(found: &mut Vec<Finding>, all: &Case<'_>) {
    let of_clients = all
        .summary
        .queries
        .iter()
        .filter(|query| !query.is_background() || query.name.is_of_other_clients());
    let (whole_ns, whole) = match all.queries.len() < of_clients.count() {
        true => (all.time_ns(&Part::ALL), "the selected queries' time"),
        false => (whole_ns(all), "all clients' time"),
    };
    let has_clients = all.queries.iter().any(|query| !query.is_background());
    let (stakes, gains): (Vec<_>, Vec<_>) = found
        .iter()
        .map(|finding| stake_and_gain_ns(finding, found))
        .unzip();
    let mut ranked = Vec::from_iter(found.drain(..).zip(stakes));
    for ((finding, stake_ns), gain_ns) in ranked.iter_mut().zip(gains) {
        let is_failure = finding.rule.survives_loss;
        finding.is_background &= has_clients && !is_failure;
        let share = ratio(*stake_ns, whole_ns);
        let is_small = *stake_ns > 0 && share.is_some_and(|share| share < WORTH_A_WARNING);
        if finding.is_background || is_small {
            finding.conclusion.severity = Severity::Info;
        }
        match finding.conclusion.severity {
            Severity::Info => *stake_ns = finding.conclusion.stake_ns / INFO_DIVISOR,
            Severity::Warning if is_failure => *stake_ns = u64::MAX,
            Severity::Warning => bound_gain(finding, ratio(gain_ns, whole_ns), whole),
        }
        name_work_in_commit(finding);
        transaction::name(finding, all.summary);
    }
    ranked.sort_by_key(|(finding, stake_ns)| {
        let place = RULES.iter().position(|rule| rule.id == finding.id);
        (finding.is_background, Reverse(*stake_ns), place)
    });
    found.extend(ranked.into_iter().map(|(finding, _)| finding));
}

fn bound_gain(finding: &mut Finding, share: Option<f64>, whole: &str) {
    if let Some(share) = share.filter(|share| (0.005..0.95).contains(share)) {
        let more = if finding.rule.costs_cpu {
            ", and some computing"
        } else {
            ""
        };
        let most = units::percent(share);
        finding.conclusion.advice += &format!(" That saves at most {most} of {whole}{more}.");
    }
}

/// Each is its own time, or that of a finding which it leads to, for the same queries. The gain
/// leaves computing out, since most of that would remain.
fn stake_and_gain_ns(cause: &Finding, found: &[Finding]) -> (u64, u64) {
    let is_effect = |other: &&Finding| {
        cause.conclusion.severity == Severity::Warning
            && cause.rule.leads_to.contains(&other.id)
            && (other.id == cpu_bound::RULE.id
                || cause.conclusion.stake_ns >= other.conclusion.stake_ns / CAUSE_DIVISOR)
            && (cause.queries.is_empty()
                || cause
                    .queries
                    .iter()
                    .any(|(name, _)| Some(&**name) == other.query()))
    };
    let effects = found.iter().filter(is_effect);
    let own_ns = cause.conclusion.stake_ns;
    effects.fold((own_ns, own_ns), |(stake_ns, gain_ns), effect| {
        let effect_ns = effect.conclusion.stake_ns;
        let saved_ns = if effect.id == cpu_bound::RULE.id {
            0
        } else {
            effect_ns
        };
        (stake_ns.max(effect_ns), gain_ns.max(saved_ns))
    })
}

/// A `COMMIT` that computes or reads is running work that its transaction left for the end.
fn name_work_in_commit(finding: &mut Finding) {
    let is_work = |part: &Part| matches!(part.group(), PartGroup::Computing | PartGroup::Reads);
    if finding.query().is_some_and(QueryName::is_commit)
        && finding.rule.explains.iter().any(is_work)
        && !finding.rule.explains.contains(&Part::Lock)
    {
        finding.conclusion.observation.insert_str(0, "This is work inside COMMIT, not its flush: a deferred trigger or constraint, or a cursor WITH HOLD. ");
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{
        calls::FileClass,
        measure::{CommitKind, SyncTiming},
    };

    fn sending(example: Example, ms: u64) -> Example {
        let wait = "epoll_wait Client:ClientWrite";
        (example.second_with(&[(Part::Client, ms * MS)])).in_calls(wait, None, 10, ms * MS)
    }

    #[test]
    fn the_most_time_comes_first() {
        assert_eq!(
            sending(Example::new(), 490).ids(),
            ["cpu-bound", "slow-client"]
        );
        assert_eq!(
            sending(Example::new(), 510).ids(),
            ["slow-client", "cpu-bound"]
        );
    }

    #[test]
    fn queries_with_one_cause_share_a_finding_about_their_sum() {
        let both = sending(sending(Example::new(), 800).query("slower"), 900);
        let [finding] = &both.summary().findings.found[..] else {
            panic!("not one finding");
        };
        assert_eq!(
            (finding.queries.len(), &*finding.query().unwrap().text),
            (2, "slower")
        );
        assert_eq!(finding.conclusion.evidence["wait_ns"], 1700 * MS);
        assert!(
            finding
                .conclusion
                .advice
                .ends_with("at most 85% of all clients' time.")
        );
    }

    #[test]
    fn a_cause_comes_before_what_it_leads_to() {
        let spilling = Example::new().second_with(&[(Part::Write, 100 * MS)]);
        let spilling = spilling.in_calls("pwrite64", Some(FileClass::Temp), 1000, 100 * MS);
        assert_eq!(spilling.ids(), ["temp-spill", "cpu-bound"]);
    }

    #[test]
    fn a_cause_of_less_than_a_quarter_of_the_effect_does_not() {
        let first = |segments_ms| {
            let syncs = timed(100, 8 * MS);
            let example = Example::new().second_with(&[
                (Part::WalSegment, segments_ms * MS),
                (Part::WalSync, (800 - segments_ms) * MS),
            ]);
            (example.in_calls("fsync IO:WalInitSync", None, 2, MS))
                .measure(Measure::Commit(CommitKind::Leader), syncs.clone())
                .measure(Measure::WalSync(SyncTiming::Alone), syncs)
                .ids()[0]
        };
        assert_eq!(
            [first(200), first(199)],
            ["wal-segment-creation", "commit-flush"]
        );
    }

    #[test]
    fn a_small_share_of_all_the_time_is_no_warning() {
        let severity = |others_s| {
            let example = sending(Example::new(), 1000).query("other");
            let example = example.time(Measure::Spent(Part::OutsideSyscalls), others_s * SECOND);
            example.severity(&super::super::slow_client::RULE).unwrap()
        };
        assert_eq!(
            [severity(49), severity(50)],
            [Severity::Warning, Severity::Info]
        );
    }

    #[test]
    fn work_in_a_commit_is_named_as_such() {
        let found = Example::new()
            .query("commit")
            .second_with(&[])
            .summary()
            .findings
            .found;
        assert!(found[0].conclusion.observation.contains("deferred trigger"));
    }
}
