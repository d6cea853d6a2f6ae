//! What the probes measure besides calls. Each measure is a time and an amount, summed in a cell.

use bytemuck::{Pod, Zeroable};

use super::task::RoleKey;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct MeasureId(pub u16);

impl MeasureId {
    pub const ROUND_TRIP: Self = Self(0);
    /// The detail is a [`CommitDetail`].
    pub const COMMIT: Self = Self(1);
    /// From an fadvise call to the read that it announced.
    pub const ADVICE_LEAD: Self = Self(2);
    /// From submission to completion. The detail is a `CallDetail`.
    pub const IO_URING_READ: Self = Self(3);
    /// From the signal until the io worker runs.
    pub const WORKER_WAKES: Self = Self(4);
    /// From the signal until the process that waited for a read runs.
    pub const WAITER_WAKES: Self = Self(5);

    /// The detail of these three is a `FileId`.
    pub const FILE_READ: Self = Self(16);
    pub const FILE_WRITE: Self = Self(17);
    pub const FILE_IO_URING_READ: Self = Self(18);
    /// The detail is a [`ReadSettings`].
    pub const READ_SETTINGS: Self = Self(19);
    /// Bytes that io_uring's kernel threads fetched from storage.
    pub const IO_URING_DEVICE: Self = Self(20);
    pub const WAIT_OWN_READ: Self = Self(21);
    pub const WAIT_QUEUED: Self = Self(22);
    pub const WAIT_SHARED: Self = Self(23);
    pub const WAIT_HANDOFF: Self = Self(24);
    /// The time for which a statement depended on io workers. The amount is how long they were busy
    /// in that time, all together.
    pub const WORKERS_BUSY: Self = Self(25);
    pub const SYNC_AT_DEVICE: Self = Self(26);
    pub const SYNC_RUNNABLE: Self = Self(27);
    pub const SYNC_WRITES: Self = Self(28);
    pub const SYNC_FLUSHES: Self = Self(29);
    /// What was seen of a round trip that began before the trace.
    pub const EARLY_TRIP: Self = Self(30);
    pub const SYNC_SUBMITTED: Self = Self(31);
    /// Time outside syscalls that ended in a pause for the client's next message.
    pub const BEFORE_PAUSE: Self = Self(32);
    /// Time that passed just before the statement was seen, and may be other statements'.
    pub const UNPLACED: Self = Self(33);
    /// The detail of these two is a [`RunQueueDetail`].
    pub const RUN_QUEUE: Self = Self(34);
    pub const BLOCKED: Self = Self(35);

    #[inline(always)]
    pub const fn has_histogram(self) -> bool {
        self.0 < Self::FILE_READ.0
    }
}

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CommitKind(pub u32);

impl CommitKind {
    /// It waited, and another process flushed for it.
    pub const FOLLOWER: Self = Self(0);
    pub const LEADER: Self = Self(1);
    /// It made no call: its WAL was flushed already, or needed no flush.
    pub const WITHOUT_WAIT: Self = Self(2);
    /// `synchronous_commit` was off.
    pub const ASYNCHRONOUS: Self = Self(3);
    /// It wrote WAL but had no transaction id, so it has no commit record.
    pub const WITHOUT_XID: Self = Self(4);
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommitDetail {
    pub kind: CommitKind,
    pub role: RoleKey,
}

#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RunQueueDetail {
    pub part: super::part::PartNumber,
    pub caller: super::task::Caller,
    pub is_long: super::task::Flag,
    pub padding: [u8; 5],
}

/// A backend's own values of the settings that shape its reads.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ReadSettings {
    pub effective_io_concurrency: u16,
    pub maintenance_io_concurrency: u16,
    pub io_combine_limit: u16,
    pub padding: u16,
}

impl ReadSettings {
    /// The value of a setting that the server lacks.
    pub const UNKNOWN: u16 = u16::MAX;
}
