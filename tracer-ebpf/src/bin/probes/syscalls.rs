//! The core: pairs each syscall's entry with its exit, and calls the features at both.

use core::hint::cold_path;

use aya_ebpf::{macros::btf_tracepoint, programs::BtfTracePointContext};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        config::{Phase, Server, State, SyscallTraits},
        counter::Exclusive,
        event::{EventKind, TaskEvent},
        owner::OwnerKey,
        part::PartNumber,
        task::{CallDetail, Caller, Flag, NO_SLOT, RoleKey, Step, Task, TaskKind, TaskNumber},
    },
    rarely,
    rules::file_class::FileClass,
    usually,
};

use crate::{
    budget, calls, client, commit,
    events::emit,
    files, io_worker, long_calls,
    memory::{now, typed_member, user},
    preemption, publication, reads, role, scheduler, session,
    settings::{self, offset, setting, traits_of},
    short_path, slots, tasks, transactions, wait_event, wakeup, wal_sync, worker_waits,
};

/// The saved registers of a call.
#[derive(Clone, Copy)]
struct Arguments(u64);

impl Arguments {
    #[inline(always)]
    fn get<const INDEX: usize>(self) -> u64 {
        typed_member(self.0, offset(|kernel| &kernel.arguments[INDEX]))
    }

    /// `rt_sigreturn` replaces its own number with -1.
    #[inline(always)]
    fn may_be_of(self, syscall: u16) -> bool {
        let number: u32 = typed_member(self.0, offset(|kernel| &kernel.syscall_number));
        number == syscall.into() || number > u16::MAX.into()
    }
}

#[btf_tracepoint(function = "sys_enter")]
#[inline(always)]
pub fn on_enter(context: BtfTracePointContext) -> i32 {
    if let Some(task) = tasks::current() {
        preemption::exclusively(
            Exclusive::Enter,
            #[inline(always)]
            || enter(task, Arguments(context.arg(0)), context.arg(1)),
        );
    }
    0
}

#[btf_tracepoint(function = "sys_exit")]
#[inline(always)]
pub fn on_return(context: BtfTracePointContext) -> i32 {
    if let Some(task) = tasks::current() {
        preemption::exclusively(
            Exclusive::Return,
            #[inline(always)]
            || leave(task, Arguments(context.arg(0)), context.arg(1)),
        );
    }
    0
}

#[inline(always)]
fn enter(task: &mut Task, arguments: Arguments, syscall: u64) -> Option<()> {
    let server = settings::server()?;
    if preemption::is_possible() {
        if rarely(task.call.started_ns != 0) {
            recover_from_skip(task.number.0);
        }
        task.call.has_returned = Flag::NO;
    }
    let syscall = match rarely(syscall > u16::MAX.into()) {
        true => u16::MAX,
        false => syscall as u16,
    };
    let traits = traits_of(syscall);
    let previous = (task.call.detail.part, task.call.is(SyscallTraits::POLLS));
    task.unseen_since_start = Flag::NO;
    task.call.started_ns = 0;
    task.call.detail = CallDetail::zeroed();
    task.call.receives_from_client = Flag::NO;
    task.call.syscall = syscall;
    task.call.traits = traits;
    task.call.arguments = [
        arguments.get::<0>(),
        arguments.get::<1>(),
        arguments.get::<2>(),
        arguments.get::<3>(),
    ];
    task.call.fd = if traits.has(SyscallTraits::TAKES_FD) {
        task.call.arguments[0] as i32
    } else {
        -1
    };

    task.call.is_on_short_path = Flag::NO;
    if usually(setting(|settings| &settings.measures) != 0)
        && short_path::enter(task, server).is_some()
    {
        return Some(());
    }

    // Keeps the short paths' code together.
    cold_path();
    // A call that is not recorded still publishes its statement and updates the descriptor cache.
    let may_drain = previous.1 && wait_event::may_drain_signalfd(&task.call);
    if !(may_drain && task.call.fd == task.signal_fd) {
        let event_before = core::mem::take(&mut task.call.wait_event);
        task.call.for_slot = NO_SLOT;
        task.call.owner = find_owner(task, server);
        if may_drain && event_before != 0 && task.call.wait_event == event_before {
            task.signal_fd = task.call.fd;
        }
    }
    let timed = task.call.is(SyscallTraits::TRACED)
        && (task.call.owner != OwnerKey::IGNORED || affects_others(task, server));
    if timed {
        files::describe(task);
    }
    files::forget_closed(task);
    if rarely(!timed) {
        return None;
    }
    task.call.device_bytes_before = reads::device_bytes(&task.call);
    if usually(setting(|settings| &settings.measures) != 0) {
        start_measures(task, server, previous.0, previous.1);
    } else {
        task.call.started_ns = now();
    }
    Some(())
}

