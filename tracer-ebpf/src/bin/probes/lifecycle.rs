//! Which tasks are followed: the postmaster's children and their threads, from fork to exec or exit.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use pgstrace_ebpf::abi::{
    counter::Counter,
    event::{EventKind, Moment},
    owner::OwnerKey,
    task::{Flag, Task, TaskId, TaskKind},
};

use crate::{
    events::emit,
    failures::count,
    memory::{kernel, now, of_running_task},
    role,
    settings::{self, offset, setting},
    tasks,
};

/// Of a status as `wait` returns it.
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
    tasks::forget_verdict(kernel(child_struct + offset(|k| &k.task_tid))?);
    let parent = settings::server().and(tasks::current())?;
    let group = |task: u64| kernel::<u32>(task + offset(|k| &k.task_tgid));
    let is_thread = group(parent_struct)? == group(child_struct)?;
    // Other children, as for COPY PROGRAM or archive_command, are not the server's processes.
    if !is_thread && parent.kind != TaskKind::POSTMASTER {
        return None;
    }
    let Some((tid, child)) = follow(child_struct) else {
        count(Counter::TaskDropped);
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
        role::introduce(child, 0);
    } else {
        child.pid = tid;
        child.selected = Flag::new(setting(|s| &s.whole_cluster) != 0);
    }
    Some(())
}

/// Makes an entry for a new task, under its id in its own PID namespace.
#[inline(always)]
fn follow(task: u64) -> Option<(u32, &'static mut Task)> {
    let pid: u64 = kernel(task + offset(|k| &k.task_thread_pid))?;
    let level: u32 = kernel(pid + offset(|k| &k.pid_level))?;
    let numbers = pid + offset(|k| &k.pid_numbers);
    let tid: u32 = kernel(numbers + u64::from(level) * offset(|k| &k.upid_size))?;
    Some((tid, tasks::add(tid)?))
}

/// Stops following the running task. If it never had a role, its calls go to `early_calls`.
#[inline(always)]
fn forget(early_calls: OwnerKey) -> Option<()> {
    let task = settings::server().and(tasks::current())?;
    if task.kind == TaskKind::STARTING {
        role::settle_early_calls(task, early_calls);
    }
    let status: u32 = of_running_task(offset(|k| &k.task_exit_code)).unwrap_or(0);
    emit(&Moment {
        kind: EventKind::EXITED,
        task: task.id,
        at_ns: now(),
        signal: (status & SIGNAL_BITS).into(),
    });
    tasks::remove(task)
}
