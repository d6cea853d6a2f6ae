//! Which statement an io worker's read is for, and how a wait for io workers divides up.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::sums::Sums;
use crate::model::{
    measure::{Measure, WaitCause},
    record::{NonQuery, Owner},
};

/// More reads than finish during a typical wait.
const RECENT_READS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Default)]
pub struct IoWorkers {
    /// How many backends are at work on each statement.
    running: FxHashMap<Owner, usize>,
    /// The workers may be reading for a process whose statement is unknown.
    pub serve_unknown: bool,
    /// Ordered by end time.
    recent_reads: VecDeque<(Span, Owner)>,
    overlaps: Vec<(Span, Owner)>,
}

impl IoWorkers {
    /// Notes that a backend has moved from one statement to another.
    pub fn switch(&mut self, from: Option<Owner>, to: Option<Owner>) {
        if let Some(from) = from {
            match self.running.get_mut(&from) {
                Some(count @ 2..) => *count -= 1,
                _ => drop(self.running.remove(&from)),
            }
        }
        if let Some(to) = to {
            *self.running.entry(to).or_default() += 1;
        }
    }

    /// A statement waits for its reads before it ends. So while only one statement is running,
    /// every read is that statement's.
    pub fn only_possible_owner(&self) -> Owner {
        let only = self
            .running
            .keys()
            .next()
            .filter(|_| self.running.len() == 1 && !self.serve_unknown);
        *only.unwrap_or(&Owner::NonQuery(NonQuery::Unattributed))
    }

    pub fn note_read(&mut self, span: Span, owner: Owner) {
        if self.recent_reads.len() == RECENT_READS {
            self.recent_reads.pop_front();
        }
        self.recent_reads.push_back((span, owner));
    }

    /// Splits a wait into the time that workers spent on this owner's reads, on others' reads, and
    /// on no read.
    pub fn explain_wait(&mut self, wait: Span, owner: Owner, sums: &mut Sums) {
        let during = self
            .recent_reads
            .iter()
            .rev()
            .take_while(|(read, _)| read.end_ns > wait.start_ns);
        self.overlaps.clear();
        self.overlaps.extend(during);
        self.overlaps
            .sort_unstable_by_key(|(read, _)| read.start_ns);
        let covered = |wanted: &dyn Fn(Owner) -> bool| {
            let (mut total_ns, mut reached_ns) = (0, wait.start_ns);
            for (read, _) in self.overlaps.iter().filter(|&&(_, reader)| wanted(reader)) {
                let end_ns = read.end_ns.min(wait.end_ns);
                total_ns += end_ns.saturating_sub(read.start_ns.max(reached_ns));
                reached_ns = reached_ns.max(end_ns);
            }
            total_ns
        };
        let (own_ns, any_ns) = (covered(&|reader| reader == owner), covered(&|_| true));
        for (cause, ns) in [
            (WaitCause::OwnRead, own_ns),
            (WaitCause::Queued, any_ns.saturating_sub(own_ns)),
            (
                WaitCause::Handoff,
                (wait.end_ns - wait.start_ns).saturating_sub(any_ns),
            ),
        ] {
            sums.add_time(owner, Measure::WorkerWait(cause), ns);
        }
    }
}
