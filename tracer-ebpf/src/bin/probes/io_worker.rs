//! Charges an io worker's calls to the statement whose request it is serving.

use aya_ebpf::{bindings::BPF_ANY, btf_maps::LruHashMap, macros::btf_map};
use pgstrace_ebpf::{
    abi::{
        config::{Server, SyscallTraits},
        counter::Counter,
        owner::OwnerKey,
        task::{Flag, Session, Slot, Task, Worker, stamp},
    },
    rules::file_class::FileClass,
};

use crate::{
    failures::count,
    files,
    memory::{member, pointer, user},
    settings, slots,
    snapshot::Snapshot,
};

/// The upper limit of `io_max_concurrency`.
const MOST_HANDLES: u32 = 1024;

/// What a worker does between its start and its exit, files aside.
const MAIN_LOOP: SyscallTraits = (SyscallTraits::READS.with(SyscallTraits::POLLS))
    .with(SyscallTraits::SIGNALS.with(SyscallTraits::FUTEX));

/// A request that was still in flight when its statement ended, as after a cancel or a FETCH.
#[repr(C)]
struct Straggler {
    generation: u64,
    charge: OwnerKey,
}

/// By the address of the I/O handle.
#[btf_map]
static STRAGGLERS: LruHashMap<u64, Straggler, 8192> = LruHashMap::new();

#[inline(always)]
pub fn charge(task: &mut Task, server: &Server) -> OwnerKey {
    let finished_handle = core::mem::take(&mut task.worker.finished_handle);
    let transfers = task.call.traits.has(SyscallTraits::POSITIONED);
    if task.call.waits_for_work(&server.layout) {
        return match task.selected.get() {
            true => OwnerKey::BACKGROUND,
            false => OwnerKey::IGNORED,
        };
    }
    if !task.call.is(MAIN_LOOP) {
        // It may be exiting, and its place in shared memory may soon be another's.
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
        // It is waking those who waited for the read that it has just made.
        task.worker.finished_handle = finished_handle;
        task.call.for_slot = request.owner;
        return task.call.charge;
    }
    if transfers {
        request = request.filter(|it| describes(it.handle, server, task));
        task.worker.context = request.map_or(0, |_| context);
        task.worker.finished_handle = request.map_or(0, |it| it.handle);
        // A worker that serves requests has its place in shared memory.
        if task.wait_event_address == 0 && request.is_some() {
            task.wait_event_address = pointer(server.globals.wait_event).unwrap_or(0);
        }
    }

    let (charge, owner_selected) = match request.zip(request.and_then(|it| slots::get(it.owner))) {
        Some((Request { handle, owner }, slot)) => {
            slot.served = Flag::YES;
            task.call.for_slot = owner;
            let tagged = match slot.has_stragglers.get() {
                true => straggler(handle, server),
                false => None,
            };
            let charge =
                tagged.unwrap_or_else(|| charge_of_owner(&mut task.worker, server, owner, slot));
            (charge, slot.selected.get())
        }
        _ if transfers && files::look_up(task, task.call.fd).class() == FileClass::RELATION => {
            count(Counter::HandleMismatch);
            (OwnerKey::UNATTRIBUTED, false)
        }
        _ => (OwnerKey::BACKGROUND, false),
    };
    if task.selected.get() || owner_selected {
        charge
    } else {
        OwnerKey::IGNORED
    }
}

#[derive(Clone, Copy)]
struct Request {
    handle: u64,
    owner: u32,
}

/// A worker keeps the handle that it serves in its error context, to name the owner in errors.
#[inline(always)]
fn current_request(context: u64, server: &Server) -> Option<Request> {
    let aio = &server.aio;
    let handle: u64 = member(context, aio.error_context_arg)?;
    let distance = handle.checked_sub(aio.handles)?;
    let index = distance.checked_div(aio.handle_size.into())?;
    let aligned = index * u64::from(aio.handle_size) == distance;
    // Each process owns one run of handles.
    let owner = (index as u32).checked_div(aio.handles_per_backend)?;
    (aligned && index < aio.handle_count.into()).then_some(Request { handle, owner })
}

