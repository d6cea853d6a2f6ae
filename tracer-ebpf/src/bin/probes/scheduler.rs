//! Measures the time that a task spends off its CPU, in a call and in the gap before it.

use pgstrace_ebpf::{
    abi::{
        config::Server,
        measure::{MeasureId, RunQueueDetail},
        owner::OwnerKey,
        part::{Part, PartNumber},
        task::{Flag, Task, TaskNumber},
    },
    rarely,
    rules::scheduling::{LONG_WAIT_NS, Scheduling},
    usually,
};

use crate::{long_calls, measures, memory::of_running_task, settings::offset, tasks};

/// Leaving a CPU and coming back takes longer than this.
const SHORTEST_SWITCH_NS: u64 = 1_500;

/// `span_ns` is the length of the gap or the call that has just ended.
#[inline(always)]
pub fn observe(task: &Task, owner: OwnerKey, part: Part, span_ns: u64) {
    let arrival = offset(|kernel| &kernel.scheduler.last_arrival);
    if span_ns >= SHORTEST_SWITCH_NS
        && usually(arrival != 0)
        && of_running_task(arrival) != Some(task.scheduling.arrived_ns)
    {
        count_off_cpu(task.number.0, owner.0, part as u64, span_ns);
    }
}

/// For the time before the call that is beginning.
#[inline(always)]
pub fn observe_gap(task: &Task, server: &Server, owner: OwnerKey) {
    let since_ns = task.returned_ns.max(server.started_ns);
    let gap_ns = task.call.started_ns.saturating_sub(since_ns);
    observe(task, owner, Part::OutsideSyscalls, gap_ns);
}

/// Forgets the time up to now, which belongs to no call that was timed.
#[inline(always)]
pub fn skip(task: &Task) {
    observe(task, OwnerKey::IGNORED, Part::Other, SHORTEST_SWITCH_NS);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_off_cpu(task: u32, owner: u64, part: u64, span_ns: u64) -> u64 {
    let (Some(task), Some(now)) = (tasks::numbered(TaskNumber(task)), counters()) else {
        return 0;
    };
    let off = task.scheduling.until(&now, span_ns);
    task.scheduling = now;
    let detail = bytemuck::must_cast(RunQueueDetail {
        part: PartNumber(part as u8),
        caller: task.call.detail.caller,
        is_long: Flag::new(off.run_queue_ns >= LONG_WAIT_NS),
        padding: [0; _],
    });
    let owner = OwnerKey(owner);
    if off.run_queue_ns != 0 {
        measures::add(owner, MeasureId::RUN_QUEUE, detail, off.run_queue_ns, 0);
        long_calls::note_measure(task, owner, MeasureId::RUN_QUEUE, detail, off.run_queue_ns);
    }
    if rarely(off.blocked_ns != 0 && part == Part::OutsideSyscalls as u64) {
        measures::add(owner, MeasureId::BLOCKED, detail, off.blocked_ns, 0);
        long_calls::note_measure(task, owner, MeasureId::BLOCKED, detail, off.blocked_ns);
    }
    0
}

#[inline(always)]
fn counters() -> Option<Scheduling> {
    // Also keeps the verifier from the loads below, on a kernel that lacks these members.
    if offset(|kernel| &kernel.scheduler.last_arrival) == 0 {
        return None;
    }
    Some(Scheduling {
        arrived_ns: of_running_task(offset(|kernel| &kernel.scheduler.last_arrival))?,
        cpu_ns: of_running_task(offset(|kernel| &kernel.scheduler.previous_runtime))?,
        run_queue_ns: of_running_task(offset(|kernel| &kernel.task_run_delay))?,
        sleeps: of_running_task(offset(|kernel| &kernel.scheduler.voluntary_switches))?,
    })
}
