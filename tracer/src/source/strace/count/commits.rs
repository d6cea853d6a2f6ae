//! Times a backend's commits, if its memory is read.

use bytemuck::Zeroable;
use pgstrace_ebpf::rules::commit::{self, Commit, CommitTimer};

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
            timer.commit_end = wal.commit_end;
            (timer, owner)
        });
        let measure = |kind| Measure::Commit(commit_kind(kind));
        match timer.ended(wal.commit_end, snapshot.replies_to.is_some()) {
            Some(Commit::Waited { kind, started_ns }) => {
                let waited_ns = returned_ns.saturating_sub(started_ns);
                sums.time(*waiter, measure(kind), waited_ns);
            }
            Some(Commit::DidNotWait) => {
                let kind = commit::kind_without_wait(Some(wal.synchronous_commit));
                sums.measure(owner, measure(kind)).count += 1;
            }
            None => {}
        }
        if part.makes_durable() {
            let started_ns = call.started?.ns;
            timer.wait(part, wal.record_end, || {
                *waiter = owner;
                started_ns
            });
        }
        Some(())
    }
}
