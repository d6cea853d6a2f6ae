//! What the probes remember about each process they follow.

use bytemuck::{Pod, Zeroable};

use super::{
    config::{State, StructLayout, SyscallTraits},
    errno::ShortErrno,
    event::NAME_SIZE,
    owner::{ClientNumber, OwnerKey},
    part::{Part, PartNumber},
};
use crate::rules::{
    commit::CommitTimer,
    file_class::{FileClass, FileId},
    pipeline::Change,
    requests::Requests,
    scheduling::Scheduling,
    stopwatch::Stopwatch,
    transaction::Transaction,
};

/// A thread id with a serial number, so that a reused id is a different task.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct TaskId(pub u64);

impl TaskId {
    /// `born_ns` is the time of the fork, or 0 for a task older than the trace.
    #[inline(always)]
    pub const fn new(tid: u32, born_ns: u64) -> Self {
        // Thread ids have 22 bits, and the top three bits are left for `OwnerKey`.
        Self((born_ns >> 10 << 22 | tid as u64) & (u64::MAX >> 3))
    }

    #[inline(always)]
    pub const fn predates_trace(self) -> bool {
        self.0 >> 22 == 0
    }

    pub const fn tid(self) -> u32 {
        self.0 as u32 & ((1 << 22) - 1)
    }
}

/// A task's index in the table of tasks.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct TaskNumber(pub u32);

/// A `BackendType`, the hash of a background worker's type or of a title, or one of the constants.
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

/// How the owner of a task's calls is found.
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
    /// No owner is found, since only its title can be read.
    pub const TITLED: Self = Self(6);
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

/// What every round trip needs comes first, in here and in the members, to take few cache lines.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Task {
    pub id: TaskId,
    pub pid: u32,
    pub role: RoleKey,
    pub kind: TaskKind,
    /// Whether its calls are recorded. A worker's calls for a selected backend are recorded anyway.
    pub selected: Flag,
    /// Another thread can close its descriptors, so their classes cannot be cached.
    pub shares_files: Flag,
    /// It existed before the trace and has not entered or left a call since.
    pub unseen_since_start: Flag,
    pub number: TaskNumber,
    /// Its signalfd, or 0 until that is known.
    pub signal_fd: i32,
    /// The part that `part_facts` gave.
    pub part_of_facts: PartNumber,
    pub padding: [u8; 3],
    /// What decided the part of its last call that needed deciding, as one word.
    pub part_facts: u64,
    /// The address of its wait event in shared memory, or 0 while that may still change.
    pub wait_event_address: u64,
    /// When its last call returned, or 0.
    pub returned_ns: u64,
    pub call: Call,
    /// As of its last call.
    pub scheduling: Scheduling,
    pub session: Session,
    pub commit: CommitTimer,
    pub worker_wait: WorkerWait,
    pub client: Client,
    pub transaction: Transaction,
    pub round_trip: RoundTrip,
    pub requests: Requests,
    /// The owner of the call that began `commit`'s wait.
    pub commit_owner: OwnerKey,
    pub waker: Waker,
    pub worker: Worker,
    /// The owner of its last io_uring request. Reads by its io_uring threads are charged to that.
    pub io_uring_owner: OwnerKey,
    /// Where its last read of a relation was.
    pub last_read: u64,
    /// What recently used descriptors refer to.
    pub files: [u64; FILE_CACHE_SLOTS],
}

impl Task {
    /// How long the call that has just returned took.
    #[inline(always)]
    pub const fn call_ns(&self) -> u64 {
        self.returned_ns.saturating_sub(self.call.started_ns)
    }
}

/// Whom a session works for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Client {
    pub number: ClientNumber,
    pub padding: u32,
    /// The `activity_start` of the last reply at which `name` was known to be right, or 0.
    pub checked_at: u64,
    /// The address of the status entry's copy of `application_name`.
    pub name_address: u64,
    /// What was there when `number` was found.
    pub name: [u64; NAME_SIZE / 8],
}

/// The call that a task is in.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Call {
    /// 0 outside a recorded call.
    pub started_ns: u64,
    pub owner: OwnerKey,
    pub arguments: [u64; 4],
    pub file: FileId,
    /// The time outside syscalls that led up to it.
    pub gap_ns: u64,
    /// The task's count of bytes fetched from storage, at entry.
    pub device_bytes_before: u64,
    pub detail: CallDetail,
    pub wait_event: u32,
    pub fd: i32,
    pub traits: SyscallTraits,
    /// The slot of the process whose data it moves, or `NO_SLOT`.
    pub for_slot: u32,
    pub syscall: u16,
    pub file_class: FileClass,
    /// It is receiving from its client.
    pub receives_from_client: Flag,
    /// Its return has been seen. Kept up only where the probes can be preempted.
    pub has_returned: Flag,
    /// It is one of the usual calls between two statements.
    pub is_on_short_path: Flag,
    pub padding: [u8; 2],
}

