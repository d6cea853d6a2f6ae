//! Which tasks are followed: the postmaster's children and their threads, from fork to exec or exit.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use pgstrace_ebpf::abi::{
    counter::Counter,
    event::{EventKind, TaskEvent},
    owner::OwnerKey,
    task::{Flag, TaskId, TaskKind},
};

use crate::{
    events::emit,
    failures::count_for,
    memory::{kernel, now, of_running_task},
    role,
    settings::{self, offset, setting},
    tasks,
};

/// The bits of an exit status that hold the number of the fatal signal.
const SIGNAL_BITS: u32 = 0x7f;

#[btf_tracepoint(function = "sched_process_fork")]
pub fn on_fork(context: BtfTracePointContext) -> i32 {
    fork(context.arg(0), context.arg(1));
    0
}

#[btf_tracepoint(function = "sched_process_exec")]
pub fn on_exec(_: BtfTracePointContext) -> i32 {
    forget(OwnerKey::IGNORED);
    0
}

#[btf_tracepoint(function = "sched_process_exit")]
pub fn on_exit(_: BtfTracePointContext) -> i32 {
    forget(OwnerKey::UNATTRIBUTED);
    0
}

#[inline(always)]
fn fork(parent_struct: u64, child_struct: u64) -> Option<()> {
    tasks::uncache(kernel(child_struct + offset(|kernel| &kernel.task_tid))?);
    let parent = settings::server().and(tasks::current())?;
    let thread_group = |task: u64| kernel::<u32>(task + offset(|kernel| &kernel.task_tgid));
    let is_thread = thread_group(parent_struct)? == thread_group(child_struct)?;
    // Other children, as for COPY PROGRAM or archive_command, are not the server's processes.
    if !is_thread && parent.kind != TaskKind::POSTMASTER {
        return None;
    }
    let tid = id_in_own_namespace(child_struct);
    let (Some(tid), Some(child)) = (tid, tid.and_then(tasks::add)) else {
        count_for(Counter::TaskDropped, tid.unwrap_or(parent.pid));
        return None;
    };
    child.returned_ns = now();
    child.id = TaskId::new(tid, child.returned_ns);
    if is_thread {
        parent.shares_files = Flag::YES;
        child.shares_files = Flag::YES;
        child.kind = TaskKind::THREAD;
        child.pid = parent.pid;
        child.role = parent.role;
        child.selected = parent.selected;
        role::report(child, 0);
    } else {
        child.pid = tid;
        child.selected = Flag::new(setting(|settings| &settings.whole_cluster) != 0);
    }
    Some(())
}

#[inline(always)]
fn id_in_own_namespace(task: u64) -> Option<u32> {
    let pid: u64 = kernel(task + offset(|kernel| &kernel.task_thread_pid))?;
    let level: u32 = kernel(pid + offset(|kernel| &kernel.pid_level))?;
    let numbers = pid + offset(|kernel| &kernel.pid_numbers);
    kernel(numbers + u64::from(level) * offset(|kernel| &kernel.upid_size))
}

/// Stops following the running task. If its role was never known, `early_calls` owns its calls.
#[inline(always)]
fn forget(early_calls: OwnerKey) -> Option<()> {
    let task = settings::server().and(tasks::current())?;
    if task.kind == TaskKind::STARTING {
        role::resolve_early_calls(task, early_calls);
    }
    let status: u32 = of_running_task(offset(|kernel| &kernel.task_exit_code)).unwrap_or(0);
    emit(&TaskEvent {
        kind: EventKind::EXITED,
        task: task.id,
        at_ns: now(),
        signal: (status & SIGNAL_BITS).into(),
    });
    tasks::remove(task)
}
