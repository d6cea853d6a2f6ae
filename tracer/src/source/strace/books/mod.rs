//! Charges each fact to its owner, and sums the facts into intervals.

mod commits;
mod gaps;
mod measures;
mod owners;
mod parts;
mod pool;
mod reads;
mod tally;
mod timeline;

use std::rc::Rc;

use rustc_hash::FxHashMap;

use self::{
    measures::{Meters, Placed},
    parts::Previous,
    pool::Span,
    timeline::{Entry, Timeline},
};
use super::{
    infer::{
        Review,
        facts::{Call, Detail, Fact},
        member::{Job, Member, MemberId},
    },
    parse::kinds::Verb,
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

const UNATTRIBUTED: Owner = Owner::NonQuery(NonQuery::Unattributed);
const CONNECTION: Owner = Owner::NonQuery(NonQuery::Connection);
const BACKGROUND: Owner = Owner::NonQuery(NonQuery::Background);

pub struct Books {
    scope: Scope,
    has_budgets: bool,
    /// The order of different processes' calls is known.
    is_ordered: bool,
    origin_ns: u64,
    latest_ns: u64,
    closed_ns: u64,
    listed: usize,
    timelines: FxHashMap<MemberId, Box<Timeline>>,
    meters: Meters,
    has_several_processes: bool,
    has_launched_workers: bool,
}

impl Books {
    pub fn new(header: &Header, is_ordered: bool) -> Self {
        Self {
            scope: header.scope.clone(),
            has_budgets: header.has(Instrument::Budgets),
            is_ordered,
            origin_ns: header.started_ns,
            latest_ns: header.started_ns,
            closed_ns: header.started_ns,
            listed: 0,
            timelines: FxHashMap::default(),
            meters: Meters::default(),
            has_several_processes: false,
            has_launched_workers: false,
        }
    }

    pub fn prepare(&mut self, review: Review) {
        self.has_several_processes |= review.has_several_processes;
        self.meters.pool.serves_strangers = review.workers_serve_strangers || !self.is_ordered;
        for member in review.newcomers {
            let habits = member.habits.borrow();
            // It may have asked a worker for a read before it made its first call.
            if member.job() == Job::Client && habits.began_busy && !habits.was_forked {
                let timeline = timeline_of(&mut self.timelines, &member);
                self.meters
                    .pool
                    .switch(timeline.current.replace(UNATTRIBUTED), Some(UNATTRIBUTED));
            }
        }
    }

    /// The trace has lasted at least until this time.
    pub fn advance(&mut self, now_ns: u64) {
        self.latest_ns = self.latest_ns.max(now_ns);
    }

    pub fn enter(&mut self, fact: &Fact, catalog: &mut Catalog) {
        match fact {
            Fact::Call(call) if call.sighting.as_ref().is_some_and(|it| it.is_foreign) => {}
            Fact::Call(call) => self.enter_call(call, catalog),
            Fact::Replied(member, owner, replies) => {
                let timeline = timeline_of(&mut self.timelines, member);
                self.meters.pool.switch(timeline.current.take(), None);
                timeline.end_trip(*owner, self.origin_ns, &mut self.meters.tally, catalog);
                if let Owner::Statement(id) = owner {
                    catalog.add_replies(*id, *replies);
                }
            }
            Fact::Exited(member) => {
                if let Some(mut timeline) = self.timelines.remove(&member.id) {
                    timeline.cut_short(0, &mut self.meters.tally);
                    self.meters.pool.switch(timeline.current, None);
                    timeline.report(catalog);
                }
            }
        }
    }

    fn enter_call(&mut self, call: &Call, catalog: &mut Catalog) {
        let owner = self.owner_of(call);
        let Some(result) = call.result else {
            return self.enter_in_flight(call, owner, catalog);
        };
        let span = call
            .started
            .filter(|it| it.is_precise)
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

        let timeline = timeline_of(&mut self.timelines, &call.process);
        let entry = match timeline
            .entry
            .filter(|it| it.revision == call.process.revision())
        {
            Some(entry) => entry,
            None => enrol(timeline, &mut self.listed, &mut self.meters, catalog),
        };
        // Most other calls are of no measure.
        let is_measured = matches!(owner, Owner::Statement(_) | UNATTRIBUTED)
            || call
                .file
                .as_ref()
                .is_some_and(|it| it.class.get() == FileClass::Wal);
        let part = if is_measured {
            parts::of(call, timeline.previous)
        } else {
            Part::Other
        };
        let placed = Placed {
            call,
            owner,
            part,
            span,
        };
        self.meters.measure(&placed, timeline, wakers_owner);
        if let Some(shortfall) = timeline.signs.read(&placed, &mut self.has_launched_workers) {
            catalog.add_shortfall(shortfall, 1);
        }
        timeline.returned_ns = span.map(|it| it.end_ns);
        timeline.previous = Previous {
            part,
            was_poll: call.kind.verb == Verb::Poll,
        };
        if call.process.job() == Job::Client
            || call.owner.is_some() && call.process.job() == Job::Background
        {
            // A backend that is starting reads catalogs, and may ask io workers to.
            let may_read = |it: &Owner| [UNATTRIBUTED, CONNECTION].contains(it);
            let current = call.then.or(Some(owner).filter(may_read));
            if current != timeline.current {
                self.meters
                    .pool
                    .switch(std::mem::replace(&mut timeline.current, current), current);
                timeline.latest = current.or(timeline.latest);
            }
        }

        if self.scope.includes(&call.kind.syscall) {
            timeline.sums.count(call);
            self.meters.tally.count(call, owner, entry.role, catalog);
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
            series: catalog.row_series(owner, tally::row_of(call)),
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
            .filter(|&it| self.scope.slow_ns.is_some_and(|least| it >= least))?;
        let row = tally::row_of(call);
        // A literal may have named a file that is not one of the database's.
        let may_show =
            self.scope.raw_text || owner == BACKGROUND || row.file_class != Some(FileClass::Other);
        let file = call.file.as_ref().filter(|_| may_show);
        (!owner.is_idle_in(&row)).then(|| {
            catalog.add_slow_call(SlowCall {
                start_ns: call
                    .started
                    .map_or(0, |it| it.ns.wrapping_sub(self.origin_ns).cast_signed()),
                duration_ns,
                pid: call.process.pid.get(),
                owner,
                row,
                file: file.and_then(|it| it.path.clone()),
                result,
            });
        })
    }

    fn enter_in_flight(&mut self, call: &Call, owner: Owner, catalog: &mut Catalog) {
        let row = tally::row_of(call);
        let started_ns = call.started.map_or(self.latest_ns, |it| it.ns);
        let observed_ns = self.latest_ns.saturating_sub(started_ns);
        let timeline = timeline_of(&mut self.timelines, &call.process);
        if matches!(owner, Owner::Statement(_)) && call.process.job() != Job::IoWorker {
            let gap_ns = started_ns.saturating_sub(timeline.returned_ns.unwrap_or(started_ns));
            let part = parts::of(call, timeline.previous);
            timeline.spend(owner, part, (gap_ns, observed_ns), &mut self.meters.tally);
            timeline.current = Some(owner).filter(|_| call.process.job() != Job::ParallelWorker);
        }
        timeline.returned_ns = Some(self.latest_ns);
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

    /// Ends the interval if this time lies beyond it.
    pub fn close_interval_before(&mut self, now_ns: u64, catalog: &mut Catalog) {
        let passed_ns = now_ns.saturating_sub(self.closed_ns);
        if passed_ns >= INTERVAL_NS {
            self.close_interval(now_ns - passed_ns % INTERVAL_NS, catalog);
        }
    }

    fn close_interval(&mut self, end_ns: u64, catalog: &mut Catalog) {
        self.meters.tally.drain_into(catalog);
        self.timelines
            .values_mut()
            .for_each(|it| it.report(catalog));
        catalog.close_interval(end_ns - self.origin_ns, DiskOperations::default());
        self.closed_ns = end_ns;
    }

    pub fn finish(&mut self, catalog: &mut Catalog) {
        let end_ns = self.latest_ns.max(self.closed_ns);
        for timeline in self.timelines.values_mut() {
            timeline.cut_short(end_ns, &mut self.meters.tally);
        }
        self.close_interval(end_ns, catalog);
    }
}

fn timeline_of<'a>(
    timelines: &'a mut FxHashMap<MemberId, Box<Timeline>>,
    member: &Rc<Member>,
) -> &'a mut Timeline {
    timelines
        .entry(member.id)
        .or_insert_with(|| Box::new(Timeline::new(member.clone())))
}

/// Defines a process, or brings its definition up to date.
fn enrol(
    timeline: &mut Timeline,
    listed: &mut usize,
    meters: &mut Meters,
    catalog: &mut Catalog,
) -> Entry {
    timeline.report(catalog);
    let member = &timeline.member;
    let described = Process {
        pid: member.pid.get(),
        role: member.role().clone(),
    };
    // Those forked in the trace are mostly short-lived.
    let most = if member.habits.borrow().was_forked {
        MOST_SHORT_LIVED
    } else {
        MOST_LISTED
    };
    let (process, is_listed) = match timeline.entry {
        Some(Entry {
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
        _ => (catalog.merged_process(&member.role()), false),
    };
    let role = meters.tally.role_id(&member.role());
    *timeline.entry.insert(Entry {
        revision: member.revision(),
        role,
        process,
        is_listed,
    })
}