pub const NO_SLOT: u32 = u32::MAX;

/// What kind of process made a call, which decides whose time budget the call is in.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Caller(u8);

impl Caller {
    pub const NONE: Self = Self(0);
    /// The statement's own backend. Only its calls are part of the statement's wall time.
    pub const BACKEND: Self = Self(1);
    pub const PARALLEL_WORKER: Self = Self(2);
    pub const IO_WORKER: Self = Self(3);
}

/// What is known of a call's purpose. It is in the cell's key, so most measures need no extra cell.
#[repr(C, align(8))]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CallDetail {
    pub part: PartNumber,
    pub caller: Caller,
    /// fadvise's last argument. For a read, the advice that announced it, or 0.
    pub advice: u8,
    pub errno: ShortErrno,
    pub order: ReadOrder,
    pub wakes_worker: Flag,
    /// A WAL sync that overlapped one of the checkpointer's syncs.
    pub during_checkpoint: Flag,
    /// How many asynchronous reads its requester had in progress when it began, itself included.
    pub in_flight: u8,
}

impl CallDetail {
    /// Where `errno` is, when the whole is one word.
    pub const ERRNO_BITS: u64 = 0xff << (8 * core::mem::offset_of!(Self, errno));
}

/// Where a read lies, compared with those before it.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct ReadOrder(u8);

impl ReadOrder {
    /// Neither of the others.
    pub const SCATTERED: Self = Self(0);
    /// It starts where a recent one ended, or ends where one started.
    pub const ADJACENT: Self = Self(1);
    /// It is not adjacent, and not further on in the file of the backend's last read either.
    pub const OUT_OF_ORDER: Self = Self(2);
}

/// The round trip under way.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RoundTrip {
    /// 0 if it began before the trace.
    pub started_ns: u64,
    pub parts_ns: [u64; Part::ALL.len()],
}

/// The first signal that a sleeping task was sent.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waker {
    /// 0 if there was none.
    pub signalled_ns: u64,
    pub owner: OwnerKey,
    /// Whose read the sender was serving.
    pub for_slot: u32,
    pub padding: u32,
}

/// What an io worker need not read again.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Worker {
    /// The address of the error context that points to its handle, or 0 until a read has matched
    /// it.
    pub context: u64,
    /// The address of the status array, or 0.
    pub statuses: u64,
    /// The handle of its last read, as long as it has only sent signals since. Otherwise 0.
    pub finished_handle: u64,
    /// The wait event of the last read that matched its handle, or 0.
    pub read_event: u32,
    pub padding: u32,
}

/// What it takes to explain a wait for an io worker.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WorkerWait {
    /// For a waiter, when it last sampled the workers' busy time in this round trip, or 0.
    pub sampled_ns: u64,
    /// The workers' busy time at that sample.
    pub busy_ns: u64,
    /// For a waiter, the time on its slot's `reading` stopwatch when the wait began.
    pub reading_ns: u64,
    /// For a worker, when it last woke up.
    pub awake_ns: u64,
    /// For a worker, 1 + the slot that it last read for, or 0 if it has not read since it woke up.
    pub last_served: u64,
}

impl Call {
    #[inline(always)]
    pub const fn is(&self, traits: SyscallTraits) -> bool {
        self.traits.has(traits)
    }