/// Whether this task's calls are timed even under `-p`, since the chosen backends' measures need
/// them.
#[inline(always)]
fn affects_others(task: &Task, server: &Server) -> bool {
    task.kind == TaskKind::IO_WORKER || task.role == RoleKey(server.layout.type_checkpointer)
}

/// Finds whom the call is charged to, and reads its wait event.
#[inline(always)]
fn find_owner(task: &mut Task, server: &Server) -> OwnerKey {
    if rarely(setting(|settings| &settings.title) != 0) {
        return owner_by_title(task);
    }
    let has_role = usually(task.kind != TaskKind::STARTING) || role::learn(task, server).is_some();
    // Sessions and io workers read it themselves, since they often know it without a read.
    if task.kind != TaskKind::SESSION && task.kind != TaskKind::IO_WORKER {
        wait_event::read(task, server);
    }
    if rarely(!has_role) {
        return OwnerKey::starting(task.id);
    }
    let owner = match task.kind {
        TaskKind::IO_WORKER => return io_worker::find_owner(task, server),
        TaskKind::SESSION => session::find_owner(task, server),
        TaskKind::PARALLEL_WORKER => {
            task.call.for_slot = task.session.slot;
            task.session.statement
        }
        TaskKind::THREAD => owner_of_process(server),
        _ => OwnerKey::BACKGROUND,
    };
    if task.selected.get() {
        owner
    } else {
        OwnerKey::IGNORED
    }
}

/// For a server of which only titles can be read. User space later picks out the background
/// processes' calls, since only it can parse a title.
#[inline(always)]
fn owner_by_title(task: &mut Task) -> OwnerKey {
    if task.kind == TaskKind::STARTING && role::learn_from_title(task).is_none() {
        OwnerKey::starting(task.id)
    } else if task.selected.get() {
        OwnerKey::UNATTRIBUTED
    } else {
        OwnerKey::IGNORED
    }
}

/// A thread's calls belong to the statement that its process is running.
#[inline(always)]
fn owner_of_process(server: &Server) -> OwnerKey {
    match user(server.globals.slot).and_then(slots::get) {
        Some(slot) if slot.open.get() || slot.fixed.get() => slot.owner,
        _ => OwnerKey::BACKGROUND,
    }
}

#[inline(always)]
fn leave(task: &mut Task, arguments: Arguments, result: i64) -> Option<()> {
    let server = settings::server()?;
    if preemption::is_possible() {
        let is_another = task.call.started_ns != 0 && !arguments.may_be_of(task.call.syscall);
        if core::mem::replace(&mut task.call.has_returned, Flag::YES).get() || is_another {
            cold_path();
            recover_from_skip(task.number.0);
            return None;
        }
    }
    if usually(task.call.is_on_short_path.get()) && usually(task.call.started_ns != 0) {
        short_path::leave(task, result);
        if usually(server.phase == Phase::RECORDING) {
            calls::record_call(task.number.0, result);
        }
        task.call.started_ns = 0;
        return Some(());
    }
    cold_path();
    if task.call.receives_from_client.get() {
        session::note_receipt(task, result);
    }
    if rarely(task.unseen_since_start.get()) {
        task.unseen_since_start = Flag::NO;
        task.returned_ns = now();
        if task.call.started_ns == 0 {
            scheduler::skip(task);
        }
        emit(&TaskEvent {
            kind: EventKind::WOKE,
            task: task.id,
            at_ns: task.returned_ns,
            signal: 0,
        });
    }
    if task.call.started_ns == 0 {
        return None;
    }
    task.returned_ns = now();
    if usually(setting(|settings| &settings.measures) != 0) {
        finish_measures(task, server, result);
    }
    if server.phase == Phase::RECORDING && task.call.owner != OwnerKey::IGNORED {
        if rarely(task.call.is(SyscallTraits::RETURNS_FD)) {
            task.call.fd = result as i32;
            files::describe(task);
        }
        calls::record_call(task.number.0, result);
    }
    task.call.started_ns = 0;
    Some(())
}

