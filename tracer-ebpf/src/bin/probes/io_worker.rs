//! Charges an io worker's calls to the statement whose request it is serving.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        cell::WAIT_EVENT_UNREADABLE,
        config::{Server, SyscallTraits},
        counter::Counter,
        owner::OwnerKey,
        task::{Flag, Session, Slot, Task, Worker, stamp},
    },
    rarely,
    rules::file_class::FileClass,
};

use crate::{
    failures::count,
    files,
    memory::{member, pointer, user},
    settings, slots,
    snapshot::Snapshot,
    wait_event,
};

/// The upper limit of `io_max_concurrency`.
const MOST_HANDLES: u32 = 1024;

/// The syscalls of a worker's main loop, apart from opening and closing files.
const MAIN_LOOP: SyscallTraits = (SyscallTraits::READS.with(SyscallTraits::POLLS))
    .with(SyscallTraits::SIGNALS.with(SyscallTraits::FUTEX));

/// A request that was still in flight when its statement ended, as after a cancel or a FETCH.
#[repr(C)]
struct LeftoverRequest {
    generation: u64,
    owner: OwnerKey,
}

/// By the address of the I/O handle.
#[btf_map]
static LEFTOVER_REQUESTS: LruHashMap<u64, LeftoverRequest, 8192> = LruHashMap::new();

#[inline(always)]
pub fn find_owner(task: &mut Task, server: &Server) -> OwnerKey {
    let finished_handle = core::mem::take(&mut task.worker.finished_handle);
    if let Some(owner) = owner_of_usual_read(task, server) {
        return owner;
    }
    wait_event::read(task, server);
    let transfers = task.call.traits.has(SyscallTraits::POSITIONED);
    if task.call.waits_for_work(&server.layout) {
        return match task.selected.get() {
            true => OwnerKey::BACKGROUND,
            false => OwnerKey::IGNORED,
        };
    }
    if !task.call.is(MAIN_LOOP) {
        // The worker may be exiting, and another process may soon reuse its wait event's address.
        task.wait_event_address = 0;
    }
    let context = match task.worker.context {
        0 => pointer(server.globals.error_context).unwrap_or(0),
        known => known,
    };
    let mut request = current_request(context, server);
    if let Some(request) = request
        && request.handle == finished_handle
        && task.call.is(SyscallTraits::SIGNALS)
    {
        // The worker is waking the processes that waited for the read that it has just made.
        task.worker.finished_handle = finished_handle;
        task.call.for_slot = request.requester;
        return task.call.owner;
    }
    if transfers {
        request = request.filter(|request| matches_call(request.handle, server, task));
        task.worker.context = request.map_or(0, |_| context);
        task.worker.finished_handle = request.map_or(0, |request| request.handle);
        let is_read = request.is_some() && task.call.is(SyscallTraits::READS);
        task.worker.read_event = match task.call.wait_event {
            event if is_read && event != WAIT_EVENT_UNREADABLE => event,
            _ => 0,
        };
        // Once a worker serves requests, its wait event has moved to shared memory for good.
        if task.wait_event_address == 0 && request.is_some() {
            task.wait_event_address = pointer(server.globals.wait_event).unwrap_or(0);
        }
    }

    if let Some(owner) = request.and_then(|request| owner_of(request, task, server)) {
        return owner;
    }
    let is_lost = transfers && files::look_up(task, task.call.fd).class() == FileClass::RELATION;
    if is_lost {
        count(Counter::HandleMismatch);
    }
    match task.selected.get() {
        true if is_lost => OwnerKey::UNATTRIBUTED,
        true => OwnerKey::BACKGROUND,
        false => OwnerKey::IGNORED,
    }
}

/// Once a read has matched its handle, the worker's later reads need no such check. They all come
/// from the same place in the server, so they have the same wait event too.
#[inline(always)]
fn owner_of_usual_read(task: &mut Task, server: &Server) -> Option<OwnerKey> {
    let is_read = task.call.is(SyscallTraits::POSITIONED) && task.call.is(SyscallTraits::READS);
    if !is_read || task.worker.read_event == 0 {
        return None;
    }
    let request = current_request(task.worker.context, server)?;
    (task.call.wait_event, task.worker.finished_handle) = (task.worker.read_event, request.handle);
    owner_of(request, task, server)
}

#[inline(always)]
fn owner_of(request: Request, task: &mut Task, server: &Server) -> Option<OwnerKey> {
    let slot = slots::get(request.requester)?;
    // A write would take the cache line from the requester, even if it changed nothing.
    if !slot.served.get() {
        slot.served = Flag::YES;
    }
    task.call.for_slot = request.requester;
    let tagged = match rarely(slot.has_leftovers.get()) {
        true => leftover_owner(request.handle, server),
        false => None,
    };
    let owner = tagged.unwrap_or_else(|| statement_of(task, server, request.requester, slot));
    Some(match task.selected.get() || slot.selected.get() {
        true => owner,
        false => OwnerKey::IGNORED,
    })
}

