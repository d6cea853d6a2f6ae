//! Commits spent the query's time on making the WAL durable.

use serde_json::json;

use super::{Case, Conclusion, Counts, FEWEST_COMMITS, Find, Rule, Severity, wal_storage};
use crate::{
    analysis::{coverage::Need, ratio, summary::wal::Wal},
    model::{calls::FileClass, part::Part},
    units,
};

pub const RULE: Rule = Rule {
    id: "commit-flush",
    needs: &[Need::EveryRoundTrip],
    find: Find::InQuery(find),
    from_counts: Some((&[Need::ServerState], from_counts)),
    explains: &FLUSH,
    is_about_commits: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.2;

/// A piece of the flush that is worth a remedy of its own.
const LARGE: f64 = 0.3;

const MOSTLY: f64 = 0.6;

/// A good disk syncs in less, so a commit that is this quick is as it should be.
const SLOW_SYNC_NS: u64 = 1_000_000;
const SLOW_COMMIT_NS: u64 = 2_000_000;

const FLUSH: [Part; 5] = [
    Part::WalWrite,
    Part::WalSync,
    Part::WalWait,
    Part::CommitDelay,
    Part::WalSegment,
];

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (commits, wal) = (
        case.query.commits.as_ref().ok()?,
        case.summary.wal.as_ref().ok()?,
    );
    // Evicting a buffer flushes WAL too, and that is no commit's time.
    let in_commits_ns =
        (commits.waited.total_ns()).saturating_sub(case.time_ns(&[Part::SyncReplication]));
    let flush_ns = case.net_ns(&FLUSH).min(in_commits_ns);
    let share = case.share(flush_ns)?;
    if commits.waited.count < FEWEST_COMMITS || wal.syncs.count == 0 || share < NOTABLE {
        return None;
    }
    let is_slow =
        wal.syncs.mean_ns()? >= SLOW_SYNC_NS || flush_ns / commits.waited.count >= SLOW_COMMIT_NS;
    // The finding is headed by a transaction, whose time this is not.
    let whole = match case.query.name.is_commit() && case.queries.len() <= 1 {
        true => "the time in COMMIT".into(),
        false => case.whole_time(),
    };
    let mut observation = format!(
        "Flushing the WAL for {} commits took {} of {whole}. A commit waited {} on \
         average (p99 {}), and a sync took {} on average (p99 {})",
        units::count(commits.synced()),
        units::percent(share),
        units::duration(commits.waited.mean_ns()?),
        units::duration(commits.waited.p99_ns()?),
        units::duration(wal.syncs.mean_ns()?),
        units::duration(wal.syncs.p99_ns()?),
    );
    observation.extend(
        wal.device_ops_per_sync
            .map(|each| format!(", with {} device operations", units::number(each))),
    );
    observation += ".";
    if case.time_ns(&[Part::SyncReplication]) > 0 {
        observation += " A commit's wait includes that for the standby.";
    }
    observation.extend(wal.commits_per_sync.map(|commits| match commits {
        ..0.95 => format!(
            " The cluster made {} syncs for each commit.",
            units::number(1.0 / commits)
        ),
        ..1.05 => " Each commit paid for a sync of its own.".into(),
        _ => format!(" Each sync served {} commits.", units::number(commits)),
    }));
    observation.extend(wal_storage::layers_of_operations(case.summary, wal));
    observation += case.strace_caveat();
    Some(Conclusion {
        severity: Severity::warning_if(is_slow),
        observation,
        advice: advice(case, wal),
        evidence: json!({
            "commits": commits.synced(),
            "syncs": wal.syncs.count,
            "commits_per_sync": wal.commits_per_sync,
            "device_ops_per_sync": wal.device_ops_per_sync,
            "file_system_ops_per_sync": wal.file_system_ops_per_sync,
            "wal_bytes_per_sync": wal.bytes_per_sync,
            "leader_wait_ns": commits.leaders.total_ns(),
            "follower_wait_ns": case.time_ns(&[Part::WalWait]),
            "flush_ns": flush_ns,
        }),
        stake_ns: flush_ns,
    })
}

fn advice(case: &Case<'_>, wal: &Wal) -> String {
    let is_large = |share: Option<f64>| share.filter(|&share| share >= LARGE).map(units::percent);
    // Followers wait for whatever their leaders do, in any query, so only the leaders' time counts.
    let time_ns = |parts: &[Part]| case.summary.measures.in_parts(parts).latency.total_ns;
    let leading_ns = time_ns(&FLUSH) - time_ns(&[Part::WalWait]);
    let part = |part: Part| is_large(ratio(time_ns(&[part]), leading_ns));
    let volume = case.summary.header.storage.wal.as_ref();
    let cause = if let Some(share) = part(Part::CommitDelay) {
        format!("{share} of a flush is commit_delay's sleep: try commit_delay=0 (needs a reload).")
    } else if let Some(share) = part(Part::WalSegment) {
        format!(
            "{share} of a flush is making new WAL segments: try a higher min_wal_size (needs a reload)."
        )
    } else if let Some(share) = is_large(wal.runnable_share()) {
        format!("{share} of a sync is waiting for a CPU: see in top what uses the CPUs.")
    } else if let Some(share) = wal.share(wal.held_ns).filter(|&share| share >= MOSTLY) {
        wal_storage::when_held(volume, share)
    } else if wal_storage::blames_file_system(volume, wal) {
        "The filesystem adds writes of its own: try the WAL on ext4 or XFS.".into()
    } else if wal.syncs.mean_ns() < Some(SLOW_SYNC_NS) {
        "The syncs are quick, so the device is not to blame.".into()
    } else {
        "Try a faster device for the WAL.".into()
    };
    format!(
        "{cause} Larger transactions need fewer syncs. synchronous_commit=off (SET is enough) skips \
         the wait, but a crash then loses the last commits."
    )
}

