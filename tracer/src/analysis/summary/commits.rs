//! A query's or a role's commits, each timed from its first wait for WAL to its last.

use std::collections::BTreeMap;

use serde::Serialize;

use super::timing::Timing;
use crate::{
    analysis::{
        coverage::{Coverage, Known, Need},
        total,
    },
    model::{
        measure::{CommitKind, Measure, Measures},
        role::Role,
    },
};

#[derive(Serialize)]
pub struct Commits {
    /// Transactions that wrote a commit record.
    pub count: u64,
    /// Leaders and followers together.
    pub waited: Timing,
    pub leaders: Timing,
    pub followers: Timing,
    pub without_wait: u64,
    pub asynchronous: u64,
    /// Transactions that wrote WAL but no commit record. `count` leaves them out.
    pub without_xid: Option<u64>,
    /// It can commit many times between two syscalls, and those count as one.
    pub is_lower_bound: bool,
}

#[derive(Serialize)]
pub struct RoleCommits {
    pub role: Role,
    #[serde(flatten)]
    pub commits: Commits,
}

impl RoleCommits {
    /// Every commit in `measures`, in or outside a query. `by_clients_often` says whether a client
    /// ran a procedure or a script whose count is a lower bound.
    pub fn all(
        coverage: &Coverage,
        measures: &Measures,
        by_clients_often: bool,
    ) -> Known<Vec<Self>> {
        coverage.require(&[Need::Measures, Need::ServerState, Need::Transactions])?;
        let mut by_role: BTreeMap<&Role, Measures> = BTreeMap::new();
        for (measure, calls) in &measures.0 {
            if let Measure::RoleCommit(role, kind) = measure {
                (by_role.entry(role).or_default()).add(Measure::Commit(*kind), calls);
            }
        }
        let summarise = |(role, measures): (&Role, Measures)| {
            // Only a client backend must make a call after each transaction, to reply.
            let may_commit_often = role.0 != Role::CLIENT_BACKEND || by_clients_often;
            Ok(Self {
                role: role.clone(),
                commits: Commits::of(coverage, &measures, may_commit_often)?,
            })
        };
        by_role.into_iter().map(summarise).collect()
    }
}

impl Commits {
    pub fn of(coverage: &Coverage, measures: &Measures, may_commit_often: bool) -> Known<Self> {
        coverage.require(&[Need::Measures, Need::ServerState])?;
        let of_kind = |kind: CommitKind| measures.get(Measure::Commit(kind));
        let (leaders, followers) = (of_kind(CommitKind::Leader), of_kind(CommitKind::Follower));
        let mut waited = leaders.clone();
        waited.add(&followers);
        let [without_wait, asynchronous] =
            [CommitKind::WithoutWait, CommitKind::Asynchronous].map(|kind| of_kind(kind).count);
        let count = total([waited.count, without_wait, asynchronous]);
        Ok(Self {
            is_lower_bound: may_commit_often && count > waited.count,
            count,
            waited: waited.into(),
            leaders: leaders.into(),
            followers: followers.into(),
            without_wait,
            asynchronous,
            without_xid: (coverage.has(Need::Transactions))
                .then(|| of_kind(CommitKind::WithoutXid).count),
        })
    }

    /// A transaction that writes only to temporary tables has nothing to flush.
    pub fn need_syncs(&self) -> bool {
        self.count > self.without_wait
    }

    /// Those that a sync made durable. A query that never waits needs no sync, as when it
    /// writes only to temporary tables.
    pub fn synced(&self) -> u64 {
        match self.waited.count {
            0 => 0,
            waited => total([waited, self.without_wait]),
        }
    }
}
