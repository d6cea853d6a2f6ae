//! One counter for each way in which the probes can fail.

use bytemuck::{Pod, Zeroable};

macro_rules! counters {
    ($($name:ident: $message:literal,)*) => {
        #[repr(u32)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Counter {
            $(#[doc = $message] $name),*
        }

        impl Counter {
            /// In the order of their numbers.
            pub const ALL: [Self; [$($message),*].len()] = [$(Self::$name),*];

            /// What `-v` says of it.
            pub const fn message(self) -> &'static str {
                match self { $(Self::$name => $message),* }
            }
        }
    };
}

counters! {
    CellDropped: "the table of cells is full, so a call is in no total",
    TaskDropped: "the table of tasks is full, so a new process is not traced",
    EventDropped: "the buffer for events is full",
    SlowCallDropped: "the buffer for slow calls is full",
    StatusUnreadable: "cannot read the backend's status entry",
    TextUnreadable: "cannot read the statement's text",
    WaitEventUnreadable: "cannot read the wait event",
    FileUnreadable: "cannot read which file a descriptor refers to",
    HandleMismatch: "an io worker's call matches no I/O handle, so it has no owner",
    OwnerUnreadable: "an io worker cannot read the requester's status entry",
    MeasureDropped: "the table of cells has no room for a measure",
    IoUringRequestDropped: "the table of io_uring requests is full",
    SingleCallDropped: "the buffer for single calls is full",
    StatementUncertain: "the statement changed while its status entry was unmapped",
    RunSkipped: "a probe run was skipped, as another on its CPU was preempted",
}

/// How many failures of one kind `-v` logs in a second.
pub const LINES_PER_SECOND: u64 = 10;

/// What the kernel keeps for each [`Counter`].
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Failures {
    pub count: u64,
    /// How many of them the rate limit kept out of the log.
    pub suppressed: u64,
    /// The last second in which one was logged, and how many were logged in it.
    pub second: u64,
    pub lines: u64,
}

/// The programs that can be preempted while they use a CPU's own memory.
#[repr(u32)]
#[derive(Clone, Copy, Debug)]
pub enum Exclusive {
    Enter,
    Return,
    IoUringComplete,
}

impl Exclusive {
    pub const COUNT: usize = Self::IoUringComplete as usize + 1;
}
