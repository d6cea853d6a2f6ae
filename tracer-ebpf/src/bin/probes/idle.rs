//! A short path for the calls between two statements: a receive that finds nothing, the wait, and the
//! receive that brings the next one. They are most of a busy server's calls.
//!
//! After a context switch the probes' code is no longer cached, so the time goes by how much of it
//! runs. This does what the general path in `syscalls` would do for these calls, and reads nothing of
//! the server. Whatever is not as expected takes the general path.

use bytemuck::Zeroable;
use pgstrace_ebpf::abi::{
    config::{Server, State, SyscallTraits},
    owner::OwnerKey,
    part::Part,
    task::{CallDetail, Caller, Flag, Step, Task},
};

use crate::{budget, files, memory::now, pipeline, scheduler, session, slots, transactions};

/// A backend that makes its next call this soon has begun no statement, and no other wait, in between.
const AT_ONCE_NS: u64 = 3_000;

/// For a call whose number and arguments have been noted. `None` if it must take the general path.
#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) -> Option<()> {
    let step = core::mem::replace(&mut task.session.last_step, Step::OTHER);
    if step == Step::OTHER {
        return None;
    }
    let receives = task.call.is(SyscallTraits::RECEIVES) && task.call.fd == task.session.client_fd;
    let is_expected = match step {
        Step::FOUND_NO_INPUT => task.call.is(SyscallTraits::POLLS),
        _ => receives,
    };
    if !is_expected || !task.session.state.is_idle() || task.commit.is_waiting() {
        return None;
    }
    let now_ns = now();
    if step != Step::WAITED && now_ns.wrapping_sub(task.returned_ns) >= AT_ONCE_NS {
        return None;
    }
    if step == Step::REPLIED {
        slots::get(task.session.slot)
            .filter(|slot| slot.pending_stamp == 0)?
            .open = Flag::NO;
        task.session.finished = task.session.activity_start;
    }
    let call = &mut task.call;
    call.owner = match task.session.state {
        State::IDLE => OwnerKey::IDLE,
        _ => OwnerKey::IDLE_IN_TRANSACTION,
    };
    call.detail = CallDetail {
        part: Part::Client.number(),
        caller: Caller::BACKEND,
        ..CallDetail::zeroed()
    };
    call.wait_event = if receives {
        0
    } else {
        server.layout.client_read
    };
    call.receives_from_client = Flag::new(receives);
    (call.started_ns, call.device_bytes_before) = (now_ns, 0);
    call.gap_ns = now_ns.saturating_sub(task.returned_ns.max(server.started_ns));
    call.is_on_short_path = Flag::YES;
    files::describe(task);
    task.waker.signalled_ns = 0;
    if receives {
        pipeline::before_receive(task);
    }
    scheduler::observe(
        task,
        task.call.owner,
        Part::OutsideSyscalls,
        task.call.gap_ns,
    );
    Some(())
}

/// For a call that `enter` took.
#[inline(always)]
pub fn leave(task: &mut Task, result: i64) {
    if task.call.receives_from_client.get() {
        session::note_receipt(task, result);
    } else {
        task.session.last_step = Step::WAITED;
    }
    task.returned_ns = now();
    scheduler::observe(task, task.call.owner, Part::Client, task.call_ns());
    transactions::leave(task);
    budget::restart(task);
}
