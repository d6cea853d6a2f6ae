//! A query's commits, each timed from its first wait for WAL to its last.

use serde::Serialize;

use super::timing::Timing;
use crate::{
    analysis::{
        coverage::{Coverage, Known, Need},
        total,
    },
    model::measure::{CommitKind, Measure, Measures},
};

#[derive(Serialize)]
pub struct Commits {
    /// Transactions that wrote WAL.
    pub count: u64,
    /// Leaders and followers together.
    pub waited: Timing,
    pub leaders: Timing,
    pub followers: Timing,
    pub without_wait: u64,
    pub asynchronous: u64,
    /// The query can commit many times between two syscalls, and those count as one.
    pub is_lower_bound: bool,
}

impl Commits {
    pub fn of(coverage: &Coverage, measures: &Measures, may_commit_often: bool) -> Known<Self> {
        coverage.require(&[Need::Measures, Need::ServerState])?;
        let of_kind = |kind: CommitKind| measures.get(Measure::Commit(kind));
        let (leaders, followers) = (of_kind(CommitKind::Leader), of_kind(CommitKind::Follower));
        let mut waited = leaders.clone();
        waited.add(&followers);
        let count = measures
            .sum_where(|measure| matches!(measure, Measure::Commit(_)))
            .count;
        Ok(Self {
            is_lower_bound: may_commit_often && count > waited.count,
            count,
            waited: waited.into(),
            leaders: leaders.into(),
            followers: followers.into(),
            without_wait: of_kind(CommitKind::WithoutWait).count,
            asynchronous: of_kind(CommitKind::Asynchronous).count,
        })
    }

    /// A SELECT that prunes a page writes WAL too, but nothing depends on flushing that.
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
