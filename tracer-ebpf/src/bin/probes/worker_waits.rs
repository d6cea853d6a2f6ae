//! Explains each wait for an io worker, by what the workers were doing meanwhile.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use pgstrace_ebpf::abi::{
    config::{Server, SyscallTraits},
    measure::MeasureId,
    part::Part,
    task::{Call, Caller, Slot, Task, TaskNumber},
};

use crate::{
    asm::{add_atomically, step},
    measures, slots, tasks, wakeup,
};

/// How long all io workers together have been busy.
#[btf_map]
static WORKERS_BUSY_NS: Array<u64, 1> = Array::new();

#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) -> Option<()> {
    if task.call.detail.caller == Caller::IO_WORKER && task.call.reads_relation() {
        begin_read(task, slots::get(task.call.for_slot)?);
    } else if waits_for_worker(&task.call, server) {
        let (slot, now_ns) = (slots::get(task.call.for_slot)?, task.call.started_ns);
        (slot.queued_ns, slot.waiting_ns) = (0, now_ns);
        task.worker_wait.reading_ns = slot.reading.read(now_ns);
        if task.worker_wait.sampled_ns == 0 {
            (task.worker_wait.sampled_ns, task.worker_wait.busy_ns) =
                (now_ns, *WORKERS_BUSY_NS.get(0)?);
        }
    }
    Some(())
}

#[inline(always)]
pub fn leave(task: &mut Task, server: &Server) -> Option<()> {
    if task.call.detail.caller == Caller::IO_WORKER {
        let mut busy_ns = task.call.gap_ns;
        if task.call.is(SyscallTraits::POLLS) {
            (task.worker_wait.awake_ns, task.worker_wait.last_served) = (task.returned_ns, 0);
        } else if task.call.detail.part != Part::Lock {
            busy_ns += task.call_ns();
        }
        add_atomically(WORKERS_BUSY_NS.get_ptr_mut(0)?, busy_ns);
        end_read(task);
    } else if waits_for_worker(&task.call, server) {
        explain_wait(task.number.0);
    }
    Some(())
}

/// Notes that the task is no longer reading for its requester, if it was.
#[inline(always)]
pub fn end_read(task: &Task) {
    if task.call.detail.in_flight != 0
        && let Some(slot) = slots::get(task.call.for_slot)
    {
        step(&mut slot.reading, task.returned_ns, -1);
    }
}

#[inline(always)]
fn waits_for_worker(call: &Call, server: &Server) -> bool {
    call.detail.part == Part::IoWait && call.is(SyscallTraits::POLLS) && server.aio.handles != 0
}

/// Counts a read as in progress, and returns how many the requester now has in progress.
#[inline(always)]
pub fn add_read(requester: &mut Slot, now_ns: u64) -> u8 {
    step(&mut requester.reading, now_ns, 1);
    requester.reading.in_progress.clamp(1, u8::MAX.into()) as u8
}

#[inline(always)]
fn begin_read(worker: &mut Task, requester: &mut Slot) {
    let now_ns = worker.call.started_ns;
    let served = u64::from(worker.call.for_slot) + 1;
    let before = core::mem::replace(&mut worker.worker_wait.last_served, served);
    let came_from_another = before != 0 && before != served;
    if came_from_another && requester.waiting_ns != 0 && requester.reading.in_progress == 0 {
        let since_ns = (requester.waiting_ns.max(requester.reading.changed_ns))
            .max(worker.worker_wait.awake_ns);
        requester.queued_ns += now_ns.saturating_sub(since_ns);
    }
    worker.call.detail.in_flight = add_read(requester, now_ns);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn explain_wait(task: u32) -> u64 {
    let explain = || {
        let task = tasks::numbered(TaskNumber(task))?;
        split_wait(task, slots::get(task.call.for_slot)?);
        sample_busy_time(task, *WORKERS_BUSY_NS.get(0)?);
        Some(())
    };
    explain().is_some().into()
}

#[inline(always)]
fn split_wait(task: &Task, slot: &mut Slot) {
    slot.waiting_ns = 0;
    let mut rest_ns = task.call_ns();
    let mut take = |id: MeasureId, most_ns: u64| {
        let taken_ns = most_ns.min(rest_ns);
        rest_ns -= taken_ns;
        if taken_ns != 0 {
            measures::add_time(task.call.owner, id, taken_ns);
        }
    };
    let reading_ns = slot.reading.read(task.returned_ns);
    let own_ns = reading_ns.saturating_sub(task.worker_wait.reading_ns);
    take(MeasureId::WAIT_OWN_READ, own_ns);
    take(MeasureId::WAIT_QUEUED, slot.queued_ns);
    // A worker woke it after another process's read: both wanted the same block.
    if wakeup::latency_ns(task) != 0 && task.waker.for_slot != task.call.for_slot {
        let until_signal_ns = task.call_ns().saturating_sub(wakeup::latency_ns(task));
        let unexplained_ns = until_signal_ns.saturating_sub(own_ns + slot.queued_ns);
        take(MeasureId::WAIT_SHARED, unexplained_ns);
    }
    take(MeasureId::WAIT_HANDOFF, u64::MAX);
}

/// Measures how busy the workers are while this statement depends on them.
#[inline(always)]
fn sample_busy_time(task: &mut Task, busy_ns: u64) {
    let watched_ns = task.returned_ns.saturating_sub(task.worker_wait.sampled_ns);
    let more_ns = busy_ns
        .saturating_sub(task.worker_wait.busy_ns)
        .cast_signed();
    measures::add(
        task.call.owner,
        MeasureId::WORKERS_BUSY,
        0,
        watched_ns,
        more_ns,
    );
    (task.worker_wait.sampled_ns, task.worker_wait.busy_ns) = (task.returned_ns, busy_ns);
}
