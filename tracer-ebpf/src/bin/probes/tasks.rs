//! Finds a task's entry. Every syscall on the machine comes here, so it is two array look-ups.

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

use crate::{
    memory::{typed_member, typed_task},
    settings::{self, offset},
};

const VERDICT_SLOTS: usize = 1 << 15;

/// Beyond the table, whatever its size.
const FOREIGN: TaskNumber = TaskNumber(u32::MAX);

/// The kernel's id of a thread, above its `TaskNumber`. One word, so it is never seen torn.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Verdict(u64);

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
static VERDICTS: Array<Verdict, VERDICT_SLOTS> = Array::new();

/// The running thread's entry, if it is one of the server's.
#[inline(always)]
pub fn current() -> Option<&'static mut Task> {
    let tid = kernel_tid();
    let Verdict(verdict) = *VERDICTS.get(tid % VERDICT_SLOTS as u32)?;
    numbered(TaskNumber(match (verdict >> 32) as u32 == tid {
        true => verdict as u32,
        false => judge_task(tid),
    }))
}

#[inline(always)]
fn kernel_tid() -> u32 {
    match typed_task() {
        Some(task) => typed_member(task, offset(|k| &k.task_tid)),
        None => bpf_get_current_pid_tgid() as u32,
    }
}

/// Looks the running thread up by its id in the server's namespace, which is all that user space
/// can know of it, and remembers the answer, which is a `TaskNumber`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn judge_task(kernel_tid: u32) -> u32 {
    let Some(server) = settings::server() else {
        return FOREIGN.0;
    };
    // SAFETY: a reference is valid for a read. Volatile, so that it precedes the look-up: until
    // recording begins, user space is still adding tasks.
    let is_settled = unsafe { core::ptr::read_volatile(&server.phase) } == Phase::RECORDING;
    let number = current_ids(server).and_then(|ids| number_of(ids.pid));
    let number = number.unwrap_or(FOREIGN);
    if is_settled {
        let verdict = u64::from(kernel_tid) << 32 | u64::from(number.0);
        set_verdict(kernel_tid, Verdict(verdict));
    }
    number.0
}

/// For an id that now stands for another thread, or for one that is no longer followed.
#[inline(always)]
pub fn forget_verdict(kernel_tid: u32) {
    set_verdict(kernel_tid, Verdict(FOREIGN.0.into()));
}

#[inline(always)]
fn set_verdict(kernel_tid: u32, verdict: Verdict) {
    if let Some(place) = VERDICTS.get_ptr_mut(kernel_tid % VERDICT_SLOTS as u32) {
        // SAFETY: a map value outlives the program run, and this one is a single aligned word.
        unsafe { place.write_volatile(verdict) };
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
    TASKS.get_ptr_mut(number.0).map(|it| unsafe { &mut *it })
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
    forget_verdict(kernel_tid());
    // User space may be removing it too, and only one of the two succeeds.
    NUMBERS.remove(task.id.tid()).ok()?;
    FREE_NUMBERS.push(task.number, 0).ok()
}
