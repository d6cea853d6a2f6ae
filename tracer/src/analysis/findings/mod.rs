//! Conclusions in plain sentences. A finding is one file, with one entry in [`RULES`].

mod cache_resident;
mod case;
mod checkpoint_sync_overlap;
mod commit_flush;
mod counts;
#[cfg(test)]
pub mod example;
mod fadvise_absent;
mod fadvise_issued;
mod iops_ceiling;
mod readahead_amplification;
mod small_reads;
mod sync_replication_wait;
mod wal_storage;
mod worker_handoff;
mod worker_pool_saturated;

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use serde::Serialize;
use serde_json::Value;

use self::{case::Case, counts::Counts};
use super::{
    coverage::Need,
    summary::{QuerySummary, Summary},
};
use crate::aggregate::profile::QueryName;

pub const RULES: [&Rule; 11] = [
    &iops_ceiling::RULE,
    &checkpoint_sync_overlap::RULE,
    &worker_pool_saturated::RULE,
    &fadvise_absent::RULE,
    &fadvise_issued::RULE,
    &worker_handoff::RULE,
    &small_reads::RULE,
    &readahead_amplification::RULE,
    &cache_resident::RULE,
    &commit_flush::RULE,
    &sync_replication_wait::RULE,
];

/// Fewer than these prove nothing.
const FEWEST_READS: u64 = 100;
const FEWEST_COMMITS: u64 = 20;

/// Counts alone cannot be tested against a loss, so they allow only this share of the calls.
const MOST_LOST_FROM_COUNTS: f64 = 0.01;

/// Some rules fire at this share of the time, so a loss as large could hide a finding by itself.
const COULD_HIDE_A_FINDING: f64 = 0.05;

