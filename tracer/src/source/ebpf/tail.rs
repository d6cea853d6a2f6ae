//! Accounts for the processes that are computing when the trace ends. No call closes that time.

use std::collections::HashMap;

use pgstrace_ebpf::{
    abi::{
        config::State,
        owner::OwnerKey,
        task::{Task, TaskKind, stamp},
    },
    mix,
};

use super::translate::Translator;
use crate::{
    model::part::Part,
    server::{Server, activity::Activity},
};

/// A shorter stretch has ended by the time that the server is asked what it was for.
pub const WORTH_ASKING_NS: u64 = 50_000_000;

/// `tasks` are in no call. `trace_ns` is when the trace began and ended.
pub fn add(server: &Server, translator: &mut Translator, tasks: &[Task], trace_ns: (u64, u64)) {
    for (task, charge, tail_ns) in computing(server, translator, tasks.iter(), trace_ns) {
        let lane = translator.names.lane(task.role);
        translator.add_time(charge, lane, Part::OutsideSyscalls, tail_ns);
        translator.add_unfinished_trip(charge, lane, task.trip.started_ns, trace_ns.1);
    }
}

/// Those of `tasks` that work on a statement, each with that and with the time since its last call.
pub fn computing<'a>(
    server: &Server,
    translator: &mut Translator,
    tasks: impl Iterator<Item = &'a Task>,
    trace_ns: (u64, u64),
) -> Vec<(&'a Task, OwnerKey, u64)> {
    let (mut found, mut unexplained) = (Vec::new(), HashMap::new());
    for task in tasks.filter(|it| it.selected.get()) {
        let tail_ns = trace_ns.1.saturating_sub(task.returned_ns.max(trace_ns.0));
        let session = &task.session;
        let is_running = task.kind == TaskKind::PARALLEL_WORKER
            || task.kind == TaskKind::SESSION && session.state == State::RUNNING;
        if is_running && session.statement != OwnerKey::NONE {
            found.push((task, session.statement, tail_ns));
        } else if tail_ns >= WORTH_ASKING_NS && task.kind != TaskKind::THREAD {
            unexplained.insert(task.pid, (task, tail_ns));
        }
    }
    let Some(internals) = server.internals().filter(|_| !unexplained.is_empty()) else {
        return found;
    };
    // These have made no call since their statement began, so the probes have not seen it.
    for child in server.cluster.postmaster.children() {
        let Some(&(task, tail_ns)) = child.in_own_namespace().and_then(|it| unexplained.get(&it))
        else {
            continue;
        };
        if let Some(status) = Activity::read(internals, child).and_then(|it| it.status)
            && let Some(statement) = status.statement
        {
            let key = mix(task.id.0, stamp(status.activity_start, status.query_id));
            let charge = OwnerKey::statement(key);
            translator.learn_statement(charge, statement);
            found.push((task, charge, tail_ns));
        }
    }
    found
}
