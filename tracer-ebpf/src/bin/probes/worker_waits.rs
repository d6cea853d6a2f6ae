//! Explains each wait for an io worker, by what the workers were doing meanwhile.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        config::{Server, SyscallTraits},
        measure::MeasureId,
        task::{Call, Lane, Slot, Task, TaskNumber},
    },
    rules::part::Part,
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
    if task.call.detail.lane == Lane::SERVING && task.call.reads_relation() {
        begin_read(task, slots::get(task.call.for_slot)?);
    } else if waits_for_worker(&task.call, server) {
        let (slot, now_ns) = (slots::get(task.call.for_slot)?, task.call.started_ns);
        (slot.queued_ns, slot.waiting_ns) = (0, now_ns);
        task.pool.reading_ns = slot.reading.read(now_ns);
        if task.pool.looked_ns == 0 {
            (task.pool.looked_ns, task.pool.busy_ns) = (now_ns, *WORKERS_BUSY_NS.get(0)?);
        }
    }
    Some(())
}

#[inline(always)]
pub fn leave(task: &mut Task, server: &Server) -> Option<()> {
    if task.call.detail.lane == Lane::SERVING {
        let mut busy_ns = task.call.gap_ns;
        if task.call.is(SyscallTraits::POLLS) {
            (task.pool.awake_ns, task.pool.last_served) = (task.returned_ns, 0);
        } else {
            busy_ns += task.call_ns();
        }
        add_atomically(WORKERS_BUSY_NS.get_ptr_mut(0)?, busy_ns);
        if task.call.detail.in_flight != 0 {
            let slot = slots::get(task.call.for_slot)?;
            step(&mut slot.reading, task.returned_ns, -1);
        }
    } else if waits_for_worker(&task.call, server) {
        explain_wait(task.number.0);
    }
    Some(())
}

#[inline(always)]
fn waits_for_worker(call: &Call, server: &Server) -> bool {
    call.detail.part == Part::IO_WAIT && call.is(SyscallTraits::POLLS) && server.aio.handles != 0
}

/// Counts a read as in progress, and says how many of its owner's now are.
#[inline(always)]
pub fn add_read(owner: &mut Slot, now_ns: u64) -> u8 {
    step(&mut owner.reading, now_ns, 1);
    owner.reading.in_progress.clamp(1, u8::MAX.into()) as u8
}

#[inline(always)]
fn begin_read(worker: &mut Task, owner: &mut Slot) {
    let now_ns = worker.call.started_ns;
    let served = u64::from(worker.call.for_slot) + 1;
    let before = core::mem::replace(&mut worker.pool.last_served, served);
    let came_from_another = before != 0 && before != served;
    if came_from_another && owner.waiting_ns != 0 && owner.reading.in_progress == 0 {
        let since_ns = (owner.waiting_ns.max(owner.reading.changed_ns)).max(worker.pool.awake_ns);
        owner.queued_ns += now_ns.saturating_sub(since_ns);
    }
    worker.call.detail.in_flight = add_read(owner, now_ns);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn explain_wait(task: u32) -> u64 {
    let explain = || {
        let task = tasks::numbered(TaskNumber(task))?;
        split_wait(task, slots::get(task.call.for_slot)?);
        sample_pool(task, *WORKERS_BUSY_NS.get(0)?);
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
            measures::add_time(task.call.charge, id, taken_ns);
        }
    };
    let reading_ns = slot.reading.read(task.returned_ns);
    let own_ns = reading_ns.saturating_sub(task.pool.reading_ns);
    take(MeasureId::WAIT_OWN_READ, own_ns);
    take(MeasureId::WAIT_QUEUED, slot.queued_ns);
    // It wanted a block that another process had asked for first.
    if wakeup::latency_ns(task) != 0 && task.waker.for_slot != task.call.for_slot {
        let until_signal_ns = task.call_ns().saturating_sub(wakeup::latency_ns(task));
        let unexplained_ns = until_signal_ns.saturating_sub(own_ns + slot.queued_ns);
        take(MeasureId::WAIT_SHARED, unexplained_ns);
    }
    take(MeasureId::WAIT_HANDOFF, u64::MAX);
}

/// Measures how busy the workers are while this statement depends on them.
#[inline(always)]
fn sample_pool(task: &mut Task, busy_ns: u64) {
    let watched_ns = task.returned_ns.saturating_sub(task.pool.looked_ns);
    let more_ns = busy_ns.saturating_sub(task.pool.busy_ns).cast_signed();
    measures::add(task.call.charge, MeasureId::POOL, 0, watched_ns, more_ns);
    (task.pool.looked_ns, task.pool.busy_ns) = (task.returned_ns, busy_ns);
}
