//! Times each commit, by the rule in `rules::commit`.

use pgstrace_ebpf::{
    abi::{
        config::Server,
        measure::MeasureId,
        task::{Call, Caller, Task, TaskNumber},
    },
    rules::commit::{self, Commit},
};

use crate::{measures, memory::user, settings, tasks};

#[inline(always)]
pub fn is_delay(call: &Call, server: &Server) -> bool {
    let delay = || user(server.globals.commit_delay).unwrap_or(0);
    commit::is_delay(call.traits, call.wait_event != 0, delay, || {
        record_end(server)
    })
}

#[inline(always)]
fn record_end(server: &Server) -> u64 {
    user(server.globals.last_record_end).unwrap_or(0)
}

#[inline(always)]
pub fn enter(task: &Task) {
    let concerned = task.call.detail.part.get().makes_durable()
        || task.commit.is_waiting()
        || task.session.replying.get();
    if concerned && task.call.detail.caller == Caller::BACKEND {
        follow_commit(task.number.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_commit(task: u32) -> u64 {
    if let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) {
        count_if_ended(task, server);
        let part = task.call.detail.part.get();
        if part.makes_durable() {
            task.commit.wait(part, record_end(server), || {
                task.commit_owner = task.call.owner;
                task.call.started_ns
            });
        }
    }
    0
}

#[inline(always)]
fn count_if_ended(task: &mut Task, server: &Server) {
    // A page that cannot be read has not been written lately.
    let end = user(server.globals.last_commit_end).unwrap_or(task.commit.commit_end);
    match task.commit.ended(end, task.session.replying.get()) {
        Some(Commit::Waited { kind, started_ns }) => {
            let waited_ns = task.returned_ns.saturating_sub(started_ns);
            measures::add(task.commit_owner, MeasureId::COMMIT, kind.0, waited_ns, 0);
        }
        Some(Commit::DidNotWait) => {
            let kind = commit::kind_without_wait(user(server.globals.synchronous_commit));
            measures::add(task.call.owner, MeasureId::COMMIT, kind.0, 0, 0);
        }
        None => {}
    }
}
