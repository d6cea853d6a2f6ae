//! Describes each read of a relation: whether it was advised, was sequential, and reached storage.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{Array, LruHashMap},
    macros::btf_map,
};
use pgstrace_ebpf::{
    abi::{
        config::{READ_SETTINGS_BYTES, Server, SyscallTraits},
        measure::{MeasureId, ReadSettings},
        part::Part,
        task::{Call, Caller, ReadOrder, Task},
    },
    mix,
    rules::{adjacency, file_class::FileId},
};

use crate::{
    measures,
    memory::{of_running_task, user, user_into},
    settings::offset,
    slots,
};

const POSIX_FADV_WILLNEED: u8 = 3;

/// Within one execution, a backend's settings are read at most this often.
const SETTINGS_LAST_NS: u64 = 200_000;

/// When each advised read was advised, by a hash of its file and offset. The read removes it.
#[btf_map]
static ADVISED: LruHashMap<u64, u64, 32768> = LruHashMap::new();

/// Non-zero once any read has been advised. Until then, reads skip the look-up in `ADVISED`.
#[btf_map]
static HAS_ADVICE: Array<u64, 1> = Array::new();

#[inline(always)]
fn has_advice() -> Option<&'static mut u64> {
    // SAFETY: a map value outlives the program run, and this one is a single aligned word.
    HAS_ADVICE.get_ptr_mut(0).map(|word| unsafe { &mut *word })
}

/// The running task's count of bytes fetched from storage, or 0 if the call fetches none.
#[inline(always)]
pub fn device_bytes(call: &Call) -> u64 {
    let at = offset(|kernel| &kernel.task_read_bytes);
    if at != 0 && call.traits.fetches(call.file_class) {
        of_running_task(at).unwrap_or(0)
    } else {
        0
    }
}

/// For a call on a relation file.
#[inline(always)]
pub fn leave(task: &mut Task, result: i64) {
    let duration_ns = task.call_ns();
    let call = &mut task.call;
    if call.is(SyscallTraits::ADVISES) {
        call.detail.advice = call.arguments[3].min(u8::MAX.into()) as u8;
        if call.detail.advice == POSIX_FADV_WILLNEED && result == 0 {
            let block = mix(call.file.0, call.arguments[1]);
            // The table evicts its oldest entry to make room, so this does not fail for lack of it.
            let _ = ADVISED.insert(block, call.started_ns, BPF_ANY.into());
            if let Some(flag @ 0) = has_advice() {
                *flag = 1;
            }
        }
    } else if call.is(SyscallTraits::POSITIONED) {
        let mut id = MeasureId::FILE_WRITE;
        if call.is(SyscallTraits::READS) {
            id = MeasureId::FILE_READ;
            match_advice(call);
            call.detail.order = order(call.for_slot, call.file, call.arguments[3], result);
            // Asynchronous reads finish in any order, so only a process's own show its plan.
            if adjacency::is_out_of_order(&mut task.last_read, call.file.0, call.arguments[3])
                && call.detail.order != ReadOrder::ADJACENT
                && call.detail.caller != Caller::IO_WORKER
            {
                call.detail.order = ReadOrder::OUT_OF_ORDER;
            }
        }
        measures::add(call.owner, id, call.file.0, duration_ns, result);
    }
}

/// For a call on one of an SLRU's files.
#[inline(always)]
pub fn leave_slru(task: &Task, result: i64) {
    let call = &task.call;
    if call.is(SyscallTraits::POSITIONED) {
        let id = match call.is(SyscallTraits::READS) {
            true => MeasureId::FILE_READ,
            false => MeasureId::FILE_WRITE,
        };
        measures::add(call.owner, id, call.file.0, task.call_ns(), result);
    }
}

#[inline(always)]
fn match_advice(read: &mut Call) -> Option<()> {
    has_advice().filter(|flag| **flag != 0)?;
    let block = mix(read.file.0, read.arguments[3]);
    // SAFETY: entries are replaced whole and never changed in place.
    let lead_ns = (read.started_ns).saturating_sub(*unsafe { ADVISED.get(block) }?);
    read.detail.advice = POSIX_FADV_WILLNEED;
    measures::add_time(read.owner, MeasureId::ADVICE_LEAD, lead_ns);
    ADVISED.remove(block).ok()
}

/// Whether a read starts where a recent one for the same process ended, or ends where one started.
/// Both count, since asynchronous reads finish in any order.
#[inline(always)]
pub fn order(slot: u32, file: FileId, position: u64, result: i64) -> ReadOrder {
    let end = position.wrapping_add(result.max(0).cast_unsigned());
    match note_read_bounds(slot, mix(file.0, position), mix(file.0, end)) {
        0 => ReadOrder::SCATTERED,
        _ => ReadOrder::ADJACENT,
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn note_read_bounds(slot: u32, start: u64, end: u64) -> u64 {
    let Some(slot) = slots::get(slot) else {
        return 0;
    };
    adjacency::note_read(&mut slot.read_bounds, start, end).into()
}

/// Reports the backend's own settings once in each execution, and again if they change.
#[inline(always)]
pub fn report_settings(task: &mut Task, server: &Server) {
    let (globals, session) = (&server.globals, &mut task.session);
    // The settings affect the calls that start reads, so repeated waits need not read them again.
    let is_fresh = task.call.detail.part == Part::IoWait
        || task.returned_ns.wrapping_sub(session.settings_read_ns) < SETTINGS_LAST_NS;
    let execution = task.call.owner.0.wrapping_add(session.activity_start);
    if core::mem::replace(&mut session.settings_read_in, execution) == execution && is_fresh {
        return;
    }
    session.settings_read_ns = task.returned_ns;
    let mut words = [0u64; READ_SETTINGS_BYTES as usize / 8];
    let together = globals.read_settings != 0 && user_into(globals.read_settings, &mut words);
    let value = |address: u64| match address.wrapping_sub(globals.read_settings) {
        _ if address == 0 => ReadSettings::UNKNOWN,
        at if together => (if at < 8 { words[0] } else { words[1] } >> (at % 8 * 8)) as u16,
        _ => user::<u32>(address).map_or(ReadSettings::UNKNOWN, |value| value as u16),
    };
    let settings = bytemuck::must_cast(ReadSettings {
        effective_io_concurrency: value(globals.effective_io_concurrency),
        maintenance_io_concurrency: value(globals.maintenance_io_concurrency),
        io_combine_limit: value(globals.io_combine_limit),
        padding: 0,
    });
    let owner = task.call.owner;
    let report = mix(mix(settings, owner.0), session.activity_start);
    if core::mem::replace(&mut session.reported_settings, report) != report {
        measures::add(owner, MeasureId::READ_SETTINGS, settings, 0, 0);
    }
}
