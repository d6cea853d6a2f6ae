//! Works out each call's owner, and from many calls, each process's role and each file's class.
//!
//! Calls wait in a queue before they are counted, since the evidence often comes later.

mod behaviour;
pub mod files;
pub mod pipelines;
pub mod process;
mod process_table;
pub mod queue;
pub mod requests;
mod session;
mod signals;
pub mod statements;
mod tracker;

use std::{collections::VecDeque, rc::Rc};

use rustc_hash::FxHashMap;

use self::{
    files::File,
    process::TracedProcess,
    process_table::ProcessTable,
    queue::{Queued, Snapshot},
    signals::Signals,
    statements::Statements,
    tracker::Tracker,
};
use super::parse::{self, tracees::Tracee};
use crate::model::{record::Pid, role::Role};

/// More processes than a server has at once. A log without exit lines can have any number.
pub const MOST_FOLLOWED: usize = 16_384;

/// What a live trace can ask about a process, and a log cannot. Pids are the host's.
pub trait ProcessLookup {
    /// The pid that the server knows it by. `None` if it is no part of the server.
    fn server_pid(&self, pid: u32) -> Option<Pid>;
    /// `None` until a new process has taken its role.
    fn identity(&self, pid: u32) -> Option<Identity>;
    fn file(&self, pid: u32, descriptor: u32) -> Option<File>;
}

pub struct Identity {
    pub role: Role,
    pub database: Option<String>,
    pub leader: Option<Pid>,
}

/// The state that all processes' trackers share.
pub struct Shared {
    pub statements: Statements,
    pub queue: VecDeque<Queued>,
    /// How many items have ever been queued, which is the next item's position.
    queued: u64,
    pub process_table: ProcessTable,
    signals: Signals,
    lookup: Option<Box<dyn ProcessLookup>>,
    scratch: Vec<u8>,
    /// A log of `strace -z` has none.
    has_failed_call: bool,
}

impl Shared {
    pub fn has_queued_any(&self) -> bool {
        self.queued > 0
    }

    fn push(&mut self, item: Queued) {
        self.queue.push_back(item);
        self.queued += 1;
    }

    /// The item at this position, if it is still in the queue.
    fn waiting(&mut self, place: u64) -> Option<&mut Queued> {
        let index = self
            .queue
            .len()
            .checked_sub((self.queued - place) as usize)?;
        self.queue.get_mut(index)
    }
}

pub struct Inference {
    trackers: FxHashMap<Tracee, Box<Tracker>>,
    /// Processes first seen since the last review.
    new_processes: Vec<Rc<TracedProcess>>,
    pub shared: Shared,
}

/// What the queued calls show as a whole.
pub struct Review {
    pub new_processes: Vec<Rc<TracedProcess>>,
    /// A read by an io worker may be for a process whose statement is not known.
    pub workers_serve_unknown: bool,
    pub has_several_processes: bool,
}

impl Inference {
    pub fn new(
        keeps_raw_text: bool,
        roles: &[(Pid, Role)],
        lookup: Option<Box<dyn ProcessLookup>>,
    ) -> Self {
        Self {
            trackers: FxHashMap::default(),
            new_processes: Vec::new(),
            shared: Shared {
                statements: Statements::new(keeps_raw_text),
                queue: VecDeque::new(),
                queued: 0,
                process_table: ProcessTable::new(roles),
                signals: Signals::default(),
                lookup,
                scratch: Vec::new(),
                has_failed_call: false,
            },
        }
    }

    fn tracker_of(&mut self, tracee: Tracee) -> (&mut Tracker, &mut Shared) {
        let tracker = self.trackers.entry(tracee).or_insert_with(|| {
            let tracker = Tracker::new(tracee, &mut self.shared);
            self.new_processes.push(tracker.process.clone());
            Box::new(tracker)
        });
        (tracker, &mut self.shared)
    }

    pub fn call(&mut self, call: parse::Call<'_>) {
        let (tracker, shared) = self.tracker_of(call.tracee);
        tracker.call(call, shared);
    }

    /// For a call that lasted until its process was killed.
    pub fn fatal_call(&mut self, call: parse::Call<'_>, lasted_ns: u64) {
        let (tracker, shared) = self.tracker_of(call.tracee);
        let before = shared.queued;
        tracker.call(call, shared);
        let place = tracker.seen_at;
        if shared.queued > before
            && let Some(Queued::Call(call)) = shared.waiting(place)
        {
            call.duration_ns = Some(lasted_ns);
        }
    }

    /// What a backend has sent was its whole reply only if it `reads_next`.
    pub fn has_request_in_progress(&self, reads_next: bool) -> bool {
        self.trackers
            .values()
            .any(|tracker| tracker.is_in_request(reads_next))
    }

    /// Stores the snapshot that `inspect` takes, for the call that the process is entering.
    pub fn take_snapshot(
        &mut self,
        tracee: Tracee,
        inspect: impl FnOnce(&Rc<TracedProcess>, &mut Statements) -> Option<Snapshot>,
    ) {
        let (tracker, shared) = self.tracker_of(tracee);
        if !tracker.process.is_ignored.get() {
            tracker.ask_identity(shared);
            tracker.snapshot = inspect(&tracker.process, &mut shared.statements).map(Box::new);
        }
    }

    /// The tracee's process, which counts as traced from now on.
    pub fn process(&mut self, tracee: Tracee) -> &Rc<TracedProcess> {
        &self.tracker_of(tracee).0.process
    }

    pub fn identify(&mut self, tracee: Tracee, pid: u32) {
        let (tracker, shared) = self.tracker_of(tracee);
        shared.process_table.set_pid(&tracker.process, Pid(pid));
    }

    pub fn exit(&mut self, tracee: Tracee) {
        if let Some(mut tracker) = self.trackers.remove(&tracee) {
            tracker.end(&mut self.shared);
            self.shared.process_table.remove(&tracker.process);
            self.shared.push(Queued::Exited(tracker.process));
        }
    }

    /// If too many processes are followed, the quarter of them that are likeliest to have exited.
    /// `is_in_call` says whether a process has begun a call and not ended it.
    pub fn surplus(&self, is_in_call: impl Fn(Tracee) -> bool) -> Vec<Tracee> {
        if self.trackers.len() <= MOST_FOLLOWED {
            return Vec::new();
        }
        let ranked = (self.trackers.iter())
            .map(|(&tracee, tracker)| (is_in_call(tracee), tracker.seen_at, tracee));
        let mut ranked = Vec::from_iter(ranked);
        ranked.sort_unstable();
        ranked.truncate(ranked.len() - MOST_FOLLOWED * 3 / 4);
        ranked.into_iter().map(|(.., tracee)| tracee).collect()
    }

    /// No more lines will come.
    pub fn finish(&mut self) {
        let mut trackers: Vec<_> = self.trackers.iter_mut().collect();
        trackers.sort_by_key(|&(&tracee, _)| tracee);
        trackers
            .into_iter()
            .for_each(|(_, tracker)| tracker.end(&mut self.shared));
    }

    pub fn review(&mut self) -> Review {
        self.trackers
            .values()
            .for_each(|tracker| tracker.process.review());
        let workers_serve_unknown = self.shared.signals.review();
        self.shared.process_table.prune();
        Review {
            new_processes: std::mem::take(&mut self.new_processes),
            workers_serve_unknown,
            has_several_processes: self.trackers.len() > 1 || self.shared.lookup.is_some(),
        }
    }
}
