//! Whom a call is charged to, now that its process's role is known.

use super::{BACKGROUND, CONNECTION, CallCounter, UNATTRIBUTED};
use crate::{
    model::{
        calls::FileClass,
        record::{NonQuery, Owner},
    },
    source::strace::{
        infer::{
            process::{RoleGroup, TracedProcess},
            queue::{Call, Detail},
        },
        parse::kinds::Action,
    },
};

impl CallCounter {
    pub(super) fn latest_of(&self, process: &TracedProcess) -> Option<Owner> {
        self.processes.get(&process.id)?.latest
    }

    pub(super) fn owner_of(&self, call: &Call) -> Owner {
        let (process, behaviour) = (&call.process, call.process.behaviour.borrow());
        let was_seen = call
            .snapshot
            .as_ref()
            .is_some_and(|snapshot| snapshot.owner.is_some());
        match (call.owner, process.role_group()) {
            (Some(owner), _) if was_seen => owner,
            (_, RoleGroup::IoWorker) if !is_service(call) => BACKGROUND,
            (_, RoleGroup::IoWorker) => self.measures.io_workers.only_possible_owner(),
            (_, RoleGroup::ParallelWorker) => {
                let leader = process.leader.borrow();
                leader
                    .as_deref()
                    .and_then(|leader| self.latest_of(leader))
                    .filter(|_| self.is_ordered)
                    .unwrap_or(UNATTRIBUTED)
            }
            (Some(owner), _) => owner,
            (None, RoleGroup::Background) => BACKGROUND,
            (None, RoleGroup::Client) if behaviour.was_forked && behaviour.has_client => CONNECTION,
            (None, RoleGroup::Client) if !behaviour.began_busy => Owner::NonQuery(NonQuery::Idle),
            // A lone traced process is taken for a backend, since someone chose it.
            (None, RoleGroup::Unknown)
                if self.has_several_processes && behaviour.runs_on_a_timer() =>
            {
                BACKGROUND
            }
            (None, _) => UNATTRIBUTED,
        }
    }
}

/// Whether an io worker's call serves a request: it is on the request's file, or it wakes the
/// backend that waits.
fn is_service(call: &Call) -> bool {
    match &call.detail {
        Detail::Wakes(target) => !target.is_io_worker(),
        Detail::Offset(_) => true,
        _ => call.kind.action != Action::Close && call.file_class() == Some(FileClass::Relation),
    }
}
