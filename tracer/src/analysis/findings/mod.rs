//! Conclusions in plain sentences. A finding is one file, with one entry in [`RULES`].

mod advice;
mod bandwidth_ceiling;
mod cache_resident;
mod case;
mod ceiling;
mod checkpoint_sync_overlap;
mod commit_flush;
mod connection_churn;
mod counts;
mod cpu_bound;
mod cpu_starved;
mod dirty_evictions;
#[cfg(test)]
pub mod example;
mod experiment;
mod fadvise_absent;
mod fadvise_issued;
mod file_churn;
mod forced_checkpoints;
mod iops_ceiling;
mod lock_wait;
mod log_writes;
mod lwlock_contention;
mod ranking;
mod readahead_amplification;
mod slow_client;
mod small_reads;
mod storage_reads;
mod sync_replication_wait;
mod syscall_errors;
mod temp_spill;
mod time_elsewhere;
mod transaction;
mod verdict;
mod wal_segment_creation;
mod wal_storage;
mod worker_handoff;
mod worker_pool_saturated;

use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

use serde::Serialize;
use serde_json::Value;

use self::{case::Case, counts::Counts};
use super::{
    coverage::Need,
    summary::{QuerySummary, Summary, transactions::Shape},
    total,
};
use crate::{aggregate::profile::QueryName, model::part::Part};

/// Of two findings with the same time at stake, the earlier one here comes first.
pub const RULES: &[&Rule] = &[
    &syscall_errors::RULE,
    &iops_ceiling::RULE,
    &bandwidth_ceiling::RULE,
    &cpu_starved::RULE,
    &lock_wait::RULE,
    &forced_checkpoints::RULE,
    &log_writes::RULE,
    &wal_segment_creation::RULE,
    &checkpoint_sync_overlap::RULE,
    &connection_churn::RULE,
    &worker_pool_saturated::RULE,
    &fadvise_absent::RULE,
    &fadvise_issued::RULE,
    &worker_handoff::RULE,
    &small_reads::RULE,
    &readahead_amplification::RULE,
    &storage_reads::RULE,
    &dirty_evictions::RULE,
    &temp_spill::RULE,
    &cache_resident::RULE,
    &commit_flush::RULE,
    &sync_replication_wait::RULE,
    &lwlock_contention::RULE,
    &file_churn::RULE,
    &slow_client::RULE,
    &cpu_bound::RULE,
    &time_elsewhere::RULE,
];

const FETCHING: [Part; 4] = [Part::Read, Part::Prefetch, Part::IoSubmit, Part::IoWait];

/// Those who wait for another's write of the WAL are held as long as it is.
const WRITING_WAL: [Part; 4] = [
    Part::WalWrite,
    Part::WalSync,
    Part::WalWait,
    Part::WalSegment,
];

/// Fewer than these prove nothing.
const FEWEST_READS: u64 = 100;
const FEWEST_COMMITS: u64 = 20;
const SHORTEST_NS: u64 = 50_000_000;

/// Counts alone cannot be tested against a loss, so they allow only this share of the calls.
const MOST_LOST_FROM_COUNTS: f64 = 0.01;

/// Some rules fire at this share of the time, so a loss as large could hide a finding by itself.
const COULD_HIDE_A_FINDING: f64 = 0.05;

pub struct Rule {
    pub id: &'static str,
    /// Without one of these the rule may miss its cause, and the report says so.
    needs: &'static [Need],
    find: Find,
    /// The parts of the budget whose time it accounts for.
    explains: &'static [Part],
    /// The findings that its cause brings about. As a warning, it ranks above them.
    leads_to: &'static [&'static str],
    /// A key of its evidence. Queries that differ in that do not share a cause.
    apart_by: Option<&'static str>,
    /// Its cause also takes CPU time, which cannot be told from the query's own.
    costs_cpu: bool,
    /// It names the transaction whose commits waited longest.
    is_about_commits: bool,
    /// What it rests on is true whatever else the trace lacks.
    survives_loss: bool,
    /// For strace's traces that lack one of these needs, a weaker rule on counts of syscalls.
    from_counts: Option<(&'static [Need], FromCounts)>,
}

impl Rule {
    /// For the fields that most rules leave out.
    const DEFAULT: Self = Self {
        id: "",
        needs: &[],
        find: Find::InCluster(|_| Vec::new()),
        explains: &[],
        leads_to: &[],
        apart_by: None,
        costs_cpu: false,
        is_about_commits: false,
        survives_loss: false,
        from_counts: None,
    };
}