    /// Whether it reads blocks of a table or an index.
    #[inline(always)]
    pub fn reads_relation(&self) -> bool {
        self.is(SyscallTraits::READS) && self.file_class == FileClass::RELATION
    }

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
    /// The address of the bytes last received from the client.
    pub received: u64,
    pub received_len: u32,
    /// How many receive calls have returned data.
    pub receives: u32,
    pub change_count: u32,
    pub slot: u32,
    /// -1 without a client.
    pub client_fd: i32,
    pub database: u32,
    pub state: State,
    /// Requests made before this statement's first syscall may be the previous statement's.
    pub start_is_ambiguous: Flag,
    /// It is sending the reply that ends a round trip.
    pub replying: Flag,
    /// It is idle, its last receive call found nothing, and it has only waited since.
    pub found_no_input: Flag,
    /// Its client has sent something, outside a statement, since the entry was last read.
    pub has_new_input: Flag,
    /// Some entry of its round trip's `parts_ns` is not 0.
    pub has_parts: Flag,
    /// Its text is a string of several statements.
    pub is_string: Flag,
    /// It has replied since it last received data.
    pub has_answered: Flag,
    /// The task's `requests` has not been shown the bytes last received.
    pub has_unread_requests: Flag,
    /// What its last call did, if that says what the next one is.
    pub last_step: Step,
    /// No other statement can follow its current one without a call.
    pub is_only_statement: Flag,
    /// How many calls it has made while io workers served it, since that was last checked.
    pub served_calls: u8,
    pub padding: [u8; 4],
    pub activity_start: u64,
    pub transaction_start: u64,
    pub query_id: u64,
    /// How the entry has changed since the previous call.
    pub change: Change,
    /// `statement` and `text_key` before that change.
    pub earlier_statement: OwnerKey,
    pub earlier_text_key: OwnerKey,
    /// The address of the entry's copy of the text.
    pub activity: u64,
    /// The current statement, or `NONE` until a call needs it.
    pub statement: OwnerKey,
    /// The current statement's key by text alone, or `NONE` if it was not hashed.
    pub text_key: OwnerKey,
    /// The key of the last execution that made calls before its query id was known, or `NONE`.
    pub early_key: OwnerKey,
    /// The hash of the name in a `PREPARE` that has not been answered yet, or 0.
    pub preparing: u64,
    /// The `activity_start` of the last statement whose reply was begun.
    pub replied: u64,
    /// The `activity_start` of the last statement after which the client was awaited.
    pub finished: u64,
    /// While the entry cannot be read, the [`stamp`] that calls are charged by, with its lowest bit
    /// set. Otherwise 0.
    pub kept_stamp: u64,
    /// The `activity_start` for which `is_string` holds.
    pub string_checked: u64,
    /// The address of its `PgAioBackend`, or 0 until that is needed.
    pub aio: u64,
    pub early_text_key: OwnerKey,
    pub preparing_key: OwnerKey,
    /// The `activity_start` of the last statement that may have dropped any prepared statement.
    pub deallocated_at: u64,
    /// Equal to `text_key` if that is the key of a prepared statement, which no query id replaces.
    pub prepared_key: OwnerKey,
    /// The `ReadSettings` last reported, mixed with their statement's stamp.
    pub reported_settings: u64,
    /// The execution in which they were last read: its owner plus its `activity_start`.
    pub settings_read_in: u64,
    pub settings_read_ns: u64,
    /// The `activity_start` plus `receives` for which `is_only_statement` holds.
    pub only_checked: u64,
}

/// A step in a backend's way from one statement to the next.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Step(u8);

impl Step {
    pub const OTHER: Self = Self(0);
    /// It sent the last of a reply, and will receive next.
    pub const REPLIED: Self = Self(1);
    /// An idle receive found nothing, so it will wait for its client next.
    pub const FOUND_NO_INPUT: Self = Self(2);
    /// That wait has ended, so it will receive next.
    pub const WAITED: Self = Self(3);
    /// An idle receive brought a request, so it may reply next.
    pub const RECEIVED: Self = Self(4);
    /// It is making a call for which its status entry has just been read.
    pub const STATUS_READ: Self = Self(5);

    #[inline(always)]
    pub const fn tells_next(self) -> bool {
        self.0 >= Self::REPLIED.0 && self.0 <= Self::RECEIVED.0
    }
}

/// What a process publishes for those who work on its behalf, indexed by its process number.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Slot {
    pub owner: OwnerKey,
    /// The [`stamp`] for which `owner` holds.
    pub stamp: u64,
    /// The stamp of a token that an io worker has used, and that this process is yet to resolve.
    pub pending_stamp: u64,
    pub selected: Flag,
    /// `owner` holds whatever the stamp, as for a parallel worker.
    pub fixed: Flag,
    /// The process has not gone idle since it published `owner`.
    pub open: Flag,
    /// Some of its requests may be tagged with an earlier statement.
    pub has_leftovers: Flag,
    /// An io worker has served the process since its last reply.
    pub served: Flag,
    pub padding: [u8; 3],
    /// Until this time `owner` holds whatever the stamp, as the process cannot begin another statement
    /// without a call. It expires, because the process may be killed. A worker compares it with the time
    /// of its own last call.
    pub holds_until_ns: u64,
    /// Keeps the members above, which seldom change, out of the cache line of those below.
    pub spacing: [u64; 7],
    /// Runs while a worker or io_uring reads for it.
    pub reading: Stopwatch,
    /// When it began to wait for a worker, or 0.
    pub waiting_ns: u64,
    /// How much of that wait the workers spent on others' reads.
    pub queued_ns: u64,
    /// Hashes of the file offsets at which its recent reads began and ended.
    pub read_bounds: [u64; READ_BOUNDS],
}

pub const READ_BOUNDS: usize = 32;

/// Tells one statement of a backend from its next, using only the backend's status entry.
#[inline(always)]
pub const fn stamp(activity_start: u64, query_id: u64) -> u64 {
    activity_start.wrapping_add(query_id)
}
