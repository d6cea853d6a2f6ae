//! What one call adds to its query's measures.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::{
    io_workers::{IoWorkers, Span},
    process::ProcessState,
    reads::Reads,
    sums::{Histogram, Sums},
};
use crate::{
    model::{
        calls::FileClass,
        measure::{FileUse, Measure, RelationPath, SyncTiming},
        part::Part,
        record::{NonQuery, Owner},
    },
    source::strace::{
        infer::queue::{Call, Detail},
        parse::kinds::Action,
    },
};

/// A call with its owner and its part of the budget.
pub struct ChargedCall<'a> {
    pub call: &'a Call,
    pub owner: Owner,
    pub part: Part,
    /// `None` without precise times.
    pub span: Option<Span>,
}

#[derive(Default)]
pub struct Measures {
    pub sums: Sums,
    pub io_workers: IoWorkers,
    reads: Reads,
}

impl Measures {
    /// If the call is a poll that a signal ended, `wakers_owner` is the sender's current owner.
    pub fn measure(
        &mut self,
        charged: &ChargedCall<'_>,
        state: &mut ProcessState,
        wakers_owner: Option<Owner>,
    ) {
        let ChargedCall {
            call,
            owner,
            part,
            span,
        } = *charged;
        let is_worker = call.process.is_io_worker();
        if let Some(file) = call
            .file
            .as_ref()
            .filter(|file| file.class.get() == FileClass::Relation)
        {
            self.reads.measure(call, file, owner, &mut self.sums);
            if let Some(span) = span.filter(|_| is_worker && call.kind.action == Action::Read) {
                self.io_workers.note_read(span, owner);
            }
        }
        let sums = &mut self.sums;
        match (call.file_class(), call.kind.action) {
            (Some(FileClass::Slru), Action::Read) => sums.use_file(owner, FileUse::Read, call),
            (Some(FileClass::Slru), Action::Write) => sums.use_file(owner, FileUse::Write, call),
            (Some(FileClass::Log), Action::Write) => {
                let log = Measure::File(FileUse::Write, RelationPath::server_log());
                sums.measure_call(owner, log, call, Histogram::Dropped);
            }
            _ => {}
        }
        if part == Part::WalSync {
            sums.measure_call(
                owner,
                Measure::WalSync(SyncTiming::Alone),
                call,
                Histogram::Kept,
            );
        }
        if matches!(part, Part::WalWrite | Part::WalSync) && call.kind.is(SyscallTraits::WRITES) {
            sums.measure_call(owner, Measure::WalWritten, call, Histogram::Dropped);
        }
        if let Some(settings) = call
            .snapshot
            .as_ref()
            .and_then(|snapshot| snapshot.settings)
        {
            sums.measure(owner, Measure::ReadSettings(settings)).count += 1;
        }
        self.measure_signal(charged, is_worker, wakers_owner);
        let Some(span) = span else {
            return;
        };
        let returned_ns = state.returned_ns.unwrap_or(span.start_ns);
        state
            .commits
            .follow(call, (owner, part), returned_ns, &mut self.sums);
        let gap_ns = span.start_ns.saturating_sub(returned_ns);
        let gap_ns = state.charge_apart(call.placement, owner, gap_ns, &mut self.sums);
        let times_ns = (gap_ns, span.end_ns - span.start_ns);
        match owner {
            _ if is_worker => self.measure_io_worker(charged, state, times_ns),
            Owner::Statement(_) | Owner::NonQuery(NonQuery::Overflow) => {
                state.spend(owner, part, times_ns, &mut self.sums);
                if matches!(part, Part::IoWait | Part::IoSubmit | Part::SyncReplication) {
                    self.sums.measure(owner, state.measure_of(part)).count += 1;
                }
                if part == Part::IoWait && call.kind.action == Action::Poll {
                    self.io_workers.explain_wait(span, owner, &mut self.sums);
                }
            }
            Owner::NonQuery(non_query) => {
                state.note_non_query(non_query.is_idle() || non_query == NonQuery::Connection)
            }
        }
    }

    fn measure_io_worker(
        &mut self,
        charged: &ChargedCall<'_>,
        state: &mut ProcessState,
        (gap_ns, call_ns): (u64, u64),
    ) {
        let busy_ns = if charged.call.kind.action == Action::Poll || charged.part == Part::Lock {
            0
        } else {
            call_ns
        };
        state.busy_ns = state.busy_ns.saturating_add(gap_ns + busy_ns);
        if charged.owner.is_query() {
            self.sums.add_time(charged.owner, Measure::Serving, call_ns);
        }
    }

    fn measure_signal(
        &mut self,
        charged: &ChargedCall<'_>,
        is_worker: bool,
        wakers_owner: Option<Owner>,
    ) -> Option<()> {
        match &charged.call.detail {
            Detail::Wakes(target) if is_worker != target.is_io_worker() => {
                let measure = if is_worker {
                    Measure::WakeupReceived
                } else {
                    Measure::WakeupSent
                };
                self.sums
                    .measure_call(charged.owner, measure, charged.call, Histogram::Dropped);
            }
            Detail::WokenBy(waker, sent_ns) if is_worker != waker.is_io_worker() => {
                let (owner, measure) = match is_worker {
                    true => (wakers_owner?, Measure::WorkerWakes),
                    false => (charged.owner, Measure::WaiterWakes),
                };
                // A signal sent before the poll began did not wake a sleeping process.
                let span = charged.span?;
                let sent_ns = sent_ns.filter(|&ns| ns >= span.start_ns)?;
                self.sums
                    .time(owner, measure, span.end_ns.saturating_sub(sent_ns));
            }
            _ => {}
        }
        Some(())
    }
}