#[derive(Clone, Copy)]
struct Request {
    handle: u64,
    requester: u32,
}

/// A worker keeps the handle that it serves in its error context, to name the requester in errors.
#[inline(always)]
fn current_request(context: u64, server: &Server) -> Option<Request> {
    let aio = &server.aio;
    let handle: u64 = member(context, aio.error_context_arg)?;
    let distance = handle.checked_sub(aio.handles)?;
    let index = distance.checked_div(aio.handle_size.into())?;
    let aligned = index * u64::from(aio.handle_size) == distance;
    // Each process has one contiguous range of handles.
    let requester = (index as u32).checked_div(aio.handles_per_backend)?;
    (aligned && index < aio.handle_count.into()).then_some(Request { handle, requester })
}

#[inline(always)]
fn matches_call(handle: u64, server: &Server, task: &Task) -> bool {
    let aio = &server.aio;
    Snapshot::take(handle, aio.handle_size).is_some_and(|handle| {
        handle.member::<i32>(aio.handle_fd) == task.call.fd
            && handle.member::<u64>(aio.handle_offset) == task.call.arguments[3]
    })
}

#[inline(always)]
fn leftover_owner(handle: u64, server: &Server) -> Option<OwnerKey> {
    // SAFETY: entries are replaced whole and never changed in place.
    let tag = unsafe { LEFTOVER_REQUESTS.get(handle) }?;
    (member(handle, server.aio.handle_generation) == Some(tag.generation)).then_some(tag.owner)
}

#[inline(always)]
fn statement_of(task: &mut Task, server: &Server, requester: u32, slot: &mut Slot) -> OwnerKey {
    if slot.fixed.get() || task.returned_ns < slot.holds_until_ns {
        return slot.owner;
    }
    match stamp_of(&mut task.worker, server, requester) {
        // SAFETY: both are references. Volatile keeps the order in which the requester wrote them.
        Some(stamp) if stamp == unsafe { core::ptr::read_volatile(&slot.stamp) } => unsafe {
            core::ptr::read_volatile(&slot.owner)
        },
        // The requester has made no syscall in this statement yet. Its next one resolves this
        // token.
        Some(stamp) => {
            slot.pending_stamp = stamp;
            OwnerKey::pending(requester, stamp)
        }
        // User space maps the page in when it sees this counter move.
        None => {
            count(Counter::OwnerUnreadable);
            if slot.open.get() {
                slot.owner
            } else {
                OwnerKey::UNATTRIBUTED
            }
        }
    }
}

/// Reads another process's status entry, which lies in the same array as this one's.
#[inline(always)]
fn stamp_of(worker: &mut Worker, server: &Server, requester: u32) -> Option<u64> {
    let layout = &server.layout;
    let offset_of = |slot: u32| u64::from(slot) * u64::from(layout.status_size);
    if worker.statuses == 0 {
        let own = pointer(server.globals.status)?;
        worker.statuses = own.wrapping_sub(offset_of(user(server.globals.slot)?));
    }
    let entry = Snapshot::take(worker.statuses + offset_of(requester), layout.status_needed)?;
    Some(stamp(
        entry.member(layout.status_activity_start),
        entry.member(layout.status_query_id),
    ))
}

/// Gives the running backend's requests in flight to `requester`, whatever statement it runs next.
#[inline(always)]
pub fn note_leftovers(session: &mut Session, server: &Server, owner: OwnerKey) -> Option<()> {
    let aio = Some(&server.aio).filter(|aio| aio.handles != 0)?;
    if session.aio == 0 {
        session.aio = pointer(aio.my_backend)?;
    }
    let any = member::<u32>(session.aio, aio.backend_in_flight)? != 0;
    slots::get(session.slot)?.has_leftovers = Flag::new(any);
    if any {
        tag_leftovers(session.slot, owner.0);
    }
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tag_leftovers(slot: u32, owner: u64) -> u64 {
    let Some(Server { aio, .. }) = settings::server() else {
        return 0;
    };
    let first = u64::from(slot) * u64::from(aio.handles_per_backend);
    for index in 0..MOST_HANDLES {
        if index >= aio.handles_per_backend {
            break;
        }
        tag_leftover(first + u64::from(index), owner);
    }
    0
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tag_leftover(index: u64, owner: u64) -> u64 {
    let tag = || {
        let server = settings::server()?;
        let handle = server.aio.handles + index * u64::from(server.aio.handle_size);
        // Skip an idle handle (state 0), whose generation will be its next request's, and a request
        // that an earlier statement has tagged.
        if user::<u8>(handle)? == 0 || leftover_owner(handle, server).is_some() {
            return None;
        }
        let tag = LeftoverRequest {
            generation: member(handle, server.aio.handle_generation)?,
            owner: OwnerKey(owner),
        };
        LEFTOVER_REQUESTS.insert(handle, tag, BPF_ANY.into()).ok()
    };
    tag().is_some().into()
}
