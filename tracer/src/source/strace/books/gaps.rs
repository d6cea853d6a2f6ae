//! What a call shows the trace to lack.

use super::measures::Placed;
use crate::{
    model::{
        calls::FileClass,
        measure::BLOCK_BYTES,
        part::Part,
        quality::Shortfall,
        record::{NonQuery, Owner},
        role::Role,
    },
    source::strace::{
        infer::{facts::Detail, member::Job},
        parse::kinds::Verb,
    },
};

/// What a process has done in its current round trip.
#[derive(Clone, Copy, Default)]
pub struct Signs {
    /// How often it has woken a process that is not traced.
    strangers_woken: u64,
    was_that_last: bool,
    has_flushed: bool,
    has_shared_memory: bool,
}

impl Signs {
    /// `has_launched` is whether any statement has asked for parallel workers.
    pub fn read(&mut self, placed: &Placed<'_>, has_launched: &mut bool) -> Option<Shortfall> {
        let Placed {
            call, owner, part, ..
        } = *placed;
        let is_unattributed = owner == Owner::NonQuery(NonQuery::Unattributed);
        if let Detail::Forks(child) = &call.detail {
            // As when strace had no -f.
            return (call.process.role().0 == Role::POSTMASTER
                && *has_launched
                && !child.is_traced.get())
            .then_some(Shortfall::WorkersUntraced);
        }
        if !is_unattributed && !matches!(owner, Owner::Statement(_)) {
            return None;
        }
        let (file, is_worker) = (call.file.as_deref(), call.process.job() == Job::IoWorker);
        let was_that_last = std::mem::take(&mut self.was_that_last);
        self.has_flushed |= part.makes_durable();
        match (call.kind.verb, &call.detail) {
            (Verb::Read, _) if is_worker => {
                return is_unattributed.then_some(Shortfall::WorkerReadsAmbiguous);
            }
            _ if is_worker => {}
            (Verb::Read, Detail::Offset(_)) if file?.class.get() == FileClass::Unknown => {
                let is_blocks = call.bytes.is_some_and(|it| it > 0 && it % BLOCK_BYTES == 0);
                return is_blocks.then_some(Shortfall::ReadsUnclassified);
            }
            (Verb::Poll, _)
                if call.sighting.is_none() && self.strangers_woken > 0 && part == Part::Other =>
            {
                return Some(Shortfall::WorkersUntraced);
            }
            (Verb::Open, _) => {
                self.has_shared_memory |= file?.path.as_ref()?.starts_with("/dev/shm/PostgreSQL.")
            }
            // That is how it asks the postmaster for parallel workers.
            (_, Detail::Notifies(target))
                if self.has_shared_memory || target.role().0 == Role::POSTMASTER =>
            {
                *has_launched = true;
                return (!target.is_traced.get()).then_some(Shortfall::WorkersUntraced);
            }
            // After a flush, it is a WAL sender that it wakes.
            (_, Detail::Wakes(target)) if !target.is_traced.get() && !self.has_flushed => {
                (self.strangers_woken, self.was_that_last) = (self.strangers_woken + 1, true);
            }
            // A signal handler wakes its own process, whose pid a log may not have.
            _ if was_that_last && call.kind.syscall.0 == "rt_sigreturn" => {
                self.strangers_woken -= 1
            }
            _ => {}
        }
        None
    }
}
