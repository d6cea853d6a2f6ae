//! The io workers: whose request a read can only have been, and what a wait for them was made of.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::tally::Tally;
use crate::model::{
    measure::{Measure, WaitCause},
    record::{NonQuery, Owner},
};

/// More than end during any one wait that is short enough to be typical.
const RECENT_READS: usize = 1024;

#[derive(Clone, Copy)]
pub struct Span {
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Default)]
pub struct Pool {
    /// How many backends are at work on each statement.
    running: FxHashMap<Owner, usize>,
    pub serves_strangers: bool,
    /// In the order of their ends.
    recent_reads: VecDeque<(Span, Owner)>,
    overlaps: Vec<(Span, Owner)>,
}

impl Pool {
    /// A backend turns from one statement to another.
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

    /// A statement waits for its reads before it ends, so one that runs alone has asked for all.
    pub fn only_possible_owner(&self) -> Owner {
        let only = self
            .running
            .keys()
            .next()
            .filter(|_| self.running.len() == 1 && !self.serves_strangers);
        *only.unwrap_or(&Owner::NonQuery(NonQuery::Unattributed))
    }

    pub fn note_read(&mut self, span: Span, owner: Owner) {
        if self.recent_reads.len() == RECENT_READS {
            self.recent_reads.pop_front();
        }
        self.recent_reads.push_back((span, owner));
    }

    pub fn explain_wait(&mut self, wait: Span, owner: Owner, tally: &mut Tally) {
        let during = self
            .recent_reads
            .iter()
            .rev()
            .take_while(|it| it.0.end_ns > wait.start_ns);
        self.overlaps.clear();
        self.overlaps.extend(during);
        self.overlaps.sort_unstable_by_key(|it| it.0.start_ns);
        let covered = |wanted: &dyn Fn(Owner) -> bool| {
            let (mut total_ns, mut reached_ns) = (0, wait.start_ns);
            for (read, _) in self.overlaps.iter().filter(|it| wanted(it.1)) {
                let end_ns = read.end_ns.min(wait.end_ns);
                total_ns += end_ns.saturating_sub(read.start_ns.max(reached_ns));
                reached_ns = reached_ns.max(end_ns);
            }
            total_ns
        };
        let (own_ns, any_ns) = (covered(&|it| it == owner), covered(&|_| true));
        for (cause, ns) in [
            (WaitCause::OwnRead, own_ns),
            (WaitCause::Queued, any_ns.saturating_sub(own_ns)),
            (
                WaitCause::Handoff,
                (wait.end_ns - wait.start_ns).saturating_sub(any_ns),
            ),
        ] {
            tally.add_time(owner, Measure::WorkerWait(cause), ns);
        }
    }
}
