//! Charges each call to its owner, and sums the calls into intervals.

mod commits;
mod io_workers;
mod measures;
mod owners;
mod parts;
mod process;
mod reads;
mod shortfalls;
mod sums;

use std::rc::Rc;

use pgstrace_ebpf::{abi::cell::LONG_NS, rules::path};
use rustc_hash::{FxHashMap, FxHashSet};

use self::{
    io_workers::Span,
    measures::{ChargedCall, Measures},
    parts::Previous,
    process::{Definition, ProcessState},
    sums::Sums,
};
use super::{
    infer::{
        Review,
        process::{ProcessKey, RoleGroup, TracedProcess},
        queue::{Call, Detail, Queued},
    },
    parse::kinds::Action,
};
use crate::{
    model::{
        calls::FileClass,
        part::Part,
        quality::{Instrument, Shortfall},
        record::{
            Header, NonQuery, Owner, PartialCall, Process, Record, Scope, SingleCall, SlowCall,
        },
        storage::DiskOperations,
    },
    source::catalog::{Catalog, MOST_LISTED, MOST_SHORT_LIVED},
};

const INTERVAL_NS: u64 = 1_000_000_000;

/// Seconds without a call get intervals of their own, so that a range can lie within a long wait.
/// Past this many, each quiet stretch is one interval.
const MOST_QUIET_INTERVALS: u64 = 3_600;

const UNATTRIBUTED: Owner = Owner::NonQuery(NonQuery::Unattributed);
const CONNECTION: Owner = Owner::NonQuery(NonQuery::Connection);
const BACKGROUND: Owner = Owner::NonQuery(NonQuery::Background);

pub struct CallCounter {
    scope: Scope,
    has_budgets: bool,
    /// The order of different processes' calls is known.
    is_ordered: bool,
    origin_ns: u64,
    latest_ns: u64,
    closed_ns: u64,
    quiet_intervals: u64,
    listed: usize,
    processes: FxHashMap<ProcessKey, Box<ProcessState>>,
    /// Those that have made a call in this interval. The rest have nothing to report.
    active: FxHashSet<ProcessKey>,
    measures: Measures,
    has_several_processes: bool,
    has_launched_workers: bool,
}

impl CallCounter {
    pub fn new(header: &Header, is_ordered: bool) -> Self {
        Self {
            scope: header.scope.clone(),
            has_budgets: header.has(Instrument::Budgets),
            is_ordered,
            origin_ns: header.started_ns,
            latest_ns: header.started_ns,
            closed_ns: header.started_ns,
            quiet_intervals: 0,
            listed: 0,
            processes: FxHashMap::default(),
            active: FxHashSet::default(),
            measures: Measures::default(),
            has_several_processes: false,
            has_launched_workers: false,
        }
    }

    pub fn prepare(&mut self, review: Review) {
        self.has_several_processes |= review.has_several_processes;
        self.measures.io_workers.serve_unknown = review.workers_serve_unknown || !self.is_ordered;
        for process in review.new_processes {
            let behaviour = process.behaviour.borrow();
            // A backend that was busy when the trace began may have io workers reading for it
            // before its own first call.
            if process.role_group() == RoleGroup::Client
                && behaviour.began_busy
                && !behaviour.was_forked
            {
                let state = state_of(&mut self.processes, &process);
                self.measures
                    .io_workers
                    .switch(state.current.replace(UNATTRIBUTED), Some(UNATTRIBUTED));
            }
        }
    }

    /// Notes that the trace has lasted at least until this time.
    pub fn advance(&mut self, now_ns: u64) {
        self.latest_ns = self.latest_ns.max(now_ns);
    }

    pub fn add(&mut self, item: &Queued, catalog: &mut Catalog) {
        match item {
            Queued::Call(call)
                if call
                    .snapshot
                    .as_ref()
                    .is_some_and(|snapshot| snapshot.is_for_untraced) => {}
            Queued::Call(call) => self.add_call(call, catalog),
            Queued::Replied(process, owner, replies) => {
                let state = state_of(&mut self.processes, process);
                self.measures.io_workers.switch(state.current.take(), None);
                state.end_trip(*owner, self.origin_ns, &mut self.measures.sums, catalog);
                catalog.add_replies(*owner, *replies);
            }
            Queued::Exited(process) => {
                if let Some(mut state) = self.processes.remove(&process.id) {
                    state.end_unfinished_trip(0, &mut self.measures.sums);
                    self.measures.io_workers.switch(state.current, None);
                    state.report(catalog);
                    self.active.remove(&process.id);
                }
            }
        }
    }

