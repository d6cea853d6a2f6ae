//! The items that `infer` queues for `count`. They share their process and file through `Rc`, so a
//! role or a class that is learnt later applies to the calls still in the queue.

use std::rc::Rc;

use pgstrace_ebpf::abi::errno::ShortErrno;

use super::{
    files::File,
    pipelines::{Entry, Placement},
    process::TracedProcess,
};
use crate::{
    model::{
        calls::{FileClass, WaitEvent},
        errno::Errno,
        measure::{Advice, ReadSettings},
        part::Part,
        record::{Owner, Replies},
    },
    server::backend_state::WalProgress,
    source::strace::parse::{kinds::Kind, timestamps::Timestamp},
};

pub enum Queued {
    Call(Call),
    /// The process's latest call ended a round trip.
    Replied(Rc<TracedProcess>, Owner, Replies),
    Exited(Rc<TracedProcess>),
}

impl Queued {
    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

pub struct Call {
    pub process: Rc<TracedProcess>,
    pub kind: Rc<Kind>,
    pub started: Option<Timestamp>,
    /// Without a result, how long it had lasted when its process was killed.
    pub duration_ns: Option<u64>,
    /// The negated error number for a failure. `None` if it had not returned when the trace ended.
    pub result: Option<i64>,
    pub bytes: Option<u64>,
    pub file: Option<Rc<File>>,
    pub detail: Detail,
    /// `None` where the process's role decides.
    pub owner: Option<Owner>,
    /// The owner of the request in progress once the call has returned.
    pub next_owner: Option<Owner>,
    pub placement: Placement,
    pub snapshot: Option<Box<Snapshot>>,
}

impl Call {
    pub fn ended_ns(&self) -> Option<u64> {
        Some(self.started?.ns + self.duration_ns.unwrap_or(0))
    }

    pub fn failed(&self) -> bool {
        (self.result).is_some_and(|result| ShortErrno::of_result(result) != ShortErrno::NONE)
    }

    pub fn errno(&self) -> Option<Errno> {
        let number = self.result.filter(|_| self.failed())?.unsigned_abs();
        Some(Errno(number.try_into().unwrap_or(u16::MAX)))
    }

    pub fn file_class(&self) -> Option<FileClass> {
        self.file.as_ref().map(|file| file.class.get())
    }

    pub fn wait(&self) -> Option<&Rc<Wait>> {
        self.snapshot.as_ref()?.wait.as_ref()
    }
}

pub enum Detail {
    None,
    Offset(u64),
    Advice(Advice, u64),
    /// A `kill` that sets this process's latch.
    Wakes(Rc<TracedProcess>),
    /// A `kill` with SIGUSR1.
    Notifies(Rc<TracedProcess>),
    Forks(Rc<TracedProcess>),
    /// A poll that ended because this process set its latch, and when the signal was sent.
    WokenBy(Rc<TracedProcess>, Option<u64>),
    /// A poll for the client's next message, or for room to send.
    AwaitsClient,
    /// An `io_uring_enter` with requests.
    Submits,
    /// A futex call that wakes others.
    Releases,
}

pub struct Wait {
    pub info: u32,
    pub event: WaitEvent,
    pub part: Option<Part>,
}

/// What the process's memory held during a call.
#[derive(Default)]
pub struct Snapshot {
    pub wait: Option<Rc<Wait>>,
    /// `None` if memory does not show the owner.
    pub owner: Option<Owner>,
    /// The statement's text is cut, and it has no query id.
    pub is_ambiguous: bool,
    /// If the call sends the end of a reply, the `activity_start` of its statement.
    pub replies_to: Option<u64>,
    /// An io worker makes the call for a backend that is not traced.
    pub is_for_untraced: bool,
    pub entry: Option<Entry>,
    pub wal: Option<WalProgress>,
    pub settings: Option<ReadSettings>,
}
