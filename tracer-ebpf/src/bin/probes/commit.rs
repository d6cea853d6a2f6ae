//! Times each commit, from its first wait for WAL to its last.
//!
//! Not every WAL flush is a commit: evicting a dirty buffer flushes too. But a commit ends by
//! copying `XactLastRecEnd` to `XactLastCommitEnd`. So a wait belonged to a commit if the value
//! that `XactLastRecEnd` had during the wait later appears in `XactLastCommitEnd`.

use pgstrace_ebpf::abi::{
    config::Server,
    measure::{CommitKind, MeasureId},
    part::Part,
    task::{Caller, Task, TaskNumber},
};

use crate::{measures, memory::user, settings, tasks};

/// Whether a sleep under no wait event is `commit_delay`'s.
#[inline(always)]
pub fn is_delaying(server: &Server) -> bool {
    user::<u32>(server.globals.commit_delay).unwrap_or(0) != 0
        && user::<u64>(server.globals.last_record_end).unwrap_or(0) != 0
}

#[inline(always)]
pub fn enter(task: &Task) {
    let concerned = task.call.detail.part.get().makes_durable()
        || task.commit.started_ns != 0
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
        if task.call.detail.part.get().makes_durable() {
            extend_wait(task, server);
        }
    }
    0
}

#[inline(always)]
fn count_if_ended(task: &mut Task, server: &Server) {
    // A page that the process never wrote cannot be read, and holds zeros.
    let end = user(server.globals.last_commit_end).unwrap_or(0);
    let commit = &mut task.commit;
    if end == commit.last_end {
        // The reply has come with no commit, so the wait was for something else.
        if task.session.replying.get() {
            commit.started_ns = 0;
        }
        return;
    }
    commit.last_end = end;
    let started_ns = core::mem::take(&mut commit.started_ns);
    if started_ns != 0 && end == commit.record_end {
        let waited_ns = task.returned_ns.saturating_sub(started_ns);
        measures::add(commit.owner, MeasureId::COMMIT, commit.kind.0, waited_ns, 0);
    } else {
        let kind = match user::<u32>(server.globals.synchronous_commit) {
            Some(0) => CommitKind::ASYNCHRONOUS,
            _ => CommitKind::WITHOUT_WAIT,
        };
        measures::add(task.call.owner, MeasureId::COMMIT, kind.0, 0, 0);
    }
}

#[inline(always)]
fn extend_wait(task: &mut Task, server: &Server) {
    let record_end = user(server.globals.last_record_end).unwrap_or(0);
    let commit = &mut task.commit;
    if record_end == 0 {
        commit.started_ns = 0;
        return;
    }
    if commit.started_ns == 0 || commit.record_end != record_end {
        commit.started_ns = task.call.started_ns;
        commit.record_end = record_end;
        commit.owner = task.call.owner;
        commit.kind = CommitKind::FOLLOWER;
    }
    if task.call.detail.part == Part::WalWrite || task.call.detail.part == Part::WalSync {
        commit.kind = CommitKind::LEADER;
    }
}
