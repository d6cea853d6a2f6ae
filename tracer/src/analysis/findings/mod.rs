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
mod worker_handoff;
mod worker_pool_saturated;

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use serde::Serialize;
use serde_json::Value;

use self::{case::Case, counts::Counts};
use super::{
    coverage::Need,
    ratio,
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

/// With a larger share of the calls unattributed, a query's own may be among them.
const MOST_UNATTRIBUTED: f64 = 0.01;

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
    InQuery(fn(&Case<'_>) -> Option<Conclusion>),
}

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
}

impl Findings {
    pub(super) fn of(summary: &Summary) -> Self {
        let quality = &summary.quality;
        let mut findings = Self {
            withheld: why_withheld(summary).map(String::from),
            ..Self::default()
        };
        if findings.withheld.is_none() {
            findings.apply_rules(summary);
        }
        if summary.header.is_inflated() && quality.has_every_call() && !quality.mixed {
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
        for query in &summary.queries {
            let case = Case {
                summary,
                query,
                reads_are_capped,
            };
            for rule in RULES {
                if let Find::InQuery(find) = rule.find {
                    self.add(rule, Some(query), find(&case));
                }
            }
        }
    }

    fn apply_rules_on_counts(&mut self, summary: &Summary) {
        let withheld = self.withheld.take();
        let all = (!is_mostly_attributed(summary)).then(|| QuerySummary::of_all(summary));
        for query in all
            .as_ref()
            .map_or(&summary.queries[..], std::slice::from_ref)
        {
            for rule in RULES {
                if let Some((needs, find)) = rule.from_counts
                    && (withheld.is_some() || summary.coverage.require(needs).is_err())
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

fn is_mostly_attributed(summary: &Summary) -> bool {
    ratio(summary.quality.unattributed_calls, summary.all_calls) <= Some(MOST_UNATTRIBUTED)
}

/// An absence of findings must not read as an all-clear where no rule could be trusted.
fn why_withheld(summary: &Summary) -> Option<&str> {
    let quality = &summary.quality;
    Some(match summary.coverage.why_not(Need::Measures) {
        Some(reason) => reason,
        None if !quality.has_every_call() => "the trace is incomplete, as the notes say",
        None if quality.mixed => "the captures differ in their settings; compare them with diff",
        None if !is_mostly_attributed(summary) => "over 1% of the calls are unattributed",
        None => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::{example::Example, *};
    use crate::model::quality::Instrument;

    #[test]
    fn every_rule_has_its_row_in_the_manual() {
        for Rule { id, .. } in RULES {
            let manual = include_str!("../../../../docs/findings.md");
            assert!(manual.contains(&format!("`{id}`")), "{id}");
        }
    }

    #[test]
    fn rules_are_withheld_past_one_percent_of_unattributed_calls() {
        let withheld = |unattributed| {
            let mut example = Example::new().calls("read", 1000);
            example.0.quality.set_unplaced(unattributed, 0);
            example.summary().findings.withheld
        };
        assert_eq!(withheld(10), None);
        assert_eq!(
            withheld(11).unwrap(),
            "over 1% of the calls are unattributed"
        );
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