fn from_counts(counts: &Counts<'_>) -> Option<Conclusion> {
    let mut syncs = counts.calls("fdatasync", |_| true);
    syncs.add(&counts.calls("fsync", |key| key.file_class == Some(FileClass::Wal)));
    // With open_datasync a write is the sync.
    let measured = counts.query.measures.wal_syncs();
    if measured.count > syncs.count {
        syncs = measured;
    }
    if syncs.count < FEWEST_COMMITS {
        return None;
    }
    let time = syncs.mean_ns().map(|mean_ns| {
        format!(
            ", which took {} in all and {} each on average",
            units::duration(syncs.latency.total_ns),
            units::duration(mean_ns)
        )
    });
    let observation = format!(
        "There were {} WAL syncs{}. Commits cannot be counted from syscalls alone.",
        units::count(syncs.count),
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
    Some(counts.conclude(observation, next, evidence))
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::measure::{CommitKind, Measure, SyncTiming};

    /// Each commit makes a sync, which takes all of the time in `parts_ns`.
    fn committing(commits: u64, parts_ns: &[(Part, u64)]) -> Example {
        let each = timed(
            commits,
            parts_ns.iter().map(|(_, ns)| ns).sum::<u64>() / commits,
        );
        (Example::new().second_with(parts_ns))
            .measure(Measure::Commit(CommitKind::Leader), each.clone())
            .measure(Measure::WalSync(SyncTiming::Alone), each)
    }

    #[test]
    fn it_takes_20_commits_and_a_fifth_of_the_time() {
        let find =
            |commits, sync_ns| committing(commits, &[(Part::WalSync, sync_ns)]).conclusion(&RULE);
        assert_eq!(find(20, 200 * MS).unwrap().evidence["flush_ns"], 200 * MS);
        assert!(find(19, 900 * MS).is_none() && find(20, 199 * MS).is_none());
    }

    #[test]
    fn quick_syncs_are_no_warning_and_no_fault_of_the_device() {
        let find = |commits| {
            committing(commits, &[(Part::WalSync, 500 * MS)])
                .time(Measure::SyncAtDevice, 500 * MS)
                .conclusion(&RULE)
                .unwrap()
        };
        let [slow, quick] = [500, 501].map(find);
        assert_eq!(slow.severity, Severity::Warning);
        assert!(slow.advice.contains("faster device"), "{}", slow.advice);
        assert!(quick.severity == Severity::Info && !quick.advice.contains("faster device"));
    }

    #[test]
    fn a_commits_wait_and_a_sync_are_given_by_the_same_statistics() {
        let stall = timed(1, 2 * SECOND);
        let example = (committing(99, &[(Part::WalSync, 990 * MS)]))
            .measure(Measure::Commit(CommitKind::Leader), stall.clone())
            .measure(Measure::WalSync(SyncTiming::Alone), stall);
        let said = example.conclusion(&RULE).unwrap().observation;
        assert_eq!(said.matches("29.9ms on average (p99 ").count(), 2, "{said}");
    }

    #[test]
    fn the_advice_names_a_large_piece_of_the_flush() {
        let says = |example: Example, words: &str| {
            example.conclusion(&RULE).unwrap().advice.contains(words)
        };
        let in_part =
            |part, ms| committing(20, &[(part, ms * MS), (Part::WalSync, (1000 - ms) * MS)]);
        for (part, words) in [
            (Part::CommitDelay, "commit_delay=0"),
            (Part::WalSegment, "min_wal_size"),
        ] {
            assert!(says(in_part(part, 300), words) && !says(in_part(part, 299), words));
        }
        let inside = |at_device_ms, runnable_ms, operations| {
            (committing(20, &[(Part::WalSync, SECOND)])
                .time(Measure::SyncAtDevice, at_device_ms * MS))
            .time(Measure::SyncRunnable, runnable_ms * MS)
            .measure(Measure::SyncWrites, moving(operations, timed(20, 0)))
        };
        for (enough, too_little, words) in [
            (
                inside(700, 300, 20),
                inside(701, 299, 20),
                "waiting for a CPU",
            ),
            (inside(400, 0, 20), inside(401, 0, 20), "I/O limit"),
            (inside(1000, 0, 71), inside(1000, 0, 70), "ext4 or XFS"),
        ] {
            assert!(
                says(enough, words) && says(too_little, "a faster device"),
                "{words}"
            );
        }
    }

    #[test]
    fn from_counts_it_takes_20_syncs() {
        let find = |syncs| {
            Example::counts()
                .calls("fdatasync", syncs)
                .conclusion(&RULE)
        };
        assert!(find(20).is_some() && find(19).is_none());
    }
}
