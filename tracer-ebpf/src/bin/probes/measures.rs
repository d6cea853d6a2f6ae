//! Shows each timed call to the instruments that its part concerns.

use pgstrace_ebpf::{
    abi::{
        config::{Server, SyscallTraits},
        task::{Lane, Task, TaskKind},
    },
    rules::{file_class::FileClass, part::Part},
};

use crate::{budget, commit, memory::now, pool, reads, sync, wakeup};

/// Sets the call's `started_ns`, as late as it can, so that the probe's own time is not the call's.
#[inline(always)]
pub fn enter(task: &mut Task, server: &Server, previous: Part, follows_poll: bool) {
    task.call.detail.part = budget::part(task, server, previous, follows_poll);
    task.call.detail.lane = match task.kind {
        TaskKind::SESSION => Lane::OWN,
        TaskKind::PARALLEL_WORKER => Lane::PARALLEL,
        TaskKind::IO_WORKER => Lane::SERVING,
        _ => Lane::NONE,
    };
    task.call.started_ns = now();
    budget::enter(task, server);
    commit::enter(task);
    wakeup::enter(task, server);
    pool::enter(task, server);
    sync::enter(task, server);
}

#[inline(always)]
pub fn leave(task: &mut Task, server: &Server, result: i64) {
    if task.call.file_class == FileClass::RELATION {
        reads::leave(task, result);
    }
    let detail = &task.call.detail;
    if detail.lane == Lane::OWN && (detail.part.fetches() || detail.wakes_worker.get()) {
        reads::report_settings(task, server);
    }
    pool::leave(task, server);
    if task.call.is(SyscallTraits::POLLS) {
        wakeup::leave(task);
    }
    sync::leave(task, server);
    if task.call.detail.lane == Lane::OWN {
        budget::leave(task, result);
    }
}