    fn add_call(&mut self, call: &Call, catalog: &mut Catalog) {
        let owner = self.owner_of(call);
        let Some(result) = call.result else {
            return self.add_in_flight(call, owner, catalog);
        };
        let span = call
            .started
            .filter(|time| time.is_precise)
            .zip(call.duration_ns);
        let span = span.map(|(started, ns)| Span {
            start_ns: started.ns,
            end_ns: started.ns + ns,
        });
        if self.has_budgets && span.is_none() {
            catalog.add_shortfall(Shortfall::CallsUntimed, 1);
        }
        if let Some(ended_ns) = call.ended_ns() {
            self.close_interval_before(ended_ns, catalog);
            self.advance(ended_ns);
        }
        let wakers_owner = match &call.detail {
            Detail::WokenBy(waker, _) => self.latest_of(waker),
            _ => None,
        };

        let state = state_of(&mut self.processes, &call.process);
        if !std::mem::replace(&mut state.is_active, true) {
            self.active.insert(call.process.id);
        }
        let definition = match state
            .definition
            .filter(|definition| definition.revision == call.process.revision())
        {
            Some(definition) => definition,
            None => define_process(state, &mut self.listed, &mut self.measures.sums, catalog),
        };
        // Only these calls add to a measure, so the rest need no part.
        let is_measured = owner.is_query()
            || owner == UNATTRIBUTED
            || call.file_class() == Some(FileClass::Wal)
            || (call.snapshot.as_ref()).is_some_and(|snapshot| snapshot.wal.is_some());
        let part = if is_measured {
            parts::of(call, state.previous)
        } else {
            Part::Other
        };
        let charged = ChargedCall {
            call,
            owner,
            part,
            span,
        };
        self.measures.measure(&charged, state, wakers_owner);
        if let Some(span) = span.filter(|_| owner.is_query() && !call.process.is_io_worker()) {
            let since_origin = |at_ns: u64| at_ns.saturating_sub(self.origin_ns);
            let span_ns = since_origin(span.start_ns)..since_origin(span.end_ns);
            let is_long =
                span_ns.end - span_ns.start >= LONG_NS && self.scope.includes(&call.kind.syscall);
            let row = is_long.then(|| {
                (
                    catalog.row_series(owner, sums::row_of(call)),
                    call.process.pid.get(),
                )
            });
            state.spread(owner, part, span_ns, row, catalog);
        }
        if let Some(shortfall) = state
            .shortfalls
            .detect(&charged, &mut self.has_launched_workers)
        {
            catalog.add_shortfall(shortfall, 1);
        }
        state.returned_ns = span.map(|span| span.end_ns);
        state.previous = Previous {
            part,
            was_poll: call.kind.action == Action::Poll,
        };
        if call.process.role_group() == RoleGroup::Client
            || call.owner.is_some() && call.process.role_group() == RoleGroup::Background
        {
            // A backend that is still connecting reads catalogs, perhaps through io workers.
            let may_read = |owner: &Owner| [UNATTRIBUTED, CONNECTION].contains(owner);
            let current = call.next_owner.or(Some(owner).filter(may_read));
            if current != state.current {
                self.measures
                    .io_workers
                    .switch(std::mem::replace(&mut state.current, current), current);
                state.latest = current.or(state.latest);
            }
        }

        if self.scope.includes(&call.kind.syscall) {
            state.calls.count(call);
            if owner == Owner::NonQuery(NonQuery::Overflow) && !catalog.is_full() {
                catalog.add_shortfall(Shortfall::CallsOfUnlistedQueries, 1);
            }
            self.measures
                .sums
                .count(call, owner, definition.role, catalog);
            self.list_if_slow(call, owner, result, catalog);
            if self.scope.most_events.is_some() {
                self.list(call, owner, result, catalog);
            }
        }
    }

    fn list(&self, call: &Call, owner: Owner, result: i64, catalog: &mut Catalog) {
        let Some((started, duration_ns)) = call.started.zip(call.duration_ns) else {
            return catalog.add_shortfall(Shortfall::SingleCallsUntimed, 1);
        };
        let listed = SingleCall {
            series: catalog.row_series(owner, sums::row_of(call)),
            pid: call.process.pid.get(),
            start_ns: started.ns.wrapping_sub(self.origin_ns).cast_signed(),
            duration_ns,
            result,
            woken: match &call.detail {
                Detail::Wakes(target) => target.pid.get(),
                _ => None,
            },
        };
        catalog.add_single_call(listed, &self.scope);
    }

    fn list_if_slow(
        &self,
        call: &Call,
        owner: Owner,
        result: i64,
        catalog: &mut Catalog,
    ) -> Option<()> {
        let duration_ns = call
            .duration_ns
            .filter(|&ns| self.scope.slow_ns.is_some_and(|least| ns >= least))?;
        let row = sums::row_of(call);
        let file = call.file.as_ref().filter(|file| {
            path::may_show(
                file.shared_class(),
                owner == BACKGROUND,
                self.scope.raw_text,
            )
        });
        (!owner.is_idle_in(&row)).then(|| {
            catalog.add_slow_call(SlowCall {
                start_ns: call
                    .started
                    .map_or(0, |time| time.ns.wrapping_sub(self.origin_ns).cast_signed()),
                duration_ns,
                pid: call.process.pid.get(),
                owner,
                row,
                file: file.and_then(|file| file.path.clone()),
                result,
            });
        })
    }

