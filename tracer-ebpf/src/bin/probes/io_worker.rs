//! Charges an io worker's calls to the statement whose request it is serving.

use aya_ebpf::bindings::BPF_ANY;
use pgstrace_ebpf::{
    charge::Charge,
    config::{Server, SyscallTraits},
    counter::Counter,
    file_class::FileClass,
    task::{Flag, Slot, Task, stamp},
};

use crate::{
    files,
    maps::{self, STRAGGLERS, count},
    memory::{member, pointer, user},
};

/// The upper limit of `io_max_concurrency`.
const MOST_HANDLES: u32 = 1024;

/// A request that was still in flight when its statement ended, as after a cancel or a FETCH.
#[repr(C)]
pub struct Straggler {
    generation: u64,
    charge: Charge,
}

#[inline(always)]
pub fn charge(task: &mut Task, server: &Server) -> Charge {
    let file_offset = task.call.arguments[3];
    let transfers = task.call.traits.has(SyscallTraits::POSITIONED);
    let handle = current_handle(server)
        .filter(|&handle| !transfers || describes(handle, server, task.call.fd, file_offset));
    let owner = handle.and_then(|handle| member::<u32>(handle, server.aio.handle_owner));

    let (charge, owner_selected) = match (handle, owner, owner.and_then(maps::slot)) {
        (Some(handle), Some(owner), Some(slot)) => {
            slot.served = Flag::YES;
            task.call.for_slot = owner;
            let charge =
                straggler(handle, server).unwrap_or_else(|| charge_of_owner(server, owner, slot));
            (charge, slot.selected.get())
        }
        _ if transfers && files::look_up(task, task.call.fd).class() == FileClass::RELATION => {
            count(Counter::HandleMismatch);
            (Charge::UNATTRIBUTED, false)
        }
        _ => (Charge::BACKGROUND, false),
    };
    if task.selected.get() || owner_selected {
        charge
    } else {
        Charge::IGNORED
    }
}

/// A worker keeps the handle that it serves in its error context, to name the owner in errors.
#[inline(always)]
fn current_handle(server: &Server) -> Option<u64> {
    let aio = &server.aio;
    let context = pointer(server.globals.error_context)?;
    let handle: u64 = member(context, aio.error_context_arg)?;
    let distance = handle.checked_sub(aio.handles)?;
    let index = distance.checked_div(aio.handle_size.into())?;
    let aligned = index * u64::from(aio.handle_size) == distance;
    (aligned && index < aio.handle_count.into()).then_some(handle)
}

#[inline(always)]
fn describes(handle: u64, server: &Server, fd: i32, file_offset: u64) -> bool {
    member(handle, server.aio.handle_fd) == Some(fd)
        && member(handle, server.aio.handle_offset) == Some(file_offset)
}

#[inline(always)]
fn straggler(handle: u64, server: &Server) -> Option<Charge> {
    // SAFETY: entries are replaced whole and never changed in place.
    let tag = unsafe { STRAGGLERS.get(handle) }?;
    (member(handle, server.aio.handle_generation) == Some(tag.generation)).then_some(tag.charge)
}

#[inline(always)]
fn charge_of_owner(server: &Server, owner: u32, slot: &mut Slot) -> Charge {
    if slot.fixed.get() {
        return slot.charge;
    }
    match stamp_of(server, owner) {
        // SAFETY: both are references. Volatile keeps the order in which the owner wrote them.
        Some(stamp) if stamp == unsafe { core::ptr::read_volatile(&slot.stamp) } => unsafe {
            core::ptr::read_volatile(&slot.charge)
        },
        // The owner has made no syscall in this statement yet. At its next, it will name it.
        Some(stamp) => {
            slot.wanted = stamp;
            Charge::pending(owner, stamp)
        }
        // User space maps the page in when it sees this counter move.
        None => {
            count(Counter::OwnerUnreadable);
            if slot.open.get() {
                slot.charge
            } else {
                Charge::UNATTRIBUTED
            }
        }
    }
}

/// Reads another process's status entry, which lies in the same array as this one's.
#[inline(always)]
fn stamp_of(server: &Server, owner: u32) -> Option<u64> {
    let layout = &server.layout;
    let me: u32 = user(server.globals.slot)?;
    let distance = (i64::from(owner) - i64::from(me)) * i64::from(layout.status_size);
    let status = pointer(server.globals.status)?.wrapping_add_signed(distance);
    let activity_start = member(status, layout.status_activity_start)?;
    Some(stamp(
        activity_start,
        member(status, layout.status_query_id)?,
    ))
}

/// Fixes the charge of the running backend's requests in flight, whatever it runs next.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tag_stragglers(slot: u32, charge: u64) -> u64 {
    let Some(server) = maps::server().filter(|it| it.aio.handles != 0) else {
        return 0;
    };
    let aio = &server.aio;
    let in_flight = pointer(aio.my_backend).and_then(|it| member::<u32>(it, aio.backend_in_flight));
    if in_flight.unwrap_or(0) == 0 {
        return 0;
    }
    let first = u64::from(slot) * u64::from(aio.handles_per_backend);
    for index in 0..MOST_HANDLES {
        if index >= aio.handles_per_backend {
            break;
        }
        tag_straggler(first + u64::from(index), charge);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tag_straggler(index: u64, charge: u64) -> u64 {
    let tag = || {
        let server = maps::server()?;
        let handle = server.aio.handles + index * u64::from(server.aio.handle_size);
        // An idle handle (state 0) keeps its generation for its next request, and an earlier
        // statement's request keeps its tag.
        if user::<u8>(handle)? == 0 || straggler(handle, server).is_some() {
            return None;
        }
        let tag = Straggler {
            generation: member(handle, server.aio.handle_generation)?,
            charge: Charge(charge),
        };
        STRAGGLERS.insert(handle, tag, BPF_ANY.into()).ok()
    };
    tag().is_some().into()
}
