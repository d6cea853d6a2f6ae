//! Finds the owner of a process's call from its own `PgBackendStatus`, the row that
//! `pg_stat_activity` shows.

use core::hint::cold_path;

use bytemuck::{Pod, Zeroable};
use pgstrace_ebpf::{
    abi::{
        config::{Phase, Server, State, SyscallTraits},
        counter::Counter,
        owner::OwnerKey,
        task::{Flag, NO_SLOT, RoleKey, Session, Step, Task, TaskNumber},
    },
    rarely,
    rules::{
        file_class::FileClass,
        owner::BackendCall,
        pipeline::{Change, Status},
        reply::Ending,
        round_trip,
    },
    usually,
};

use crate::{
    calls, client, commit,
    failures::count,
    files, io_worker,
    memory::{member, pointer, user},
    prepared, protocol, publication, role, settings, slots,
    snapshot::Snapshot,
    statement, tasks, transactions, unmapped, wait_event, wakeup,
};

/// The first two members of `PgBackendStatus`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StatusHead {
    change_count: u32,
    pid: u32,
}

const EAGAIN: i64 = 11;

/// No change count that is kept is odd.
const NEVER_READ: u32 = 1;

#[inline(always)]
pub fn find_owner(task: &mut Task, server: &Server) -> OwnerKey {
    if rarely(task.session.status == 0) && find_status(task, server).is_none() {
        wait_event::read(task, server);
        let kept = unmapped::owner_since_start(task, server);
        return kept.unwrap_or_else(|| outside_statements(task, server));
    }
    // A backend wakes an io worker only as it submits a request, which it does under no wait event.
    if wakeup::sets_latch(&task.call)
        && let Some(owner) = publication::promised_owner(task)
        && wakeup::signals_io_worker(&task.call, server)
    {
        task.call.for_slot = task.session.slot;
        return owner;
    }
    let buffer = task.call.arguments[1];
    let on_client_socket = task.call.fd >= 0 && task.call.fd == task.session.client_fd;
    let receives = on_client_socket && task.call.traits.has(SyscallTraits::RECEIVES);
    if !on_client_socket && !finds_size(task) {
        wait_event::read(task, server);
    } else if on_client_socket && !receives {
        client::doubt_name(task);
    }
    let awaits_client = receives || task.call.wait_event == server.layout.client_read;
    // A backend that has received nothing cannot have begun a statement, so its status is
    // unchanged.
    let is_still_idle = awaits_client && task.session.found_no_input.get();
    if !is_still_idle {
        task.session.found_no_input = Flag::NO;
        match refresh(task, on_client_socket && !receives) {
            Some(pid) if pid == task.pid => unmapped::confirm(&mut task.session),
            Some(_) => {
                cold_path();
                publication::withdraw(&task.session);
                // The process is exiting, and another may soon reuse its entries in shared memory.
                task.session.status = 0;
                task.wait_event_address = 0;
                return outside_statements(task, server);
            }
            None => {
                cold_path();
                if !unmapped::keep_status(task, server, awaits_client) {
                    count(Counter::StatusUnreadable);
                    publication::withdraw(&task.session);
                    return OwnerKey::UNATTRIBUTED;
                }
            }
        }
    }

    // An idle backend has no wait event while it sends or receives.
    if on_client_socket && !task.session.state.is_idle() {
        wait_event::read(task, server);
    }
    task.call.for_slot = task.session.slot;
    if receives {
        task.call.receives_from_client = Flag::YES;
    }
    if is_still_idle {
        return task.call.owner;
    }
    let mut owner = non_query_owner(task, server, awaits_client);
    // In a pause between two messages the call is idle, but the time before it is the statement's.
    let is_paused = owner == OwnerKey::IDLE && task.session.state == State::RUNNING;
    // A transaction that began before the trace is known by its latest statement.
    let is_needed = owner == OwnerKey::NONE || is_paused || owner == OwnerKey::IDLE_IN_TRANSACTION;
    // The text of a backend that was not chosen never leaves the server.
    let statement = match is_needed && task.selected.get() {
        true => statement::current(task),
        false => OwnerKey::IGNORED,
    };
    if owner == OwnerKey::NONE {
        owner = statement;
        if on_client_socket && task.call.traits.has(SyscallTraits::SENDS) {
            note_reply(task, server, owner, buffer, Ending::Other);
        }
    }
    publication::publish(task, server, owner);
    publication::promise(task, owner);
    owner
}

