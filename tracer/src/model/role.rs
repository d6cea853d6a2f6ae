//! What a process is for.

use serde::{Deserialize, Serialize};

/// Spelled as in `pg_stat_activity.backend_type`, where extensions add names of their own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Role(pub String);

impl Role {
    pub const CLIENT_BACKEND: &str = "client backend";
    pub const BACKGROUND_WORKER: &str = "background worker";
    pub const AUTOVACUUM_WORKER: &str = "autovacuum worker";
    pub const CHECKPOINTER: &str = "checkpointer";
    pub const IO_WORKER: &str = "io worker";
    pub const PARALLEL_WORKER: &str = "parallel worker";
    pub const POSTMASTER: &str = "postmaster";
    pub const UNKNOWN: &str = "unknown";
    pub const WAL_SENDER: &str = "walsender";
    pub const WAL_WRITER: &str = "walwriter";

    pub fn postmaster() -> Self {
        Self::named(Self::POSTMASTER)
    }

    pub fn unknown() -> Self {
        Self::named(Self::UNKNOWN)
    }

    pub fn named(name: &str) -> Self {
        Self(name.into())
    }

    /// Whether it is known to do only the server's own work.
    pub fn runs_no_queries(&self) -> bool {
        ![
            Self::CLIENT_BACKEND,
            Self::PARALLEL_WORKER,
            Self::AUTOVACUUM_WORKER,
            Self::UNKNOWN,
        ]
        .contains(&self.0.as_str())
    }

    /// Whether it is the one that a user typed, in any case and with `_` or `-` for spaces.
    pub fn is_typed_as(&self, typed: &str) -> bool {
        let plain = |name: &str| name.to_lowercase().replace(['_', '-'], " ");
        plain(typed) == plain(&self.0)
    }

    /// Whether it works for another process's query, at the same time as that process.
    pub fn serves_a_backend(&self) -> bool {
        self.0 == Self::IO_WORKER || self.0 == Self::PARALLEL_WORKER
    }
}
