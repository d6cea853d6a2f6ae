//! Keeps a process's statement while its status entry cannot be read, by `rules::unmapped`.

use pgstrace_ebpf::{
    abi::{
        config::{Server, SyscallTraits},
        counter::Counter,
        owner::OwnerKey,
        task::{RoleKey, Session, Task, stamp},
    },
    rarely,
    rules::unmapped::LastKnown,
};

use crate::{
    failures::count,
    memory::{pointer, user},
    slots,
};

/// Whether the call can be charged by the status that was read last.
#[inline(always)]
pub fn keep_status(task: &mut Task, server: &Server, awaits_client: bool) -> bool {
    if task.call.waits_for_work(&server.layout) {
        return true;
    }
    let session = &mut task.session;
    let known = LastKnown {
        state: session.state,
        has_client: session.client_fd >= 0,
        has_new_input: session.has_new_input.get(),
    };
    let holds = known.still_holds(awaits_client);
    if holds && !awaits_client {
        session.kept_stamp = stamp(session.activity_start, session.query_id) | 1;
    }
    holds
}

/// Call it when the entry has been read. If it shows another statement than the one that was kept,
/// as it can in a pipeline, some of the calls may have been that statement's.
#[inline(always)]
pub fn confirm(session: &mut Session) {
    if rarely(session.kept_stamp != 0) {
        let kept = core::mem::take(&mut session.kept_stamp);
        if kept != stamp(session.activity_start, session.query_id) | 1 {
            count(Counter::StatementUncertain);
        }
    }
}

/// The owner of a call if the entry has been unmapped ever since the trace began. User space could
/// read it then, and published the statement.
#[inline(always)]
pub fn owner_since_start(task: &mut Task, server: &Server) -> Option<OwnerKey> {
    if !task.id.predates_trace()
        || task.call.waits_for_work(&server.layout)
        || user::<u32>(pointer(server.globals.status)?).is_some()
    {
        return None;
    }
    let awaits_client =
        task.call.is(SyscallTraits::RECEIVES) || task.call.wait_event == server.layout.client_read;
    if let Some(number) = user(server.globals.slot)
        && let Some(slot) = slots::get(number)
        && slot.open.get()
        && !awaits_client
    {
        (task.call.for_slot, task.session.kept_stamp) = (number, slot.stamp | 1);
        return Some(slot.owner);
    }
    (task.role == RoleKey(server.layout.type_client)).then(|| {
        count(Counter::StatusUnreadable);
        OwnerKey::UNATTRIBUTED
    })
}