/// The server seeks in a relation's file only to find its size, and does so under no wait event.
#[inline(always)]
fn finds_size(task: &mut Task) -> bool {
    task.call.is(SyscallTraits::SEEKS)
        && files::look_up(task, task.call.fd).class() == FileClass::RELATION
}

/// Finds the owner of a send to the client straight after an idle receive. `None` unless it is the reply
/// to a statement that has made no other call.
#[inline(always)]
pub fn find_owner_of_reply(task: &mut Task, server: &Server) -> Option<OwnerKey> {
    let is_own = read_status(task.number.0) == task.pid.into();
    let session = &mut task.session;
    if rarely(!is_own)
        || rarely(!round_trip::is_reply(session.state))
        || rarely(session.activity_start == session.finished)
        || rarely(session.activity_start == session.replied)
        || rarely(session.activity_start == 0)
    {
        session.last_step = Step::STATUS_READ;
        return None;
    }
    unmapped::confirm(session);
    task.call.for_slot = session.slot;
    let ending = protocol::ending_of_reply(task.call.arguments[1], task.call.arguments[2]);
    client::follow_at_reply(task, ending);
    let owner = statement::current_of_client(task);
    note_reply(task, server, owner, task.call.arguments[1], ending);
    publication::publish(task, server, owner);
    Some(owner)
}

/// For a receive from the client that has just returned.
#[inline(always)]
pub fn note_receipt(task: &mut Task, result: i64) {
    let session = &mut task.session;
    session.found_no_input = Flag::new(result == -EAGAIN && task.call.owner.is_idle());
    if session.found_no_input.get() {
        session.last_step = Step::FOUND_NO_INPUT;
    }
    (session.received, session.received_len) = (task.call.arguments[1], result.max(0) as u32);
    if result > 0 {
        (session.has_unread_requests, session.has_answered) = (Flag::YES, Flag::NO);
        session.receives = session.receives.wrapping_add(1);
        // What a statement reads itself, as COPY and a WAL sender do, begins no other.
        if !task.call.owner.is_dynamic() {
            session.has_new_input = Flag::YES;
        }
        if usually(task.call.owner.is_idle()) {
            session.last_step = Step::RECEIVED;
        }
    }
}

/// Finds the process's status entry. `None` while that still shows the previous process's pid.
#[inline(always)]
fn find_status(task: &mut Task, server: &Server) -> Option<()> {
    role::follow_change(task, server);
    let status = pointer(server.globals.status)?;
    if user::<StatusHead>(status)?.pid != task.pid {
        return None;
    }
    task.session.status = status;
    task.session.change_count = NEVER_READ;
    task.session.slot = user(server.globals.slot).unwrap_or(NO_SLOT);
    task.session.client_fd = pointer(server.globals.port)
        .and_then(|port| member(port, server.layout.port_socket))
        .unwrap_or(-1);
    task.wait_event_address = pointer(server.globals.wait_event).unwrap_or(0);
    commit::begin(task, server);
    transactions::begin(task, server);
    Some(())
}

/// Brings the session up to date with its entry, and returns the pid that the entry shows.
#[inline(always)]
fn refresh(task: &mut Task, sends: bool) -> Option<u32> {
    let session = &task.session;
    let was_just_read = session.last_step == Step::STATUS_READ;
    // The change count is checked first, unless that read would most likely be wasted.
    let is_change_likely = sends && !was_just_read || session.has_new_input.get();
    if !is_change_likely {
        let head: StatusHead = user(session.status)?;
        if head.change_count == session.change_count {
            return Some(head.pid);
        }
    }
    u32::try_from(read_status(task.number.0)).ok()
}

/// Returns the pid, or `u64::MAX`. Its locals would otherwise count against the stack of every
/// other function that the entry program calls.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_status(task: u32) -> u64 {
    let pid = settings::server()
        .and_then(|server| take_status(tasks::numbered(TaskNumber(task))?, server));
    pid.map_or(u64::MAX, u64::from)
}

