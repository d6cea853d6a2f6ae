//! Whom a call is charged to, now that its process's role is known.

use super::{BACKGROUND, Books, CONNECTION, UNATTRIBUTED};
use crate::{
    model::{
        calls::FileClass,
        record::{NonQuery, Owner},
    },
    source::strace::{
        infer::{
            facts::{Call, Detail},
            member::{Job, Member},
        },
        parse::kinds::Verb,
    },
};

impl Books {
    pub(super) fn latest_of(&self, member: &Member) -> Option<Owner> {
        self.timelines.get(&member.id)?.latest
    }

    pub(super) fn owner_of(&self, call: &Call) -> Owner {
        let (member, habits) = (&call.process, call.process.habits.borrow());
        let was_seen = call.sighting.as_ref().is_some_and(|it| it.owner.is_some());
        match (call.owner, member.job()) {
            (Some(owner), _) if was_seen => owner,
            (_, Job::IoWorker) if !is_service(call) => BACKGROUND,
            (_, Job::IoWorker) => self.meters.pool.only_possible_owner(),
            (_, Job::ParallelWorker) => {
                let leader = member.leader.borrow();
                leader
                    .as_deref()
                    .and_then(|it| self.latest_of(it))
                    .filter(|_| self.is_ordered)
                    .unwrap_or(UNATTRIBUTED)
            }
            (Some(owner), _) => owner,
            (None, Job::Background) => BACKGROUND,
            (None, Job::Client) if habits.was_forked && habits.has_client => CONNECTION,
            (None, Job::Client) if !habits.began_busy => Owner::NonQuery(NonQuery::Idle),
            // One that is traced alone was chosen for its query.
            (None, Job::Unknown) if self.has_several_processes && habits.runs_on_a_timer() => {
                BACKGROUND
            }
            (None, _) => UNATTRIBUTED,
        }
    }
}

/// Whether an io worker's call is for a request: on its file, or to wake the process that waits.
fn is_service(call: &Call) -> bool {
    match &call.detail {
        Detail::Wakes(target) => target.job() != Job::IoWorker,
        Detail::Offset(_) => true,
        _ => {
            call.kind.verb != Verb::Close
                && call
                    .file
                    .as_ref()
                    .is_some_and(|it| it.class.get() == FileClass::Relation)
        }
    }
}
