//! Splits each WAL sync's time into device time and waits for a CPU. `WALWriteLock` allows only one
//! such sync at a time.

use aya_ebpf::{btf_maps::Array, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        config::{Server, SyscallTraits},
        measure::MeasureId,
        part::Part,
        task::{Flag, RoleKey, Task, TaskNumber},
    },
    rarely,
    rules::stopwatch::Stopwatch,
};

use crate::{
    asm::step,
    measures,
    memory::{of_running_task, running_task},
    settings::{offset, setting},
    tasks,
};

/// The sync under way. The block layer's probes fill in its operations.
#[repr(C)]
pub struct WalSync {
    /// The `task_struct` that is syncing, or 0.
    pub task_struct: u64,
    pub number: u64,
    pub writes: u64,
    pub flushes: u64,
    /// The writes and flushes that the filesystem asked its own device for.
    pub submitted: u64,
    /// Runs while one of its requests is at a device.
    pub device: Stopwatch,
    runnable_before_ns: u64,
    checkpoint_before_ns: u64,
    /// Runs while the checkpointer syncs a file, during a WAL sync or not.
    checkpoint: Stopwatch,
}

#[btf_map]
static WAL_SYNC: Array<WalSync, 1> = Array::new();

#[inline(always)]
pub fn state() -> Option<&'static mut WalSync> {
    // SAFETY: a map value outlives the program run, and each field is made of aligned words.
    WAL_SYNC.get_ptr_mut(0).map(|sync| unsafe { &mut *sync })
}

#[inline(always)]
pub fn enter(task: &Task, server: &Server) -> Option<()> {
    if rarely(task.call.detail.part == Part::WalSync) {
        let sync = state()?;
        sync.number += 1;
        (sync.writes, sync.flushes, sync.device) = (0, 0, bytemuck::zeroed());
        sync.submitted = 0;
        sync.runnable_before_ns = runnable_ns();
        sync.checkpoint_before_ns = sync.checkpoint.read(task.call.started_ns);
        sync.task_struct = running_task();
    } else if rarely(syncs_for_checkpoint(task, server)) {
        step(&mut state()?.checkpoint, task.call.started_ns, 1);
    }
    Some(())
}

#[inline(always)]
pub fn leave(task: &Task, server: &Server) -> Option<()> {
    if task.call.detail.part == Part::WalSync {
        explain_sync(task.number.0);
    } else if rarely(syncs_for_checkpoint(task, server)) {
        step(&mut state()?.checkpoint, task.returned_ns, -1);
    }
    Some(())
}

/// For a call whose return was not seen.
#[inline(always)]
pub fn abandon(task: &Task, server: &Server) -> Option<()> {
    let sync = state()?;
    if task.call.detail.part != Part::WalSync && syncs_for_checkpoint(task, server) {
        step(&mut sync.checkpoint, task.returned_ns, -1);
    } else if sync.task_struct == running_task() {
        sync.task_struct = 0;
    }
    Some(())
}

#[inline(always)]
fn syncs_for_checkpoint(task: &Task, server: &Server) -> bool {
    task.call.is(SyscallTraits::SYNCS) && task.role == RoleKey(server.layout.type_checkpointer)
}

/// How long the running task has waited for a CPU in its life.
#[inline(always)]
fn runnable_ns() -> u64 {
    match offset(|kernel| &kernel.task_run_delay) {
        0 => 0,
        at => of_running_task(at).unwrap_or(0),
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn explain_sync(task: u32) -> u64 {
    tasks::numbered(TaskNumber(task))
        .and_then(explain)
        .is_some()
        .into()
}

#[inline(always)]
fn explain(task: &mut Task) -> Option<()> {
    let sync = state().filter(|sync| sync.task_struct == running_task())?;
    let owner = task.call.owner;
    sync.task_struct = 0;
    let overlaps = sync.checkpoint.read(task.returned_ns) > sync.checkpoint_before_ns;
    task.call.detail.during_checkpoint = Flag::new(overlaps);

    let at_device_ns = sync.device.read(task.returned_ns).min(task.call_ns());
    if setting(|settings| &settings.wal_disks[0]) != 0 {
        measures::add_time(owner, MeasureId::SYNC_AT_DEVICE, at_device_ns);
        measures::add(owner, MeasureId::SYNC_WRITES, 0, 0, sync.writes as i64);
        measures::add(owner, MeasureId::SYNC_FLUSHES, 0, 0, sync.flushes as i64);
        measures::add(
            owner,
            MeasureId::SYNC_SUBMITTED,
            0,
            0,
            sync.submitted as i64,
        );
    }
    if offset(|kernel| &kernel.task_run_delay) != 0 {
        // A wait for the CPU can overlap the device's work, and then costs the sync nothing.
        let waited_ns = runnable_ns().saturating_sub(sync.runnable_before_ns);
        let waited_ns = waited_ns.min(task.call_ns() - at_device_ns);
        measures::add_time(owner, MeasureId::SYNC_RUNNABLE, waited_ns);
    }
    Some(())
}