#[inline(always)]
fn take_status(task: &mut Task, server: &Server) -> Option<u32> {
    let (session, layout) = (&mut task.session, &server.layout);
    let entry = Snapshot::take(session.status, layout.status_needed)?;
    let (change_count, pid): (u32, u32) = (entry.member(0), entry.member(4));
    session.has_new_input = Flag::NO;
    // An odd count means that a signal handler interrupted an update.
    if rarely(pid != task.pid) || rarely(change_count % 2 != 0) {
        return Some(pid);
    }
    let state: u32 = entry.member(layout.status_state);
    let activity_start = entry.member(layout.status_activity_start);
    let query_id = entry.member(layout.status_query_id);
    let earlier = status_of(session);
    (session.earlier_statement, session.earlier_text_key) = (session.statement, session.text_key);
    session.change_count = change_count;
    session.transaction_start = entry.member(layout.status_transaction_start);
    session.database = entry.member(layout.status_database);
    session.activity = entry.member(layout.status_activity);
    task.client.name_address = entry.member(layout.status_application);
    session.state = layout.states[state as usize % layout.states.len()];
    if activity_start != session.activity_start {
        session.text_key = OwnerKey::NONE;
        session.statement = OwnerKey::NONE;
    }
    if query_id != session.query_id {
        session.statement = OwnerKey::NONE;
    }
    session.activity_start = activity_start;
    session.query_id = query_id;
    session.change = match rarely(earlier.change_count == NEVER_READ) {
        true => Change::up_to(status_of(session)),
        false => Change::between(earlier, status_of(session)),
    };
    Some(pid)
}

#[inline(always)]
fn status_of(session: &Session) -> Status {
    Status {
        change_count: session.change_count,
        is_running: session.state == State::RUNNING,
        activity_start: session.activity_start,
        transaction_start: session.transaction_start,
        query_id: session.query_id,
    }
}

#[inline(always)]
fn outside_statements(task: &Task, server: &Server) -> OwnerKey {
    if task.role == RoleKey(server.layout.type_client) {
        OwnerKey::CONNECTION
    } else {
        OwnerKey::BACKGROUND
    }
}

/// The call's owner if that is not a statement, such as `IDLE`. `NONE` if the current statement
/// owns it.
#[inline(always)]
fn non_query_owner(task: &mut Task, server: &Server, awaits_client: bool) -> OwnerKey {
    if task.call.waits_for_work(&server.layout) {
        return OwnerKey::BACKGROUND;
    }
    let session = &task.session;
    let call = BackendCall {
        state: session.state,
        has_client: session.client_fd >= 0,
        awaits_client,
        has_run_statement: session.activity_start != 0,
        is_still_replying: session.finished != session.activity_start,
    };
    let owner = call.non_query_owner(
        || pointer(server.globals.query_string).is_some(),
        || user::<u8>(server.globals.exiting).is_some_and(|exiting| exiting != 0),
        || task.call.waits_in_server() && session.received_len != 0,
        || outside_statements(task, server),
    );
    let session = &mut task.session;
    if owner.is_idle() && call.state.is_idle() && awaits_client {
        session.finished = session.activity_start;
    } else if call.state == State::UNTRACKED && owner == OwnerKey::NONE {
        // Nothing says when the statement changes, so it is read at every call.
        (session.statement, session.text_key) = (OwnerKey::NONE, OwnerKey::NONE);
    }
    owner
}

/// Counts a round trip at the first send after a statement went idle.
#[inline(always)]
fn note_reply(task: &mut Task, server: &Server, statement: OwnerKey, reply: u64, ending: Ending) {
    let session = &mut task.session;
    if !round_trip::is_reply(session.state) {
        transactions::look_for_error(task.number.0);
        return;
    }
    if !round_trip::is_first_reply(&mut session.replied, session.activity_start) {
        return;
    }
    session.has_answered = Flag::YES;
    if let Some(slot) = slots::get(session.slot) {
        // A transaction that ends without an error has waited for its reads.
        let may_have_reads = session.state != State::IDLE || task.transaction.has_error.get();
        if core::mem::replace(&mut slot.served, Flag::NO).get()
            || slot.has_leftovers.get()
            || may_have_reads
        {
            core::hint::cold_path();
            io_worker::note_leftovers(session, server, statement);
        }
    }
    let was_prepare = prepared::confirm(task, statement, reply);
    if server.phase == Phase::RECORDING && task.selected.get() {
        let only_prepares =
            was_prepare || ending == Ending::Other && protocol::reply_only_prepares(reply) != 0;
        task.session.replying = Flag::new(!only_prepares);
        calls::count_reply(statement.0, only_prepares.into());
    }
}
