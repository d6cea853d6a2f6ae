//! Splits a process's wall time into parts, and times its round trips.
//!
//! Each call accounts for its own time and for the gap since the previous call, so no time is left
//! out.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::{LruHashMap, PerCpuArray},
    macros::btf_map,
};
use bytemuck::Zeroable;
use pgstrace_ebpf::{
    abi::{
        config::{Server, State, SyscallTraits},
        counter::Counter,
        event::{EventKind, SLOWEST_TRIPS, SlowTrip},
        measure::MeasureId,
        owner::OwnerKey,
        part::{EventParts, Part, PartNumber},
        task::{Flag, Step, Task, TaskNumber},
    },
    rarely,
    rules::{file_class::FileClass, part::CallFacts, pipeline::Change, round_trip},
};

use crate::{
    asm::opaque,
    commit,
    events::{EVENTS, emit_in_place},
    long_calls, measures, pipeline, settings, tasks, transactions,
};

/// The durations of each statement's slowest round trips, slowest first.
#[btf_map]
static SLOWEST: LruHashMap<OwnerKey, [u64; SLOWEST_TRIPS], 24576> = LruHashMap::new();

/// A cache of each statement's last entry in `SLOWEST`. Most round trips are shorter than that,
/// and need no other look-up.
#[btf_map]
static THRESHOLDS: PerCpuArray<[Threshold; 1024], 1> = PerCpuArray::new();

#[repr(C)]
struct Threshold {
    /// The high half of the statement's key. The key's low bits are the index in the cache.
    statement: u32,
    duration_ns: u32,
}

#[inline(always)]
pub fn part(
    task: &mut Task,
    server: &Server,
    previous: PartNumber,
    follows_poll: bool,
) -> PartNumber {
    let call = &task.call;
    if commit::is_delay(call, server) {
        return Part::CommitDelay.number();
    }
    let class = (call.wait_event >> 24) as usize % EventParts::CLASSES;
    let event = u64::from(call.wait_event & 0xff_ffff).min(EventParts::EVENTS as u64 - 1);
    let by_event = server.event_parts.0[class][opaque(event) as usize % EventParts::EVENTS];
    let flags = u64::from(call.wait_event != 0)
        | u64::from(call.arguments[1] as u32 != 0) << 1
        | u64::from(follows_poll) << 2;
    let (traits, class) = (call.traits.0.into(), call.file_class.0.into());
    let (event, previous) = (by_event.0.into(), previous.0.into());
    // A call is often of the same kind as the one before it.
    let facts: u64 = traits << 32 | class << 24 | event << 16 | previous << 8 | flags;
    if core::mem::replace(&mut task.part_facts, facts) != facts {
        task.part_of_facts = PartNumber(choose_part(traits, class, event, previous, flags) as u8);
    }
    task.part_of_facts
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn choose_part(traits: u64, class: u64, event: u64, last: u64, flags: u64) -> u64 {
    let part = Part::of(CallFacts {
        traits: SyscallTraits(traits as u32),
        file_class: FileClass(class as u8),
        by_event: PartNumber(event as u8).get(),
        previous: PartNumber(last as u8).get(),
        has_event: flags & 1 != 0,
        submits: flags & 2 != 0,
        follows_poll: flags & 4 != 0,
    });
    part as u64
}

#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) {
    let since_ns = task.returned_ns.max(server.started_ns);
    task.call.gap_ns = match since_ns {
        0 => 0,
        _ => task.call.started_ns.saturating_sub(since_ns),
    };
    let is_idle = task.call.owner.is_idle();
    let is_paused = is_idle && task.session.state == State::RUNNING;
    if is_paused || !is_idle && task.call.owner == task.session.statement {
        let unplaced_ns = pipeline::unplaced_ns(task);
        charge_apart(task, MeasureId::UNPLACED, unplaced_ns);
        if rarely(unplaced_ns != 0) {
            transactions::note_pipeline(task.number.0);
        }
    }
    if rarely(is_paused) {
        charge_apart(task, MeasureId::BEFORE_PAUSE, task.call.gap_ns);
    }
    task.session.change = Change::zeroed();
    if task.call.receives_from_client.get() {
        pipeline::before_receive(task);
    }
}

/// Takes some of the call's gap away from its owner. What is left goes into the call's cell.
#[inline(always)]
fn charge_apart(task: &mut Task, measure: MeasureId, time_ns: u64) {
    if rarely(time_ns != 0) {
        task.call.gap_ns = task.call.gap_ns.saturating_sub(time_ns);
        task.session.has_parts = Flag::YES;
        task.round_trip.parts_ns[Part::OutsideSyscalls as usize] += time_ns;
        measures::add_time(task.session.statement, measure, time_ns);
        long_calls::note_measure(task, task.session.statement, measure, 0, time_ns);
    }
}

