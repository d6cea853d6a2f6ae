//! A query's commits, each timed from its first wait for WAL to its last.

use serde::Serialize;

use super::{timing::Timing, total};
use crate::{
    aggregate::profile::Query,
    model::measure::{CommitKind, Measure},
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
    /// It can commit many times between two syscalls, and those count as one.
    pub is_lower_bound: bool,
}

impl Commits {
    pub fn of(query: &Query) -> Self {
        let measures = &query.measures;
        let of_kind = |kind: CommitKind| measures.get(Measure::Commit(kind));
        let (leaders, followers) = (of_kind(CommitKind::Leader), of_kind(CommitKind::Follower));
        let mut waited = leaders.clone();
        waited.add(&followers);
        let count = measures
            .sum_where(|it| matches!(it, Measure::Commit(_)))
            .count;
        let is_script = query.name.starts_with("call do")
            || query.name.text.trim_end_matches([';', ' ']).contains(';');
        Self {
            is_lower_bound: is_script && count > waited.count,
            count,
            waited: waited.into(),
            leaders: leaders.into(),
            followers: followers.into(),
            without_wait: of_kind(CommitKind::WithoutWait).count,
            asynchronous: of_kind(CommitKind::Asynchronous).count,
        }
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
