//! One process's calls in order: the time between them, and its round trips.

use std::rc::Rc;

use super::{
    commits::Commits,
    gaps::Signs,
    parts::Previous,
    tally::{ProcessSums, RoleId, Tally},
};
use crate::{
    model::{
        measure::Measure,
        part::Part,
        record::{Owner, ProcessId, SlowTrip},
    },
    source::{
        catalog::Catalog,
        strace::infer::member::{Job, Member},
    },
};

/// How a process stands in the capture.
#[derive(Clone, Copy)]
pub struct Entry {
    pub revision: u32,
    pub role: RoleId,
    pub process: ProcessId,
    pub is_listed: bool,
}

#[derive(Default)]
struct Trip {
    parts_ns: [u64; Part::ALL.len()],
    total_ns: u64,
    /// Its request arrived during the trace.
    is_whole: bool,
    /// Time spent on it before a pause for the client's next message.
    carried_ns: u64,
}

pub struct Timeline {
    pub member: Rc<Member>,
    pub entry: Option<Entry>,
    /// When its latest call returned.
    pub returned_ns: Option<u64>,
    pub previous: Previous,
    /// What a backend is at work on.
    pub current: Option<Owner>,
    /// That, or what it was at work on last.
    pub latest: Option<Owner>,
    pub signs: Signs,
    /// These two are since it was last reported.
    pub sums: ProcessSums,
    pub busy_ns: u64,
    pub commits: Commits,
    trip: Trip,
}

impl Timeline {
    pub fn new(member: Rc<Member>) -> Self {
        Self {
            member,
            entry: None,
            returned_ns: None,
            previous: Previous {
                part: Part::OutsideSyscalls,
                was_poll: false,
            },
            current: None,
            latest: None,
            signs: Signs::default(),
            sums: ProcessSums::default(),
            busy_ns: 0,
            commits: Commits::default(),
            trip: Trip::default(),
        }
    }

    /// Hands its own sums on.
    pub fn report(&mut self, catalog: &mut Catalog) {
        let Some(Entry { process, .. }) = self.entry else {
            return;
        };
        self.sums.drain_into(process, catalog);
        if let busy_ns @ 1.. = std::mem::take(&mut self.busy_ns) {
            catalog.add_busy_time(process, busy_ns);
        }
    }

    /// The measure of its time in a part.
    pub fn lane(&self, part: Part) -> Measure {
        match self.member.job() {
            Job::ParallelWorker => Measure::Parallel(part),
            _ => Measure::Spent(part),
        }
    }

    /// Adds a call that is for a statement, and the time since the call before.
    pub fn spend(
        &mut self,
        owner: Owner,
        part: Part,
        (gap_ns, call_ns): (u64, u64),
        tally: &mut Tally,
    ) {
        let gap_ns = gap_ns.saturating_add(std::mem::take(&mut self.trip.carried_ns));
        for (part, ns) in [(Part::OutsideSyscalls, gap_ns), (part, call_ns)] {
            tally.add_time(owner, self.lane(part), ns);
            let sum_ns = &mut self.trip.parts_ns[part as usize];
            *sum_ns = sum_ns.saturating_add(ns);
            self.trip.total_ns = self.trip.total_ns.saturating_add(ns);
        }
    }

    /// It makes a call that is for no statement.
    pub fn rest(&mut self, gap_ns: u64, is_idle: bool) {
        match self.current {
            Some(Owner::Statement(_)) => {
                self.trip.carried_ns = self.trip.carried_ns.saturating_add(gap_ns)
            }
            _ if self.trip.total_ns == 0 => {
                (self.trip.is_whole, self.trip.carried_ns) = (is_idle, 0)
            }
            _ => {}
        }
    }

    pub fn end_trip(
        &mut self,
        owner: Owner,
        origin_ns: u64,
        tally: &mut Tally,
        catalog: &mut Catalog,
    ) {
        let duration_ns = self.trip.total_ns;
        let trip = std::mem::replace(
            &mut self.trip,
            Trip {
                is_whole: true,
                ..Trip::default()
            },
        );
        self.signs = Signs::default();
        let (Owner::Statement(statement), Some(ended_ns)) = (owner, self.returned_ns) else {
            return;
        };
        if !trip.is_whole {
            return tally.time(owner, Measure::EarlyTrip, duration_ns);
        }
        tally.time(owner, Measure::RoundTrip, duration_ns);
        if catalog.would_list_trip(statement, duration_ns) {
            let parts = Part::ALL.into_iter().zip(trip.parts_ns);
            catalog.add_slow_trip(SlowTrip {
                statement,
                pid: self.member.pid.get(),
                start_ns: ended_ns
                    .saturating_sub(duration_ns)
                    .wrapping_sub(origin_ns)
                    .cast_signed(),
                duration_ns,
                parts_ns: parts.filter(|it| it.1 > 0).collect(),
            });
        }
    }

    /// The trace, or the process, ends at this time.
    pub fn cut_short(&mut self, end_ns: u64, tally: &mut Tally) {
        if let (Some(owner @ Owner::Statement(_)), Some(returned_ns)) =
            (self.current, self.returned_ns)
        {
            self.spend(
                owner,
                Part::Other,
                (end_ns.saturating_sub(returned_ns), 0),
                tally,
            );
            tally.time(owner, Measure::UnfinishedTrip, self.trip.total_ns);
        }
    }
}
