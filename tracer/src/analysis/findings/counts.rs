//! What a rule may look at where a trace by strace has only counts of syscalls.

use serde_json::Value;

use super::{Conclusion, Severity};
use crate::{
    analysis::summary::{QuerySummary, Summary},
    model::{
        calls::{Calls, FileClass, RowKey},
        role::Role,
        syscall::Syscall,
    },
};

pub struct Counts<'a> {
    pub summary: &'a Summary,
    pub query: &'a QuerySummary,
    /// Otherwise `query` holds all calls, since too many are unattributed.
    pub is_one_query: bool,
}

impl Counts<'_> {
    pub fn calls(&self, names: &str, wanted: impl Fn(&RowKey) -> bool) -> Calls {
        (self.query.rows).sum_where(|key| key.syscall.is_among(names) && wanted(key))
    }

    /// Of tables and indexes, as far as is known.
    pub fn reads(&self, by_workers: bool) -> Calls {
        self.calls("pread64 preadv", |key| {
            matches!(
                key.file_class,
                Some(FileClass::Relation | FileClass::Unknown)
            ) && (key.role.0 == Role::IO_WORKER) == by_workers
        })
    }

    pub fn was_traced(&self, name: &str) -> bool {
        self.summary.header.scope.includes(&Syscall(name.into()))
    }

    pub fn advice(&self) -> Calls {
        self.calls("fadvise64", |key| key.file_class != Some(FileClass::Wal))
    }

    pub fn wakeups(&self) -> Calls {
        self.calls("kill", |_| true)
    }

    /// Counts cannot show that time is lost, so it is never a warning.
    pub fn conclude(&self, observation: String, advice: &str, evidence: Value) -> Conclusion {
        Conclusion {
            severity: Severity::Info,
            observation,
            advice: advice.into(),
            evidence,
            stake_ns: self.query.rows.sum().latency.total_ns,
        }
    }
}
