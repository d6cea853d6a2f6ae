//! What is kept for each process from one call to the next: its sums and its current round trip.

use std::{ops::Range, rc::Rc};

use pgstrace_ebpf::abi::cell::LONG_NS;

use super::{
    commits::Commits,
    parts::Previous,
    shortfalls::ShortfallDetector,
    sums::{ProcessSums, RoleId, Sums},
};
use crate::{
    model::{
        measure::Measure,
        part::Part,
        record::{Owner, Pid, ProcessId, SeriesId, SlowTrip},
    },
    source::{
        catalog::Catalog,
        strace::infer::{
            pipelines::Placement,
            process::{RoleGroup, TracedProcess},
        },
    },
};

/// A process's definition in the catalog.
#[derive(Clone, Copy)]
pub struct Definition {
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
}

impl Trip {
    fn add(&mut self, part: Part, ns: u64) {
        let sum_ns = &mut self.parts_ns[part as usize];
        *sum_ns = sum_ns.saturating_add(ns);
        self.total_ns = self.total_ns.saturating_add(ns);
    }
}

pub struct ProcessState {
    pub process: Rc<TracedProcess>,
    pub definition: Option<Definition>,
    /// When its latest call returned.
    pub returned_ns: Option<u64>,
    pub previous: Previous,
    /// The statement that a backend is running.
    pub current: Option<Owner>,
    /// `current`, or else the last statement that it ran.
    pub latest: Option<Owner>,
    pub shortfalls: ShortfallDetector,
    /// `calls` and `busy_ns` cover the time since the last `report`.
    pub calls: ProcessSums,
    pub busy_ns: u64,
    /// It has made a call in this interval.
    pub is_active: bool,
    pub commits: Commits,
    trip: Trip,
    /// The gap that `spend` was last given.
    gap_ns: u64,
}

impl ProcessState {
    pub fn new(process: Rc<TracedProcess>) -> Self {
        Self {
            process,
            definition: None,
            returned_ns: None,
            previous: Previous {
                part: Part::OutsideSyscalls,
                was_poll: false,
            },
            current: None,
            latest: None,
            shortfalls: ShortfallDetector::default(),
            calls: ProcessSums::default(),
            busy_ns: 0,
            is_active: false,
            commits: Commits::default(),
            trip: Trip::default(),
            gap_ns: 0,
        }
    }

    /// Moves the process's sums into the catalog.
    pub fn report(&mut self, catalog: &mut Catalog) {
        let Some(Definition { process, .. }) = self.definition else {
            return;
        };
        self.calls.drain_into(process, catalog);
        if let busy_ns @ 1.. = std::mem::take(&mut self.busy_ns) {
            catalog.add_busy_time(process, busy_ns);
        }
    }

    /// The measure that holds this process's time in a part.
    pub fn measure_of(&self, part: Part) -> Measure {
        match self.process.role_group() {
            RoleGroup::ParallelWorker => Measure::Parallel(part),
            _ => Measure::Spent(part),
        }
    }

    /// Adds a statement's call, and the gap since the previous call, to the budget.
    pub fn spend(
        &mut self,
        owner: Owner,
        part: Part,
        (gap_ns, call_ns): (u64, u64),
        sums: &mut Sums,
    ) {
        for (part, ns) in [(Part::OutsideSyscalls, gap_ns), (part, call_ns)] {
            sums.add_time(owner, self.measure_of(part), ns);
            self.trip.add(part, ns);
        }
        self.gap_ns = gap_ns;
    }

    /// After `spend`, says when the call and its gap took place, in case they began in an earlier
    /// interval. `row` counts the call.
    pub fn spread(
        &self,
        owner: Owner,
        part: Part,
        call_ns: Range<u64>,
        row: Option<(SeriesId, Option<Pid>)>,
        catalog: &mut Catalog,
    ) {
        let gap_ns = call_ns.start.saturating_sub(self.gap_ns)..call_ns.start;
        for (part, span_ns, row) in [(Part::OutsideSyscalls, gap_ns, None), (part, call_ns, row)] {
            if let time_ns @ LONG_NS.. = span_ns.end - span_ns.start {
                catalog.add_long_time((owner, self.measure_of(part)), span_ns, time_ns, row);
            }
        }
    }

    /// Charges what of a call's gap is not its owner's, and returns the rest.
    pub fn charge_apart(
        &mut self,
        placement: Placement,
        owner: Owner,
        gap_ns: u64,
        sums: &mut Sums,
    ) -> u64 {
        let Some(statement) = placement.statement else {
            return gap_ns;
        };
        let unplaced_ns = placement.unplaced_ns.min(gap_ns);
        let is_paused = matches!(owner, Owner::NonQuery(kind) if kind.is_idle());
        let statement = if is_paused { statement } else { owner };
        sums.add_time(statement, Measure::Unplaced, unplaced_ns);
        self.trip.add(Part::OutsideSyscalls, unplaced_ns);
        if is_paused && statement.is_query() {
            self.spend(statement, Part::Other, (gap_ns - unplaced_ns, 0), sums);
            return 0;
        }
        gap_ns - unplaced_ns
    }

    /// Notes a call that belongs to no statement.
    pub fn note_non_query(&mut self, is_idle: bool) {
        if self.trip.total_ns == 0 && !self.current.is_some_and(Owner::is_query) {
            self.trip.is_whole = is_idle;
        }
    }

    pub fn end_trip(
        &mut self,
        owner: Owner,
        origin_ns: u64,
        sums: &mut Sums,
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
        self.shortfalls = ShortfallDetector::default();
        let Some(ended_ns) = self.returned_ns.filter(|_| owner.is_query()) else {
            return;
        };
        if !trip.is_whole {
            return sums.time(owner, Measure::EarlyTrip, duration_ns);
        }
        sums.time(owner, Measure::RoundTrip, duration_ns);
        if let Owner::Statement(statement) = owner
            && catalog.would_list_trip(statement, duration_ns)
        {
            let parts = Part::ALL.into_iter().zip(trip.parts_ns);
            catalog.add_slow_trip(SlowTrip {
                statement,
                pid: self.process.pid.get(),
                start_ns: ended_ns
                    .saturating_sub(duration_ns)
                    .wrapping_sub(origin_ns)
                    .cast_signed(),
                duration_ns,
                parts_ns: parts.filter(|&(_, ns)| ns > 0).collect(),
            });
        }
    }

    /// Records the unfinished round trip of a process that exits, or that outlasts the trace. Returns
    /// its owner.
    pub fn end_unfinished_trip(&mut self, end_ns: u64, sums: &mut Sums) -> Option<Owner> {
        let owner = self.current.filter(|owner| owner.is_query())?;
        let gap_ns = end_ns.saturating_sub(self.returned_ns?);
        self.spend(owner, Part::Other, (gap_ns, 0), sums);
        sums.time(owner, Measure::UnfinishedTrip, self.trip.total_ns);
        Some(owner)
    }
}
