//! Says when a long call or gap began, if that was in an earlier interval. User space can then
//! spread its time over the seconds that it lasted.
//!
//! This goes into a cell and not into an event, so that it arrives with the time that it is about.
//! If there is no room, that time stays in the interval in which it ended.

use bytemuck::Zeroable;
use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey, CellKind, LONG_NS},
    config::Phase,
    measure::MeasureId,
    owner::OwnerKey,
    task::{Task, TaskNumber},
};

use pgstrace_ebpf::rarely;

use crate::{asm::opaque, cells, settings, tasks};

#[inline(always)]
pub fn leave(task: &Task) {
    if rarely(task.call_ns() + task.call.gap_ns >= LONG_NS) {
        note_long_call(task.number.0);
    }
}

/// For `time_ns` that was added to a measure, out of the call or gap that has just ended.
#[inline(always)]
pub fn note_measure(task: &Task, owner: OwnerKey, id: MeasureId, detail: u64, time_ns: u64) {
    if rarely(time_ns >= LONG_NS) {
        note_long_measure(task.number.0, owner.0, id.0.into(), detail, time_ns);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_long_call(task: u32) -> u64 {
    if let Some(task) = tasks::numbered(TaskNumber(task)) {
        let call = &task.call;
        let key = CellKey {
            detail: bytemuck::must_cast(call.detail),
            wait_event: call.wait_event,
            role: task.role,
            syscall: call.syscall,
            file_class: call.file_class,
            ..CellKey::new(call.owner.0, CellKind::LONG_CALL)
        };
        let began_ns = call.started_ns.saturating_sub(call.gap_ns);
        add(
            task,
            key,
            began_ns,
            [call.started_ns, task.call_ns(), call.gap_ns],
        );
    }
    opaque(0)
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_long_measure(task: u32, owner: u64, id: u64, detail: u64, ns: u64) -> u64 {
    if let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) {
        let key = CellKey {
            detail,
            syscall: id as u16,
            ..CellKey::new(owner, CellKind::LONG_MEASURE)
        };
        // A gap ends at a call's start, and a call at its return.
        let (entered_ns, returned_ns) = (task.call.started_ns, task.returned_ns);
        let began_ns = entered_ns.min(returned_ns).max(server.started_ns);
        let length_ns = entered_ns.max(returned_ns).saturating_sub(began_ns);
        add(task, key, began_ns, [began_ns, ns, length_ns]);
    }
    opaque(0)
}

#[inline(always)]
fn add(task: &Task, mut key: CellKey, began_ns: u64, times: [u64; 3]) -> Option<()> {
    let server = settings::server().filter(|server| server.phase == Phase::RECORDING)?;
    let owner = OwnerKey(key.owner_or_task);
    if began_ns >= server.interval_started_ns
        || !(owner.is_dynamic() || owner == OwnerKey::UNATTRIBUTED)
    {
        return None;
    }
    // Each task gets a cell of its own.
    key.bucket = task.number.0 as u16;
    let [device_bytes, total_ns, gap_ns] = times;
    let cell = Cell {
        count: 1,
        bytes: task.pid.into(),
        device_bytes,
        total_ns,
        gap_ns,
        ..Cell::zeroed()
    };
    cells::add(server, key, &cell)
}