#[inline(always)]
fn describes(handle: u64, server: &Server, task: &Task) -> bool {
    let aio = &server.aio;
    Snapshot::take(handle, aio.handle_size).is_some_and(|handle| {
        handle.member::<i32>(aio.handle_fd) == task.call.fd
            && handle.member::<u64>(aio.handle_offset) == task.call.arguments[3]
    })
}

#[inline(always)]
fn straggler(handle: u64, server: &Server) -> Option<OwnerKey> {
    // SAFETY: entries are replaced whole and never changed in place.
    let tag = unsafe { STRAGGLERS.get(handle) }?;
    (member(handle, server.aio.handle_generation) == Some(tag.generation)).then_some(tag.charge)
}

#[inline(always)]
fn charge_of_owner(worker: &mut Worker, server: &Server, owner: u32, slot: &mut Slot) -> OwnerKey {
    if slot.fixed.get() {
        return slot.charge;
    }
    match stamp_of(worker, server, owner) {
        // SAFETY: both are references. Volatile keeps the order in which the owner wrote them.
        Some(stamp) if stamp == unsafe { core::ptr::read_volatile(&slot.stamp) } => unsafe {
            core::ptr::read_volatile(&slot.charge)
        },
        // The owner has made no syscall in this statement yet. At its next, it will name it.
        Some(stamp) => {
            slot.wanted = stamp;
            OwnerKey::pending(owner, stamp)
        }
        // User space maps the page in when it sees this counter move.
        None => {
            count(Counter::OwnerUnreadable);
            if slot.open.get() {
                slot.charge
            } else {
                OwnerKey::UNATTRIBUTED
            }
        }
    }
}

/// Reads another process's status entry, which lies in the same array as this one's.
#[inline(always)]
fn stamp_of(worker: &mut Worker, server: &Server, owner: u32) -> Option<u64> {
    let layout = &server.layout;
    let place = |slot: u32| u64::from(slot) * u64::from(layout.status_size);
    if worker.statuses == 0 {
        let own = pointer(server.globals.status)?;
        worker.statuses = own.wrapping_sub(place(user(server.globals.slot)?));
    }
    let entry = Snapshot::take(worker.statuses + place(owner), layout.status_needed)?;
    Some(stamp(
        entry.member(layout.status_activity_start),
        entry.member(layout.status_query_id),
    ))
}

/// Fixes the charge of the running backend's requests in flight, whatever it runs next.
#[inline(always)]
pub fn note_stragglers(session: &mut Session, server: &Server, charge: OwnerKey) -> Option<()> {
    let aio = Some(&server.aio).filter(|it| it.handles != 0)?;
    if session.aio == 0 {
        session.aio = pointer(aio.my_backend)?;
    }
    let any = member::<u32>(session.aio, aio.backend_in_flight)? != 0;
    slots::get(session.slot)?.has_stragglers = Flag::new(any);
    if any {
        tag_stragglers(session.slot, charge.0);
    }
    Some(())
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn tag_stragglers(slot: u32, charge: u64) -> u64 {
    let Some(Server { aio, .. }) = settings::server() else {
        return 0;
    };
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
        let server = settings::server()?;
        let handle = server.aio.handles + index * u64::from(server.aio.handle_size);
        // An idle handle (state 0) keeps its generation for its next request, and an earlier
        // statement's request keeps its tag.
        if user::<u8>(handle)? == 0 || straggler(handle, server).is_some() {
            return None;
        }
        let tag = Straggler {
            generation: member(handle, server.aio.handle_generation)?,
            charge: OwnerKey(charge),
        };
        STRAGGLERS.insert(handle, tag, BPF_ANY.into()).ok()
    };
    tag().is_some().into()
}
