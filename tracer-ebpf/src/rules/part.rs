//! Which part of a time budget a call belongs to.

use bytemuck::{Pod, Zeroable};

use super::file_class::FileClass;
use crate::abi::config::SyscallTraits;

#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Part(pub u8);

/// What decides a call's part.
#[derive(Clone, Copy)]
pub struct Clues {
    pub traits: SyscallTraits,
    pub file_class: FileClass,
    /// What the wait event stands for, or `OUTSIDE` if that leaves it open.
    pub by_event: Part,
    pub has_event: bool,
    /// An `io_uring_enter` has requests to submit.
    pub submits: bool,
    /// The part of the process's previous call.
    pub previous: Part,
    pub follows_poll: bool,
}

impl Part {
    /// The time between calls.
    pub const OUTSIDE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const WRITE: Self = Self(2);
    pub const PREFETCH: Self = Self(3);
    pub const RING_SUBMIT: Self = Self(4);
    pub const IO_WAIT: Self = Self(5);
    pub const WAKEUP: Self = Self(6);
    pub const WAL_WRITE: Self = Self(7);
    pub const WAL_SYNC: Self = Self(8);
    pub const WAL_WAIT: Self = Self(9);
    pub const COMMIT_DELAY: Self = Self(10);
    pub const WAL_SEGMENT: Self = Self(11);
    pub const SYNC_REP: Self = Self(12);
    pub const LOCK: Self = Self(13);
    pub const PARALLEL_WAIT: Self = Self(14);
    pub const CLIENT: Self = Self(15);
    pub const OTHER: Self = Self(16);
    pub const COUNT: usize = 17;

    /// Whether a commit can wait in it.
    #[inline(always)]
    pub const fn makes_durable(self) -> bool {
        Self::WAL_WRITE.0 <= self.0 && self.0 <= Self::SYNC_REP.0
    }

    /// Whether it fetches data, or waits for that.
    #[inline(always)]
    pub fn fetches(self) -> bool {
        self == Self::READ || Self::PREFETCH.0 <= self.0 && self.0 <= Self::IO_WAIT.0
    }

    #[inline(always)]
    pub fn of(call: Clues) -> Self {
        let is = |traits: SyscallTraits| call.traits.has(traits);
        // A process that was woken empties its signalfd, still under the event that it slept in.
        let drains_signal =
            call.follows_poll && is(SyscallTraits::READS) && call.file_class == FileClass::OTHER;
        match call.by_event {
            _ if is(SyscallTraits::ENTERS_IO_URING) && call.submits => Self::RING_SUBMIT,
            _ if is(SyscallTraits::ENTERS_IO_URING) => Self::IO_WAIT,
            _ if is(SyscallTraits::ADVISES) => Self::PREFETCH,
            _ if is(SyscallTraits::SIGNALS) || drains_signal => Self::WAKEUP,
            Self::WAL_WRITE if call.file_class == FileClass::SYNCED_WAL => Self::WAL_SYNC,
            Self::OUTSIDE => Self::by_syscall(call),
            part => part,
        }
    }

    #[inline(always)]
    fn by_syscall(call: Clues) -> Self {
        let is = |traits: SyscallTraits| call.traits.has(traits);
        match call.file_class {
            // The server sleeps on a semaphore only under a wait event.
            _ if !call.has_event && is(SyscallTraits::FUTEX) => Self::WAKEUP,
            // A new segment is renamed and synced under no event.
            _ if !call.has_event && call.previous == Self::WAL_SEGMENT => Self::WAL_SEGMENT,
            FileClass::SOCKET if is(SyscallTraits::RETURNS_BYTES) => Self::CLIENT,
            class if !class.is_storage() => Self::OTHER,
            _ if is(SyscallTraits::READS) => Self::READ,
            _ if is(SyscallTraits::WRITES.with(SyscallTraits::SYNCS)) => Self::WRITE,
            _ => Self::OTHER,
        }
    }
}

/// The part of each wait event, by class and number. A class's last entry stands for the rest.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventParts(pub [[Part; EventParts::EVENTS]; EventParts::CLASSES]);

impl EventParts {
    pub const CLASSES: usize = 16;
    pub const EVENTS: usize = 128;
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Clues = Clues {
        traits: SyscallTraits(0),
        file_class: FileClass::NONE,
        by_event: Part::OUTSIDE,
        has_event: false,
        submits: false,
        previous: Part::OTHER,
        follows_poll: false,
    };

    #[test]
    fn a_futex_waits_only_under_an_event() {
        let wake = Clues {
            traits: SyscallTraits::FUTEX,
            ..PLAIN
        };
        let wait = Clues {
            by_event: Part::WAL_WAIT,
            has_event: true,
            ..wake
        };
        assert_eq!(Part::of(wake), Part::WAKEUP);
        assert_eq!(Part::of(wait), Part::WAL_WAIT);
    }

    #[test]
    fn a_write_to_a_file_opened_for_syncing_is_the_sync() {
        let write = |file_class| Clues {
            traits: SyscallTraits::WRITES,
            by_event: Part::WAL_WRITE,
            has_event: true,
            file_class,
            ..PLAIN
        };
        assert_eq!(Part::of(write(FileClass::WAL)), Part::WAL_WRITE);
        assert_eq!(Part::of(write(FileClass::SYNCED_WAL)), Part::WAL_SYNC);
    }
}
