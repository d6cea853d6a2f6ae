//! What the counts of syscalls alone show, for strace's traces, where a rule lacks its measures.

use serde_json::{Value, json};

use super::{
    FEWEST_COMMITS, FEWEST_READS, Finding,
    FindingId::{self, *},
    Severity, worker_handoff,
};
use crate::{
    aggregate::profile::{Profile, Query},
    analysis::explain::ratio,
    model::{
        calls::{Calls, FileClass, RowKey, Rows},
        measure::Measures,
        quality::Instrument,
        role::Role,
        syscall::Syscall,
    },
    units,
    units::count,
};

/// Those that are looked for here.
pub const FINDINGS: [FindingId; 4] = [FadviseIssued, FadviseAbsent, WorkerHandoff, CommitFlush];

/// Commits wake the WAL writer and senders too, but write as often.
const WAKEUPS_PER_WRITE: u64 = 10;

/// The calls of a query, or all calls.
struct Counts<'a> {
    profile: &'a Profile,
    query: Option<&'a Query>,
    rows: &'a Rows,
    measures: &'a Measures,
}

/// `by_measures` says whether the other rules were applied.
pub fn draw<'a>(profile: &'a Profile, by_measures: bool) -> Vec<Finding> {
    let totals = profile.totals();
    let of_query = |query: &'a Query| Counts {
        profile,
        query: Some(query),
        rows: &query.rows,
        measures: &query.measures,
    };
    let subjects = match super::limits::is_mostly_attributed(profile) {
        true => profile.queries.iter().map(of_query).collect(),
        false => vec![Counts {
            profile,
            query: None,
            rows: &totals,
            measures: &profile.measures,
        }],
    };
    let has_state = by_measures && profile.has(Instrument::ServerState);
    let has_reads = by_measures && profile.sees_every_read();
    let mut findings = Vec::new();
    for counts in subjects {
        findings.extend(counts.fadvise_issued().filter(|_| !has_reads));
        findings.extend(
            counts
                .fadvise_absent()
                .filter(|_| !(has_reads && has_state)),
        );
        findings.extend(counts.handoff().filter(|_| !has_reads));
        findings.extend(counts.flush().filter(|_| !has_state));
    }
    findings
}

