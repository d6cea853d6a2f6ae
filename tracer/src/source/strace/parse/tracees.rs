//! Which process a line is from. On standard error, strace prints no pid while it traces only one
//! process.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::strace::syntax::line::PidField;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tracee {
    Pid(u32),
    /// A process whose pid was replaced by a word, or has not been printed yet.
    Nameless(u32),
}

#[derive(Default)]
pub struct Tracees {
    present: FxHashSet<Tracee>,
    words: FxHashMap<Box<[u8]>, Tracee>,
    nameless: u32,
    /// The process whose lines have had no pid.
    unprefixed: Option<Tracee>,
    /// The pid of that process, once a line has shown it.
    alias: Option<(u32, Tracee)>,
    /// The pids that `unprefixed` has forked, none of which can be its own.
    children: FxHashSet<u32>,
    /// Saves a look-up for most lines.
    latest: Option<Tracee>,
}

impl Tracees {
    pub fn of(&mut self, pid_field: Option<PidField<'_>>) -> Tracee {
        let tracee = match pid_field {
            Some(PidField::Pid(pid)) => self.numbered(pid),
            Some(PidField::Word(word)) => match self.words.get(word) {
                Some(&known) => known,
                None => {
                    let new = self.new_nameless();
                    self.words.insert(word.into(), new);
                    new
                }
            },
            None => self.only_one(),
        };
        if self.latest.replace(tracee) != Some(tracee) {
            self.present.insert(tracee);
        }
        tracee
    }

    /// As `of`, for a process that is known already.
    pub fn known(&self, pid_field: Option<PidField<'_>>) -> Option<Tracee> {
        match pid_field {
            Some(PidField::Pid(pid)) => Some(self.numbered(pid)),
            Some(PidField::Word(word)) => self.words.get(word).copied(),
            None if self.present.len() == 1 => self.present.iter().next().copied(),
            None => self.unprefixed,
        }
    }

    /// The process whose lines have had no pid, if `pid` is new and so could be its pid.
    pub fn candidate_for(&self, pid: u32) -> Option<Tracee> {
        let is_new = || !self.present.contains(&Tracee::Pid(pid)) && !self.children.contains(&pid);
        self.unprefixed.filter(|_| self.alias.is_none() && is_new())
    }

    pub fn identify(&mut self, tracee: Tracee, pid: u32) {
        self.alias = Some((pid, tracee));
        self.children.clear();
    }

    pub fn forked(&mut self, child: u32) {
        if self.unprefixed.is_some() && self.alias.is_none() {
            self.children.insert(child);
        }
    }

    pub fn attached(&mut self, pid: u32) {
        self.present.insert(Tracee::Pid(pid));
    }

    pub fn numbered(&self, pid: u32) -> Tracee {
        self.alias
            .filter(|&(alias, _)| alias == pid)
            .map_or(Tracee::Pid(pid), |(_, tracee)| tracee)
    }

    pub fn left(&mut self, tracee: Tracee) {
        self.present.remove(&tracee);
        self.latest = None;
    }

    fn only_one(&mut self) -> Tracee {
        if self.present.len() == 1 {
            let only = self.latest.or_else(|| self.present.iter().next().copied());
            return only.unwrap_or(Tracee::Nameless(0));
        }
        let tracee = self.unprefixed.unwrap_or_else(|| self.new_nameless());
        *self.unprefixed.insert(tracee)
    }

    fn new_nameless(&mut self) -> Tracee {
        self.nameless += 1;
        Tracee::Nameless(self.nameless)
    }
}
