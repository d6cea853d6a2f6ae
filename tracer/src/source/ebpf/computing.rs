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
};

use super::translate::Translator;
use crate::{
    model::part::Part,
    server::{Server, activity::Activity},
};

/// Anything shorter would be over before the server's memory could be read to find its statement.
pub const LONG_ENOUGH_NS: u64 = 50_000_000;

/// `tasks` are in no call. `trace_ns` is when the trace began and ended.
pub fn add(server: &Server, translator: &mut Translator, tasks: &[Task], trace_ns: (u64, u64)) {
    for (task, owner_key, computing_ns) in self::tasks(server, translator, tasks.iter(), trace_ns) {
        let caller = translator.names.caller(task.role);
        translator.add_time(owner_key, caller, Part::OutsideSyscalls, computing_ns);
        translator.add_unfinished_trip(owner_key, caller, task.round_trip.started_ns, trace_ns.1);
    }
}

/// The tasks that are running a statement, each with the statement and the time since its last
/// call.
pub fn tasks<'a>(
    server: &Server,
    translator: &mut Translator,
    tasks: impl Iterator<Item = &'a Task>,
    trace_ns: (u64, u64),
) -> Vec<(&'a Task, OwnerKey, u64)> {
    let (mut found, mut unexplained) = (Vec::new(), HashMap::new());
    for task in tasks.filter(|task| task.selected.get()) {
        let computing_ns = trace_ns.1.saturating_sub(task.returned_ns.max(trace_ns.0));
        let session = &task.session;
        let is_running = task.kind == TaskKind::PARALLEL_WORKER
            || task.kind == TaskKind::SESSION && session.state == State::RUNNING;
        if is_running && session.statement != OwnerKey::NONE {
            found.push((task, session.statement, computing_ns));
        } else if computing_ns >= LONG_ENOUGH_NS && task.kind != TaskKind::THREAD {
            unexplained.insert(task.pid, (task, computing_ns));
        }
    }
    let Some(internals) = server.internals().filter(|_| !unexplained.is_empty()) else {
        return found;
    };
    // These have made no call since their statement began, so the probes have not seen it.
    for child in server.cluster.postmaster.children() {
        let Some(&(task, computing_ns)) = child
            .in_own_namespace()
            .and_then(|pid| unexplained.get(&pid))
        else {
            continue;
        };
        if let Some(status) = Activity::read(internals, child).and_then(|activity| activity.status)
            && let Some(statement) = status.statement
        {
            let key = mix(task.id.0, stamp(status.activity_start, status.query_id));
            let owner_key = OwnerKey::statement(key);
            translator.learn_statement(owner_key, statement);
            found.push((task, owner_key, computing_ns));
        }
    }
    found
}
