//! Times each commit, by the rule in `rules::commit`.

use pgstrace_ebpf::{
    abi::{
        config::{Globals, Server, State, SyscallTraits},
        measure::{CommitDetail, CommitKind, MeasureId},
        owner::OwnerKey,
        task::{Call, Caller, Flag, Task, TaskNumber},
    },
    rules::commit::{self, Commit, Progress},
};

use crate::{measures, memory::user, settings, tasks, transactions};

/// The running process's globals. A page that it never wrote cannot be read, and holds zeros.
struct Process<'a>(&'a Globals);

impl Progress for Process<'_> {
    #[inline(always)]
    fn record_end(&self) -> u64 {
        user(self.0.last_record_end).unwrap_or(0)
    }

    #[inline(always)]
    fn commit_end(&self) -> u64 {
        user(self.0.last_commit_end).unwrap_or(0)
    }

    #[inline(always)]
    fn commit_time(&self) -> u64 {
        user(self.0.commit_time).unwrap_or(0)
    }

    #[inline(always)]
    fn times_each_commit(&self) -> bool {
        self.0.origin != 0 && user::<u16>(self.0.origin).unwrap_or(0) == 0
    }

    #[inline(always)]
    fn is_asynchronous(&self) -> bool {
        user::<u32>(self.0.synchronous_commit) == Some(0)
    }
}

#[inline(always)]
pub fn is_delay(call: &Call, server: &Server) -> bool {
    let delay = || user(server.globals.commit_delay).unwrap_or(0);
    commit::is_delay(call.traits, call.wait_event != 0, delay, || {
        Process(&server.globals).record_end()
    })
}

/// For a process that is seen for the first time.
#[inline(always)]
pub fn begin(task: &mut Task, server: &Server) {
    task.commit.begin(&Process(&server.globals));
}

#[inline(always)]
pub fn enter(task: &mut Task, server: &Server) {
    let may_have_committed =
        task.session.replying.get() && transactions::may_have_committed(task, server);
    let (call, session) = (&task.call, &task.session);
    // Where no reply will show a commit that did not wait, every call must look for one.
    let has_no_reply = session.client_fd < 0 && session.database != 0
        || call.owner == OwnerKey::CONNECTION
        || session.state == State::UNTRACKED && call.is(SyscallTraits::SENDS);
    let concerned = call.detail.part.get().makes_durable()
        || task.commit.is_waiting()
        || may_have_committed
        || has_no_reply;
    if concerned && call.detail.caller == Caller::BACKEND && session.status != 0 {
        core::hint::cold_path();
        follow_commit(task.number.0);
    }
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn follow_commit(task: u32) -> u64 {
    if let (Some(task), Some(server)) = (tasks::numbered(TaskNumber(task)), settings::server()) {
        let (process, part) = (Process(&server.globals), task.call.detail.part.get());
        if let Some(commit) = task
            .commit
            .ended(&process, part, task.session.replying.get())
        {
            count(task, commit);
        }
        if part.makes_durable() {
            task.commit.wait(&process, part, || {
                task.commit_owner = task.call.owner;
                task.call.started_ns
            });
        }
    }
    0
}

#[inline(always)]
fn count(task: &mut Task, commit: Commit) {
    let (owner, waited_ns) = match commit.waited_since_ns {
        Some(since_ns) => (task.commit_owner, task.returned_ns.saturating_sub(since_ns)),
        None => (task.call.owner, 0),
    };
    let (kind, role) = (commit.kind, task.role);
    // A session's first and last commits, of its own start and exit, are in no transaction.
    if kind != CommitKind::WITHOUT_XID && owner != OwnerKey::CONNECTION {
        task.transaction.has_committed = Flag::YES;
        task.transaction.commit_wait_ns += waited_ns;
    }
    let detail = bytemuck::must_cast(CommitDetail { kind, role });
    measures::add(owner, MeasureId::COMMIT, detail, waited_ns, 0);
}
