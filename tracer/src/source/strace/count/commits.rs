//! Times a process's commits, if its memory is read.

use bytemuck::Zeroable;
use pgstrace_ebpf::rules::commit::CommitTimer;

use super::sums::Sums;
use crate::{
    model::{measure::Measure, part::Part, record::Owner},
    source::{classify::commit_kind, strace::infer::queue::Call},
};

/// The timer and the owner of its wait. `None` until the first look at the backend's WAL position.
#[derive(Default)]
pub struct Commits(Option<(CommitTimer, Owner)>);

impl Commits {
    /// `returned_ns` is when the previous call returned.
    pub fn follow(
        &mut self,
        call: &Call,
        (owner, part): (Owner, Part),
        returned_ns: u64,
        sums: &mut Sums,
    ) -> Option<()> {
        let snapshot = call.snapshot.as_ref()?;
        let wal = snapshot.wal?;
        let (timer, waiter) = self.0.get_or_insert_with(|| {
            let mut timer = CommitTimer::zeroed();
            timer.begin(&wal);
            (timer, owner)
        });
        if let Some(commit) = timer.ended(&wal, part, snapshot.replies_to.is_some()) {
            let kind = commit_kind(commit.kind);
            let by_role = Measure::RoleCommit(call.process.role().clone(), kind);
            for measure in [Measure::Commit(kind), by_role] {
                match commit.waited_since_ns {
                    Some(since_ns) => {
                        sums.time(*waiter, measure, returned_ns.saturating_sub(since_ns))
                    }
                    None => sums.measure(owner, measure).count += 1,
                }
            }
        }
        if part.makes_durable() {
            let started_ns = call.started?.ns;
            timer.wait(&wal, part, || {
                *waiter = owner;
                started_ns
            });
        }
        Some(())
    }
}
