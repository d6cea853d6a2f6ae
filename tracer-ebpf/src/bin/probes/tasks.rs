//! The table of the server's threads. Every syscall on the machine looks here, so a look-up is just
//! two array accesses.

use aya_ebpf::{
    bindings::{BPF_ANY, bpf_pidns_info},
    btf_maps::{Array, HashMap, Stack},
    helpers::{bpf_get_current_pid_tgid, bpf_get_ns_current_pid_tgid},
    macros::btf_map,
};
use pgstrace_ebpf::abi::{
    config::{Phase, Server},
    task::{Task, TaskNumber},
};

use pgstrace_ebpf::rarely;

use crate::{
    memory::{typed_member, typed_task},
    settings::{self, offset},
};

const CACHE_SLOTS: usize = 1 << 15;

/// The number of a thread that is not the server's. It lies beyond the end of `TASKS`.
const FOREIGN: TaskNumber = TaskNumber(u32::MAX);

/// The kernel's thread id in the high half, and its `TaskNumber` in the low. Being one word, it is
/// never seen half-written.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct CachedNumber(u64);

#[btf_map]
static TASKS: Array<Task, 1> = Array::new();

/// Too large for the stack, so new tasks are copied from here.
#[unsafe(no_mangle)]
static BLANK_TASK: Task = bytemuck::zeroed();

/// Each task's index in `TASKS`, by its thread id in the server's PID namespace.
#[btf_map]
static NUMBERS: HashMap<u32, TaskNumber, 1> = HashMap::new();

#[btf_map]
static FREE_NUMBERS: Stack<TaskNumber, 1> = Stack::new();

/// A cache of `NUMBERS` for all threads that ran lately, by the low bits of the kernel's thread id.
#[btf_map]
static NUMBER_CACHE: Array<CachedNumber, CACHE_SLOTS> = Array::new();

/// The running thread's entry, if it is one of the server's.
#[inline(always)]
pub fn current() -> Option<&'static mut Task> {
    let tid = kernel_tid();
    let CachedNumber(cached) = *NUMBER_CACHE.get(tid % CACHE_SLOTS as u32)?;
    numbered(TaskNumber(match rarely((cached >> 32) as u32 != tid) {
        false => cached as u32,
        true => find_task_number(tid),
    }))
}

#[inline(always)]
fn kernel_tid() -> u32 {
    match typed_task() {
        Some(task) => typed_member(task, offset(|kernel| &kernel.task_tid)),
        None => bpf_get_current_pid_tgid() as u32,
    }
}

/// Returns the running thread's `TaskNumber`, and caches it. `NUMBERS` goes by ids in the server's
/// PID namespace, because user space may not know the kernel's own ids.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn find_task_number(kernel_tid: u32) -> u32 {
    let Some(server) = settings::server() else {
        return FOREIGN.0;
    };
    // SAFETY: a reference is valid for a read. Volatile, so that it precedes the look-up: until
    // recording begins, user space is still adding tasks.
    let is_complete = unsafe { core::ptr::read_volatile(&server.phase) } == Phase::RECORDING;
    let number = current_ids(server).and_then(|ids| number_of(ids.pid));
    let number = number.unwrap_or(FOREIGN);
    if is_complete {
        let cached = u64::from(kernel_tid) << 32 | u64::from(number.0);
        set_cached(kernel_tid, CachedNumber(cached));
    }
    number.0
}

/// Call it when the id is reused by a new thread, or its thread is no longer followed.
#[inline(always)]
pub fn uncache(kernel_tid: u32) {
    set_cached(kernel_tid, CachedNumber(FOREIGN.0.into()));
}

#[inline(always)]
fn set_cached(kernel_tid: u32, cached: CachedNumber) {
    if let Some(entry) = NUMBER_CACHE.get_ptr_mut(kernel_tid % CACHE_SLOTS as u32) {
        // SAFETY: a map value outlives the program run, and this one is a single aligned word.
        unsafe { entry.write_volatile(cached) };
    }
}

/// The running thread's ids, if it lives in the server's PID namespace.
#[inline(always)]
pub fn current_ids(server: &Server) -> Option<bpf_pidns_info> {
    let mut ids = bpf_pidns_info { pid: 0, tgid: 0 };
    let (device, inode) = (server.namespace_device, server.namespace_inode);
    // SAFETY: `ids` is writable and as long as the size passed.
    let status = unsafe { bpf_get_ns_current_pid_tgid(device, inode, &mut ids, 8) };
    (status == 0).then_some(ids)
}

#[inline(always)]
fn number_of(tid: u32) -> Option<TaskNumber> {
    // SAFETY: entries are replaced whole and never changed in place.
    unsafe { NUMBERS.get(tid) }.copied()
}

/// By its thread id in the server's PID namespace.
#[inline(always)]
pub fn with_id(tid: u32) -> Option<&'static mut Task> {
    numbered(number_of(tid)?)
}

#[inline(always)]
pub fn numbered(number: TaskNumber) -> Option<&'static mut Task> {
    // SAFETY: a map value outlives the program run. Other tasks touch only single aligned words
    // of an entry, or all of it before its task first runs.
    TASKS
        .get_ptr_mut(number.0)
        .map(|task| unsafe { &mut *task })
}

/// Makes a blank entry for a task that has not run yet.
#[inline(always)]
pub fn add(tid: u32) -> Option<&'static mut Task> {
    let number = number_of(tid).or_else(|| FREE_NUMBERS.pop().ok()?)?;
    TASKS.set(number.0, &BLANK_TASK, BPF_ANY.into()).ok()?;
    if NUMBERS.insert(tid, number, BPF_ANY.into()).is_err() {
        return FREE_NUMBERS.push(number, 0).ok().and(None);
    }
    let task = numbered(number)?;
    task.number = number;
    Some(task)
}

/// Stops following the running task.
#[inline(always)]
pub fn remove(task: &Task) -> Option<()> {
    uncache(kernel_tid());
    // User space may be removing it too, and only one of the two succeeds.
    NUMBERS.remove(task.id.tid()).ok()?;
    FREE_NUMBERS.push(task.number, 0).ok()
}