#[inline(always)]
pub fn leave(task: &mut Task, result: i64) {
    let duration_ns = task.call_ns();
    if task.call.owner.is_idle() {
        if task.session.state != State::RUNNING {
            if task.session.found_no_input.get() && task.call.is(SyscallTraits::POLLS) {
                task.session.last_step = Step::WAITED;
            }
            return restart(task);
        }
        // The client paused between two messages of one round trip.
        if task.round_trip.started_ns != 0 {
            task.round_trip.started_ns += duration_ns;
        }
        return;
    }
    leave_statement(task, result);
}

/// For a call that is not idle.
#[inline(always)]
pub fn leave_statement(task: &mut Task, result: i64) {
    let ends_reply = task.session.replying.get()
        && task.call.is(SyscallTraits::SENDS)
        && round_trip::is_all_sent(result, task.call.arguments[2]);
    if !ends_reply {
        return add_to_parts(task);
    }
    end_round_trip(task.number.0);
    restart(task);
    task.session.last_step = Step::REPLIED;
}

#[inline(always)]
fn add_to_parts(task: &mut Task) {
    let duration_ns = task.call_ns();
    task.session.has_parts = Flag::YES;
    task.round_trip.parts_ns[Part::OutsideSyscalls as usize] += task.call.gap_ns;
    let part = opaque(task.call.detail.part.0.into()) as usize;
    if let Some(sum) = task.round_trip.parts_ns.get_mut(part) {
        *sum += duration_ns;
    }
}

#[inline(always)]
pub fn restart(task: &mut Task) {
    task.round_trip.started_ns = task.returned_ns;
    if rarely(task.session.has_parts.get()) {
        task.session.has_parts = Flag::NO;
        task.round_trip.parts_ns = [0; _];
    }
    task.session.replying = Flag::NO;
    task.worker_wait.sampled_ns = 0;
}

/// Returns whether the round trip was among its statement's slowest.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn end_round_trip(task: u32) -> u64 {
    let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) else {
        return 0;
    };
    let is_timed = transactions::follow(task, server);
    if rarely(task.round_trip.started_ns == 0) {
        let seen_ns = task.returned_ns.saturating_sub(server.started_ns);
        measures::add_time(task.call.owner, MeasureId::EARLY_TRIP, seen_ns);
        return 0;
    }
    let duration_ns = task.returned_ns.saturating_sub(task.round_trip.started_ns);
    if !is_timed {
        measures::add_time(task.call.owner, MeasureId::ROUND_TRIP, duration_ns);
    }
    report_if_slow(task, duration_ns).is_some().into()
}

#[inline(always)]
fn report_if_slow(task: &mut Task, duration_ns: u64) -> Option<()> {
    let owner = task.call.owner;
    // SAFETY: only this program uses it, one run at a time: see `preemption`.
    let thresholds = unsafe { &mut *THRESHOLDS.get_ptr_mut(0)? };
    let threshold = &mut thresholds[owner.0 as usize % thresholds.len()];
    let statement = (owner.0 >> 32) as u32;
    if threshold.statement == statement && duration_ns <= threshold.duration_ns.into() {
        return None;
    }
    core::hint::cold_path();
    // SAFETY: entries are replaced whole and never changed in place.
    let [first, second, third] =
        unsafe { SLOWEST.get(owner) }.map_or([0; _], |durations| *durations);
    (threshold.statement, threshold.duration_ns) = (statement, third.min(u32::MAX.into()) as u32);
    if duration_ns <= third {
        return None;
    }
    let slowest: [u64; SLOWEST_TRIPS] = [
        first.max(duration_ns),
        second.max(duration_ns.min(first)),
        duration_ns.min(second),
    ];
    // If this fails, or loses a race, user space only gets more trips to choose from.
    let _ = SLOWEST.insert(owner, &slowest, BPF_ANY.into());
    // Only a slow trip needs the reply's own time among its parts.
    add_to_parts(task);
    emit_in_place(&EVENTS, Counter::EventDropped, |event: &mut SlowTrip| {
        event.kind = EventKind::SLOW_TRIP;
        event.owner = owner;
        event.ended_ns = task.returned_ns;
        event.duration_ns = duration_ns;
        event.pid = task.pid.into();
        event.parts_ns = task.round_trip.parts_ns;
    })
}
