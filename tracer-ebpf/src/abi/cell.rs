//! Cells: the sums that the kernel keeps, one for each distinct key.

use bytemuck::{Pod, Zeroable};

use super::{
    errno::ShortErrno,
    task::{CallDetail, Flag, RoleKey},
};
use crate::rules::file_class::FileClass;

/// What a cell counts.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CellKind(u8);

impl CellKind {
    /// Calls in one latency bucket.
    pub const CALLS: Self = Self(1);
    /// One process's calls, with no histogram.
    pub const PROCESS: Self = Self(2);
    /// Replies that ended a round trip.
    pub const ROUND_TRIPS: Self = Self(3);
    /// Replies to a round trip that only prepared the statement.
    pub const PREPARES: Self = Self(4);
    /// A measure. Its `MeasureId` stands in the place of the syscall.
    pub const MEASURE: Self = Self(5);
    /// Transactions that ended in the owner. The detail is a `TransactionDetail`. The cell has WAL
    /// in `bytes`, idle time in `gap_ns`, commits' waits in `device_bytes` and round trips in `errors`.
    pub const TRANSACTIONS: Self = Self(6);
    /// One call that began in an earlier interval, or whose gap did. It is in a `CALLS` cell too.
    /// The cell has its start in `device_bytes`, and its pid in `bytes`.
    pub const LONG_CALL: Self = Self(7);
    /// The same for a measure's time within one call or gap, whose length is in `gap_ns`.
    pub const LONG_MEASURE: Self = Self(8);

    /// Whether the totals of calls and round trips are exact without such cells.
    #[inline(always)]
    pub const fn is_dispensable(self) -> bool {
        self.0 >= Self::MEASURE.0
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CellKey {
    /// An `OwnerKey`. In a `PROCESS` cell it is a `TaskId`, or 0 on overflow.
    pub owner_or_task: u64,
    /// A `CallDetail` for calls, or a `ProcessDetail`. For a measure, what its id says.
    pub detail: u64,
    pub wait_event: u32,
    pub role: RoleKey,
    pub syscall: u16,
    /// In the key because a dense histogram for each row would be mostly zeros.
    pub bucket: u16,
    /// Gives each cell of the shared table one writer, so the maximum is exact without
    /// compare-and-swap (Linux 5.12).
    pub cpu: u16,
    pub file_class: FileClass,
    pub kind: CellKind,
}

impl CellKey {
    #[inline(always)]
    pub fn new(owner_or_task: u64, kind: CellKind) -> Self {
        Self {
            owner_or_task,
            kind,
            ..Self::zeroed()
        }
    }

    /// Of a cell of calls, or of a process's calls.
    pub fn errno(&self) -> ShortErrno {
        match self.kind {
            CellKind::PROCESS => bytemuck::must_cast::<_, ProcessDetail>(self.detail).errno,
            _ => bytemuck::must_cast::<_, CallDetail>(self.detail).errno,
        }
    }
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ProcessDetail {
    /// It waited for work or for a lock, which is not an io worker's busy time.
    pub was_waiting: Flag,
    pub errno: ShortErrno,
    pub padding: [u8; 6],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Cell {
    pub count: u32,
    pub errors: u32,
    pub bytes: u64,
    pub total_ns: u64,
    pub max_ns: u64,
    pub device_bytes: u64,
    /// The time outside syscalls that led up to these calls.
    pub gap_ns: u64,
}

impl Cell {
    /// One occurrence, with no time and no bytes.
    pub const ONE: Self = Self {
        count: 1,
        ..bytemuck::zeroed()
    };
}

/// An entry in a CPU's own table.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CpuCell {
    /// How many probe runs have tried to take it. It is in use once its key has a kind.
    pub claims: u64,
    pub key: CellKey,
    pub cell: Cell,
}

impl CpuCell {
    pub fn is_in_use(&self) -> bool {
        self.key.kind != CellKind::zeroed()
    }
}

/// A shorter call or gap counts wholly in the interval in which it ends.
pub const LONG_NS: u64 = 50_000_000;

/// The wait event of a call during which the server's could not be read.
pub const WAIT_EVENT_UNREADABLE: u32 = u32::MAX;
