//! Whom a call is charged to.

use bytemuck::{Pod, Zeroable};

use super::task::TaskId;
use crate::mix;

/// A statement, a constant such as `IDLE`, or a token that a later event resolves to one of those.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct OwnerKey(pub u64);

const STATEMENT: u64 = 1 << 63;
const PENDING: u64 = 1 << 62;
const STARTING: u64 = 1 << 61;

/// A statement's key has its hash in this many bits, and a `ClientNumber` above them.
const HASH_BITS: u32 = 52;
const HASH: u64 = (1 << HASH_BITS) - 1;

/// Stands for an application's name, a user and a host, once an event has said which.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct ClientNumber(pub u32);

impl ClientNumber {
    /// The key does not say, so its statement does.
    pub const UNSET: Self = Self(0);
    /// The process has no client.
    pub const NONE: Self = Self(1);
    /// No number was free.
    pub const OTHER: Self = Self(2);
    /// Those that the probes hand out.
    pub const ASSIGNED: core::ops::Range<u32> = 3..1 << (63 - HASH_BITS);
}

impl OwnerKey {
    /// Not known yet.
    pub const NONE: Self = Self(0);
    /// Outside what the user asked to trace.
    pub const IGNORED: Self = Self(1);
    pub const IDLE: Self = Self(2);
    pub const IDLE_IN_TRANSACTION: Self = Self(3);
    /// Opening or closing a client connection.
    pub const CONNECTION: Self = Self(4);
    /// A process's own work, done for no statement.
    pub const BACKGROUND: Self = Self(5);
    pub const UNATTRIBUTED: Self = Self(6);
    /// A statement that found no room in the kernel's table.
    pub const OVERFLOW: Self = Self(7);

    #[inline(always)]
    pub const fn statement(hash: u64) -> Self {
        Self(hash & HASH | STATEMENT)
    }

    #[inline(always)]
    pub const fn is_statement(self) -> bool {
        self.0 & STATEMENT != 0
    }

    /// The same statement, run for this client. Any other key stays as it is.
    #[inline(always)]
    pub const fn for_client(self, client: ClientNumber) -> Self {
        match self.is_statement() {
            true => Self(self.0 & HASH | (client.0 as u64) << HASH_BITS | STATEMENT),
            false => self,
        }
    }

    #[inline(always)]
    pub const fn without_client(self) -> Self {
        self.for_client(ClientNumber::UNSET)
    }

    pub const fn client(self) -> ClientNumber {
        match self.is_statement() {
            true => ClientNumber(((self.0 & !STATEMENT) >> HASH_BITS) as u32),
            false => ClientNumber::UNSET,
        }
    }

    /// A token for a statement that an io worker serves before its backend has published a key.
    #[inline(always)]
    pub const fn pending(slot: u32, stamp: u64) -> Self {
        Self(mix(slot as u64, stamp) >> 2 | PENDING)
    }

    /// A token for the calls that a new process makes before its role is known.
    #[inline(always)]
    pub const fn starting(task: TaskId) -> Self {
        Self(task.0 | STARTING)
    }

    /// Whether an event must say what this stands for: true for all but the constants.
    #[inline(always)]
    pub const fn is_dynamic(self) -> bool {
        self.0 >= STARTING
    }

    #[inline(always)]
    pub fn is_idle(self) -> bool {
        self == Self::IDLE || self == Self::IDLE_IN_TRANSACTION
    }

    /// The new process that this token stands for, if it is such a token.
    #[inline(always)]
    pub const fn starting_task(self) -> Option<TaskId> {
        if self.0 >> 61 == 1 {
            Some(TaskId(self.0 & !STARTING))
        } else {
            None
        }
    }
}