enum Find {
    /// Its case is all the queries together.
    InCluster(fn(&Case<'_>) -> Vec<Conclusion>),
    /// The same, but it says which queries each conclusion is about.
    Naming(for<'a> fn(&Case<'a>) -> Vec<Named<'a>>),
    InQuery(FindInQuery),
    /// After the others, for a part and the time in it that they left unexplained.
    InRest(fn(&Case<'_>, Part, u64) -> Option<Conclusion>),
}

/// The queries go with the time that each has at stake, the most first.
type Named<'a> = (Vec<(&'a QuerySummary, u64)>, Conclusion);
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
    pub stake_ns: u64,
}

pub struct Finding {
    pub id: &'static str,
    /// With the time that each has at stake, the most first. Empty for all that was traced.
    pub queries: Vec<(Rc<QueryName>, u64)>,
    pub conclusion: Conclusion,
    /// The one that it is mostly about, if it is about commits.
    pub transaction: Option<Shape>,
    pub experiment: Option<experiment::Confirmation>,
    rule: &'static Rule,
    /// No client waits for its queries.
    is_background: bool,
}

impl Finding {
    pub fn query(&self) -> Option<&QueryName> {
        Some(&self.queries.first()?.0)
    }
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
    /// Whether anything is wrong, and where the time goes.
    pub verdict: Option<String>,
}

impl Findings {
    pub(super) fn of(summary: &Summary, queries: Vec<&QuerySummary>) -> Self {
        let loss = &summary.loss;
        let mut findings = Self {
            withheld: why_withheld(summary).map(String::from),
            loss: loss.describe(),
            ..Self::default()
        };
        let (mut background, mut queries): (Vec<_>, Vec<_>) =
            queries.into_iter().partition(|query| query.is_background());
        let is_all_background = queries.is_empty() && !background.is_empty();
        if is_all_background {
            queries = std::mem::take(&mut background);
        }
        let together = QuerySummary::of_several(&summary.coverage, &queries);
        let mut all = Case {
            summary,
            query: &together,
            queries: &queries,
            reads_are_capped: false,
        };
        if findings.withheld.is_none() {
            findings.apply_cluster_rules(&all, |rule| !rule.survives_loss);
            all.reads_are_capped = ceiling::on_reads(summary).is_some();
            findings.apply_query_rules(&all, &queries);
            findings.explain_rest(&all);
            findings.apply_query_rules(&all, &background);
            findings.note_what_loss_could_hide(&all);
        }
        let has_counts = !loss.is_of_unknown_size && loss.missed_share() <= MOST_LOST_FROM_COUNTS;
        if summary.header.is_inflated() && has_counts && !summary.quality.mixed {
            findings.apply_rules_on_counts(summary, &queries);
        }
        findings.apply_cluster_rules(&all, |rule| rule.survives_loss);
        if let Some(reason) = findings.withheld.take_if(|_| !findings.found.is_empty()) {
            let others = RULES.iter().filter(|rule| !rule.survives_loss);
            (findings.unavailable).extend(others.map(|rule| (rule.id, reason.clone())));
        }
        ranking::rank(&mut findings.found, &all);
        for finding in &mut findings.found {
            finding.experiment = experiment::of(finding, summary);
        }
        if findings.withheld.is_none() {
            findings.verdict = verdict::of(&findings, &all);
        }
        findings
    }

    fn add(
        &mut self,
        rule: &'static Rule,
        queries: &[(&QuerySummary, u64)],
        conclusion: Conclusion,
    ) {
        self.found.push(Finding {
            id: rule.id,
            queries: Vec::from_iter(queries.iter().map(|(query, ns)| (query.name.clone(), *ns))),
            is_background: queries
                .first()
                .is_some_and(|(query, _)| query.is_background()),
            conclusion,
            transaction: None,
            experiment: None,
            rule,
        });
    }

    fn apply_cluster_rules(&mut self, all: &Case<'_>, is_due: fn(&Rule) -> bool) {
        for rule in RULES.iter().filter(|rule| is_due(rule)) {
            if let Err(reason) = all.summary.coverage.require(rule.needs) {
                self.unavailable.insert(rule.id, reason);
            }
            match rule.find {
                Find::InCluster(find) => {
                    (find(all).into_iter()).for_each(|found| self.add(rule, &[], found))
                }
                Find::Naming(find) => (find(all).into_iter())
                    .for_each(|(queries, found)| self.add(rule, &queries, found)),
                Find::InQuery(_) | Find::InRest(_) => {}
            }
        }
    }

    fn apply_query_rules(&mut self, all: &Case<'_>, queries: &[&QuerySummary]) {
        for (rule, find) in rules_on_queries() {
            let mut by_cause: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for &query in queries {
                if let Some(found) = self.judge(rule, find, &all.about(query, &[])) {
                    let cause = rule.apart_by.map(|key| found.evidence[key].to_string());
                    by_cause
                        .entry((found.severity, cause))
                        .or_default()
                        .push((query, found));
                }
            }
            // Many small queries can share a cause that none shows enough of by itself.
            if by_cause.is_empty()
                && queries.len() > 1
                && std::ptr::eq(queries, all.queries)
                && let Some(found) = self.judge(rule, find, all)
            {
                self.add(rule, &all.by_time_in(rule.explains), found);
            }
            for group in by_cause.into_values() {
                self.merge(rule, find, all, group);
            }
        }
    }

