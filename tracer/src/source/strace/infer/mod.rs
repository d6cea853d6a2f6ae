//! Works out what each call was for, and from all of them, what each process and file is.
//!
//! Its facts wait in a queue before they are counted, since the clue often comes after the call.

mod conversation;
pub mod facts;
pub mod files;
mod habits;
pub mod member;
mod requests;
mod roster;
mod signals;
pub mod statements;
mod watch;

use std::{collections::VecDeque, rc::Rc};

use rustc_hash::FxHashMap;

use self::{
    facts::{Fact, Sighting},
    files::File,
    member::Member,
    roster::Roster,
    signals::Signals,
    statements::Statements,
    watch::Watch,
};
use super::parse::{self, speakers::Tracee};
use crate::model::{record::Pid, role::Role};

/// What a live trace can ask about a process, and a log cannot. Pids are the host's.
pub trait Machine {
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

/// What all processes share.
pub struct Common {
    pub statements: Statements,
    pub queue: VecDeque<Fact>,
    /// How many facts have ever joined the queue.
    queued: u64,
    pub roster: Roster,
    signals: Signals,
    machine: Option<Box<dyn Machine>>,
    scratch: Vec<u8>,
}

impl Common {
    pub fn has_had_facts(&self) -> bool {
        self.queued > 0
    }

    fn push(&mut self, fact: Fact) {
        self.queue.push_back(fact);
        self.queued += 1;
    }

    /// The fact that was pushed when `queued` had this value, if it still waits.
    fn waiting(&mut self, place: u64) -> Option<&mut Fact> {
        let index = self
            .queue
            .len()
            .checked_sub((self.queued - place) as usize)?;
        self.queue.get_mut(index)
    }
}

pub struct Inference {
    watches: FxHashMap<Tracee, Box<Watch>>,
    /// Those that have turned up since the last review.
    newcomers: Vec<Rc<Member>>,
    pub common: Common,
}

/// What the facts in the queue show as a whole.
pub struct Review {
    pub newcomers: Vec<Rc<Member>>,
    /// A read by an io worker may be for a process whose statement is not known.
    pub workers_serve_strangers: bool,
    pub has_several_processes: bool,
}

impl Inference {
    pub fn new(
        keeps_raw_text: bool,
        roles: &[(Pid, Role)],
        machine: Option<Box<dyn Machine>>,
    ) -> Self {
        Self {
            watches: FxHashMap::default(),
            newcomers: Vec::new(),
            common: Common {
                statements: Statements::new(keeps_raw_text),
                queue: VecDeque::new(),
                queued: 0,
                roster: Roster::new(roles),
                signals: Signals::default(),
                machine,
                scratch: Vec::new(),
            },
        }
    }

    fn watch(&mut self, tracee: Tracee) -> (&mut Watch, &mut Common) {
        let watch = self.watches.entry(tracee).or_insert_with(|| {
            let watch = Watch::new(tracee, &mut self.common);
            self.newcomers.push(watch.member.clone());
            Box::new(watch)
        });
        (watch, &mut self.common)
    }

    pub fn call(&mut self, call: parse::Call<'_>) {
        let (watch, common) = self.watch(call.tracee);
        watch.call(call, common);
    }

    /// Keeps what `look` finds for the call that the process is entering.
    pub fn sight(
        &mut self,
        tracee: Tracee,
        look: impl FnOnce(&Rc<Member>, &mut Statements) -> Option<Sighting>,
    ) {
        let (watch, common) = self.watch(tracee);
        if !watch.member.is_ignored.get() {
            watch.ask_identity(common);
            watch.sighting = look(&watch.member, &mut common.statements).map(Box::new);
        }
    }

    /// From here on it counts as traced.
    pub fn member(&mut self, tracee: Tracee) -> &Rc<Member> {
        &self.watch(tracee).0.member
    }

    pub fn identify(&mut self, tracee: Tracee, pid: u32) {
        let (watch, common) = self.watch(tracee);
        common.roster.admit(&watch.member, Pid(pid));
    }

    pub fn exit(&mut self, tracee: Tracee) {
        if let Some(mut watch) = self.watches.remove(&tracee) {
            watch.end(&mut self.common);
            self.common.roster.bury(&watch.member);
            self.common.push(Fact::Exited(watch.member));
        }
    }

    /// No more lines will come.
    pub fn finish(&mut self) {
        let mut watches: Vec<_> = self.watches.iter_mut().collect();
        watches.sort_by_key(|it| *it.0);
        watches
            .into_iter()
            .for_each(|(_, watch)| watch.end(&mut self.common));
    }

    pub fn review(&mut self) -> Review {
        self.watches.values().for_each(|it| it.member.review());
        let workers_serve_strangers = self.common.signals.review();
        self.common.roster.prune();
        Review {
            newcomers: std::mem::take(&mut self.newcomers),
            workers_serve_strangers,
            has_several_processes: self.watches.len() > 1 || self.common.machine.is_some(),
        }
    }
}
