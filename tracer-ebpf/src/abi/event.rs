//! The events that the probes send through ring buffers. Each starts with its [`EventKind`].

use bytemuck::{Pod, Zeroable};

use super::{
    owner::{ClientNumber, OwnerKey},
    part::Part,
    task::{Call, Flag, RoleKey, TaskId},
};
use crate::rules::{
    file_class::{FileClass, FileId},
    transaction::Statements,
};

/// How much of a statement is hashed and sent. It bounds the time spent in a probe.
pub const TEXT_LIMIT: usize = 64 * 1024;

/// PostgreSQL's `NAMEDATALEN`.
pub const NAME_SIZE: usize = 64;

/// PostgreSQL's `BGW_MAXLEN`.
pub const WORKER_TYPE_SIZE: usize = 96;

/// Enough of a process title for a cluster's, a user's and a database's name, and an address.
pub const TITLE_SIZE: usize = 256;

/// Enough for `pg_tblspc/OID/VERSION/DATABASE/FILE`.
pub const PATH_DEPTH: usize = 5;

/// A file's name, then its directory's, and so on. Unused entries are empty.
pub type Path = [[u8; NAME_SIZE]; PATH_DEPTH];

/// How many of each statement's slowest round trips are reported singly.
pub const SLOWEST_TRIPS: usize = 3;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct EventKind(u64);

impl EventKind {
    pub const STATEMENT: Self = Self(1);
    pub const LINK: Self = Self(2);
    pub const RESOLVED: Self = Self(3);
    pub const ROLE_KNOWN: Self = Self(4);
    pub const EXITED: Self = Self(5);
    pub const WOKE: Self = Self(6);
    pub const FILE: Self = Self(7);
    pub const SLOW_TRIP: Self = Self(8);
    pub const CLIENT: Self = Self(9);
    pub const TRANSACTION_SHAPE: Self = Self(10);
}

/// Sent when a statement key is first seen. The statement's text follows, ended by a NUL.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Statement {
    pub kind: EventKind,
    pub key: OwnerKey,
    /// 0 when the key is by text.
    pub query_id: u64,
    /// A hash of the session's `search_path`, or 0 when the key is by text alone.
    pub search_path: u64,
    pub database_oid: u32,
    /// The statement is longer than its text here.
    pub cut: Flag,
    pub standard_strings: Flag,
    /// `track_activities` is off, so round trips cannot be seen.
    pub untracked: Flag,
    /// Autovacuum describes its work in a text that is not SQL.
    pub is_sql: Flag,
    pub database: [u8; NAME_SIZE],
    /// Who ran it first.
    pub client: ClientNumber,
    pub padding: u32,
}

/// Says what a number stands for from now on. A name that could not be read is empty.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Client {
    pub kind: EventKind,
    /// Its key in the probes' table of numbers.
    pub hash: u64,
    pub number: ClientNumber,
    pub padding: u32,
    pub application: [u8; NAME_SIZE],
    pub user: [u8; NAME_SIZE],
    pub host: [u8; NAME_SIZE],
}

/// Sent when a transaction first ends after these statements.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TransactionShape {
    pub kind: EventKind,
    pub statements: Statements,
}

/// Says that `key` stands for the statement `text_key` with this query id, which may be 0. A later
/// link for the same key replaces this one. If the two keys are equal, it only lists one more id of
/// a folded statement.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Link {
    pub kind: EventKind,
    pub key: OwnerKey,
    pub text_key: OwnerKey,
    pub query_id: u64,
    pub search_path: u64,
    pub database_oid: u32,
    pub padding: u32,
}

/// What a pending or starting token stands for.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Resolved {
    pub kind: EventKind,
    pub token: OwnerKey,
    pub owner: OwnerKey,
}

/// A task's role became known, or changed.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct RoleKnown {
    pub kind: EventKind,
    pub task: TaskId,
    pub pid: u32,
    pub role: RoleKey,
    /// A background worker's type, or the process's title if only titles can be read. Otherwise
    /// empty.
    pub name: [u8; TITLE_SIZE],
}

/// A task exited, or left the call that it was in when the trace began.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct TaskEvent {
    pub kind: EventKind,
    pub task: TaskId,
    pub at_ns: u64,
    /// The signal that killed it, or 0.
    pub signal: u64,
}

/// Sent when a relation file is first seen.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct File {
    pub kind: EventKind,
    pub id: FileId,
    pub path: Path,
}

/// A round trip that is among its statement's slowest so far.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SlowTrip {
    pub kind: EventKind,
    pub owner: OwnerKey,
    pub ended_ns: u64,
    pub duration_ns: u64,
    pub pid: u64,
    pub parts_ns: [u64; Part::ALL.len()],
}

/// A call longer than `--slow`. These have their own ring buffer, so they cannot crowd out events.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SlowCall {
    pub call: Call,
    pub duration_ns: u64,
    pub result: i64,
    pub pid: u32,
    pub role: RoleKey,
    pub path: Path,
}

/// Any call, for a timeline. These too have their own ring buffer.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SingleCall {
    pub owner: OwnerKey,
    pub started_ns: u64,
    pub duration_ns: u64,
    pub result: i64,
    pub tid: u32,
    /// The process whose latch it sets, or 0.
    pub woken: u32,
    pub role: RoleKey,
    pub wait_event: u32,
    pub syscall: u16,
    pub file_class: FileClass,
    pub padding: [u8; 5],
}
