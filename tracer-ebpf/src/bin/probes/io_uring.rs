//! Follows io_uring's reads from submission to completion, since no syscall shows them.

use aya_ebpf::{
    bindings::{BPF_ANY, BPF_NOEXIST},
    btf_maps::{HashMap, PerCpuArray},
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        counter::{Counter, Exclusive},
        measure::MeasureId,
        owner::OwnerKey,
        task::CallDetail,
    },
    rules::file_class::FileId,
};

use crate::{
    asm::step,
    failures::count,
    files, measures,
    memory::{kernel, now, typed_member},
    preemption, reads,
    settings::{self, offset},
    slots, tasks, worker_waits,
};

const IORING_OP_READV: u8 = 1;
const IORING_OP_READ_FIXED: u8 = 4;
const IORING_OP_READ: u8 = 22;
const PF_IO_WORKER: u32 = 0x10;

#[repr(C)]
#[derive(Clone, Copy)]
struct Request {
    submitted_ns: u64,
    owner: OwnerKey,
    file: FileId,
    position: u64,
    slot: u32,
    in_flight: u32,
}

/// The io_uring thread that a CPU is running.
#[repr(C)]
struct KernelThread {
    task_struct: u64,
    /// Its count of bytes read from storage when it was scheduled.
    fetched_bytes: u64,
}

/// By the address of the kernel's request.
#[btf_map]
static IO_URING_REQUESTS: HashMap<u64, Request, 1> = HashMap::new();

#[btf_map]
static IO_URING_THREAD: PerCpuArray<KernelThread, 1> = PerCpuArray::new();

#[btf_tracepoint(function = "io_uring_submit_req")]
pub fn on_io_uring_submit(context: BtfTracePointContext) -> i32 {
    submit(context.arg(0));
    0
}

#[btf_tracepoint(function = "io_uring_complete")]
pub fn on_io_uring_complete(context: BtfTracePointContext) -> i32 {
    preemption::exclusively(Exclusive::IoUringComplete, || complete(context.arg(1)));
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
    task.io_uring_owner = task.call.owner;
    let opcode: u8 = kernel(request + offset(|kernel| &kernel.io_uring.request_opcode))?;
    let reads = matches!(
        opcode,
        IORING_OP_READV | IORING_OP_READ_FIXED | IORING_OP_READ
    );
    if !reads || task.call.started_ns == 0 || task.call.owner == OwnerKey::IGNORED {
        return None;
    }
    let fd = kernel(request + offset(|kernel| &kernel.io_uring.request_fd)).unwrap_or(-1);
    let mut entry = Request {
        submitted_ns: now(),
        owner: task.call.owner,
        file: files::look_up(task, fd).id(),
        position: kernel(request + offset(|kernel| &kernel.io_uring.request_position)).unwrap_or(0),
        slot: task.call.for_slot,
        in_flight: 0,
    };
    if let Some(slot) = slots::get(entry.slot) {
        entry.in_flight = worker_waits::add_read(slot, entry.submitted_ns).into();
    }
    let insert = |flags: u32| IO_URING_REQUESTS.insert(request, &entry, flags.into());
    if insert(BPF_NOEXIST).is_ok() {
        return Some(());
    }
    // SAFETY: entries are never changed in place, and no request with this address is in progress.
    if let Some(earlier) = unsafe { IO_URING_REQUESTS.get(request) }
        && let Some(slot) = slots::get(earlier.slot)
    {
        // The run for its completion was skipped.
        step(&mut slot.reading, entry.submitted_ns, -1);
    }
    if insert(BPF_ANY).is_err() {
        count(Counter::IoUringRequestDropped);
        step(&mut slots::get(entry.slot)?.reading, entry.submitted_ns, -1);
    }
    Some(())
}

#[inline(always)]
fn complete(request: u64) -> Option<()> {
    // SAFETY: entries are never changed in place, and only this completion removes this one.
    let entry = *unsafe { IO_URING_REQUESTS.get(request) }?;
    IO_URING_REQUESTS.remove(request).ok()?;
    let now_ns = now();
    if let Some(slot) = slots::get(entry.slot) {
        step(&mut slot.reading, now_ns, -1);
    }
    let result = kernel::<i32>(request + offset(|kernel| &kernel.io_uring.request_result));
    let (result, latency_ns) = (result.unwrap_or(-1).into(), now_ns - entry.submitted_ns);
    let detail = bytemuck::must_cast(CallDetail {
        order: reads::order(entry.slot, entry.file, entry.position, result),
        in_flight: entry.in_flight as u8,
        ..CallDetail::zeroed()
    });
    let (owner, file) = (entry.owner, entry.file.0);
    measures::add(owner, MeasureId::IO_URING_READ, detail, latency_ns, result);
    measures::add(
        owner,
        MeasureId::FILE_IO_URING_READ,
        file,
        latency_ns,
        result,
    );
    Some(())
}

/// io_uring's threads make no syscalls, so their reads from storage are counted at context
/// switches.
#[inline(always)]
fn switch(leaving: u64, arriving: u64) -> Option<()> {
    // SAFETY: only this program uses it, and a context switch is never preempted.
    let thread = unsafe { &mut *IO_URING_THREAD.get_ptr_mut(0)? };
    if core::mem::take(&mut thread.task_struct) == leaving {
        add_device_bytes(fetched_by(leaving).saturating_sub(thread.fetched_bytes));
    }
    if typed_member::<u32>(arriving, offset(|kernel| &kernel.task_flags)) & PF_IO_WORKER != 0 {
        (thread.task_struct, thread.fetched_bytes) = (arriving, fetched_by(arriving));
    }
    Some(())
}

#[inline(always)]
fn fetched_by(task_struct: u64) -> u64 {
    match offset(|kernel| &kernel.task_read_bytes) {
        0 => 0,
        at => kernel(task_struct + at).unwrap_or(0),
    }
}

#[inline(always)]
fn add_device_bytes(bytes: u64) -> Option<()> {
    let owner = tasks::with_id(tasks::current_ids(settings::server()?)?.tgid)?.io_uring_owner;
    if bytes != 0 && owner != OwnerKey::NONE {
        measures::add(owner, MeasureId::IO_URING_DEVICE, 0, 0, bytes.cast_signed());
    }
    Some(())
}
