//! Times a backend's commits where its memory is read, by the rule that the probes use.

use super::sums::Sums;
use crate::{
    model::{
        measure::{CommitKind, Measure},
        part::Part,
        record::Owner,
    },
    source::strace::infer::queue::Call,
};

struct Wait {
    started_ns: u64,
    record_end: u64,
    owner: Owner,
    kind: CommitKind,
}

#[derive(Default)]
pub struct Commits {
    latest_end: Option<u64>,
    wait: Option<Wait>,
}

impl Commits {
    /// `returned_ns` is when the call before this one did.
    pub fn follow(
        &mut self,
        call: &Call,
        (owner, part): (Owner, Part),
        returned_ns: u64,
        sums: &mut Sums,
    ) -> Option<()> {
        let snapshot = call.snapshot.as_ref()?;
        let wal = snapshot.wal?;
        if self
            .latest_end
            .replace(wal.commit_end)
            .is_some_and(|end| end != wal.commit_end)
        {
            match self
                .wait
                .take()
                .filter(|wait| wait.record_end == wal.commit_end)
            {
                Some(wait) => sums.time(
                    wait.owner,
                    Measure::Commit(wait.kind),
                    returned_ns.saturating_sub(wait.started_ns),
                ),
                None if wal.is_asynchronous => {
                    sums.measure(owner, Measure::Commit(CommitKind::Asynchronous))
                        .count += 1
                }
                None => {
                    sums.measure(owner, Measure::Commit(CommitKind::WithoutWait))
                        .count += 1
                }
            }
        }
        if snapshot.replies || wal.record_end == 0 {
            self.wait = None;
        } else if part.makes_durable() {
            let same = self
                .wait
                .take()
                .filter(|wait| wait.record_end == wal.record_end);
            let wait = self.wait.insert(same.unwrap_or(Wait {
                started_ns: call.started?.ns,
                record_end: wal.record_end,
                owner,
                kind: CommitKind::Follower,
            }));
            if matches!(part, Part::WalWrite | Part::WalSync) {
                wait.kind = CommitKind::Leader;
            }
        }
        Some(())
    }
}
