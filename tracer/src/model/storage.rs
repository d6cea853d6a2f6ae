//! What lies under the server's files, and how hard it worked.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{activity::Activity, calls::Calls, heat::Heat, measure::Measure};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Storage {
    /// `None` for a directory that could not be examined.
    pub wal: Option<Volume>,
    pub data: Option<Volume>,
    pub tablespaces: Vec<Volume>,
}

impl Storage {
    pub fn of_relations(&self) -> impl Iterator<Item = &Volume> {
        self.data.iter().chain(&self.tablespaces)
    }

    /// Where a relation's file lies. Its path does not tell one tablespace from another.
    pub fn under(&self, path: &str) -> Option<&Volume> {
        match &self.tablespaces[..] {
            _ if path.starts_with("base/") || path.starts_with("global/") => self.data.as_ref(),
            [] => self.data.as_ref(),
            [first, rest @ ..] => rest.iter().all(|other| other == first).then_some(first),
        }
    }
}

/// A mounted filesystem.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub file_system: String,
    /// The kernel's name for the block device that it is on.
    pub device: Option<String>,
    pub read_ahead_kb: Option<u64>,
    /// The limits of the server's cgroup. `None` where none could be read.
    pub read_iops_limit: Option<u64>,
    pub write_iops_limit: Option<u64>,
    /// `None` for a filesystem that is directly on one disk, or on none, and before format 7.
    #[serde(default)]
    pub stack: Option<Stack>,
    /// The cgroup's limits on bytes a second.
    #[serde(default)]
    pub read_bps_limit: Option<u64>,
    #[serde(default)]
    pub write_bps_limit: Option<u64>,
}

/// What a limit on I/O counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoUnit {
    Operations,
    Bytes,
}

impl Volume {
    pub fn limit(&self, direction: Direction, unit: IoUnit) -> Option<u64> {
        match (direction, unit) {
            (Direction::Read, IoUnit::Operations) => self.read_iops_limit,
            (Direction::Write, IoUnit::Operations) => self.write_iops_limit,
            (Direction::Read, IoUnit::Bytes) => self.read_bps_limit,
            (Direction::Write, IoUnit::Bytes) => self.write_bps_limit,
        }
    }

    pub fn layers(&self) -> &[Layer] {
        self.stack.as_ref().map_or(&[], |stack| &stack.layers)
    }

    /// The devices whose operations `DiskOperations` counts, and to which the limit applies.
    pub fn counted_on(&self, direction: Direction) -> &[String] {
        match (&self.stack, direction) {
            (Some(stack), Direction::Read) => &stack.reads_counted_on,
            (Some(stack), Direction::Write) => &stack.writes_counted_on,
            (None, _) => self.device.as_slice(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

/// The block devices under a filesystem that has more than one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// From the top down.
    pub layers: Vec<Layer>,
    pub disks: Vec<String>,
    /// The devices that have the cgroup's limit, or without a limit the disks.
    pub reads_counted_on: Vec<String>,
    pub writes_counted_on: Vec<String>,
}

/// A block device that passes its work on to others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Layer {
    /// The kernel's name, such as `dm-0`.
    pub device: String,
    /// Such as `md raid1`, `LVM` or `dm-crypt`.
    pub kind: Option<String>,
    /// Its name in `/dev/mapper`.
    pub name: Option<String>,
}

impl fmt::Display for Layer {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.device, &self.kind, &self.name) {
            (device, Some(kind), Some(name)) => write!(out, "{device} ({kind} {name})"),
            (device, Some(kind), None) => write!(out, "{device} ({kind})"),
            (device, None, _) => out.write_str(device),
        }
    }
}

/// The operations of the busiest device among those of `Volume::counted_on`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DiskOperations {
    pub wal_writes: Option<u64>,
    /// In the order of `Storage::of_relations`.
    pub relation_reads: Vec<Option<u64>>,
    /// The same in bytes, counted where a limit on bytes applies.
    #[serde(default)]
    pub wal_bytes: Option<u64>,
    #[serde(default)]
    pub relation_bytes: Vec<Option<u64>>,
}

/// One interval, as far as rates and heat maps need it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IntervalTotals {
    pub duration_ns: u64,
    pub wal_syncs: u64,
    pub wal_sync_ns: u64,
    /// Time in reads and prefetches of relations, summed over processes.
    pub fetch_ns: u64,
    pub disks: DiskOperations,
    /// `None` where the sums of an earlier format stand for the interval.
    #[serde(default)]
    pub heat: Option<Heat>,
    #[serde(default)]
    pub activity: Option<Activity>,
    /// Since the first stream began. It is set only in a profile.
    #[serde(skip)]
    pub start_ns: i64,
}

impl IntervalTotals {
    /// One totals that covers both.
    #[must_use]
    pub fn then(self, next: Self) -> Self {
        let sum = |one: Option<u64>, other: Option<u64>| Some(one?.saturating_add(other?));
        let sums = |one: Vec<_>, other: Vec<_>| {
            Vec::from_iter(
                one.into_iter()
                    .zip(other)
                    .map(|(one, other)| sum(one, other)),
            )
        };
        Self {
            duration_ns: self.duration_ns.saturating_add(next.duration_ns),
            wal_syncs: self.wal_syncs.saturating_add(next.wal_syncs),
            wal_sync_ns: self.wal_sync_ns.saturating_add(next.wal_sync_ns),
            fetch_ns: self.fetch_ns.saturating_add(next.fetch_ns),
            heat: self
                .heat
                .zip(next.heat)
                .map(|(first, second)| first.plus(&second)),
            activity: (self.activity.zip(next.activity)).map(|(first, second)| first.plus(&second)),
            start_ns: self.start_ns,
            disks: DiskOperations {
                wal_writes: sum(self.disks.wal_writes, next.disks.wal_writes),
                relation_reads: sums(self.disks.relation_reads, next.disks.relation_reads),
                wal_bytes: sum(self.disks.wal_bytes, next.disks.wal_bytes),
                relation_bytes: sums(self.disks.relation_bytes, next.disks.relation_bytes),
            },
        }
    }

    pub fn add(&mut self, measure: &Measure, calls: &Calls) {
        let time_ns = calls.latency.total_ns;
        match measure {
            Measure::WalSync(_) => {
                self.wal_syncs = self.wal_syncs.saturating_add(calls.count);
                self.wal_sync_ns = self.wal_sync_ns.saturating_add(time_ns);
            }
            Measure::Read(_) | Measure::Advice(_) => {
                self.fetch_ns = self.fetch_ns.saturating_add(time_ns);
            }
            _ => {}
        }
    }
}
