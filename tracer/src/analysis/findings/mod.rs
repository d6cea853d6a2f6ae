//! Conclusions in plain sentences. Each rule has a file, and `docs/findings.md` has its thresholds.

pub mod by_counts;
mod cache_resident;
mod checkpoint_overlap;
mod commit_flush;
mod fadvise_absent;
mod fadvise_issued;
mod iops_ceiling;
pub mod limits;
mod readahead;
mod replication;
mod small_reads;
mod worker_handoff;
mod worker_saturation;

use std::{cmp::Reverse, rc::Rc};

use serde::Serialize;
use serde_json::Value;

use super::explain::{Explanation, ratio, reads::Reads, wal::Wal};
use crate::{
    aggregate::profile::{Profile, Query, QueryName},
    model::part::Part,
};

/// Fewer than these are a handful, and prove nothing.
const FEWEST_READS: u64 = 100;
const FEWEST_COMMITS: u64 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingId {
    WorkerHandoff,
    WorkerPoolSaturated,
    FadviseIssued,
    FadviseAbsent,
    SmallReads,
    CacheResident,
    ReadaheadAmplification,
    CommitFlush,
    IopsCeiling,
    CheckpointSyncOverlap,
    SyncReplicationWait,
}

impl FindingId {
    /// In the order of the variants.
    pub const NAMES: [&str; 11] = [
        "worker-handoff",
        "worker-pool-saturated",
        "fadvise-issued",
        "fadvise-absent",
        "small-reads",
        "cache-resident",
        "readahead-amplification",
        "commit-flush",
        "iops-ceiling",
        "checkpoint-sync-overlap",
        "sync-replication-wait",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    /// Time is being lost.
    Warning,
    Info,
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub id: FindingId,
    pub severity: Severity,
    /// `None` for one about all that was traced.
    pub query: Option<Rc<QueryName>>,
    /// What was seen, with its numbers.
    pub observation: String,
    /// What to try next.
    pub advice: String,
    /// An object. Its keys are part of the JSON report.
    pub evidence: Value,
    /// The time that it is about, which ranks it.
    pub stake_ns: u64,
}

/// What a rule about one query may look at.
struct Case<'a> {
    profile: &'a Profile,
    wal: &'a Wal,
    /// An IOPS ceiling holds reads back, so asking for more at once cannot help.
    reads_are_capped: bool,
    query: &'a Query,
    measured: Explanation,
}

impl Case<'_> {
    /// The query's reads, if there are enough to judge by.
    fn reads(&self) -> Option<&Reads> {
        self.measured
            .reads
            .as_ref()
            .filter(|it| it.count >= FEWEST_READS)
    }

    /// Parallel workers included.
    fn time_ns(&self, parts: &[Part]) -> u64 {
        self.query
            .measures
            .time_anywhere_ns(|it| parts.contains(&it))
    }

    fn fetch_ns(&self) -> u64 {
        self.time_ns(&[Part::Read, Part::Prefetch, Part::IoSubmit, Part::IoWait])
    }

    /// A time's share of the query's. `None` where that is unknown.
    fn share(&self, time_ns: u64) -> Option<f64> {
        self.measured.budget.as_ref()?;
        ratio(time_ns, self.time_ns(&Part::ALL))
    }

    fn name(&self) -> Option<Rc<QueryName>> {
        Some(self.query.name.clone())
    }

    fn setting(&self, name: &str) -> Option<&str> {
        self.profile.header.server.setting(name)
    }
}

const QUERY_RULES: [fn(&Case<'_>) -> Option<Finding>; 9] = [
    worker_saturation::find,
    worker_handoff::find,
    fadvise_absent::find,
    fadvise_issued::find,
    small_reads::find,
    readahead::find,
    cache_resident::find,
    commit_flush::find,
    replication::find,
];

pub fn draw(profile: &Profile, wal: &Wal) -> Vec<Finding> {
    let read_ceiling = iops_ceiling::on_reads(profile);
    let reads_are_capped = read_ceiling.is_some();
    let mut findings = Vec::from_iter(iops_ceiling::on_syncs(profile, wal));
    findings.extend(read_ceiling);
    findings.extend(checkpoint_overlap::find(wal));
    for query in &profile.queries {
        if let Some(measured) = Explanation::of(profile, query) {
            let case = Case {
                profile,
                wal,
                reads_are_capped,
                query,
                measured,
            };
            findings.extend(QUERY_RULES.iter().filter_map(|rule| rule(&case)));
        }
    }
    let rests_on_time = |it: &&mut Finding| {
        matches!(
            it.id,
            FindingId::CommitFlush | FindingId::SyncReplicationWait
        )
    };
    for finding in findings
        .iter_mut()
        .filter(rests_on_time)
        .filter(|_| profile.is_inflated())
    {
        finding.observation += " strace has inflated these times, and the query's.";
    }
    findings
}

/// Warnings come first, and among them the one about the most time.
pub fn rank(findings: &mut [Finding]) {
    // A ceiling explains the findings about the queries that ran into it.
    findings.sort_by_key(|it| {
        (
            it.id != FindingId::IopsCeiling,
            it.severity,
            Reverse(it.stake_ns),
        )
    });
}