pub struct Rule {
    pub id: &'static str,
    /// Without one of these the rule may miss its cause, and the report says so.
    needs: &'static [Need],
    find: Find,
    /// For strace's traces that lack one of these needs, a weaker rule on counts of syscalls.
    from_counts: Option<(&'static [Need], FromCounts)>,
}

enum Find {
    InCluster(fn(&Summary) -> Vec<Conclusion>),
    InQuery(FindInQuery),
}

type FindInQuery = fn(&Case<'_>) -> Option<Conclusion>;
type FromCounts = fn(&Counts<'_>) -> Option<Conclusion>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Time is being lost.
    Warning,
    Info,
}

impl Severity {
    fn warning_if(is_costly: bool) -> Self {
        if is_costly { Self::Warning } else { Self::Info }
    }
}

pub struct Conclusion {
    pub severity: Severity,
    /// What was seen, with its numbers.
    pub observation: String,
    /// What to try next.
    pub advice: String,
    /// An object. Its keys are part of the JSON report.
    pub evidence: Value,
    /// The time that it is about, which ranks it.
    stake_ns: u64,
}

pub struct Finding {
    pub id: &'static str,
    /// `None` for one about all that was traced.
    pub query: Option<Rc<QueryName>>,
    pub conclusion: Conclusion,
}

#[derive(Default)]
pub struct Findings {
    /// Most pressing first.
    pub found: Vec<Finding>,
    /// Why no rule was applied.
    pub withheld: Option<String>,
    /// Otherwise, the rules that may have missed their cause, and why.
    pub unavailable: BTreeMap<&'static str, String>,
    /// What the trace lost, if anything. The findings hold even so.
    pub loss: Option<String>,
}

impl Findings {
    pub(super) fn of(summary: &Summary) -> Self {
        let loss = &summary.loss;
        let mut findings = Self {
            withheld: why_withheld(summary).map(String::from),
            loss: loss.describe(),
            ..Self::default()
        };
        if findings.withheld.is_none() {
            findings.apply_rules(summary);
        }
        let has_counts = !loss.is_of_unknown_size && loss.missed_share() <= MOST_LOST_FROM_COUNTS;
        if summary.header.is_inflated() && has_counts && !summary.quality.mixed {
            findings.apply_rules_on_counts(summary);
        }
        // An IOPS ceiling explains the findings about the queries that ran into it.
        findings
            .found
            .sort_by_key(|Finding { id, conclusion, .. }| {
                (
                    *id != iops_ceiling::RULE.id,
                    conclusion.severity,
                    Reverse(conclusion.stake_ns),
                )
            });
        findings
    }

    fn add(
        &mut self,
        rule: &Rule,
        query: Option<&QuerySummary>,
        found: impl IntoIterator<Item = Conclusion>,
    ) {
        self.found
            .extend(found.into_iter().map(|conclusion| Finding {
                id: rule.id,
                query: query.map(|query| query.name.clone()),
                conclusion,
            }));
    }

    fn apply_rules(&mut self, summary: &Summary) {
        for rule in RULES {
            if let Err(reason) = summary.coverage.require(rule.needs) {
                self.unavailable.insert(rule.id, reason);
            }
            if let Find::InCluster(find) = rule.find {
                self.add(rule, None, find(summary));
            }
        }
        let reads_are_capped = self.found.iter().any(iops_ceiling::caps_reads);
        let case = |query| Case {
            summary,
            query,
            reads_are_capped,
        };
        for query in &summary.queries {
            for (rule, find) in rules_on_queries() {
                let found = find(&case(query));
                match &self.loss {
                    Some(loss) if found.is_some() && !case(query).holds_despite_loss(find) => {
                        let reason =
                            format!("what is missing ({loss}) could overturn it for some query");
                        self.unavailable.entry(rule.id).or_insert(reason);
                    }
                    _ => self.add(rule, Some(query), found),
                }
            }
        }
        let Some(loss) = &self.loss else { return };
        let is_large =
            summary.loss.missed_share() + summary.loss.unplaced_share() >= COULD_HIDE_A_FINDING;
        for (rule, find) in rules_on_queries() {
            if is_large || find(&case(&summary.loss.unplaced)).is_some() {
                let reason = format!("what is missing ({loss}) could hide one");
                self.unavailable.entry(rule.id).or_insert(reason);
            }
        }
    }

    fn apply_rules_on_counts(&mut self, summary: &Summary) {
        let withheld = self.withheld.take();
        let measured = Vec::from_iter(self.found.iter().map(|finding| finding.id));
        let all = (summary.loss.unplaced_share() > MOST_LOST_FROM_COUNTS)
            .then(|| QuerySummary::of_all(summary));
        for query in all
            .as_ref()
            .map_or(&summary.queries[..], std::slice::from_ref)
        {
            for rule in RULES {
                if let Some((needs, find)) = rule.from_counts
                    && (withheld.is_some()
                        || summary.coverage.require(needs).is_err()
                        || all.is_some() && !measured.contains(&rule.id))
                {
                    let is_one_query = all.is_none();
                    let found = find(&Counts {
                        summary,
                        query,
                        is_one_query,
                    });
                    self.add(rule, is_one_query.then_some(query), found);
                }
            }
        }
        let not_applied = RULES.iter().filter(|rule| rule.from_counts.is_none());
        (self.unavailable)
            .extend(not_applied.filter_map(|rule| Some((rule.id, withheld.clone()?))));
        (self.unavailable).retain(|id, _| self.found.iter().all(|finding| finding.id != *id));
    }
}

fn rules_on_queries() -> impl Iterator<Item = (&'static Rule, FindInQuery)> {
    RULES.into_iter().filter_map(|rule| match rule.find {
        Find::InQuery(find) => Some((rule, find)),
        Find::InCluster(_) => None,
    })
}

/// An absence of findings must not read as an all-clear where no rule could be trusted.
fn why_withheld(summary: &Summary) -> Option<&str> {
    let quality = &summary.quality;
    Some(match summary.coverage.why_not(Need::Measures) {
        Some(reason) => reason,
        None if summary.loss.is_of_unknown_size => "the trace is incomplete, as the notes say",
        None if quality.mixed => "the captures differ in their settings; compare them with diff",
        None => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{example::*, *};
    use crate::model::{
        measure::{CommitKind, Measure, SyncTiming},
        part::Part,
        quality::{Instrument, Shortfall},
    };

    #[test]
    fn every_rule_has_its_row_in_the_manual() {
        for Rule { id, .. } in RULES {
            let manual = include_str!("../../../../docs/findings.md");
            assert!(manual.contains(&format!("`{id}`")), "{id}");
        }
    }

    /// A query that spends this much of a second, and of 1,000 calls, on 100 commits.
    fn committing(sync_ms: u64) -> Example {
        let syncs = timed(100, sync_ms * MS / 100);
        let mut example = (Example::new()
            .second_with(&[(Part::WalSync, sync_ms * MS)])
            .calls("read", 1000))
        .measure(Measure::Commit(CommitKind::Leader), syncs.clone())
        .measure(Measure::WalSync(SyncTiming::Alone), syncs);
        example.0.duration_ns = 10 * SECOND;
        example
    }

    /// Whether `commit-flush` is given, and whether it may have been missed.
    fn outcome(example: Example) -> (bool, bool) {
        let Findings {
            found, unavailable, ..
        } = example.summary().findings;
        (!found.is_empty(), unavailable.contains_key("commit-flush"))
    }

    #[test]
    fn a_loss_withholds_only_a_finding_that_it_could_overturn() {
        type Lose = fn(Example) -> Example;
        let losses: [(Lose, &str); 3] = [
            (|example| example.gap(368 * MS), "368ms untraced"),
            (
                |example| example.lost(Shortfall::ProbeRunsMissed, 30),
                "up to 30 calls lost",
            ),
            (
                |example| {
                    example.unattributed(Example::new().row("unknown", "read", timed(12, 3 * MS)))
                },
                "12 calls (1.2%) unattributed",
            ),
        ];
        for (lose, size) in losses {
            assert_eq!(lose(committing(210)).summary().findings.loss.unwrap(), size);
            assert_eq!(outcome(lose(committing(210))), (true, false), "{size}");
            assert_eq!(outcome(lose(committing(201))), (false, true), "{size}");
            assert_eq!(outcome(lose(committing(100))), (false, false), "{size}");
        }
    }

    #[test]
    fn a_loss_that_could_hide_a_finding_is_no_all_clear() {
        let lost = |calls| outcome(committing(100).lost(Shortfall::LinesDamaged, calls));
        assert_eq!([lost(52), lost(53)], [(false, false), (false, true)]);
        let mut hidden = committing(900);
        hidden.0.queries[0].rows = Example::new()
            .calls("fdatasync", 5)
            .0
            .queries
            .remove(0)
            .rows;
        assert_eq!(outcome(committing(100).unattributed(hidden)), (false, true));
    }

    #[test]
    fn a_loss_of_unknown_size_withholds_every_finding() {
        let findings = committing(900)
            .lost(Shortfall::ProcessesDropped, 1)
            .summary()
            .findings;
        assert!(findings.found.is_empty() && findings.withheld.is_some());
    }

    #[test]
    fn a_rule_that_lacks_a_need_is_named_with_the_reason() {
        let findings = Example::new()
            .without(Instrument::ServerState)
            .summary()
            .findings;
        assert_eq!(findings.unavailable["small-reads"], "it was left out");
        assert!(!findings.unavailable.contains_key("cache-resident"));
    }
}
