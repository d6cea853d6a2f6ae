//! A trace's figures, for each query and for the cluster. Every output reads these.
//!
//! The fields of what is `Serialize` here are JSON keys (`docs/json.md`): add freely, never rename.

pub mod activity;
pub mod budget;
pub mod checkpoints;
pub mod commits;
pub mod concurrency;
pub mod cpu;
pub mod files;
pub mod groups;
pub mod latencies;
pub mod metrics;
pub mod pg_stat_io;
pub mod prefetch;
pub mod process;
mod query;
pub mod reads;
pub mod stalls;
pub mod timing;
pub mod transactions;
pub mod wal;
pub mod workers;

use std::{collections::BTreeMap, rc::Rc};

pub use self::query::QuerySummary;
use self::{
    checkpoints::Checkpoints,
    commits::{Commits, RoleCommits},
    pg_stat_io::Comparison,
    process::ProcessSummary,
    stalls::Stall,
    transactions::Transactions,
    wal::Wal,
};
use super::{
    coverage::{Coverage, Known},
    findings::Findings,
    loss::Loss,
    notes,
    selection::Selection,
    total,
};
use crate::{
    aggregate::profile::{Profile, QueryName, WithOwner},
    model::{
        calls::{RowKey, Rows},
        cost::Cost,
        locks::{Lock, LockWaits, RelationId},
        measure::{Measures, RelationPath},
        quality::Quality,
        record::{Header, NonQuery, PartialCall, SingleCall, SlowCall},
        storage::IntervalTotals,
    },
};

pub struct Summary {
    pub header: Header,
    pub quality: Quality,
    pub coverage: Coverage,
    /// `None` for a log that has no times.
    pub duration_ns: Option<u64>,
    pub cost: Option<Cost>,
    /// For a range of a capture, how long after the capture's start it begins.
    pub range_offset_ns: Option<u64>,
    /// How much of that range no capture covers, if any.
    pub untraced_ns: Option<u64>,
    pub intervals: Vec<IntervalTotals>,
    names_by_text: BTreeMap<u64, Rc<QueryName>>,
    checkpoint_starts_ns: Vec<u64>,
    /// `None` if the trace is too short or too quiet to have any.
    pub stalls: Option<Vec<Stall>>,
    pub relations: BTreeMap<RelationPath, String>,
    pub all_calls: u64,
    pub loss: Loss,
    pub wal: Known<Wal>,
    pub commits_by_role: Known<Vec<RoleCommits>>,
    pub pg_stat_io: Vec<Comparison>,
    /// Empty without `--dsn`.
    pub pg_settings: Vec<(String, String)>,
    pub checkpoints: Known<Checkpoints>,
    pub lock_waits: LockWaits,
    locked_relations: BTreeMap<RelationId, String>,
    /// Of all queries and of the calls outside them, together.
    pub(super) measures: Measures,
    pub notes: Vec<String>,

    /// It has narrowed the fields below, and ranked the queries.
    pub selection: Selection,
    pub findings: Findings,
    pub queries: Vec<QuerySummary>,
    pub non_query: BTreeMap<NonQuery, Rows>,
    /// The commits outside queries.
    pub(super) outside_commits: Measures,
    pub(super) outside_files: Measures,
    pub transactions: Known<Vec<Transactions>>,
    pub processes: Vec<ProcessSummary>,
    pub slow_calls: Vec<WithOwner<SlowCall>>,
    pub partial_calls: Vec<WithOwner<PartialCall>>,
    pub events: Vec<WithOwner<(Rc<RowKey>, SingleCall)>>,
}

