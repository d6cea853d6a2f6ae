//! Who waited for whose heavyweight locks, as samples of the server's lock tables showed it.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    client::Client,
    record::{DatabaseOid, Pid, QueryId},
};

/// A session that holds its locks this long is a cause by itself. Others are taken to take turns.
const LONG_HOLD_NS: u64 = 250_000_000;

/// In the order of PostgreSQL's numbers, which begin at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[expect(
    clippy::enum_variant_names,
    reason = "reports spell them as pg_locks does"
)]
pub enum LockMode {
    AccessShareLock,
    RowShareLock,
    RowExclusiveLock,
    ShareUpdateExclusiveLock,
    ShareLock,
    ShareRowExclusiveLock,
    ExclusiveLock,
    AccessExclusiveLock,
}

impl LockMode {
    /// Each with a bit for the number of every mode that it conflicts with.
    const ALL: [(Self, u32); 8] = [
        (Self::AccessShareLock, 0b1_0000_0000),
        (Self::RowShareLock, 0b1_1000_0000),
        (Self::RowExclusiveLock, 0b1_1110_0000),
        (Self::ShareUpdateExclusiveLock, 0b1_1111_0000),
        (Self::ShareLock, 0b1_1101_1000),
        (Self::ShareRowExclusiveLock, 0b1_1111_1000),
        (Self::ExclusiveLock, 0b1_1111_1100),
        (Self::AccessExclusiveLock, 0b1_1111_1110),
    ];

    pub fn numbered(number: u32) -> Option<Self> {
        Some(Self::ALL.get(number.checked_sub(1)? as usize)?.0)
    }

    /// Its bit in a mask of modes.
    pub fn bit(self) -> u32 {
        2 << self as u32
    }

    pub fn conflicts_with(self, mask: u32) -> bool {
        Self::ALL[self as usize].1 & mask != 0
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelationId {
    /// 0 for a shared catalog.
    pub database: DatabaseOid,
    pub oid: u32,
}

/// What a session has asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lock {
    /// As `locktype` in `pg_locks`.
    pub kind: String,
    pub mode: LockMode,
    /// The first four fields of its `LOCKTAG`. An advisory lock's key is a literal of the query, so
    /// it is kept only under `--raw-text`.
    pub tag: Option<[u32; 4]>,
}

impl Lock {
    pub fn relation(&self) -> Option<RelationId> {
        let [database, oid, ..] = self.tag?;
        let database = DatabaseOid(database);
        (["relation", "extend", "page", "tuple"].contains(&self.kind.as_str()))
            .then_some(RelationId { database, oid })
    }

    /// Whether it is how a session waits for a row that another has changed or locked.
    pub fn is_for_row(&self) -> bool {
        ["transactionid", "tuple", "spectoken"].contains(&self.kind.as_str())
    }

    /// `relation` is the name of `self.relation()`, if that is known.
    pub fn object(&self, relation: Option<&str>) -> String {
        let Some([first, second, third, fourth]) = self.tag else {
            return "an advisory key".into();
        };
        let relation = relation.map_or_else(|| format!("relation {second}"), str::to_owned);
        match self.kind.as_str() {
            "relation" => relation,
            "extend" => format!("the end of {relation}"),
            "page" => format!("page {third} of {relation}"),
            "tuple" => format!("row ({third},{fourth}) of {relation}"),
            "transactionid" | "spectoken" => format!("transaction {first}"),
            "virtualxid" => format!("virtual transaction {first}/{second}"),
            "object" => format!("object {third} of catalog {second}"),
            "advisory" if fourth == 1 => {
                format!(
                    "advisory key {}",
                    (u64::from(second) << 32 | u64::from(third)).cast_signed()
                )
            }
            "advisory" => format!(
                "advisory key ({},{})",
                second.cast_signed(),
                third.cast_signed()
            ),
            kind => format!("{kind} {first}/{second}/{third}/{fourth}"),
        }
    }
}

/// The start of a session's present or last statement.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastStatement {
    pub text: String,
    /// See `Statement::text_key`.
    pub text_key: u64,
    pub query_id: Option<QueryId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum SessionState {
    Active,
    IdleInTransaction,
    Idle,
    /// It is no session, but what `PREPARE TRANSACTION` left.
    Prepared,
    Unknown,
}

impl fmt::Display for SessionState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Active => "active",
            Self::IdleInTransaction => "idle in transaction",
            Self::Idle => "idle",
            Self::Prepared => "prepared transaction",
            Self::Unknown => "state unknown",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Session {
    /// 0 for a prepared transaction, as in `pg_blocking_pids()`.
    pub pid: Pid,
    pub state: SessionState,
    /// `None` outside a transaction.
    pub transaction_age_ns: Option<u64>,
    /// `None` if it could not be read, or if `-p` chose other backends.
    pub statement: Option<LastStatement>,
    /// The time since its transaction began, or outside one its last statement. If it has been seen
    /// waiting for a lock since, the time since then: a place in a queue is not its fault.
    pub holding_ns: Option<u64>,
    /// Known only if its statement is.
    #[serde(default)]
    pub client: Option<Arc<Client>>,
}

impl Session {
    pub fn is_long_holder(&self) -> bool {
        self.state == SessionState::Prepared || self.holding_ns >= Some(LONG_HOLD_NS)
    }
}

/// The sampled time in which sessions with one statement waited behind one session, or behind
/// short transactions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocking {
    pub waiter: Option<LastStatement>,
    /// What they asked for.
    pub lock: Lock,
    /// The session at the end of the chain, which waits for no lock. Of several, the last seen.
    pub root: Session,
    /// What the waiter next to the root asked for.
    pub root_lock: Lock,
    pub sampled_ns: u64,
}

