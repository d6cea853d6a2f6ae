//! What one call adds to its query's measures.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::{
    pool::{Pool, Span},
    reads::Reads,
    tally::{Shape, Tally},
    timeline::Timeline,
};
use crate::{
    model::{
        calls::FileClass,
        measure::{Measure, SyncTiming},
        part::Part,
        record::{NonQuery, Owner},
    },
    source::strace::{
        infer::{
            facts::{Call, Detail},
            member::Job,
        },
        parse::kinds::Verb,
    },
};

/// A call, with all that has been decided about it.
pub struct Placed<'a> {
    pub call: &'a Call,
    pub owner: Owner,
    pub part: Part,
    /// `None` without precise times.
    pub span: Option<Span>,
}

#[derive(Default)]
pub struct Meters {
    pub tally: Tally,
    pub pool: Pool,
    reads: Reads,
}

impl Meters {
    /// `wakers_owner` is what the process that ended this poll was at work on.
    pub fn measure(
        &mut self,
        placed: &Placed<'_>,
        timeline: &mut Timeline,
        wakers_owner: Option<Owner>,
    ) {
        let Placed {
            call,
            owner,
            part,
            span,
        } = *placed;
        let is_worker = call.process.job() == Job::IoWorker;
        if let Some(file) = call
            .file
            .as_ref()
            .filter(|it| it.class.get() == FileClass::Relation)
        {
            self.reads.measure(call, file, owner, &mut self.tally);
            if let Some(span) = span.filter(|_| is_worker && call.kind.verb == Verb::Read) {
                self.pool.note_read(span, owner);
            }
        }
        let tally = &mut self.tally;
        if part == Part::WalSync {
            tally.measure_call(
                owner,
                Measure::WalSync(SyncTiming::Alone),
                call,
                Shape::Kept,
            );
        }
        if matches!(part, Part::WalWrite | Part::WalSync) && call.kind.is(SyscallTraits::WRITES) {
            tally.measure_call(owner, Measure::WalWritten, call, Shape::Dropped);
        }
        if let Some(settings) = call.sighting.as_ref().and_then(|it| it.settings) {
            tally.measure(owner, Measure::ReadSettings(settings)).count += 1;
        }
        self.measure_signal(placed, is_worker, wakers_owner);
        let Some(span) = span else {
            return;
        };
        let returned_ns = timeline.returned_ns.unwrap_or(span.start_ns);
        timeline
            .commits
            .follow(call, (owner, part), returned_ns, &mut self.tally);
        let times_ns = (
            span.start_ns.saturating_sub(returned_ns),
            span.end_ns - span.start_ns,
        );
        match owner {
            _ if is_worker => self.serve(placed, timeline, times_ns),
            Owner::Statement(_) => {
                timeline.spend(owner, part, times_ns, &mut self.tally);
                if matches!(part, Part::IoWait | Part::IoSubmit | Part::SyncReplication) {
                    self.tally.measure(owner, timeline.lane(part)).count += 1;
                }
                if part == Part::IoWait && call.kind.verb == Verb::Poll {
                    self.pool.explain_wait(span, owner, &mut self.tally);
                }
            }
            Owner::NonQuery(account) => timeline.rest(
                times_ns.0,
                account.is_idle() || account == NonQuery::Connection,
            ),
        }
    }

    fn serve(
        &mut self,
        placed: &Placed<'_>,
        timeline: &mut Timeline,
        (gap_ns, call_ns): (u64, u64),
    ) {
        let busy_ns = if placed.call.kind.verb == Verb::Poll {
            0
        } else {
            call_ns
        };
        timeline.busy_ns = timeline.busy_ns.saturating_add(gap_ns + busy_ns);
        if matches!(placed.owner, Owner::Statement(_)) {
            self.tally.add_time(placed.owner, Measure::Serving, call_ns);
        }
    }

    fn measure_signal(
        &mut self,
        placed: &Placed<'_>,
        is_worker: bool,
        wakers_owner: Option<Owner>,
    ) -> Option<()> {
        match &placed.call.detail {
            Detail::Wakes(target) if is_worker != (target.job() == Job::IoWorker) => {
                let measure = if is_worker {
                    Measure::WakeupReceived
                } else {
                    Measure::WakeupSent
                };
                self.tally
                    .measure_call(placed.owner, measure, placed.call, Shape::Dropped);
            }
            Detail::WokenBy(waker, sent_ns) if is_worker != (waker.job() == Job::IoWorker) => {
                let (owner, measure) = match is_worker {
                    true => (wakers_owner?, Measure::WorkerWakes),
                    false => (placed.owner, Measure::WaiterWakes),
                };
                // A signal from before the poll woke nobody.
                let sent_ns =
                    sent_ns.filter(|&it| placed.span.is_some_and(|span| it >= span.start_ns))?;
                self.tally
                    .time(owner, measure, placed.span?.end_ns.saturating_sub(sent_ns));
            }
            _ => {}
        }
        Some(())
    }
}