impl Summary {
    pub fn of(profile: Profile, selection: Selection) -> Self {
        let coverage = Coverage::of(&profile);
        let pg_stat_io = pg_stat_io::compare(&coverage, &profile);
        let (all_calls, duration_ns) = (profile.totals().sum().count, profile.duration());
        let loss = Loss::of(&coverage, &profile, all_calls);
        let mut partial_calls = profile.partial_calls_by_query();
        let queries = Vec::from_iter(profile.queries.into_iter().map(|query| {
            let partial_calls = partial_calls.remove(&query.name).unwrap_or_default();
            QuerySummary::of(&coverage, query, partial_calls)
        }));
        let commits = || queries.iter().flat_map(|query| &query.commits);
        let outside = Commits::of(&coverage, &profile.outside_commits, false);
        let synced_commits = total(commits().chain(&outside).map(Commits::synced));
        let by_clients_often = queries
            .iter()
            .any(|query| (query.commits.as_ref()).is_ok_and(|commits| commits.is_lower_bound));
        let processes = (profile.processes.into_iter())
            .map(|process| ProcessSummary::of(&coverage, process, profile.duration_ns));
        let mut summary = Self {
            wal: Wal::of(&coverage, &profile.measures, synced_commits),
            commits_by_role: RoleCommits::all(&coverage, &profile.measures, by_clients_often),
            checkpoints: Checkpoints::of(&coverage, &profile.checkpoints),
            checkpoint_starts_ns: profile
                .checkpoints
                .iter()
                .map(|checkpoint| checkpoint.unix_ns)
                .collect(),
            transactions: Transactions::all(&coverage, &profile.transactions),
            range_offset_ns: profile.range_offset_ns,
            untraced_ns: profile.untraced_ns,
            names_by_text: profile.names_by_text,
            outside_files: profile.outside_files,
            stalls: None,
            pg_settings: profile.pg_settings,
            lock_waits: profile.lock_waits,
            locked_relations: profile.locked_relations,
            outside_commits: profile.outside_commits,
            processes: processes.collect(),
            header: profile.header,
            quality: profile.quality,
            cost: profile.cost,
            intervals: profile.intervals,
            relations: profile.relations,
            measures: profile.measures,
            non_query: profile.non_query,
            slow_calls: profile.slow_calls,
            partial_calls: profile.partial_calls,
            events: profile.events,
            notes: Vec::new(),
            selection: Selection::default(),
            findings: Findings::default(),
            coverage,
            duration_ns,
            all_calls,
            loss,
            pg_stat_io,
            queries,
        };
        // They are about the whole trace, so they come before the selection.
        summary.notes = notes::about(&summary);
        summary.stalls = stalls::find(&summary);
        selection.apply(&mut summary);
        summary
    }

    /// Every selected call, once.
    pub fn totals(&self) -> Rows {
        let of_queries = self.queries.iter().map(|query| &query.rows);
        Rows::merged(of_queries.chain(self.non_query.values()))
    }

    /// Without file classes, and without waits for work or for a client.
    pub fn working_calls(&self) -> Rows {
        let of_queries = self.queries.iter().map(|query| &query.rows);
        let outside =
            (self.non_query.iter()).filter_map(|(kind, rows)| (!kind.is_idle()).then_some(rows));
        let mut working = Rows::default();
        for (key, calls) in of_queries.chain(outside).flat_map(|rows| &rows.0) {
            if !key.waits_for_work() {
                working.add(&key.without_file_class(), calls);
            }
        }
        working
    }

    /// How long a call in flight was seen. A log does not say how long its last calls went on.
    pub fn observed_ns(&self, ns: u64) -> Option<u64> {
        (ns > 0 || !self.header.scope.imported).then_some(ns)
    }

    /// What the lock is on, by name where `--dsn` gave one.
    pub fn locked_object(&self, lock: &Lock) -> String {
        let name = lock
            .relation()
            .and_then(|id| self.locked_relations.get(&id));
        lock.object(name.map(String::as_str))
    }

    pub fn relation_at(&self, path: Option<&str>) -> Option<&str> {
        let name = self.relations.get(&RelationPath(path?.into()));
        name.map(String::as_str)
    }
}
