//! Finds commits, and times each from its first wait for WAL to its last.
//!
//! Not every WAL flush is a commit: evicting a dirty buffer flushes too. But a commit ends by
//! copying `XactLastRecEnd` to `XactLastCommitEnd`. So a wait belonged to a commit if the value
//! that `XactLastRecEnd` had during the wait later appears in `XactLastCommitEnd`.
//!
//! A transaction with no id does the same if it wrote any WAL, as when it prunes a page or sets a
//! hint bit under checksums. Only one with an id writes a commit record, and just before its flush
//! it keeps that record's time in `replorigin_session_origin_timestamp`.

use bytemuck::{Pod, Zeroable};

use crate::abi::{config::SyscallTraits, measure::CommitKind, part::Part};

/// A process's globals, which a probe reads only when they are asked for.
pub trait Progress {
    /// `XactLastRecEnd`.
    fn record_end(&self) -> u64;
    /// `XactLastCommitEnd`.
    fn commit_end(&self) -> u64;
    /// The time in its last commit record.
    fn commit_time(&self) -> u64;
    /// False under a replication origin, where that time is the origin's and need not change.
    fn times_each_commit(&self) -> bool;
    /// `synchronous_commit` is off.
    fn is_asynchronous(&self) -> bool;
}

/// One process's wait for WAL, which may turn out to be a commit's.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct CommitTimer {
    /// 0 outside such a wait.
    started_ns: u64,
    /// `record_end` and `commit_time` during the wait.
    record_end: u64,
    time_in_wait: u64,
    /// Of the last commit that was seen.
    commit_end: u64,
    commit_time: u64,
    kind: CommitKind,
    padding: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    pub kind: CommitKind,
    /// `None` if it did not wait.
    pub waited_since_ns: Option<u64>,
}

impl CommitTimer {
    /// Ignores the commits so far.
    #[inline(always)]
    pub fn begin(&mut self, progress: &impl Progress) {
        self.commit_end = progress.commit_end();
        // A transaction that has written WAL may be in its commit, with the time already set.
        self.commit_time = match progress.record_end() {
            0 => progress.commit_time(),
            _ => 0,
        };
    }

    #[inline(always)]
    pub fn is_waiting(&self) -> bool {
        self.started_ns != 0
    }

    /// At the start of a call, returns the commit that has ended since the previous look, if any.
    #[inline(always)]
    pub fn ended(
        &mut self,
        progress: &impl Progress,
        part: Part,
        is_replying: bool,
    ) -> Option<Commit> {
        let commit_end = progress.commit_end();
        // It never falls, but reads as 0 while its page is not mapped.
        if commit_end <= self.commit_end {
            // The reply has come with no commit, so the wait was for something else.
            if is_replying {
                self.started_ns = 0;
            }
            return None;
        }
        self.commit_end = commit_end;
        let started_ns = core::mem::take(&mut self.started_ns);
        let waited = started_ns != 0 && commit_end == self.record_end;
        let is_asynchronous = !waited && progress.is_asynchronous();
        let time = match waited {
            true => self.time_in_wait,
            // This call may be the next commit's flush, and then a new time is that commit's.
            false if part.makes_durable() && !is_asynchronous => self.commit_time,
            false => progress.commit_time(),
        };
        let is_new = core::mem::replace(&mut self.commit_time, time) != time;
        let has_xid = is_new || !progress.times_each_commit();
        Some(Commit {
            kind: match has_xid {
                false => CommitKind::WITHOUT_XID,
                true if waited => self.kind,
                true if is_asynchronous => CommitKind::ASYNCHRONOUS,
                true => CommitKind::WITHOUT_WAIT,
            },
            waited_since_ns: (has_xid && waited).then_some(started_ns),
        })
    }