    fn judge(&mut self, rule: &Rule, find: FindInQuery, case: &Case<'_>) -> Option<Conclusion> {
        let found = find(case)?;
        if let Some(loss) = self
            .loss
            .as_ref()
            .filter(|_| !case.holds_despite_loss(find))
        {
            let reason = format!("what is missing ({loss}) could overturn it for some query");
            self.unavailable.entry(rule.id).or_insert(reason);
            return None;
        }
        Some(found)
    }

    /// Makes one finding of queries that have the same cause, by applying the rule to their sum.
    fn merge(
        &mut self,
        rule: &'static Rule,
        find: FindInQuery,
        all: &Case<'_>,
        mut group: Vec<(&QuerySummary, Conclusion)>,
    ) {
        group.sort_by_key(|(_, found)| Reverse(found.stake_ns));
        let stakes = Vec::from_iter(group.iter().map(|(query, found)| (*query, found.stake_ns)));
        let queries = Vec::from_iter(stakes.iter().map(|&(query, _)| query));
        let merged = (queries.len() > 1).then(|| {
            let sum = QuerySummary::of_several(&all.summary.coverage, &queries);
            find(&all.about(&sum, &queries))
        });
        match merged
            .flatten()
            .filter(|merged| merged.severity == group[0].1.severity)
        {
            Some(merged) => self.add(rule, &stakes, merged),
            None => (group.into_iter().zip(stakes))
                .for_each(|((_, found), stake)| self.add(rule, &[stake], found)),
        }
    }

    fn explain_rest(&mut self, all: &Case<'_>) {
        for rule in RULES {
            let Find::InRest(find) = rule.find else {
                continue;
            };
            for part in Part::ALL {
                let about_it = self
                    .found
                    .iter()
                    .filter(|found| found.rule.explains.contains(&part));
                let explained_ns = total(about_it.map(|found| found.conclusion.stake_ns));
                let rest_ns = all.net_ns(&[part]).saturating_sub(explained_ns);
                if let Some(found) = find(all, part, rest_ns) {
                    self.add(rule, &all.by_time_in(&[part]), found);
                }
            }
        }
    }

    fn note_what_loss_could_hide(&mut self, all: &Case<'_>) {
        let summary = all.summary;
        let Some(loss) = &self.loss else { return };
        let is_large =
            summary.loss.missed_share() + summary.loss.unplaced_share() >= COULD_HIDE_A_FINDING;
        for (rule, find) in rules_on_queries() {
            if is_large || find(&all.about(&summary.loss.unplaced, &[])).is_some() {
                let reason = format!("what is missing ({loss}) could hide one");
                self.unavailable.entry(rule.id).or_insert(reason);
            }
        }
    }

    fn apply_rules_on_counts(&mut self, summary: &Summary, queries: &[&QuerySummary]) {
        let withheld = self.withheld.take();
        let measured = Vec::from_iter(self.found.iter().map(|finding| finding.id));
        let all = (summary.loss.unplaced_share() > MOST_LOST_FROM_COUNTS)
            .then(|| QuerySummary::of_all(summary));
        for query in all.as_ref().map_or(queries.to_vec(), |all| vec![all]) {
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
                    if let Some(found) = found {
                        let stake = is_one_query.then_some((query, found.stake_ns));
                        self.add(rule, stake.as_slice(), found);
                    }
                }
            }
        }
        let not_applied = RULES
            .iter()
            .filter(|rule| rule.from_counts.is_none() && !rule.survives_loss);
        (self.unavailable)
            .extend(not_applied.filter_map(|rule| Some((rule.id, withheld.clone()?))));
        (self.unavailable).retain(|id, _| self.found.iter().all(|finding| finding.id != *id));
    }
}

fn rules_on_queries() -> impl Iterator<Item = (&'static Rule, FindInQuery)> {
    RULES.iter().filter_map(|&rule| match rule.find {
        Find::InQuery(find) => Some((rule, find)),
        _ => None,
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
        quality::{Instrument, Shortfall},
    };

    #[test]
    fn every_rule_has_its_row_in_the_manual() {
        for Rule { id, .. } in RULES {
            let manual = include_str!("../../../../docs/findings.md");
            assert!(manual.contains(&format!("\n| `{id}` |")), "{id}");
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
        (
            found.iter().any(|finding| finding.id == "commit-flush"),
            unavailable.contains_key("commit-flush"),
        )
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
