//! The parts that a query's wall time is split into.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Part {
    OutsideSyscalls,
    Read,
    Write,
    Prefetch,
    IoSubmit,
    IoWait,
    Wakeup,
    WalWrite,
    WalSync,
    WalWait,
    CommitDelay,
    WalSegment,
    SyncReplication,
    Lock,
    ParallelWait,
    Client,
    Other,
}

impl Part {
    /// In the order of the probes' numbers.
    pub const ALL: [Self; 17] = [
        Self::OutsideSyscalls,
        Self::Read,
        Self::Write,
        Self::Prefetch,
        Self::IoSubmit,
        Self::IoWait,
        Self::Wakeup,
        Self::WalWrite,
        Self::WalSync,
        Self::WalWait,
        Self::CommitDelay,
        Self::WalSegment,
        Self::SyncReplication,
        Self::Lock,
        Self::ParallelWait,
        Self::Client,
        Self::Other,
    ];

    /// Whether a commit can wait in it.
    pub fn makes_durable(self) -> bool {
        (Self::WalWrite..=Self::SyncReplication).contains(&self)
    }

    /// Whether only a wait event tells its calls from others.
    pub fn needs_wait_events(self) -> bool {
        use Part::*;
        matches!(
            self,
            WalWait | CommitDelay | SyncReplication | Lock | ParallelWait
        )
    }

    /// Its name for programs.
    pub fn key(self) -> &'static str {
        self.names().0
    }

    /// Its name for people.
    pub fn label(self) -> &'static str {
        self.names().1
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::OutsideSyscalls => ("outside_syscalls", "outside syscalls"),
            Self::Read => ("read", "own reads"),
            Self::Write => ("write", "own writes"),
            Self::Prefetch => ("prefetch", "prefetch"),
            Self::IoSubmit => ("io_submit", "submitting to io_uring"),
            Self::IoWait => ("io_wait", "waiting for reads"),
            Self::Wakeup => ("wakeup", "wake-up calls"),
            Self::WalWrite => ("wal_write", "WAL write"),
            Self::WalSync => ("wal_sync", "own WAL sync"),
            Self::WalWait => ("wal_wait", "another's WAL sync"),
            Self::CommitDelay => ("commit_delay", "commit_delay"),
            Self::WalSegment => ("wal_segment", "new WAL segments"),
            Self::SyncReplication => ("sync_replication", "synchronous replication"),
            Self::Lock => ("lock", "locks"),
            Self::ParallelWait => ("parallel_wait", "waiting for parallel workers"),
            Self::Client => ("client", "client"),
            Self::Other => ("other", "other calls"),
        }
    }
}