    /// Notes a call whose part `makes_durable`. If it begins a new wait, `begin` is called to keep
    /// the call's owner and to return the call's start time.
    #[inline(always)]
    pub fn wait(&mut self, progress: &impl Progress, part: Part, begin: impl FnOnce() -> u64) {
        let record_end = progress.record_end();
        if record_end == 0 {
            self.started_ns = 0;
            return;
        }
        if self.started_ns == 0 || self.record_end != record_end {
            (self.started_ns, self.record_end) = (begin(), record_end);
            self.time_in_wait = progress.commit_time();
            self.kind = CommitKind::FOLLOWER;
        }
        if matches!(part, Part::WalWrite | Part::WalSync) {
            self.kind = CommitKind::LEADER;
        }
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

    /// `record_end`, `commit_end` and `commit_time`, then words for the settings.
    struct Globals(u64, u64, u64, &'static str);

    impl Progress for Globals {
        fn record_end(&self) -> u64 {
            self.0
        }
        fn commit_end(&self) -> u64 {
            self.1
        }
        fn commit_time(&self) -> u64 {
            self.2
        }
        fn times_each_commit(&self) -> bool {
            !self.3.contains("origin")
        }
        fn is_asynchronous(&self) -> bool {
            self.3.contains("off")
        }
    }

    /// The commits that are found at calls which begin at 1, 2 and so on. `Client` is a reply.
    fn commits(
        settings: &'static str,
        calls: &[(Part, [u64; 3])],
    ) -> Vec<(CommitKind, Option<u64>)> {
        let (mut timer, mut found) = (CommitTimer::zeroed(), Vec::new());
        timer.begin(&Globals(0, 100, 7, settings));
        for (&(part, [record_end, commit_end, time]), now_ns) in calls.iter().zip(1..) {
            let globals = Globals(record_end, commit_end, time, settings);
            let commit = timer.ended(&globals, part, part == Part::Client);
            found.extend(commit.map(|commit| (commit.kind, commit.waited_since_ns)));
            if part.makes_durable() {
                timer.wait(&globals, part, || now_ns);
            }
        }
        found
    }

    const WAIT: (Part, [u64; 3]) = (Part::WalWait, [500, 100, 8]);
    const SYNC: (Part, [u64; 3]) = (Part::WalSync, [500, 100, 8]);
    const EVICTION: (Part, [u64; 3]) = (Part::WalSync, [400, 100, 7]);
    const REPLY: (Part, [u64; 3]) = (Part::Client, [0, 500, 8]);

    #[test]
    fn a_commit_leads_if_it_writes_or_syncs_the_wal_itself() {
        let (leader, follower) = (CommitKind::LEADER, CommitKind::FOLLOWER);
        assert_eq!(
            commits("", &[WAIT, WAIT, REPLY, REPLY]),
            [(follower, Some(1))]
        );
        assert_eq!(commits("", &[WAIT, SYNC, WAIT, REPLY]), [(leader, Some(1))]);
        assert_eq!(commits("", &[EVICTION, WAIT, REPLY]), [(follower, Some(2))]);
    }

    #[test]
    fn a_flush_of_an_earlier_record_or_before_an_earlier_reply_is_not_the_commits_wait() {
        let without_wait = [(CommitKind::WITHOUT_WAIT, None)];
        assert_eq!(commits("", &[EVICTION, REPLY]), without_wait);
        assert_eq!(
            commits("", &[SYNC, (Part::Client, [0, 100, 7]), REPLY]),
            without_wait
        );
        assert_eq!(commits("off", &[REPLY]), [(CommitKind::ASYNCHRONOUS, None)]);
    }

    #[test]
    fn wal_without_a_commit_record_is_told_apart() {
        let (without_xid, pruned) = ((CommitKind::WITHOUT_XID, None), (Part::Client, [0, 400, 7]));
        for settings in ["", "off"] {
            assert_eq!(commits(settings, &[pruned]), [without_xid]);
            assert_eq!(commits(settings, &[EVICTION, pruned]), [without_xid]);
        }
        let found = commits("", &[(Part::WalSync, [500, 400, 8]), REPLY]);
        assert_eq!(found, [without_xid, (CommitKind::LEADER, Some(1))]);
        assert_eq!(
            commits("origin off", &[pruned]),
            [(CommitKind::ASYNCHRONOUS, None)]
        );
    }

    #[test]
    fn a_page_that_cannot_be_read_for_a_moment_is_no_commit() {
        let calls = [(Part::Client, [0, 0, 0]), (Part::Client, [0, 100, 7])];
        assert_eq!(commits("", &calls), []);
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