/// What tells one `Blocking` from another.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockingKey {
    long_holder: Option<Pid>,
    waiter: Option<u64>,
    kinds: [String; 2],
}

impl Blocking {
    pub fn long_holder(&self) -> Option<Pid> {
        self.root.is_long_holder().then_some(self.root.pid)
    }

    pub fn key(&self) -> BlockingKey {
        BlockingKey {
            long_holder: self.long_holder(),
            waiter: self.waiter.as_ref().map(|statement| statement.text_key),
            kinds: [self.lock.kind.clone(), self.root_lock.kind.clone()],
        }
    }
}

/// One moment's waits, with each session listed before those that wait for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LockTree {
    pub unix_ns: u64,
    pub sessions: Vec<TreeEntry>,
    /// With those for which `sessions` had no room.
    pub waiting: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TreeEntry {
    pub session: Session,
    /// 0 for a root.
    pub depth: u32,
    pub waits_for: Option<Lock>,
    /// What `pg_blocking_pids()` would return.
    pub blocked_by: Vec<Pid>,
}

/// The samples of an interval, or the sum of many.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LockWaits {
    /// In the order of their keys.
    pub blockings: Vec<Blocking>,
    /// The latest of the moments with the most waiters.
    pub worst: Option<LockTree>,
}

impl LockWaits {
    /// Past this many, the half with the least time is dropped.
    const MOST_BLOCKINGS: usize = 2_000;

    pub fn add(&mut self, later: Self) {
        let waiting = |tree: &Option<LockTree>| tree.as_ref().map(|tree| tree.waiting);
        if waiting(&later.worst) >= waiting(&self.worst) {
            self.worst = later.worst;
        }
        for blocking in later.blockings {
            match self
                .blockings
                .binary_search_by_key(&blocking.key(), Blocking::key)
            {
                Ok(place) => {
                    let earlier = &mut self.blockings[place];
                    let sampled_ns = earlier.sampled_ns.saturating_add(blocking.sampled_ns);
                    *earlier = Blocking {
                        sampled_ns,
                        ..blocking
                    };
                }
                Err(place) => self.blockings.insert(place, blocking),
            }
            if self.blockings.len() > Self::MOST_BLOCKINGS {
                self.blockings
                    .sort_by_key(|blocking| std::cmp::Reverse(blocking.sampled_ns));
                self.blockings.truncate(Self::MOST_BLOCKINGS / 2);
                self.blockings.sort_by_cached_key(Blocking::key);
            }
        }
    }

    pub fn relations(&self) -> impl Iterator<Item = RelationId> {
        let summed =
            (self.blockings.iter()).flat_map(|blocking| [&blocking.lock, &blocking.root_lock]);
        let listed = self.worst.iter().flat_map(|tree| &tree.sessions);
        (summed.chain(listed.flat_map(|entry| &entry.waits_for))).filter_map(Lock::relation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflicts_are_mutual_and_as_many_as_in_the_manual() {
        let modes = LockMode::ALL.map(|(mode, _)| mode);
        let conflicts = |one: LockMode| {
            modes
                .iter()
                .filter(|other| other.conflicts_with(one.bit()))
                .count()
        };
        assert_eq!(modes.map(conflicts), [1, 2, 4, 5, 5, 6, 7, 8]);
        for (one, other) in modes.iter().flat_map(|one| modes.map(|other| (one, other))) {
            assert_eq!(
                one.conflicts_with(other.bit()),
                other.conflicts_with(one.bit())
            );
        }
    }

    #[test]
    fn a_negative_advisory_key_is_shown_as_it_was_given() {
        let object = |tag| {
            let (kind, mode) = ("advisory".into(), LockMode::ExclusiveLock);
            Lock { kind, mode, tag }.object(None)
        };
        assert_eq!(
            object(Some([5, u32::MAX, u32::MAX - 1, 1])),
            "advisory key -2"
        );
        assert_eq!(object(Some([5, u32::MAX, 7, 2])), "advisory key (-1,7)");
        assert_eq!(object(None), "an advisory key");
    }
}
