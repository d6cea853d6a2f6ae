//! What the server itself counted, when there is a connection to ask it through.

use serde::{Deserialize, Serialize};

/// Sums over `pg_stat_io`. `None` for what the server's version does not count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct IoStatistics {
    /// Of tables and indexes, as are the next two.
    pub reads: Option<u64>,
    pub read_bytes: Option<u64>,
    pub write_bytes: Option<u64>,
    pub wal_writes: Option<u64>,
    pub wal_fsyncs: Option<u64>,
}

impl IoStatistics {
    /// `None` for a counter that was reset in between.
    pub fn since(self, before: Self) -> Self {
        let rise = |counter: fn(Self) -> Option<u64>| counter(self)?.checked_sub(counter(before)?);
        Self {
            reads: rise(|row| row.reads),
            read_bytes: rise(|row| row.read_bytes),
            write_bytes: rise(|row| row.write_bytes),
            wal_writes: rise(|row| row.wal_writes),
            wal_fsyncs: rise(|row| row.wal_fsyncs),
        }
    }
}