impl Counts<'_> {
    fn calls(&self, names: &str, wanted: impl Fn(&RowKey) -> bool) -> Calls {
        (self.rows).sum_where(|key| key.syscall.is_among(names) && wanted(key))
    }

    /// Of tables and indexes, as far as is known.
    fn reads(&self, by_workers: bool) -> Calls {
        self.calls("pread64 preadv", |key| {
            matches!(
                key.file_class,
                Some(FileClass::Relation | FileClass::Unknown)
            ) && (key.role.0 == Role::IO_WORKER) == by_workers
        })
    }

    fn was_traced(&self, name: &str) -> bool {
        self.profile.header.scope.includes(&Syscall(name.into()))
    }

    fn advice(&self) -> Calls {
        self.calls("fadvise64", |key| key.file_class != Some(FileClass::Wal))
    }

    fn wakeups(&self) -> Calls {
        self.calls("kill", |_| true)
    }

    fn finding(
        &self,
        id: FindingId,
        (observation, advice): (String, &str),
        evidence: Value,
    ) -> Finding {
        Finding {
            id,
            severity: Severity::Info,
            query: self.query.map(|it| it.name.clone()),
            observation,
            advice: advice.into(),
            evidence,
            stake_ns: self.rows.sum().latency.total_ns,
        }
    }

    fn fadvise_issued(&self) -> Option<Finding> {
        let advice = self.advice();
        let reads = self.was_traced("pread64").then(|| self.reads(false).count);
        let observation = format!(
            "fadvise is issued: {} calls, of which {} failed{}.",
            count(advice.count),
            count(advice.errors),
            reads
                .map(|it| format!(", beside {} reads", count(it)))
                .unwrap_or_default()
        );
        let next = "Counts cannot tell whether it helps: time the query untraced, and again with \
                    effective_io_concurrency=0.";
        let evidence =
            json!({ "fadvise_calls": advice.count, "reads": reads, "errors": advice.errors });
        (advice.count >= FEWEST_READS / 2)
            .then(|| self.finding(FadviseIssued, (observation, next), evidence))
    }

    fn fadvise_absent(&self) -> Option<Finding> {
        let reads = self.reads(false).count;
        let others = self.wakeups().count;
        // A few look-ups in each round trip leave nothing to prefetch.
        let trips = self
            .query
            .and_then(|it| it.replies)
            .map_or(1, |it| it.round_trips.max(1));
        if reads / trips < FEWEST_READS
            || self.profile.uses_io_uring
            || self.advice().count > 0
            || others >= reads / 10
            || !self.was_traced("fadvise64")
            || self.is_sequential()
        {
            return None;
        }
        let observation = format!("No fadvise was issued for {} reads.", count(reads));
        let next = "That is normal for a sequential scan and for a plain index scan. For a bitmap \
                    scan, see that effective_io_concurrency is above 0 in its session.";
        let evidence = json!({ "fadvise_calls": 0, "reads": reads, "reason": "unknown" });
        Some(self.finding(FadviseAbsent, (observation, next), evidence))
    }

    /// Whether its reads are known to be.
    fn is_sequential(&self) -> bool {
        let reads = self.reads(false).count;
        ratio(self.measures.reads_where(|it| it.adjacent).count, reads) >= Some(0.5)
    }

    fn handoff(&self) -> Option<Finding> {
        let (wakeups, own, theirs) = (self.wakeups(), self.reads(false), self.reads(true));
        let is_seen = theirs.count >= FEWEST_READS && self.was_traced("kill");
        let writes = self.calls("fdatasync pwrite64", |_| true).count;
        let is_likely = wakeups.count >= FEWEST_READS
            && wakeups.count > own.count.max(writes.saturating_mul(WAKEUPS_PER_WRITE))
            && own.count > 0;
        let (wakeups_text, own_text) = (count(wakeups.count), count(own.count));
        let observation = match is_seen {
            true => format!(
                "io workers made {} reads and backends {own_text}, with {wakeups_text} wake-ups (kill) between them.",
                count(theirs.count)
            ),
            false if is_likely => format!(
                "There were {wakeups_text} wake-ups (kill) and only {own_text} reads, as when io \
                 workers read for a backend. No io worker's reads are known here."
            ),
            false => return None,
        };
        let evidence = json!({
            "worker_reads": is_seen.then_some(theirs.count),
            "backend_reads": own.count,
            "wakeups": wakeups.count,
            "backend_wait_ns": null,
            "worker_read_ns": theirs.latency.total().filter(|_| is_seen),
            "handoff_ns": null,
        });
        Some(self.finding(
            WorkerHandoff,
            (observation, worker_handoff::UNDER_STRACE),
            evidence,
        ))
    }

    fn flush(&self) -> Option<Finding> {
        let mut syncs = self.calls("fdatasync", |_| true);
        syncs.add(&self.calls("fsync", |key| key.file_class == Some(FileClass::Wal)));
        // With open_datasync a write is the sync.
        let measured = self.measures.wal_syncs();
        if measured.count > syncs.count {
            syncs = measured;
        }
        if syncs.count < FEWEST_COMMITS {
            return None;
        }
        let time = syncs.mean_ns().map(|it| {
            format!(
                ", which took {} in all and {} each",
                units::duration(syncs.latency.total_ns),
                units::duration(it)
            )
        });
        let observation = format!(
            "There were {} WAL syncs{}. Commits cannot be counted from syscalls alone.",
            count(syncs.count),
            time.unwrap_or_default()
        );
        let next = "If they are too slow, try a faster device for the WAL. Larger transactions \
                    need fewer syncs.";
        let evidence = json!({
            "syncs": syncs.count,
            "sync_ns": syncs.latency.total(),
            "commits_per_sync": null,
            "device_ops_per_sync": null,
            "follower_wait_ns": null,
        });
        Some(self.finding(CommitFlush, (observation, next), evidence))
    }
}
