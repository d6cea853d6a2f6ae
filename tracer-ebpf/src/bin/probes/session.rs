//! Charges a process's calls by its own entry in the server's status array.

use bytemuck::{Pod, Zeroable};
use pgstrace_ebpf::abi::{
    cell::CellKind,
    config::{Phase, Server, State, SyscallTraits},
    counter::Counter,
    event::{EventKind, Resolved},
    owner::OwnerKey,
    task::{Flag, NO_SLOT, RoleKey, Session, Task, stamp},
};

use crate::{
    calls,
    events::emit,
    failures::count,
    io_worker,
    memory::{member, pointer, user},
    protocol, role, slots,
    snapshot::Snapshot,
    statement, wait_event,
};

/// The first two members of `PgBackendStatus`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct StatusHead {
    change_count: u32,
    pid: u32,
}

const EAGAIN: i64 = 11;

#[inline(always)]
pub fn charge(task: &mut Task, server: &Server) -> OwnerKey {
    if task.session.status == 0 && adopt(task, server).is_none() {
        wait_event::read(task, server);
        return outside_statements(task, server);
    }
    let buffer = task.call.arguments[1];
    let on_client_socket = task.call.fd >= 0 && task.call.fd == task.session.client_fd;
    let receives = on_client_socket && task.call.traits.has(SyscallTraits::RECEIVES);
    if !on_client_socket {
        wait_event::read(task, server);
    }
    let awaits_client = receives || task.call.wait_event == server.layout.client_read;
    // A backend that has received nothing has begun nothing, so its entry is as it was.
    let is_still_idle = awaits_client && task.session.starved.get();
    if !is_still_idle {
        task.session.starved = Flag::NO;
        match refresh(task, server, on_client_socket && !receives) {
            Some(pid) if pid == task.pid => {}
            Some(_) => {
                // It is exiting, and its places in shared memory may soon be another's.
                task.session.status = 0;
                task.wait_event_address = 0;
                return outside_statements(task, server);
            }
            None => {
                count(Counter::StatusUnreadable);
                return OwnerKey::UNATTRIBUTED;
            }
        }
    }

    // An idle backend sends and receives under no event.
    if on_client_socket && !task.session.state.is_idle() {
        wait_event::read(task, server);
    }
    task.call.for_slot = task.session.slot;
    if receives {
        task.call.fills_inbox = Flag::YES;
        task.session.inbox = buffer;
        task.session.inbox_len = 0;
    }
    if is_still_idle {
        return task.call.charge;
    }
    let mut charge = account(task, server, awaits_client);
    if charge == OwnerKey::NONE {
        // The text of a backend that was not chosen never leaves the server.
        charge = if task.selected.get() {
            statement::current(task)
        } else {
            OwnerKey::IGNORED
        };
        if on_client_socket && task.call.traits.has(SyscallTraits::SENDS) {
            note_reply(task, server, charge, buffer);
        }
    }
    publish(task, server, charge);
    charge
}

/// For a receive from the client that has just returned.
#[inline(always)]
pub fn note_receipt(task: &mut Task, result: i64) {
    let session = &mut task.session;
    session.starved = Flag::new(result == -EAGAIN && task.call.charge.is_idle());
    if result > 0 {
        session.inbox_len = result as u32;
        session.receives = session.receives.wrapping_add(1);
        session.has_news = Flag::YES;
    }
}

/// Takes up the process's status entry, once it is its own and not its last occupant's.
#[inline(always)]
fn adopt(task: &mut Task, server: &Server) -> Option<()> {
    role::follow_change(task, server);
    let status = pointer(server.globals.status)?;
    if user::<StatusHead>(status)?.pid != task.pid {
        return None;
    }
    task.session.status = status;
    task.session.change_count = 1;
    task.session.slot = user(server.globals.slot).unwrap_or(NO_SLOT);
    task.session.client_fd = pointer(server.globals.port)
        .and_then(|port| member(port, server.layout.port_socket))
        .unwrap_or(-1);
    task.wait_event_address = pointer(server.globals.wait_event).unwrap_or(0);
    task.commit.last_end = user(server.globals.last_commit_end).unwrap_or(0);
    Some(())
}

/// Brings the session up to date with its entry, and returns the pid that the entry shows.
#[inline(always)]
fn refresh(task: &mut Task, server: &Server, sends: bool) -> Option<u32> {
    let (session, layout) = (&mut task.session, &server.layout);
    // Where a change is likely, a look at the count alone would be a read wasted.
    if !(sends || session.has_news.get()) {
        let head: StatusHead = user(session.status)?;
        if head.change_count == session.change_count {
            return Some(head.pid);
        }
    }
    let entry = Snapshot::take(session.status, layout.status_needed)?;
    let (change_count, pid): (u32, u32) = (entry.member(0), entry.member(4));
    session.has_news = Flag::NO;
    // An odd count means that a signal handler interrupted an update.
    if pid != task.pid || change_count % 2 != 0 {
        return Some(pid);
    }
    let state: u32 = entry.member(layout.status_state);
    let activity_start = entry.member(layout.status_activity_start);
    let query_id = entry.member(layout.status_query_id);
    session.change_count = change_count;
    session.database = entry.member(layout.status_database);
    session.activity = entry.member(layout.status_activity);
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
    Some(pid)
}

