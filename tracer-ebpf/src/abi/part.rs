//! The parts that a query's wall time is split into. To add one, add a row to the table below. If
//! its wait events are not enough to recognise it, add a rule to [`Part::of`] too.

use bytemuck::{Pod, Zeroable};

macro_rules! parts {
    ($($name:ident: $key:literal, $label:literal, $group:ident, $colour:literal, $seen:ident, $events:expr;)*) => {
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(not(target_arch = "bpf"), derive(serde::Serialize, serde::Deserialize))]
        pub enum Part {
            $($name),*
        }

        impl Part {
            /// In the order of their numbers.
            pub const ALL: [Self; [$($key),*].len()] = [$(Self::$name),*];

            /// Its name for programs.
            pub const fn key(self) -> &'static str {
                match self { $(Self::$name => $key),* }
            }

            /// Its name for people.
            pub const fn label(self) -> &'static str {
                match self { $(Self::$name => $label),* }
            }

            #[inline(always)]
            pub const fn group(self) -> PartGroup {
                match self { $(Self::$name => PartGroup::$group),* }
            }

            /// For HTML. The parts of one group are shades of one colour.
            pub const fn colour(self) -> &'static str {
                match self { $(Self::$name => $colour),* }
            }

            /// Whether only a wait event tells its calls from others.
            pub const fn needs_wait_events(self) -> bool {
                match self { $(Self::$name => matches!(SeenBy::$seen, SeenBy::Event)),* }
            }

            /// How the names of its wait events begin. In lower case, since PostgreSQL 17 changed
            /// the case of many. Where two prefixes match an event, the longer wins.
            pub const fn wait_events(self) -> &'static [&'static str] {
                match self { $(Self::$name => &$events),* }
            }
        }
    };
}

// Captures hold the names in the first column, so those must not change. Reports keep this order.
parts! {
    OutsideSyscalls: "outside_syscalls", "outside syscalls", Computing, "#59a14f", Call, [];
    Read: "read", "own reads", Reads, "#2f6db5", Call, [];
    Write: "write", "own writes", Writes, "#d37295", Call, [];
    Prefetch: "prefetch", "prefetch", Reads, "#a9d3f5", Call, [];
    IoSubmit: "io_submit", "submitting to io_uring", Reads, "#4a8fb0", Call, [];
    IoWait: "io_wait", "waiting for reads", Reads, "#6fb1f0", Call,
        ["ipc:bufferio", "io:aio", "lwlock:aiouringcompletion"];
    Wakeup: "wakeup", "wake-up calls", Other, "#9467bd", Call, [];
    WalWrite: "wal_write", "WAL write", Commit, "#f1ce63", Call, ["io:walwrite"];
    WalSync: "wal_sync", "own WAL sync", Commit, "#e8790c", Call, ["io:walsync"];
    WalWait: "wal_wait", "another's WAL sync", Commit, "#ffb570", Event, ["lwlock:walwrite"];
    CommitDelay: "commit_delay", "commit_delay", Commit, "#c9a227", Event, ["timeout:commitdelay"];
    WalSegment: "wal_segment", "new WAL segments", Commit, "#a5672c", Call, ["io:walinit"];
    SyncReplication: "sync_replication", "synchronous replication", Commit, "#8c564b", Event,
        ["ipc:syncrep"];
    Lock: "lock", "locks", Locks, "#d62728", Event, ["lwlock:", "lock:", "bufferpin:", "buffer:"];
    ParallelWait: "parallel_wait", "waiting for parallel workers", Other, "#8cd17d", Event,
        ["ipc:executegather", "ipc:parallel", "ipc:bgworker", "ipc:messagequeue", "ipc:hash",
         "ipc:btreepage"];
    Client: "client", "client", Client, "#4fb3a9", Call, ["client:"];
    Other: "other", "other calls", Other, "#999", Call, [];
}

/// What it takes to recognise a part.
enum SeenBy {
    /// The syscall and its file are enough, as in a log of strace.
    Call,
    Event,
}

/// Related parts. `top` draws each group as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PartGroup {
    Computing,
    Reads,
    Writes,
    Commit,
    Locks,
    Client,
    Other,
}

impl Part {
    /// Whether a commit can wait in it.
    #[inline(always)]
    pub const fn makes_durable(self) -> bool {
        matches!(self.group(), PartGroup::Commit)
    }

    /// Whether it fetches data, or waits for that.
    #[inline(always)]
    pub const fn fetches(self) -> bool {
        matches!(self.group(), PartGroup::Reads)
    }

    #[inline(always)]
    pub const fn number(self) -> PartNumber {
        PartNumber(self as u8)
    }
}

/// A [`Part`] as it is stored in a map, where every bit pattern must be valid.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PartNumber(pub u8);

impl PartNumber {
    /// `Other` for a number that no part has.
    #[inline(always)]
    pub const fn get(self) -> Part {
        if (self.0 as usize) < Part::ALL.len() {
            // SAFETY: `Part` is a `u8`, and its variants are numbered from 0 with no gaps.
            unsafe { core::mem::transmute::<u8, Part>(self.0) }
        } else {
            Part::Other
        }
    }
}

impl PartialEq<Part> for PartNumber {
    #[inline(always)]
    fn eq(&self, part: &Part) -> bool {
        self.0 == *part as u8
    }
}

/// The part of each wait event, by class and number. A class's last entry stands for the rest.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct EventParts(pub [[PartNumber; EventParts::EVENTS]; EventParts::CLASSES]);

impl EventParts {
    pub const CLASSES: usize = 16;
    pub const EVENTS: usize = 128;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_its_part_or_other() {
        for number in 0..=u8::MAX {
            let expected = Part::ALL.get(usize::from(number)).unwrap_or(&Part::Other);
            assert_eq!(PartNumber(number).get(), *expected);
        }
    }
}
