//! Times wake-ups, from the signal until the sleeper runs again.

use pgstrace_ebpf::abi::{
    config::{Server, SyscallTraits},
    measure::MeasureId,
    part::Part,
    task::{Call, Caller, Flag, RoleKey, Task},
};

use crate::{measures, tasks};

/// The signal with which PostgreSQL sets another process's latch.
const SIGURG: u32 = 23;

#[inline(always)]
pub fn sets_latch(call: &Call) -> bool {
    call.is(SyscallTraits::SIGNALS) && call.arguments[1] as u32 == SIGURG
}

/// For a call that sends a signal.
#[inline(always)]
pub fn signals_io_worker(call: &Call, server: &Server) -> bool {
    tasks::with_id(call.arguments[0] as u32).is_some_and(|target| is_io_worker(target, server))
}

#[inline(always)]
fn is_io_worker(task: &Task, server: &Server) -> bool {
    task.role == RoleKey(server.layout.type_io_worker)
}

#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) -> Option<()> {
    if task.call.is(SyscallTraits::POLLS) {
        task.waker.signalled_ns = 0;
    } else if sets_latch(&task.call) {
        let sleeper = tasks::with_id(task.call.arguments[0] as u32)?;
        task.call.detail.wakes_worker = Flag::new(is_io_worker(sleeper, server));
        if sleeper.waker.signalled_ns == 0 {
            sleeper.waker.owner = task.call.owner;
            sleeper.waker.for_slot = task.call.for_slot;
            sleeper.waker.signalled_ns = task.call.started_ns;
        }
    }
    Some(())
}

/// The time from the signal until the task's poll returned. 0 if no signal ended the poll.
#[inline(always)]
pub fn latency_ns(task: &Task) -> u64 {
    match task.waker.signalled_ns {
        0 => 0,
        signalled_ns => task.returned_ns.saturating_sub(signalled_ns),
    }
}

#[inline(always)]
pub fn leave(task: &Task) {
    let latency_ns = latency_ns(task);
    if latency_ns == 0 {
        return;
    }
    if task.call.detail.caller == Caller::IO_WORKER {
        measures::add_time(task.waker.owner, MeasureId::WORKER_WAKES, latency_ns);
    } else if task.call.detail.part == Part::IoWait {
        measures::add_time(task.call.owner, MeasureId::WAITER_WAKES, latency_ns);
    }
}
