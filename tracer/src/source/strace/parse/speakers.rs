//! Which process a line is from. On standard error strace names none while it traces only one.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::strace::syntax::line::Speaker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Tracee {
    Pid(u32),
    /// One whose pid was replaced by a word, or is in no line so far.
    Nameless(u32),
}

#[derive(Default)]
pub struct Speakers {
    present: FxHashSet<Tracee>,
    words: FxHashMap<Box<[u8]>, Tracee>,
    nameless: u32,
    /// The process that has spoken without a pid, until it turns up with one.
    unprefixed: Option<Tracee>,
    /// The pid that it turned up with.
    alias: Option<(u32, Tracee)>,
    /// Those that it forked meanwhile, and so is not.
    children: FxHashSet<u32>,
    /// Saves a look-up for most lines.
    latest: Option<Tracee>,
}

impl Speakers {
    pub fn of(&mut self, speaker: Option<Speaker<'_>>) -> Tracee {
        let tracee = match speaker {
            Some(Speaker::Pid(pid)) => self.numbered(pid),
            Some(Speaker::Word(word)) => match self.words.get(word) {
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

    /// The process that has spoken without a pid, if `pid` is new and so may be its.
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
            .filter(|it| it.0 == pid)
            .map_or(Tracee::Pid(pid), |it| it.1)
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
