//! Accounts for processes that are outside any syscall when the trace ends. Such time is normally
//! counted at the next call, but there is none.

use std::collections::HashMap;

use pgstrace_ebpf::{
    abi::{
        config::State,
        owner::OwnerKey,
        task::{Task, TaskKind, stamp},
    },
    mix,
    rules::{pipeline, scheduling::LONG_WAIT_NS},
};

use super::{measures, scheduler, translate::Translator};
use crate::{
    host::clock,
    model::{
        measure::{Measure, RunQueueWait},
        part::Part,
    },
    server::{Server, activity::Activity},
};

/// Anything shorter would be over before the server's memory could be read to find its statement.
pub const LONG_ENOUGH_NS: u64 = 50_000_000;

/// `tasks` are in no call. `trace_ns` is when the trace began and ended.
pub fn add(server: &Server, translator: &mut Translator, tasks: &[Task], trace_ns: (u64, u64)) {
    let children = server.cluster.postmaster.children_with_status();
    let pids: HashMap<_, _> = children
        .map(|(pid, status)| (status.own_pid, pid))
        .collect();
    for (task, owner_key, computing_ns) in self::tasks(server, translator, tasks.iter(), trace_ns) {
        let caller = translator.names.caller(task.role);
        let span_ns = trace_ns.1 - computing_ns..trace_ns.1;
        translator.add_unplaced(
            owner_key,
            trace_ns.1 - since_call_ns(task, trace_ns)..span_ns.start,
        );
        translator.add_time(owner_key, caller, Part::OutsideSyscalls, span_ns.clone());
        translator.add_unfinished_trip(owner_key, caller, task.round_trip.started_ns, trace_ns.1);
        if let Some(now) = pids
            .get(&task.pid)
            .and_then(|&pid| scheduler::counters(pid))
        {
            let (off, waiter) = (
                task.scheduling.until(&now, computing_ns),
                measures::waiter(caller),
            );
            let wait = Measure::RunQueue(RunQueueWait {
                waiter,
                part: Part::OutsideSyscalls,
                is_long: off.run_queue_ns >= LONG_WAIT_NS,
            });
            translator.add_measured_time(owner_key, wait, off.run_queue_ns, span_ns.clone());
            translator.add_measured_time(
                owner_key,
                Measure::Blocked(waiter),
                off.blocked_ns,
                span_ns,
            );
        }
    }
}

fn since_call_ns(task: &Task, trace_ns: (u64, u64)) -> u64 {
    trace_ns.1.saturating_sub(task.returned_ns.max(trace_ns.0))
}

/// The tasks that are running a statement, each with the statement and its time since the last
/// call.
pub fn tasks<'a>(
    server: &Server,
    translator: &mut Translator,
    tasks: impl Iterator<Item = &'a Task>,
    trace_ns: (u64, u64),
) -> Vec<(&'a Task, OwnerKey, u64)> {
    let (mut found, mut unexplained) = (Vec::new(), HashMap::new());
    for task in tasks.filter(|task| task.selected.get()) {
        let computing_ns = since_call_ns(task, trace_ns);
        let session = &task.session;
        let is_running = task.kind == TaskKind::PARALLEL_WORKER
            || task.kind == TaskKind::SESSION && session.state == State::RUNNING;
        let is_known = is_running && session.statement != OwnerKey::NONE;
        // In a pipeline, a backend may have gone on to another statement since that call.
        let is_certain = is_known && task.kind == TaskKind::PARALLEL_WORKER;
        if computing_ns >= LONG_ENOUGH_NS && task.kind != TaskKind::THREAD && !is_certain {
            unexplained.insert(
                task.pid,
                (task, computing_ns, is_known.then_some(found.len())),
            );
        }
        if is_known {
            found.push((task, session.statement, computing_ns));
        }
    }
    let Some(internals) = server.internals().filter(|_| !unexplained.is_empty()) else {
        return found;
    };
    // The probes have not seen a statement that has made no call since it began.
    let offset_ns = clock::unix_offset_ns().unwrap_or(0);
    for (child, brief) in server.cluster.postmaster.children_with_status() {
        let Some(&(task, computing_ns, place)) = unexplained.get(&brief.own_pid) else {
            continue;
        };
        if let Some(status) = Activity::read(internals, child).and_then(|activity| activity.status)
            && let Some(statement) = status.statement
            && (place.is_none() || status.activity_start != task.session.activity_start)
        {
            let key = mix(task.id.0, stamp(status.activity_start, status.query_id));
            let owner_key = OwnerKey::statement(key);
            translator.learn_statement(owner_key, statement);
            // A short time before the statement's message is taken for its own planning.
            let began_ns = pipeline::unix_ns(status.activity_start).wrapping_sub(offset_ns);
            let own_ns = match trace_ns.1.saturating_sub(began_ns) {
                own_ns if computing_ns.saturating_sub(own_ns) >= LONG_ENOUGH_NS => own_ns,
                _ => computing_ns,
            };
            match place {
                Some(place) => found[place] = (task, owner_key, own_ns),
                None => found.push((task, owner_key, own_ns)),
            }
        }
    }
    found
}
