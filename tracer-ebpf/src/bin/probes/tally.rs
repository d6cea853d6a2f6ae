//! Sums finished calls and measures into cells, and reports singly those that were asked for.

use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, CellKind},
        config::{Phase, Server, SyscallTraits},
        counter::Counter,
        event::{SingleCall, SlowCall},
        measure::MeasureId,
        owner::OwnerKey,
        task::{Task, TaskKind},
    },
    rules::bucket,
};

use crate::{
    cells, files,
    maps::{self, QUIETLY, SINGLE_CALLS, SLOW_CALLS, count, setting},
    reads, wakeup,
};

/// Results from -1 down to this are error numbers.
const LOWEST_ERROR: i64 = -4095;

const ONE: Cell = Cell {
    count: 1,
    ..bytemuck::zeroed()
};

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

    let key = CellKey {
        detail: bytemuck::must_cast(call.detail),
        wait_event: call.wait_event,
        role: task.role,
        syscall: call.syscall,
        bucket: bucket::index_of(duration_ns),
        file_class: call.file_class,
        ..key_for(call.charge.0, CellKind::CALLS)
    };
    add(server, key, &cell);
    // A starting task's token names its process already.
    if call.charge.starting_task().is_none() {
        let key = CellKey {
            // Whether an io worker was waiting for work.
            detail: call.waits_for_work(&server.layout).into(),
            role: task.role,
            syscall: call.syscall,
            ..key_for(task.id.0, CellKind::PROCESS)
        };
        add(server, key, &cell);
    }

    if setting(|s| &s.lists_calls) != 0 {
        report(task, duration_ns, result);
    }
    if duration_ns >= setting(|s| &s.slow_ns) {
        report_slow(task, server, duration_ns, result);
    }
}

#[inline(always)]
pub fn reply(server: &Server, statement: OwnerKey, kind: CellKind) {
    add(server, key_for(statement.0, kind), &ONE);
}

/// Adds a time and an amount to one of a statement's measures. A negative amount is an error.
#[inline(always)]
pub fn measure(charge: OwnerKey, id: MeasureId, detail: u64, duration_ns: u64, amount: i64) {
    add_measure(charge.0, id.0.into(), detail, duration_ns, amount);
}

/// Adds a time that has no detail and no amount.
#[inline(always)]
pub fn time(charge: OwnerKey, id: MeasureId, duration_ns: u64) {
    measure(charge, id, 0, duration_ns, 0);
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_measure(charge: u64, id: u64, detail: u64, ns: u64, amount: i64) -> u64 {
    let recording = maps::server().filter(|server| server.phase == Phase::RECORDING);
    let Some(server) = recording.filter(|_| OwnerKey(charge) != OwnerKey::IGNORED) else {
        return 0;
    };
    let id = MeasureId(id as u16);
    let cell = Cell {
        errors: (amount < 0).into(),
        bytes: amount.max(0).cast_unsigned(),
        total_ns: ns,
        max_ns: ns,
        ..ONE
    };
    let key = CellKey {
        detail,
        syscall: id.0,
        bucket: bucket::index_of(if id.has_histogram() { ns } else { 0 }),
        ..key_for(charge, CellKind::MEASURE)
    };
    if cells::add(server, key, &cell).is_none() {
        count(Counter::MeasureDropped);
    }
    0
}

#[inline(always)]
fn key_for(subject: u64, kind: CellKind) -> CellKey {
    CellKey {
        subject,
        kind,
        ..CellKey::zeroed()
    }
}

#[inline(always)]
fn add(server: &Server, key: CellKey, addend: &Cell) {
    if cells::add(server, key, addend).is_none() {
        count(Counter::CellDropped);
    }
}

#[inline(always)]
fn report(task: &Task, duration_ns: u64, result: i64) {
    let Some(mut entry) = SINGLE_CALLS.reserve::<SingleCall>(0) else {
        count(Counter::SingleCallDropped);
        return;
    };
    // SAFETY: the ring's memory is initialised, and every bit pattern is a `SingleCall`.
    let (event, call) = (unsafe { entry.assume_init_mut() }, &task.call);
    event.charge = call.charge;
    event.started_ns = call.started_ns;
    event.duration_ns = duration_ns;
    event.result = result;
    event.tid = task.id.tid();
    event.woken = if wakeup::sets_latch(call) {
        call.arguments[0] as u32
    } else {
        0
    };
    event.role = task.role;
    event.wait_event = call.wait_event;
    event.syscall = call.syscall;
    event.file_class = call.file_class;
    entry.submit(QUIETLY);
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
