//! Sums finished calls into cells, and sends single calls to user space for `--slow` and timelines.

use aya_ebpf::{macros::map, maps::RingBuf};
use pgstrace_ebpf::{
    abi::{
        cell::{Cell, CellKey, CellKind, ProcessDetail},
        config::{Server, SyscallTraits},
        counter::Counter,
        errno::ShortErrno,
        event::{SingleCall, SlowCall},
        part::Part,
        task::{Flag, Task, TaskKind, TaskNumber},
    },
    rarely,
    rules::bucket,
};

use crate::{
    asm::opaque,
    cells,
    events::emit_in_place,
    failures::count,
    files, reads,
    settings::{self, setting},
    tasks, wakeup,
};

#[map]
static SLOW_CALLS: RingBuf = RingBuf::with_byte_size(1, 0);

#[map]
static SINGLE_CALLS: RingBuf = RingBuf::with_byte_size(1, 0);

/// Not inlined, as its cell and keys would then count against the stack of every other function
/// that the return program calls.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn record_call(task: u32, result: i64) -> u64 {
    if let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) {
        task.call.detail.errno = ShortErrno::of_result(result);
        record(task, server, result);
    }
    opaque(0)
}

#[inline(always)]
fn record(task: &Task, server: &Server, result: i64) {
    let (call, duration_ns) = (&task.call, task.call_ns());
    let failed = call.detail.errno != ShortErrno::NONE;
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
        ..CellKey::new(call.owner.0, CellKind::CALLS)
    };
    add(server, key, &cell);
    // User space works out a starting task's process from the token, which holds the task's id.
    if !rarely(call.owner.starting_task().is_some()) {
        let key = CellKey {
            detail: bytemuck::must_cast(ProcessDetail {
                was_waiting: Flag::new(
                    call.waits_for_work(&server.layout) || call.detail.part == Part::Lock,
                ),
                errno: call.detail.errno,
                padding: [0; _],
            }),
            role: task.role,
            syscall: call.syscall,
            ..CellKey::new(task.id.0, CellKind::PROCESS)
        };
        add(server, key, &cell);
    }

    if rarely(setting(|settings| &settings.lists_calls) != 0) {
        report(task, duration_ns, result);
    }
    if rarely(duration_ns >= setting(|settings| &settings.slow_ns)) {
        report_slow(task, server, duration_ns, result);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn count_reply(statement: u64, only_prepares: u64) -> u64 {
    let kind = match only_prepares {
        0 => CellKind::ROUND_TRIPS,
        _ => CellKind::PREPARES,
    };
    if let Some(server) = settings::server() {
        add(server, CellKey::new(statement, kind), &Cell::ONE);
    }
    opaque(0)
}

#[inline(always)]
fn add(server: &Server, key: CellKey, addend: &Cell) {
    if cells::add(server, key, addend).is_none() {
        count(Counter::CellDropped);
    }
}

#[inline(always)]
fn report(task: &Task, duration_ns: u64, result: i64) {
    let call = &task.call;
    emit_in_place(
        &SINGLE_CALLS,
        Counter::SingleCallDropped,
        |event: &mut SingleCall| {
            event.owner = call.owner;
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
        },
    );
}

#[inline(always)]
fn report_slow(task: &Task, server: &Server, duration_ns: u64, result: i64) {
    // A process with nothing to do is not slow. The postmaster waits with no wait event.
    let postmaster_waits =
        task.kind == TaskKind::POSTMASTER && task.call.traits.has(SyscallTraits::POLLS);
    if task.call.waits_for_work(&server.layout) || task.call.owner.is_idle() || postmaster_waits {
        return;
    }
    emit_in_place(
        &SLOW_CALLS,
        Counter::SlowCallDropped,
        |event: &mut SlowCall| {
            event.call = task.call;
            event.duration_ns = duration_ns;
            event.result = result;
            event.pid = task.pid;
            event.role = task.role;
            files::read_path(task.call.fd, &mut event.path);
        },
    );
}
