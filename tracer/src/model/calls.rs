//! Sums of calls, and the rows that group them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{latency::Latency, role::Role, syscall::Syscall};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    /// `None` for a syscall that has no byte count.
    pub bytes: Option<u64>,
    pub latency: Latency,
}

impl Calls {
    pub fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.errors = self.errors.saturating_add(other.errors);
        if let Some(bytes) = other.bytes {
            self.bytes = Some(self.bytes.unwrap_or(0).saturating_add(bytes));
        }
        self.latency.add(&other.latency);
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        all.into_iter().for_each(|calls| sum.add(calls));
        sum
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileClass {
    Relation,
    Wal,
    Temp,
    Slru,
    Socket,
    Other,
}

impl FileClass {
    pub fn name(self) -> &'static str {
        match self {
            Self::Relation => "relation",
            Self::Wal => "wal",
            Self::Temp => "temp",
            Self::Slru => "slru",
            Self::Socket => "socket",
            Self::Other => "other",
        }
    }

    /// Whether it is one of the files that hold the database's contents.
    pub fn is_storage(self) -> bool {
        !matches!(self, Self::Socket | Self::Other)
    }
}

/// `Class:Name`, as the traced server spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WaitEvent(pub String);

impl WaitEvent {
    pub const WAL_SENDER_WAIT: &str = "Client:WalSenderWaitForWal";

    fn is_wait_for_work(&self) -> bool {
        self.0.starts_with("Activity:") || self.0.eq_ignore_ascii_case(Self::WAL_SENDER_WAIT)
    }
}

/// What the calls in one row have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RowKey {
    pub role: Role,
    pub syscall: Syscall,
    pub wait_event: Option<WaitEvent>,
    pub file_class: Option<FileClass>,
}

impl RowKey {
    /// Whether this is how a background process waits for something to do.
    pub fn waits_for_work(&self) -> bool {
        match &self.wait_event {
            Some(event) => event.is_wait_for_work(),
            None => self.role == Role::postmaster() && self.syscall.polls(),
        }
    }
}

/// Rows that do not overlap.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rows(pub BTreeMap<RowKey, Calls>);

impl Rows {
    pub fn add(&mut self, key: &RowKey, calls: &Calls) {
        match self.0.get_mut(key) {
            Some(row) => row.add(calls),
            None => drop(self.0.insert(key.clone(), calls.clone())),
        }
    }

    pub fn merged<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut merged = Self::default();
        for (key, calls) in all.into_iter().flat_map(|rows| &rows.0) {
            merged.add(key, calls);
        }
        merged
    }

    pub fn sum(&self) -> Calls {
        Calls::sum(self.0.values())
    }

    pub fn sum_where(&self, wanted: impl Fn(&RowKey) -> bool) -> Calls {
        Calls::sum(self.0.iter().filter(|row| wanted(row.0)).map(|row| row.1))
    }

    /// Longest total first.
    pub fn by_time(&self) -> Vec<(&RowKey, &Calls)> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.latency.total_ns));
        rows
    }
}