    fn add_in_flight(&mut self, call: &Call, owner: Owner, catalog: &mut Catalog) {
        let row = sums::row_of(call);
        let started_ns = call.started.map_or(self.latest_ns, |time| time.ns);
        let observed_ns = (call.duration_ns).unwrap_or(self.latest_ns.saturating_sub(started_ns));
        if call.duration_ns.is_some() {
            self.close_interval_before(started_ns + observed_ns, catalog);
            self.advance(started_ns + observed_ns);
        }
        let state = state_of(&mut self.processes, &call.process);
        if owner.is_query() && !call.process.is_io_worker() {
            let gap_ns = started_ns.saturating_sub(state.returned_ns.unwrap_or(started_ns));
            let part = parts::of(call, state.previous);
            state.spend(owner, part, (gap_ns, observed_ns), &mut self.measures.sums);
            let start_ns = started_ns.saturating_sub(self.origin_ns);
            state.spread(owner, part, start_ns..start_ns + observed_ns, None, catalog);
            state.current =
                Some(owner).filter(|_| call.process.role_group() != RoleGroup::ParallelWorker);
        }
        state.returned_ns = Some(self.latest_ns);
        if self.scope.includes(&row.syscall) {
            catalog.push(Record::Partial(PartialCall {
                pid: call.process.pid.get(),
                owner,
                row,
                observed_ns,
                began_before_trace: false,
                in_flight_at_end: true,
            }));
        }
    }

    /// Ends the current interval if `now_ns` is past its end.
    pub fn close_interval_before(&mut self, now_ns: u64, catalog: &mut Catalog) {
        while let passed_ns @ INTERVAL_NS.. = now_ns.saturating_sub(self.closed_ns) {
            let is_quiet = self.active.is_empty();
            self.quiet_intervals += u64::from(is_quiet);
            let end_ns = match is_quiet && self.quiet_intervals > MOST_QUIET_INTERVALS {
                true => now_ns - passed_ns % INTERVAL_NS,
                false => self.closed_ns + INTERVAL_NS,
            };
            self.close_interval(end_ns, catalog);
        }
    }

    fn close_interval(&mut self, end_ns: u64, catalog: &mut Catalog) {
        self.measures.sums.drain_into(catalog);
        for key in std::mem::take(&mut self.active) {
            if let Some(state) = self.processes.get_mut(&key) {
                state.report(catalog);
                state.is_active = false;
            }
        }
        catalog.close_interval(end_ns - self.origin_ns, DiskOperations::default());
        self.closed_ns = end_ns;
    }

    pub fn finish(&mut self, catalog: &mut Catalog) {
        let end_ns = self.latest_ns.max(self.closed_ns);
        for state in self.processes.values_mut() {
            if let Some(owner) = state.end_unfinished_trip(end_ns, &mut self.measures.sums) {
                let at_ns = end_ns - self.origin_ns;
                state.spread(owner, Part::Other, at_ns..at_ns, None, catalog);
            }
        }
        self.close_interval(end_ns, catalog);
    }
}

fn state_of<'a>(
    processes: &'a mut FxHashMap<ProcessKey, Box<ProcessState>>,
    process: &Rc<TracedProcess>,
) -> &'a mut ProcessState {
    processes
        .entry(process.id)
        .or_insert_with(|| Box::new(ProcessState::new(process.clone())))
}

/// Defines a process, or brings its definition up to date.
fn define_process(
    state: &mut ProcessState,
    listed: &mut usize,
    sums: &mut Sums,
    catalog: &mut Catalog,
) -> Definition {
    state.report(catalog);
    let traced = &state.process;
    let described = Process {
        pid: traced.pid.get(),
        role: traced.role().clone(),
    };
    // Those forked in the trace are mostly short-lived.
    let most = if traced.behaviour.borrow().was_forked {
        MOST_SHORT_LIVED
    } else {
        MOST_LISTED
    };
    let (process, is_listed) = match state.definition {
        Some(Definition {
            process,
            is_listed: true,
            ..
        }) => {
            catalog.push(Record::Process(process, described));
            (process, true)
        }
        None if *listed < most => {
            *listed += 1;
            (catalog.define_process(described), true)
        }
        _ => (catalog.merged_process(&traced.role()), false),
    };
    let role = sums.role_id(&traced.role());
    *state.definition.insert(Definition {
        revision: traced.revision(),
        role,
        process,
        is_listed,
    })
}
