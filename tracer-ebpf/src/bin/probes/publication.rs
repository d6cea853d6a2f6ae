//! Tells the workers that serve a process what it is working on, through its slot.

use pgstrace_ebpf::{
    abi::{
        config::{Server, State},
        event::{EventKind, Resolved},
        owner::OwnerKey,
        task::{Flag, Session, Task, stamp},
    },
    rarely,
};

use crate::{events::emit, io_worker, pipeline, settings::setting, slots};

/// A statement must make this many calls before it pays to look at its messages.
const CALLS_BEFORE_PROMISE: u8 = 8;

const PROMISE_NS: u64 = 10_000_000;

#[inline(always)]
pub fn publish(task: &mut Task, server: &Server, owner: OwnerKey) -> Option<()> {
    let session = &mut task.session;
    let slot = slots::get(session.slot)?;
    let stamp = stamp(session.activity_start, session.query_id);
    let is_new = !owner.is_idle() && (stamp != slot.stamp || owner != slot.owner);
    if is_new && stamp != slot.stamp {
        // In a pipeline no reply separates two statements. An I/O request that is in flight now may
        // be this statement's or, as with a cursor, the previous one's.
        let ambiguous = slot.open.get() && slot.served.get() && slot.owner != owner;
        session.start_is_ambiguous = Flag::new(ambiguous);
        if rarely(ambiguous) {
            io_worker::note_leftovers(session, server, OwnerKey::UNATTRIBUTED);
        }
    }
    // A write would take the cache line from the workers, even if it changed nothing.
    let flags = [task.selected, Flag::NO, Flag::new(!owner.is_idle())];
    if [slot.selected, slot.fixed, slot.open] != flags {
        [slot.selected, slot.fixed, slot.open] = flags;
    }
    if is_new || session.state != State::RUNNING {
        slot.holds_until_ns = 0;
    }
    if is_new {
        // SAFETY: both are references. Volatile keeps the order, so a worker that sees the new
        // stamp also sees the new owner.
        unsafe {
            core::ptr::write_volatile(&mut slot.owner, owner);
            core::ptr::write_volatile(&mut slot.stamp, stamp);
        }
    }
    if rarely(slot.pending_stamp != 0) && slot.pending_stamp == slot.stamp {
        slot.pending_stamp = 0;
        emit(&Resolved {
            kind: EventKind::RESOLVED,
            token: OwnerKey::pending(session.slot, slot.stamp),
            owner: if session.start_is_ambiguous.get() && task.selected.get() {
                OwnerKey::UNATTRIBUTED
            } else {
                slot.owner
            },
        });
    }
    Some(())
}

/// Spares io workers a read of the status entry, if no other statement can begin without a call.
/// Call it after `publish`.
#[inline(always)]
pub fn promise(task: &mut Task, owner: OwnerKey) -> Option<()> {
    // Without measures, nothing keeps track of where the client's messages start.
    if rarely(setting(|settings| &settings.measures) == 0) {
        return None;
    }
    let session = &mut task.session;
    let slot = slots::get(session.slot).filter(|slot| rarely(slot.served.get()))?;
    let execution = session.activity_start.wrapping_add(session.receives.into());
    let may_hold = session.state == State::RUNNING
        && owner.is_statement()
        && !task.call.receives_from_client.get();
    if may_hold && session.only_checked != execution {
        session.served_calls = session.served_calls.wrapping_add(1);
        if session.served_calls >= CALLS_BEFORE_PROMISE {
            (session.only_checked, session.served_calls) = (execution, 0);
            session.is_only_statement = Flag::new(pipeline::is_only_statement(task.number.0) != 0);
        }
    }
    if !(may_hold && session.only_checked == execution && session.is_only_statement.get()) {
        slot.holds_until_ns = 0;
    } else if slot.holds_until_ns < task.returned_ns + PROMISE_NS / 2 {
        slot.holds_until_ns = task.returned_ns + PROMISE_NS;
    }
    Some(())
}

/// The running statement, if the task's own promise still holds.
#[inline(always)]
pub fn promised_owner(task: &Task) -> Option<OwnerKey> {
    let slot = slots::get(task.session.slot)?;
    (task.returned_ns < slot.holds_until_ns).then_some(slot.owner)
}

/// For a process that no longer knows its statement.
#[inline(always)]
pub fn withdraw(session: &Session) {
    if let Some(slot) = slots::get(session.slot) {
        slot.holds_until_ns = 0;
    }
}
