//! Which part of a time budget a call belongs to.

use super::file_class::FileClass;
use crate::abi::{config::SyscallTraits, part::Part};

/// What decides a call's part.
#[derive(Clone, Copy)]
pub struct CallFacts {
    pub traits: SyscallTraits,
    pub file_class: FileClass,
    /// What the wait event stands for, or `OutsideSyscalls` if that leaves it open.
    pub by_event: Part,
    pub has_event: bool,
    /// An `io_uring_enter` has requests to submit.
    pub submits: bool,
    /// The part of the process's previous call.
    pub previous: Part,
    pub follows_poll: bool,
}

impl Part {
    #[inline(always)]
    pub fn of(call: CallFacts) -> Self {
        let is = |traits: SyscallTraits| call.traits.has(traits);
        // A process that was woken empties its signalfd, still under the event that it slept in.
        let drains_signal =
            call.follows_poll && is(SyscallTraits::READS) && call.file_class == FileClass::OTHER;
        match call.by_event {
            _ if is(SyscallTraits::ENTERS_IO_URING) && call.submits => Self::IoSubmit,
            _ if is(SyscallTraits::ENTERS_IO_URING) => Self::IoWait,
            _ if is(SyscallTraits::ADVISES) => Self::Prefetch,
            _ if is(SyscallTraits::SIGNALS) || drains_signal => Self::Wakeup,
            part if !part.is_made_of(call.traits) => Self::by_syscall(call),
            Self::WalWrite if call.file_class == FileClass::SYNCED_WAL => Self::WalSync,
            part => part,
        }
    }

    /// Whether such a call is what this part's wait events announce. A signal handler's calls, such
    /// as a timeout's `setitimer`, run under whichever event they interrupted.
    #[inline(always)]
    fn is_made_of(self, traits: SyscallTraits) -> bool {
        match self {
            Self::OutsideSyscalls => false,
            Self::WalWrite => traits.has(SyscallTraits::WRITES),
            Self::WalSync => traits.has(SyscallTraits::SYNCS),
            // Only its time is used, and the calls after it take their part from it.
            Self::WalSegment => true,
            _ => traits.has(SyscallTraits::WAITS),
        }
    }

    #[inline(always)]
    fn by_syscall(call: CallFacts) -> Self {
        let is = |traits: SyscallTraits| call.traits.has(traits);
        match call.file_class {
            // The server sleeps on a semaphore only under a wait event.
            _ if !call.has_event && is(SyscallTraits::FUTEX) => Self::Wakeup,
            // A new segment is renamed and synced under no event.
            _ if !call.has_event && call.previous == Self::WalSegment => Self::WalSegment,
            FileClass::SOCKET if is(SyscallTraits::RETURNS_BYTES) => Self::Client,
            class if !class.is_storage() => Self::Other,
            _ if is(SyscallTraits::READS) => Self::Read,
            _ if is(SyscallTraits::WRITES.with(SyscallTraits::SYNCS)) => Self::Write,
            _ => Self::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: CallFacts = CallFacts {
        traits: SyscallTraits(0),
        file_class: FileClass::NONE,
        by_event: Part::OutsideSyscalls,
        has_event: false,
        submits: false,
        previous: Part::Other,
        follows_poll: false,
    };

    #[test]
    fn a_futex_waits_only_under_an_event() {
        let wake = CallFacts {
            traits: SyscallTraits::FUTEX.with(SyscallTraits::WAITS),
            ..PLAIN
        };
        let wait = CallFacts {
            by_event: Part::WalWait,
            has_event: true,
            ..wake
        };
        assert_eq!(Part::of(wake), Part::Wakeup);
        assert_eq!(Part::of(wait), Part::WalWait);
    }

    #[test]
    fn a_signal_handlers_calls_do_not_take_the_part_of_the_event() {
        let events = Part::ALL.into_iter();
        for by_event in events.filter(|&part| part != Part::WalSegment) {
            let call = |traits| CallFacts {
                traits,
                by_event,
                has_event: true,
                ..PLAIN
            };
            assert_eq!(Part::of(call(SyscallTraits::TRACED)), Part::Other);
            assert_eq!(Part::of(call(SyscallTraits::SIGNALS)), Part::Wakeup);
            // As when a handler logs.
            let is_write = Part::of(call(SyscallTraits::WRITES)) == Part::WalWrite;
            assert_eq!(is_write, by_event == Part::WalWrite);
        }
    }

    #[test]
    fn a_write_to_a_file_opened_for_syncing_is_the_sync() {
        let write = |file_class| CallFacts {
            traits: SyscallTraits::WRITES,
            by_event: Part::WalWrite,
            has_event: true,
            file_class,
            ..PLAIN
        };
        assert_eq!(Part::of(write(FileClass::WAL)), Part::WalWrite);
        assert_eq!(Part::of(write(FileClass::SYNCED_WAL)), Part::WalSync);
    }
}
