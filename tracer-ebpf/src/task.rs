//! What the probes remember about each process they follow.

use bytemuck::{Pod, Zeroable};

use crate::{
    charge::Charge,
    config::{State, StructLayout, SyscallTraits},
    file_class::FileClass,
};

/// A thread id with a serial number, so that a reused id is a different task.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct TaskId(pub u64);

impl TaskId {
    /// `born_ns` is the time of the fork, or 0 for a task older than the trace.
    #[inline(always)]
    pub const fn new(tid: u32, born_ns: u64) -> Self {
        // Thread ids have 22 bits, and the top three bits are left for `Charge`.
        Self((born_ns >> 10 << 22 | tid as u64) & (u64::MAX >> 3))
    }

    pub const fn tid(self) -> u32 {
        self.0 as u32 & ((1 << 22) - 1)
    }
}

/// A `BackendType`, the hash of a background worker's type name, or one of the constants.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct RoleKey(pub u32);

impl RoleKey {
    pub const UNKNOWN: Self = Self(0);
    pub const POSTMASTER: Self = Self(1 << 30);

    #[inline(always)]
    pub const fn named(hash: u64) -> Self {
        Self((hash >> 32) as u32 | 1 << 31)
    }
}

/// How a task's calls find their charge.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TaskKind(u8);

impl TaskKind {
    /// Its role is not known yet.
    pub const STARTING: Self = Self(0);
    pub const POSTMASTER: Self = Self(1);
    /// By its own entry in the server's status array.
    pub const SESSION: Self = Self(2);
    /// By the owner of the I/O handle that it serves.
    pub const IO_WORKER: Self = Self(3);
    /// By its leader's statement.
    pub const PARALLEL_WORKER: Self = Self(4);
    /// A thread that an extension started: by its process's statement.
    pub const THREAD: Self = Self(5);
}

/// A boolean that is valid in every bit pattern.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Flag(u8);

impl Flag {
    pub const YES: Self = Self(1);
    pub const NO: Self = Self(0);

    #[inline(always)]
    pub const fn new(value: bool) -> Self {
        Self(value as u8)
    }

    #[inline(always)]
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

pub const FILE_CACHE_SLOTS: usize = 256;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Task {
    pub id: TaskId,
    pub pid: u32,
    pub role: RoleKey,
    pub kind: TaskKind,
    /// Whether its calls are recorded. A worker's are also recorded for a selected owner.
    pub selected: Flag,
    /// Another thread can close its descriptors, so their classes cannot be cached.
    pub shares_files: Flag,
    /// It existed before the trace and has not entered or left a call since.
    pub undisturbed: Flag,
    pub padding: u32,
    /// Where its wait event lives, once that is settled.
    pub wait_event_address: u64,
    pub call: Call,
    pub session: Session,
    /// Classes of recently used descriptors, each tagged with the descriptor's high bits.
    pub files: [u16; FILE_CACHE_SLOTS],
}

/// The call that a task is in.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// 0 outside a recorded call.
    pub started_ns: u64,
    pub charge: Charge,
    pub length: u64,
    pub wait_event: u32,
    pub fd: i32,
    pub syscall: u16,
    pub traits: SyscallTraits,
    pub file_class: FileClass,
    /// It is receiving from its client.
    pub fills_inbox: Flag,
    pub padding: u16,
}

impl Call {
    /// Whether it waits for something other than the client.
    #[inline(always)]
    pub const fn waits_in_server(&self) -> bool {
        const CLIENT_CLASS: u32 = 0x06;
        self.wait_event != 0 && self.wait_event >> 24 != CLIENT_CLASS
    }

    /// Whether it waits in the main loop of a background process.
    #[inline(always)]
    pub const fn waits_for_work(&self, layout: &StructLayout) -> bool {
        const ACTIVITY_CLASS: u32 = 0x05;
        self.wait_event >> 24 == ACTIVITY_CLASS || self.wait_event == layout.wal_sender_wait
    }
}

/// A process's view of its own `PgBackendStatus`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Session {
    /// The entry's address, or 0 while it has none of its own.
    pub status: u64,
    pub activity_start: u64,
    pub query_id: u64,
    /// The current statement, or `NONE` until a call needs it.
    pub statement: Charge,
    /// The current statement's key by text alone, or `NONE` if it was not hashed.
    pub text_key: Charge,
    /// The key of the last execution that made calls before its query id was known, or `NONE`.
    pub early_key: Charge,
    pub early_text_key: Charge,
    /// The `activity_start` of the last statement whose reply was begun.
    pub replied: u64,
    /// The `activity_start` of the last statement after which the client was awaited.
    pub finished: u64,
    /// The bytes last received from the client.
    pub inbox: u64,
    pub inbox_len: u32,
    /// How many times the inbox has been filled.
    pub receives: u32,
    pub change_count: u32,
    pub slot: u32,
    /// -1 without a client.
    pub client_fd: i32,
    pub state: State,
    /// Requests made before this statement's first syscall may be the previous statement's.
    pub start_is_blurred: Flag,
    pub padding: [u8; 2],
}

/// What a process publishes for those who work on its behalf, indexed by its process number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    pub charge: Charge,
    /// The [`stamp`] for which `charge` holds.
    pub stamp: u64,
    /// A stamp that an io worker met before the owner published it.
    pub wanted: u64,
    pub selected: Flag,
    /// `charge` holds whatever the stamp, as for a parallel worker.
    pub fixed: Flag,
    /// The owner has not gone idle since it published.
    pub open: Flag,
    /// An io worker has served the owner since its last reply.
    pub served: Flag,
    pub padding: [u8; 4],
}

/// Tells one statement of a backend from its next, using only the backend's status entry.
#[inline(always)]
pub const fn stamp(activity_start: u64, query_id: u64) -> u64 {
    activity_start.wrapping_add(query_id)
}
