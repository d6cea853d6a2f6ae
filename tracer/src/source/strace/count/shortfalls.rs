//! Detects calls that show the trace to be incomplete, such as a signal to an untraced worker.

use super::measures::ChargedCall;
use crate::{
    model::{
        calls::FileClass,
        measure::BLOCK_BYTES,
        part::Part,
        quality::Shortfall,
        record::{NonQuery, Owner},
        role::Role,
    },
    source::strace::{infer::queue::Detail, parse::kinds::Action},
};

/// What a process has done in its current round trip.
#[derive(Clone, Copy, Default)]
pub struct ShortfallDetector {
    /// How often it has woken a process that is not traced.
    untraced_woken: u64,
    /// Its previous call was such a wake-up.
    just_woke_untraced: bool,
    has_flushed: bool,
    has_shared_memory: bool,
}

impl ShortfallDetector {
    /// `has_launched` records whether any statement so far has asked for parallel workers.
    pub fn detect(
        &mut self,
        charged: &ChargedCall<'_>,
        has_launched: &mut bool,
    ) -> Option<Shortfall> {
        let ChargedCall {
            call, owner, part, ..
        } = *charged;
        let is_unattributed = owner == Owner::NonQuery(NonQuery::Unattributed);
        if let Detail::Forks(child) = &call.detail {
            // The postmaster forked a worker that is not traced, as when strace ran without -f.
            return (call.process.role().0 == Role::POSTMASTER
                && *has_launched
                && !child.is_traced.get())
            .then_some(Shortfall::WorkersUntraced);
        }
        if !is_unattributed && !owner.is_query() {
            return None;
        }
        let (file, is_worker) = (call.file.as_deref(), call.process.is_io_worker());
        let just_woke_untraced = std::mem::take(&mut self.just_woke_untraced);
        self.has_flushed |= part.makes_durable();
        match (call.kind.action, &call.detail) {
            (Action::Read, _) if is_worker => {
                return is_unattributed.then_some(Shortfall::WorkerReadsAmbiguous);
            }
            _ if is_worker => {}
            (Action::Read, Detail::Offset(_)) if file?.class.get() == FileClass::Unknown => {
                let is_blocks = call
                    .bytes
                    .is_some_and(|bytes| bytes > 0 && bytes % BLOCK_BYTES == 0);
                return is_blocks.then_some(Shortfall::ReadsUnclassified);
            }
            (Action::Poll, _)
                if call.snapshot.is_none() && self.untraced_woken > 0 && part == Part::Other =>
            {
                return Some(Shortfall::WorkersUntraced);
            }
            (Action::Open, _) => {
                self.has_shared_memory |= file?.path.as_ref()?.starts_with("/dev/shm/PostgreSQL.")
            }
            // A backend asks the postmaster for parallel workers with SIGUSR1.
            (_, Detail::Notifies(target))
                if self.has_shared_memory || target.role().0 == Role::POSTMASTER =>
            {
                *has_launched = true;
                return (!target.is_traced.get()).then_some(Shortfall::WorkersUntraced);
            }
            // After a WAL flush the woken process is a WAL sender, and so no worker.
            (_, Detail::Wakes(target)) if !target.is_traced.get() && !self.has_flushed => {
                (self.untraced_woken, self.just_woke_untraced) = (self.untraced_woken + 1, true);
            }
            // That wake-up came from a signal handler, which wakes only its own process.
            _ if just_woke_untraced && call.kind.syscall.0 == "rt_sigreturn" => {
                self.untraced_woken -= 1
            }
            _ => {}
        }
        None
    }
}
