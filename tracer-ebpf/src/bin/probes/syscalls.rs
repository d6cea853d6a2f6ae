//! Pairs each syscall's entry with its exit.

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    cell::WAIT_EVENT_UNREADABLE,
    charge::Charge,
    config::{Phase, Server, SyscallTraits},
    counter::Counter,
    event::{EventKind, Moment},
    task::{CallDetail, Flag, NO_SLOT, RoleKey, Task, TaskKind},
};

use crate::{
    files, io_worker,
    maps::{self, count, emit, offset, setting, traits_of},
    measures,
    memory::{now, pointer, user},
    reads, role, session, tally,
};

/// The saved registers of the call being entered.
#[derive(Clone, Copy)]
struct Arguments(*const u8);

impl Arguments {
    #[inline(always)]
    fn get<const INDEX: usize>(self) -> u64 {
        let at = offset(|kernel| &kernel.arguments[INDEX]) as usize;
        // SAFETY: the verifier knows the offset and checks it against `pt_regs`.
        unsafe { self.0.add(at).cast::<u64>().read() }
    }
}

#[btf_tracepoint(function = "sys_enter")]
pub fn on_enter(context: BtfTracePointContext) -> i32 {
    enter(Arguments(context.arg(0)), context.arg(1));
    0
}

#[btf_tracepoint(function = "sys_exit")]
pub fn on_return(context: BtfTracePointContext) -> i32 {
    leave(context.arg(1));
    0
}

#[inline(always)]
fn enter(arguments: Arguments, syscall: u64) -> Option<()> {
    let server = maps::server()?;
    let task = maps::current_task(server)?;
    let traits = traits_of(syscall);
    let previous = (task.call.detail.part, task.call.is(SyscallTraits::POLLS));
    task.undisturbed = Flag::NO;
    task.call.started_ns = 0;
    task.call.detail = CallDetail::zeroed();
    task.call.for_slot = NO_SLOT;
    task.call.fills_inbox = Flag::NO;
    task.call.syscall = syscall.min(u16::MAX.into()) as u16;
    task.call.traits = traits;
    task.call.arguments = [
        arguments.get::<0>(),
        arguments.get::<1>(),
        arguments.get::<2>(),
        arguments.get::<3>(),
    ];
    task.call.fd = if traits.has(SyscallTraits::TAKES_FD) {
        arguments.get::<0>() as i32
    } else {
        -1
    };
    task.call.wait_event = wait_event(task, server);

    // Even a call that is not recorded publishes its statement and retires its descriptors.
    task.call.charge = charge(task, server);
    let timed = task.call.is(SyscallTraits::TRACED)
        && (task.call.charge != Charge::IGNORED || affects_others(task, server));
    if timed {
        files::describe(task);
    }
    files::forget_closed(task);
    if !timed {
        return None;
    }
    task.call.device_bytes_before = reads::device_bytes(&task.call);
    if setting(|s| &s.measures) != 0 {
        measures::enter(task, server, previous.0, previous.1);
    } else {
        task.call.started_ns = now();
    }
    Some(())
}

/// Whether a chosen backend's measures depend on this task's calls, whoever they are for.
#[inline(always)]
fn affects_others(task: &Task, server: &Server) -> bool {
    task.kind == TaskKind::IO_WORKER || task.role == RoleKey(server.layout.type_checkpointer)
}

#[inline(always)]
fn wait_event(task: &Task, server: &Server) -> u32 {
    let address = match task.wait_event_address {
        0 => pointer(server.globals.wait_event),
        known => Some(known),
    };
    address.and_then(user).unwrap_or_else(|| {
        // Outside shared memory, the word is on a page that may never have been written.
        if task.wait_event_address == 0 {
            return 0;
        }
        count(Counter::WaitEventUnreadable);
        WAIT_EVENT_UNREADABLE
    })
}

#[inline(always)]
fn charge(task: &mut Task, server: &Server) -> Charge {
    if task.kind == TaskKind::STARTING && role::settle(task, server).is_none() {
        return Charge::starting(task.id);
    }
    let charge = match task.kind {
        TaskKind::IO_WORKER => return io_worker::charge(task, server),
        TaskKind::SESSION => session::charge(task, server),
        TaskKind::PARALLEL_WORKER => {
            task.call.for_slot = task.session.slot;
            task.session.statement
        }
        TaskKind::THREAD => charge_of_process(server),
        _ => Charge::BACKGROUND,
    };
    if task.selected.get() {
        charge
    } else {
        Charge::IGNORED
    }
}

/// What a thread's process is working on.
#[inline(always)]
fn charge_of_process(server: &Server) -> Charge {
    match user(server.globals.slot).and_then(maps::slot) {
        Some(slot) if slot.open.get() || slot.fixed.get() => slot.charge,
        _ => Charge::BACKGROUND,
    }
}

#[inline(always)]
fn leave(result: i64) -> Option<()> {
    let server = maps::server()?;
    let task = maps::current_task(server)?;
    if task.call.fills_inbox.get() && result > 0 {
        task.session.inbox_len = result as u32;
        task.session.receives = task.session.receives.wrapping_add(1);
    }
    if task.undisturbed.get() {
        task.undisturbed = Flag::NO;
        task.returned_ns = now();
        emit(&Moment {
            kind: EventKind::WOKE,
            task: task.id,
            at_ns: task.returned_ns,
        });
    }
    if task.call.started_ns == 0 {
        return None;
    }
    task.returned_ns = now();
    if setting(|s| &s.measures) != 0 {
        measures::leave(task, server, result);
    }
    if server.phase == Phase::RECORDING && task.call.charge != Charge::IGNORED {
        if task.call.is(SyscallTraits::RETURNS_FD) {
            task.call.fd = result as i32;
            files::describe(task);
        }
        tally::call(task, server, result);
    }
    task.call.started_ns = 0;
    Some(())
}
