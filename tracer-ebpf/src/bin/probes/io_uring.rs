//! Follows io_uring's reads, which are no syscalls, from submission to completion.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{HashMap, PerCpuArray},
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{counter::Counter, measure::MeasureId, owner::OwnerKey, task::CallDetail},
    rules::file_class::FileId,
};

use crate::{
    asm::step,
    failures::count,
    files, measures,
    memory::{kernel, now, typed_member},
    reads,
    settings::{self, offset},
    slots, tasks, worker_waits,
};

const IORING_OP_READV: u8 = 1;
const IORING_OP_READ_FIXED: u8 = 4;
const IORING_OP_READ: u8 = 22;
const PF_IO_WORKER: u32 = 0x10;

#[repr(C)]
#[derive(Clone, Copy)]
struct RingRequest {
    submitted_ns: u64,
    charge: OwnerKey,
    file: FileId,
    position: u64,
    slot: u32,
    in_flight: u32,
}

/// The io_uring thread that a CPU is running.
#[repr(C)]
struct RingThread {
    task_struct: u64,
    /// What it had fetched from storage when it got the CPU.
    fetched_bytes: u64,
}

/// By the address of the kernel's request.
#[btf_map]
static RING_REQUESTS: HashMap<u64, RingRequest, 1> = HashMap::new();

#[btf_map]
static RING_THREAD: PerCpuArray<RingThread, 1> = PerCpuArray::new();

#[btf_tracepoint(function = "io_uring_submit_req")]
pub fn on_ring_submit(context: BtfTracePointContext) -> i32 {
    submit(context.arg(0));
    0
}

#[btf_tracepoint(function = "io_uring_complete")]
pub fn on_ring_complete(context: BtfTracePointContext) -> i32 {
    complete(context.arg(1));
    0
}

#[btf_tracepoint(function = "sched_switch")]
pub fn on_switch(context: BtfTracePointContext) -> i32 {
    switch(context.arg(1), context.arg(2));
    0
}

#[inline(always)]
fn submit(request: u64) -> Option<()> {
    let task = settings::server().and(tasks::current())?;
    task.ring_charge = task.call.charge;
    let opcode: u8 = kernel(request + offset(|k| &k.ring.request_opcode))?;
    let reads = matches!(
        opcode,
        IORING_OP_READV | IORING_OP_READ_FIXED | IORING_OP_READ
    );
    if !reads || task.call.started_ns == 0 || task.call.charge == OwnerKey::IGNORED {
        return None;
    }
    let fd = kernel(request + offset(|k| &k.ring.request_fd)).unwrap_or(-1);
    let mut entry = RingRequest {
        submitted_ns: now(),
        charge: task.call.charge,
        file: files::look_up(task, fd).id(),
        position: kernel(request + offset(|k| &k.ring.request_position)).unwrap_or(0),
        slot: task.call.for_slot,
        in_flight: 0,
    };
    if let Some(slot) = slots::get(entry.slot) {
        entry.in_flight = worker_waits::add_read(slot, entry.submitted_ns).into();
    }
    if RING_REQUESTS
        .insert(request, &entry, BPF_ANY.into())
        .is_err()
    {
        count(Counter::RingRequestDropped);
        step(&mut slots::get(entry.slot)?.reading, entry.submitted_ns, -1);
    }
    Some(())
}

#[inline(always)]
fn complete(request: u64) -> Option<()> {
    // SAFETY: entries are never changed in place, and only this completion removes this one.
    let entry = *unsafe { RING_REQUESTS.get(request) }?;
    RING_REQUESTS.remove(request).ok()?;
    let now_ns = now();
    if let Some(slot) = slots::get(entry.slot) {
        step(&mut slot.reading, now_ns, -1);
    }
    let result = kernel::<i32>(request + offset(|k| &k.ring.request_result));
    let (result, latency_ns) = (result.unwrap_or(-1).into(), now_ns - entry.submitted_ns);
    let detail = bytemuck::must_cast(CallDetail {
        adjacent: reads::is_adjacent(entry.slot, entry.file, entry.position, result),
        in_flight: entry.in_flight as u8,
        ..CallDetail::zeroed()
    });
    let (charge, file) = (entry.charge, entry.file.0);
    measures::add(charge, MeasureId::RING_READ, detail, latency_ns, result);
    measures::add(charge, MeasureId::FILE_RING_READ, file, latency_ns, result);
    Some(())
}

/// io_uring's threads make no syscalls, so what they fetch is read as they get and leave a CPU.
#[inline(always)]
fn switch(leaving: u64, arriving: u64) -> Option<()> {
    // SAFETY: only this program uses it, and the kernel never nests a program on one CPU.
    let thread = unsafe { &mut *RING_THREAD.get_ptr_mut(0)? };
    if core::mem::take(&mut thread.task_struct) == leaving {
        charge_thread(fetched_by(leaving).saturating_sub(thread.fetched_bytes));
    }
    if typed_member::<u32>(arriving, offset(|k| &k.task_flags)) & PF_IO_WORKER != 0 {
        (thread.task_struct, thread.fetched_bytes) = (arriving, fetched_by(arriving));
    }
    Some(())
}

#[inline(always)]
fn fetched_by(task_struct: u64) -> u64 {
    match offset(|k| &k.task_read_bytes) {
        0 => 0,
        at => kernel(task_struct + at).unwrap_or(0),
    }
}

#[inline(always)]
fn charge_thread(bytes: u64) -> Option<()> {
    let charge = tasks::with_id(tasks::current_ids(settings::server()?)?.tgid)?.ring_charge;
    if bytes != 0 && charge != OwnerKey::NONE {
        measures::add(charge, MeasureId::RING_DEVICE, 0, 0, bytes.cast_signed());
    }
    Some(())
}