/// For a task whose call was seen to begin but not to end, or the reverse, because a probe run was
/// skipped. That call is lost, with its time. This keeps it from distorting later ones.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn recover_from_skip(task: u32) -> u64 {
    let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) else {
        return 0;
    };
    task.returned_ns = now();
    if task.call.started_ns != 0 && setting(|settings| &settings.measures) != 0 {
        worker_waits::end_read(task);
        wal_sync::abandon(task, server);
    }
    task.call.started_ns = 0;
    task.call.traits = SyscallTraits(0);
    // It may have closed a descriptor, reported a new name, or brought a request.
    files::forget_all(task);
    client::doubt_name(task);
    if task.kind == TaskKind::SESSION {
        publication::withdraw(&task.session);
    }
    task.call.receives_from_client = Flag::NO;
    task.session.received_len = 0;
    (task.session.found_no_input, task.session.last_step) = (Flag::NO, Step::OTHER);
    task.session.has_new_input = Flag::YES;
    budget::restart(task);
    0
}

/// Shows the call to each feature that measures something. It sets `started_ns` as late as it can,
/// so that the probe's own time is not counted as the call's.
#[inline(always)]
fn start_measures(task: &mut Task, server: &Server, previous: PartNumber, follows_poll: bool) {
    task.call.detail.part = budget::part(task, server, previous, follows_poll);
    task.call.detail.caller = match task.kind {
        TaskKind::SESSION => Caller::BACKEND,
        TaskKind::PARALLEL_WORKER => Caller::PARALLEL_WORKER,
        TaskKind::IO_WORKER => Caller::IO_WORKER,
        _ => Caller::NONE,
    };
    task.call.started_ns = now();
    budget::enter(task, server);
    observe_gap(task, server);
    commit::enter(task, server);
    wakeup::enter(task, server);
    worker_waits::enter(task, server);
    wal_sync::enter(task, server);
}

#[inline(always)]
fn observe_gap(task: &Task, server: &Server) {
    // In a pause between two messages the call is idle, but the time before it is the statement's.
    let owner = match task.call.owner == OwnerKey::IDLE && task.session.state == State::RUNNING {
        true => task.session.statement,
        false => task.call.owner,
    };
    if owner != OwnerKey::NONE {
        scheduler::observe_gap(task, server, owner);
    }
}

#[inline(always)]
fn finish_measures(task: &mut Task, server: &Server, result: i64) {
    scheduler::observe(
        task,
        task.call.owner,
        task.call.detail.part.get(),
        task.call_ns(),
    );
    if task.call.file_class == FileClass::RELATION {
        reads::leave(task, result);
    } else if task.call.file_class == FileClass::SLRU {
        reads::leave_slru(task, result);
    }
    let detail = &task.call.detail;
    if detail.caller == Caller::BACKEND
        && (detail.part.get().fetches() || detail.wakes_worker.get())
    {
        reads::report_settings(task, server);
    }
    worker_waits::leave(task, server);
    if task.call.is(SyscallTraits::POLLS) {
        wakeup::leave(task);
    }
    wal_sync::leave(task, server);
    if task.call.detail.caller == Caller::BACKEND {
        transactions::leave(task);
        budget::leave(task, result);
    }
    long_calls::leave(task);
}
