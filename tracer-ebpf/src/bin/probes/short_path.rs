//! A short path for the calls of a round trip that makes no others: a receive that finds nothing, the
//! wait, the receive that brings a statement, and the reply. They are most of a busy server's calls.
//!
//! After a context switch the probes' code is no longer cached, so the time goes by how much of it
//! runs, and how often it jumps. This leaves out the steps of the general path in `syscalls` that do
//! nothing for these calls. Whatever is not as expected takes the general path.

use pgstrace_ebpf::{
    abi::{
        config::{Server, State, SyscallTraits},
        owner::OwnerKey,
        part::Part,
        task::{CallDetail, Caller, Flag, Step, Task},
    },
    rarely,
    rules::file_class::{FileClass, FileId},
};

use crate::{
    budget, commit, long_calls, memory::now, pipeline, scheduler, session, slots, transactions,
};

/// A backend that makes its next call this soon has begun no statement, and no other wait, in between.
const AT_ONCE_NS: u64 = 3_000;

/// For a call whose number and arguments have been noted. `None` if it must take the general path.
#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) -> Option<()> {
    let step = core::mem::replace(&mut task.session.last_step, Step::OTHER);
    if rarely(!step.tells_next()) || rarely(task.commit.is_waiting()) {
        return None;
    }
    match step {
        Step::RECEIVED => enter_reply(task, server)?,
        _ => enter_idle(task, server, step)?,
    }
    let call = &mut task.call;
    (call.file, call.device_bytes_before) = (FileId(0), 0);
    call.is_on_short_path = Flag::YES;
    scheduler::observe_gap(task, server, task.call.owner);
    Some(())
}

const OF_CLIENT: CallDetail = CallDetail {
    part: Part::Client.number(),
    caller: Caller::BACKEND,
    ..bytemuck::zeroed()
};

#[inline(always)]
fn enter_idle(task: &mut Task, server: &Server, step: Step) -> Option<()> {
    let (call, session) = (&mut task.call, &mut task.session);
    let waits = step == Step::FOUND_NO_INPUT;
    if waits {
        if rarely(!call.is(SyscallTraits::POLLS)) {
            return None;
        }
    } else if rarely(!call.is(SyscallTraits::RECEIVES)) || rarely(call.fd != session.client_fd) {
        return None;
    }
    let now_ns = now();
    let is_late = now_ns.wrapping_sub(task.returned_ns) >= AT_ONCE_NS;
    if rarely(!session.state.is_idle()) || rarely(is_late && step != Step::WAITED) {
        return None;
    }
    if step == Step::REPLIED {
        let slot = slots::get(session.slot)?;
        if rarely(slot.pending_stamp != 0) {
            return None;
        }
        (slot.open, session.finished) = (Flag::NO, session.activity_start);
    }
    call.owner = match session.state {
        State::IDLE => OwnerKey::IDLE,
        _ => OwnerKey::IDLE_IN_TRANSACTION,
    };
    (call.detail, call.started_ns) = (OF_CLIENT, now_ns);
    call.gap_ns = now_ns.saturating_sub(task.returned_ns.max(server.started_ns));
    if waits {
        call.wait_event = server.layout.client_read;
        call.file_class = match rarely(call.fd < 0) {
            true => FileClass::NONE,
            false => FileClass::OTHER,
        };
    } else {
        (call.wait_event, call.file_class) = (0, FileClass::SOCKET);
        call.receives_from_client = Flag::YES;
        pipeline::before_receive(task);
    }
    Some(())
}

#[inline(always)]
fn enter_reply(task: &mut Task, server: &Server) -> Option<()> {
    if rarely(!task.call.is(SyscallTraits::SENDS)) || rarely(task.call.fd != task.session.client_fd)
    {
        return None;
    }
    task.call.owner = session::find_owner_of_reply(task, server)?;
    let call = &mut task.call;
    (call.detail, call.wait_event, call.file_class) = (OF_CLIENT, 0, FileClass::SOCKET);
    call.started_ns = now();
    budget::enter(task, server);
    commit::enter(task, server);
    Some(())
}

/// For a call that `enter` took.
#[inline(always)]
pub fn leave(task: &mut Task, result: i64) {
    task.returned_ns = now();
    scheduler::observe(task, task.call.owner, Part::Client, task.call_ns());
    transactions::leave(task);
    if task.call.is(SyscallTraits::SENDS) {
        budget::leave_statement(task, result);
        return long_calls::leave(task);
    }
    if task.call.receives_from_client.get() {
        session::note_receipt(task, result);
    } else {
        task.session.last_step = Step::WAITED;
    }
    budget::restart(task);
}
