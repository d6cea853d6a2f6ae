//! What inference hands on. Processes and files are shared, so a later clue reaches earlier calls.

use std::rc::Rc;

use super::{files::File, member::Member};
use crate::{
    model::{
        calls::WaitEvent,
        measure::{Advice, ReadSettings},
        part::Part,
        record::{Owner, Replies},
    },
    server::backend_state::WalProgress,
    source::strace::parse::{kinds::Kind, timekeeper::Moment},
};

pub enum Fact {
    Call(Call),
    /// The process's latest call ended a round trip.
    Replied(Rc<Member>, Owner, Replies),
    Exited(Rc<Member>),
}

impl Fact {
    pub fn as_call(&self) -> Option<&Call> {
        match self {
            Self::Call(call) => Some(call),
            _ => None,
        }
    }
}

pub struct Call {
    pub process: Rc<Member>,
    pub kind: Rc<Kind>,
    pub started: Option<Moment>,
    pub duration_ns: Option<u64>,
    /// Negative for a failure. `None` if it had not returned when the trace ended.
    pub result: Option<i64>,
    pub bytes: Option<u64>,
    pub file: Option<Rc<File>>,
    pub detail: Detail,
    /// `None` where the process's role decides.
    pub owner: Option<Owner>,
    /// What the process works on once the call returns, if anything.
    pub then: Option<Owner>,
    pub sighting: Option<Box<Sighting>>,
}

impl Call {
    pub fn ended_ns(&self) -> Option<u64> {
        Some(self.started?.ns + self.duration_ns.unwrap_or(0))
    }

    pub fn failed(&self) -> bool {
        self.result.is_some_and(|it| it < 0)
    }

    pub fn wait(&self) -> Option<&Rc<Wait>> {
        self.sighting.as_ref()?.wait.as_ref()
    }
}

pub enum Detail {
    None,
    Offset(u64),
    Advice(Advice, u64),
    /// A `kill` that sets this process's latch.
    Wakes(Rc<Member>),
    /// A `kill` with SIGUSR1.
    Notifies(Rc<Member>),
    Forks(Rc<Member>),
    /// A poll that such a `kill` ended, and when that was sent.
    WokenBy(Rc<Member>, Option<u64>),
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
pub struct Sighting {
    pub wait: Option<Rc<Wait>>,
    /// `None` where it does not tell.
    pub owner: Option<Owner>,
    /// Its statement's text was cut, and has no id to make up for that.
    pub is_vague: bool,
    /// The call sends the end of a reply.
    pub replies: bool,
    /// The call is a worker's, for a backend that is not traced.
    pub is_foreign: bool,
    pub wal: Option<WalProgress>,
    pub settings: Option<ReadSettings>,
}
