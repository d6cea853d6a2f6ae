//! Sums finished calls and measures into cells, and reports the slow calls singly.

use aya_ebpf::{bindings::BPF_NOEXIST, helpers::bpf_get_smp_processor_id};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    bucket,
    cell::{Cell, CellKey, CellKind},
    charge::Charge,
    config::{Phase, Server, SyscallTraits},
    counter::Counter,
    event::SlowCall,
    measure::MeasureId,
    task::{Task, TaskKind},
};

use crate::{
    files,
    maps::{self, CELLS, CELLS_USED, QUIETLY, SLOW_CALLS, count, increment, setting},
    reads,
};

/// Results from -1 down to this are error numbers.
const LOWEST_ERROR: i64 = -4095;

#[inline(always)]
pub fn call(task: &Task, server: &Server, result: i64) {
    let (call, duration_ns) = (&task.call, task.call_ns());
    let failed = (LOWEST_ERROR..0).contains(&result);
    let cell = Cell {
        count: 1,
        errors: failed.into(),
        bytes: match call.traits {
            _ if failed => 0,
            traits if traits.has(SyscallTraits::RETURNS_BYTES) => result as u64,
            traits if traits.has(SyscallTraits::TAKES_LENGTH) => call.arguments[2],
            _ => 0,
        },
        total_ns: duration_ns,
        max_ns: duration_ns,
        device_bytes: reads::device_bytes(call).saturating_sub(call.device_bytes_before),
        gap_ns: call.gap_ns,
    };

    let mut key = CellKey {
        detail: bytemuck::must_cast(call.detail),
        wait_event: call.wait_event,
        role: task.role,
        syscall: call.syscall,
        bucket: bucket::index_of(duration_ns),
        file_class: call.file_class,
        ..key_for(call.charge.0, CellKind::CALLS)
    };
    add(&mut key, &cell);
    // A starting task's token names its process already.
    if call.charge.starting_task().is_none() {
        key = CellKey {
            // Whether an io worker was waiting for work.
            detail: call.waits_for_work(&server.layout).into(),
            role: task.role,
            syscall: call.syscall,
            ..key_for(task.id.0, CellKind::PROCESS)
        };
        add(&mut key, &cell);
    }

    if duration_ns >= setting(|s| &s.slow_ns) {
        report_slow(task, server, duration_ns, result);
    }
}

#[inline(always)]
pub fn reply(statement: Charge, kind: CellKind) {
    let one = Cell {
        count: 1,
        ..Cell::zeroed()
    };
    add(&mut key_for(statement.0, kind), &one);
}

/// Adds a time and an amount to one of a statement's measures. A negative amount is an error.
#[inline(always)]
pub fn measure(charge: Charge, id: MeasureId, detail: u64, duration_ns: u64, amount: i64) {
    add_measure(charge.0, id.0.into(), detail, duration_ns, amount);
}

/// Adds a time that has no detail and no amount.
#[inline(always)]
pub fn time(charge: Charge, id: MeasureId, duration_ns: u64) {
    measure(charge, id, 0, duration_ns, 0);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_measure(charge: u64, id: u64, detail: u64, ns: u64, amount: i64) -> u64 {
    let recording = maps::server().is_some_and(|server| server.phase == Phase::RECORDING);
    if !recording || Charge(charge) == Charge::IGNORED {
        return 0;
    }
    let id = MeasureId(id as u16);
    let cell = Cell {
        count: 1,
        errors: (amount < 0).into(),
        bytes: amount.max(0).cast_unsigned(),
        total_ns: ns,
        max_ns: ns,
        ..Cell::zeroed()
    };
    let mut key = CellKey {
        detail,
        syscall: id.0,
        bucket: bucket::index_of(if id.has_histogram() { ns } else { 0 }),
        ..key_for(charge, CellKind::MEASURE)
    };
    if try_add(&mut key, &cell).is_none() {
        count(Counter::MeasureDropped);
    }
    0
}

#[inline(always)]
fn key_for(subject: u64, kind: CellKind) -> CellKey {
    CellKey {
        subject,
        kind,
        // SAFETY: the helper takes no arguments and cannot fail.
        cpu: unsafe { bpf_get_smp_processor_id() } as u16,
        ..CellKey::zeroed()
    }
}

#[inline(always)]
fn add(key: &mut CellKey, addend: &Cell) {
    if try_add(key, addend).is_none() {
        count(Counter::CellDropped);
    }
}

#[inline(always)]
fn try_add(key: &mut CellKey, addend: &Cell) -> Option<()> {
    let cells = CELLS.get(0)?;
    let mut found = cells.get_ptr_mut(&*key);
    if found.is_none() {
        let used = CELLS_USED.get_ptr_mut(0)?;
        // SAFETY: a map value outlives the program run.
        if unsafe { *used } >= setting(|s| &s.cell_budget) {
            // The room left is for rows that name no statement or process, so totals stay exact.
            if key.kind == CellKind::MEASURE {
                return None;
            } else if key.kind == CellKind::PROCESS {
                key.subject = 0;
            } else if Charge(key.subject).is_dynamic() {
                (key.subject, key.detail) = (Charge::OVERFLOW.0, 0);
            }
            found = cells.get_ptr_mut(&*key);
        }
        if found.is_none() {
            increment(used);
            return cells.insert(&*key, addend, BPF_NOEXIST.into()).ok();
        }
    }
    // SAFETY: a map value outlives the program run. The key holds the CPU, each kind of cell and
    // each measure is written by one program, and the kernel never nests a program on one CPU.
    let cell = unsafe { &mut *found? };
    cell.count += addend.count;
    cell.errors += addend.errors;
    cell.bytes += addend.bytes;
    cell.total_ns += addend.total_ns;
    cell.max_ns = cell.max_ns.max(addend.max_ns);
    cell.device_bytes += addend.device_bytes;
    cell.gap_ns += addend.gap_ns;
    Some(())
}

#[inline(always)]
fn report_slow(task: &Task, server: &Server, duration_ns: u64, result: i64) {
    // A process with nothing to do is not slow. The postmaster waits with no wait event.
    let postmaster_waits =
        task.kind == TaskKind::POSTMASTER && task.call.traits.has(SyscallTraits::POLLS);
    if task.call.waits_for_work(&server.layout) || task.call.charge.is_idle() || postmaster_waits {
        return;
    }
    let Some(mut entry) = SLOW_CALLS.reserve::<SlowCall>(0) else {
        count(Counter::SlowCallDropped);
        return;
    };
    // SAFETY: the ring's memory is initialised, and every bit pattern is a `SlowCall`.
    let event = unsafe { entry.assume_init_mut() };
    event.call = task.call;
    event.duration_ns = duration_ns;
    event.result = result;
    event.pid = task.pid;
    event.role = task.role;
    files::read_path(task.call.fd, &mut event.path);
    entry.submit(QUIETLY);
}
