//! Finds commits, and times each from its first wait for WAL to its last.
//!
//! Not every WAL flush is a commit: evicting a dirty buffer flushes too. But a commit ends by
//! copying `XactLastRecEnd` to `XactLastCommitEnd`. So a wait belonged to a commit if the value
//! that `XactLastRecEnd` had during the wait later appears in `XactLastCommitEnd`.

use bytemuck::{Pod, Zeroable};

use crate::abi::{config::SyscallTraits, measure::CommitKind, part::Part};

/// One backend's wait for WAL, which may turn out to be a commit's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommitTimer {
    /// 0 outside such a wait.
    started_ns: u64,
    /// `XactLastRecEnd` during the wait.
    record_end: u64,
    /// The last value seen of `XactLastCommitEnd`.
    pub commit_end: u64,
    kind: CommitKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Commit {
    Waited { kind: CommitKind, started_ns: u64 },
    DidNotWait,
}

impl CommitTimer {
    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.started_ns != 0
    }

    /// Takes `XactLastCommitEnd` at the start of a call, and returns the commit that has ended
    /// since the previous look, if any.
    #[inline(always)]
    pub fn ended(&mut self, commit_end: u64, is_replying: bool) -> Option<Commit> {
        if commit_end == self.commit_end {
            // The reply has come with no commit, so the wait was for something else.
            if is_replying {
                self.started_ns = 0;
            }
            return None;
        }
        self.commit_end = commit_end;
        let (kind, started_ns) = (self.kind, core::mem::take(&mut self.started_ns));
        Some(if started_ns != 0 && commit_end == self.record_end {
            Commit::Waited { kind, started_ns }
        } else {
            Commit::DidNotWait
        })
    }

    /// Notes a call whose part `makes_durable`, with `XactLastRecEnd` at its start. If it begins a
    /// new wait, `begin` is called to keep the call's owner and to return the call's start time.
    #[inline(always)]
    pub fn wait(&mut self, part: Part, record_end: u64, begin: impl FnOnce() -> u64) {
        if record_end == 0 {
            self.started_ns = 0;
            return;
        }
        if self.started_ns == 0 || self.record_end != record_end {
            (self.started_ns, self.record_end) = (begin(), record_end);
            self.kind = CommitKind::FOLLOWER;
        }
        if matches!(part, Part::WalWrite | Part::WalSync) {
            self.kind = CommitKind::LEADER;
        }
    }
}

/// The kind of a commit that did not wait, by the value of `synchronous_commit`, where 0 is off.
#[inline(always)]
pub fn kind_without_wait(synchronous_commit: Option<u32>) -> CommitKind {
    match synchronous_commit {
        Some(0) => CommitKind::ASYNCHRONOUS,
        _ => CommitKind::WITHOUT_WAIT,
    }
}

/// Whether a call is the sleep of `commit_delay`, which has no wait event. The closures read that
/// setting and `XactLastRecEnd`, and are called only for a sleep.
#[inline(always)]
pub fn is_delay(
    traits: SyscallTraits,
    has_event: bool,
    commit_delay: impl FnOnce() -> u32,
    record_end: impl FnOnce() -> u64,
) -> bool {
    !has_event && traits.has(SyscallTraits::SLEEPS) && commit_delay() != 0 && record_end() != 0
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What has ended once `XactLastCommitEnd` is 500, after waits that began at 1, 2 and so on.
    fn after(waits: &[(Part, u64)]) -> Option<Commit> {
        let mut timer = CommitTimer::zeroed();
        for (&(part, record_end), started_ns) in waits.iter().zip(1..) {
            assert_eq!(timer.ended(0, false), None);
            timer.wait(part, record_end, || started_ns);
        }
        let commit = timer.ended(500, true);
        assert_eq!(timer.ended(500, true), None, "a commit counts once");
        commit
    }

    #[test]
    fn a_commit_leads_if_it_writes_or_syncs_the_wal_itself() {
        let waited = |kind, started_ns| Some(Commit::Waited { kind, started_ns });
        let (wait, sync) = ((Part::WalWait, 500), (Part::WalSync, 500));
        assert_eq!(after(&[wait, wait]), waited(CommitKind::FOLLOWER, 1));
        assert_eq!(after(&[wait, sync, wait]), waited(CommitKind::LEADER, 1));
        let eviction = (Part::WalSync, 400);
        assert_eq!(after(&[eviction, wait]), waited(CommitKind::FOLLOWER, 2));
    }

    #[test]
    fn a_flush_of_an_earlier_record_or_of_none_is_not_the_commits_wait() {
        for record_end in [400, 0] {
            let commit = after(&[(Part::WalSync, record_end)]);
            assert_eq!(commit, Some(Commit::DidNotWait));
        }
        assert_eq!(kind_without_wait(Some(0)), CommitKind::ASYNCHRONOUS);
        assert_eq!(kind_without_wait(Some(3)), CommitKind::WITHOUT_WAIT);
        assert_eq!(kind_without_wait(None), CommitKind::WITHOUT_WAIT);
    }

    #[test]
    fn a_reply_without_a_commit_ends_the_wait() {
        let mut timer = CommitTimer::zeroed();
        timer.wait(Part::WalWrite, 500, || 1);
        assert!(timer.is_waiting());
        assert_eq!((timer.ended(0, true), timer.is_waiting()), (None, false));
    }

    #[test]
    fn only_an_unnamed_sleep_after_writing_wal_is_the_delay() {
        let is = |traits, has_event, delay, end| is_delay(traits, has_event, || delay, || end);
        let sleeps = SyscallTraits::SLEEPS;
        assert!(is(sleeps, false, 100, 500));
        assert!(!is(sleeps, true, 100, 500) && !is(SyscallTraits::POLLS, false, 100, 500));
        assert!(!is(sleeps, false, 0, 500) && !is(sleeps, false, 100, 0));
    }
}
