//! Sums of calls, and the rows that group them.

use std::collections::{BTreeMap, btree_map::Entry};

use serde::{Deserialize, Serialize};

use super::{errno::Errnos, latency::Latency, role::Role, syscall::Syscall};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calls {
    pub count: u64,
    pub errors: u64,
    /// `None` for a syscall that has no byte count.
    pub bytes: Option<u64>,
    pub latency: Latency,
    /// Bytes fetched from storage. `None` where that cannot happen or cannot be seen.
    #[serde(default)]
    pub device_bytes: Option<u64>,
    /// The seconds of the calls that come from a table of `strace -c`. `None` if none does.
    #[serde(default)]
    pub summary_ns: Option<u64>,
    /// As many of `errors` as are known by their number.
    #[serde(default)]
    pub errnos: Errnos,
}

impl Calls {
    pub fn add(&mut self, other: &Self) {
        self.count = self.count.saturating_add(other.count);
        self.errors = self.errors.saturating_add(other.errors);
        self.errnos.add_all(&other.errnos);
        self.summary_ns = add_known(self.summary_ns, other.summary_ns);
        // A table of `strace -c` has no bytes, and a sum of the other calls' would pass for the total.
        self.bytes = add_known(self.bytes, other.bytes).filter(|_| self.summary_ns.is_none());
        self.device_bytes = add_known(self.device_bytes, other.device_bytes);
        self.latency.add(&other.latency);
    }

    /// Time that belongs to no whole call.
    pub fn only_time(total_ns: u64) -> Self {
        let mut calls = Self::default();
        calls.latency.total_ns = total_ns;
        calls
    }

    /// `None` unless they add up to `errors`. A table of `strace -c` has none, nor has a capture
    /// before format 7.
    pub fn known_errnos(&self) -> Option<&Errnos> {
        (self.errnos.total() == self.errors).then_some(&self.errnos)
    }

    pub fn amount(&self) -> u64 {
        self.bytes.unwrap_or(0)
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.latency.total()?.checked_div(self.count)
    }

    pub fn sum<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::default();
        all.into_iter().for_each(|calls| sum.add(calls));
        sum
    }

    /// Without bytes or percentiles, which mean nothing across different syscalls.
    pub fn sum_of_unlike<'a>(all: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut sum = Self::sum(all);
        (sum.bytes, sum.latency.buckets) = Default::default();
        sum
    }
}

/// Moves the calls instead of copying them, since histograms are most of a trace's memory.
pub fn add_to<K: Ord>(sums: &mut BTreeMap<K, Calls>, key: K, calls: Calls) {
    match sums.entry(key) {
        Entry::Occupied(mut sum) => sum.get_mut().add(&calls),
        Entry::Vacant(place) => drop(place.insert(calls)),
    }
}

pub fn merge<K: Ord>(sums: &mut BTreeMap<K, Calls>, more: BTreeMap<K, Calls>) {
    if sums.is_empty() {
        *sums = more;
    } else {
        (more.into_iter()).for_each(|(key, calls)| add_to(sums, key, calls));
    }
}

/// The sum of those that are known.
pub fn add_known(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).reduce(u64::saturating_add)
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
    /// A log gave no path, and the calls gave no clue.
    Unknown,
    /// Standard error, where the server writes its log.
    Log,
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
            Self::Unknown => "unknown",
            Self::Log => "log",
        }
    }

    /// Whether it is one of the files that hold the database's contents.
    pub fn is_storage(self) -> bool {
        !matches!(self, Self::Socket | Self::Other | Self::Unknown | Self::Log)
    }
}

/// `Class:Name`, as the traced server spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct WaitEvent(pub String);

impl WaitEvent {
    pub const WAL_SENDER_WAIT: &str = "Client:WalSenderWaitForWal";

    /// PostgreSQL 17 changed the case of many names.
    pub fn is(&self, name: &str) -> bool {
        self.0.eq_ignore_ascii_case(name)
    }

    pub fn is_wait_for_work(&self) -> bool {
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
    pub fn reads_relation(&self) -> bool {
        self.file_class == Some(FileClass::Relation) && self.syscall.reads()
    }

    pub fn writes_temp(&self) -> bool {
        self.file_class == Some(FileClass::Temp) && self.syscall.writes()
    }

    #[must_use]
    pub fn without_file_class(&self) -> Self {
        let file_class = None;
        Self {
            file_class,
            ..self.clone()
        }
    }

    /// Whether this is how a background process waits for something to do.
    pub fn waits_for_work(&self) -> bool {
        match &self.wait_event {
            Some(event) => event.is_wait_for_work(),
            None => self.role.runs_no_queries() && self.syscall.polls(),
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

    /// Longest total first, or without times the most calls.
    pub fn by_time(&self) -> Vec<(&RowKey, &Calls)> {
        let mut rows: Vec<_> = self.0.iter().collect();
        rows.sort_by_key(|(_, calls)| {
            let total_ns = calls.latency.total();
            std::cmp::Reverse((total_ns, total_ns.is_none().then_some(calls.count)))
        });
        rows
    }
}
