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

    pub fn postmaster() -> Self {
        Self("postmaster".into())
    }

    pub fn unknown() -> Self {
        Self("unknown".into())
    }

    /// Whether it works for another process's query, at the same time as that process.
    pub fn is_helper(&self) -> bool {
        self.0 == Self::IO_WORKER || self.0 == Self::PARALLEL_WORKER
    }
}