#[inline(always)]
fn outside_statements(task: &Task, server: &Server) -> OwnerKey {
    if task.role == RoleKey(server.layout.type_client) {
        OwnerKey::CONNECTION
    } else {
        OwnerKey::BACKGROUND
    }
}

/// The fixed account that the call belongs to, or `NONE` if it is the current statement's.
#[inline(always)]
fn account(task: &mut Task, server: &Server, awaits_client: bool) -> OwnerKey {
    let in_message = || pointer(server.globals.query_string).is_some();
    let has_client = task.session.client_fd >= 0;
    if task.call.waits_for_work(&server.layout) {
        return OwnerKey::BACKGROUND;
    }
    match task.session.state {
        // Inside a message the client is feeding COPY. Between messages it is thinking.
        State::RUNNING if awaits_client && !in_message() => OwnerKey::IDLE,
        State::RUNNING => OwnerKey::NONE,
        State::IDLE | State::IDLE_IN_TRANSACTION if has_client => while_idle(
            &mut task.session,
            server,
            awaits_client,
            task.call.waits_in_server(),
        ),
        State::UNTRACKED if in_message() => {
            // Nothing says when the statement changes, so it is read at every call.
            task.session.statement = OwnerKey::NONE;
            task.session.text_key = OwnerKey::NONE;
            OwnerKey::NONE
        }
        State::UNTRACKED if awaits_client => OwnerKey::IDLE,
        // A fastpath call shows the previous statement's text.
        State::UNTRACKED | State::FASTPATH if has_client => OwnerKey::UNATTRIBUTED,
        _ => outside_statements(task, server),
    }
}

/// A backend calls itself idle before it sends its reply, which still is the statement's.
#[inline(always)]
fn while_idle(
    session: &mut Session,
    server: &Server,
    awaits_client: bool,
    waits_in_server: bool,
) -> OwnerKey {
    if awaits_client {
        session.finished = session.activity_start;
    } else if session.activity_start == 0 {
        return OwnerKey::CONNECTION;
    } else if session.finished != session.activity_start {
        return OwnerKey::NONE;
    } else if user::<u8>(server.globals.exiting).is_some_and(|exiting| exiting != 0) {
        return OwnerKey::CONNECTION;
    } else if waits_in_server && session.inbox_len != 0 {
        // A Describe message can wait for a lock or read, and the server does not say for what.
        return OwnerKey::UNATTRIBUTED;
    }
    if session.state == State::IDLE {
        OwnerKey::IDLE
    } else {
        OwnerKey::IDLE_IN_TRANSACTION
    }
}

/// Counts a round trip at the first send after a statement went idle.
#[inline(always)]
fn note_reply(task: &mut Task, server: &Server, statement: OwnerKey, reply: u64) {
    let session = &mut task.session;
    if !session.state.is_idle() || session.replied == session.activity_start {
        return;
    }
    session.replied = session.activity_start;
    io_worker::note_stragglers(session, server, statement);
    if let Some(slot) = slots::get(session.slot) {
        slot.served = Flag::NO;
    }
    if server.phase == Phase::RECORDING && task.selected.get() {
        let kind = match protocol::reply_only_prepares(reply) {
            0 => CellKind::ROUND_TRIPS,
            _ => CellKind::PREPARES,
        };
        session.replying = Flag::new(kind == CellKind::ROUND_TRIPS);
        calls::count_reply(server, statement, kind);
    }
}

/// Tells the workers that serve this process what it is working on.
#[inline(always)]
fn publish(task: &mut Task, server: &Server, charge: OwnerKey) -> Option<()> {
    let session = &mut task.session;
    let slot = slots::get(session.slot)?;
    let stamp = stamp(session.activity_start, session.query_id);
    if !charge.is_idle() && stamp != slot.stamp {
        // In a pipeline no reply separates two statements, so a request that is in flight by now
        // may be this one's or, as under a cursor, the last one's.
        let blurred = slot.open.get() && slot.served.get() && slot.charge != charge;
        session.start_is_blurred = Flag::new(blurred);
        if blurred {
            io_worker::note_stragglers(session, server, OwnerKey::UNATTRIBUTED);
        }
    }
    slot.selected = task.selected;
    slot.fixed = Flag::NO;
    slot.open = Flag::new(!charge.is_idle());
    if !charge.is_idle() {
        // SAFETY: both are references. Volatile keeps the order: a matching stamp vouches for
        // the charge.
        unsafe {
            core::ptr::write_volatile(&mut slot.charge, charge);
            core::ptr::write_volatile(&mut slot.stamp, stamp);
        }
    }
    if slot.wanted != 0 && slot.wanted == slot.stamp {
        slot.wanted = 0;
        emit(&Resolved {
            kind: EventKind::RESOLVED,
            token: OwnerKey::pending(session.slot, slot.stamp),
            charge: if session.start_is_blurred.get() && task.selected.get() {
                OwnerKey::UNATTRIBUTED
            } else {
                slot.charge
            },
        });
    }
    Some(())
}
