//! One counter for each way in which the probes can fall short.

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counter {
    /// The cell table was full, so a call is in no total.
    CellDropped,
    /// The task table was full, so a process is not traced.
    TaskDropped,
    /// The event buffer was full.
    EventDropped,
    /// The buffer for slow calls was full.
    SlowCallDropped,
    StatusUnreadable,
    TextUnreadable,
    WaitEventUnreadable,
    FileUnreadable,
    /// An io worker read without a handle that matches the call.
    HandleMismatch,
    /// An io worker had no mapping of the requester's status page.
    OwnerUnreadable,
    /// The cell table had no room for a measure.
    MeasureDropped,
    /// An io_uring request could not be followed to its completion.
    IoUringRequestDropped,
    /// The buffer for single calls was full.
    SingleCallDropped,
}

impl Counter {
    pub const ALL: [Self; 13] = [
        Self::CellDropped,
        Self::TaskDropped,
        Self::EventDropped,
        Self::SlowCallDropped,
        Self::StatusUnreadable,
        Self::TextUnreadable,
        Self::WaitEventUnreadable,
        Self::FileUnreadable,
        Self::HandleMismatch,
        Self::OwnerUnreadable,
        Self::MeasureDropped,
        Self::IoUringRequestDropped,
        Self::SingleCallDropped,
    ];
}
