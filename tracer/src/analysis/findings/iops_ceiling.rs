//! A limit on operations per second held back WAL syncs or reads.

use serde_json::json;

use super::{
    Case, Conclusion, FETCHING, Find, Rule, Severity, WRITING_WAL,
    ceiling::{self, Ceiling, Held},
};
use crate::{
    analysis::{coverage::Need, ratio},
    model::storage::IoUnit,
    units,
};

pub const RULE: Rule = Rule {
    id: "iops-ceiling",
    needs: &[Need::Ebpf, Need::DiskCounters],
    find: Find::InCluster(|all| on_syncs(all).into_iter().chain(on_reads(all)).collect()),
    leads_to: &[
        "commit-flush",
        "storage-reads",
        "fadvise-absent",
        "small-reads",
        "checkpoint-sync-overlap",
        "wal-segment-creation",
        "dirty-evictions",
    ],
    ..Rule::DEFAULT
};

fn on_syncs(all: &Case<'_>) -> Option<Conclusion> {
    let summary = all.summary;
    let held = ceiling::on_syncs(summary).filter(|held| held.unit == IoUnit::Operations)?;
    let (wal, busy) = (summary.wal.as_ref().ok()?, &held.busy);
    let mut finding = conclude(&held, all.net_ns(&WRITING_WAL).max(wal.syncs.total_ns()));
    finding.advice += " Until then, share each sync among more commits: larger transactions, \
                       or more clients.";

    // Under -p the disk's operations are for more syncs than were traced.
    let headroom = (held.ceiling.rate() / busy.rate()?).max(1.0);
    let syncs_allowed = ratio(busy.wal_syncs(), busy.duration_ns())? * 1e9 * headroom;
    let syncs_allowed = summary.header.scope.pids.is_none().then_some(syncs_allowed);
    let group = wal.commits_per_sync.filter(|&commits| commits > 0.0);
    let tps = syncs_allowed
        .zip(group)
        .map(|(syncs, commits)| syncs * commits);
    let whole = |rate: f64| units::number(rate.round());
    if let Some(syncs) = syncs_allowed.map(whole) {
        finding.observation += &format!(" That allows {syncs} syncs a second");
        finding.observation += &match tps.map(whole).zip(group) {
            None => ".".into(),
            Some((tps, ..1.05)) => format!(", and so {tps} TPS."),
            Some((tps, group)) => format!(
                ", and so {syncs} TPS for one client, or {tps} TPS at this trace's {} commits per \
                 sync.",
                units::number(group)
            ),
        };
    }
    finding.evidence["syncs_per_second"] = json!(syncs_allowed);
    finding.evidence["tps_allowed"] = json!(tps);
    Some(finding)
}

fn on_reads(all: &Case<'_>) -> Option<Conclusion> {
    let held = ceiling::on_reads(all.summary).filter(|held| held.unit == IoUnit::Operations)?;
    let mut finding = conclude(&held, all.net_ns(&FETCHING));
    finding.advice +=
        " Until then, more io workers or I/O concurrency cannot help; more memory can.";
    Some(finding)
}

fn conclude(found: &Held<'_>, stake_ns: u64) -> Conclusion {
    let Held {
        volume,
        direction,
        ceiling,
        ref busy,
        ..
    } = *found;
    let (held, operation) = found.names();
    let counted_on = volume.counted_on(direction);
    let mut devices = match counted_on {
        [] => "the device".into(),
        names => names.join(", "),
    };
    if let Some(top) = volume
        .device
        .as_ref()
        .filter(|top| !counted_on.contains(top))
    {
        devices += &format!(" (under {top})");
    }
    let (limited, busiest) = match counted_on.len() {
        ..=1 => (format!("{devices}, which"), devices),
        _ => (
            format!("each of {devices}, and the busiest"),
            format!("the busiest of {devices}"),
        ),
    };
    let rate = units::number(ceiling.rate().round());
    let (observation, advice) = match ceiling {
        Ceiling::Cgroup(_) => (
            format!(
                "{held} are held at an IOPS ceiling: the server's cgroup allows {rate} \
                     {operation}s a second on {limited} did {}.",
                units::or_none(busy.rate().map(f64::round), units::number)
            ),
            format!("Raise the cgroup's {operation} IOPS limit."),
        ),
        Ceiling::Plateau(_) => (
            format!(
                "{held} appear to be held at an IOPS ceiling: {busiest} stayed at {rate} \
                     {operation}s a second for {}, with the server waiting on it.",
                units::duration(busy.duration_ns())
            ),
            "No cgroup limit that could be read explains it, so check the volume's \
                 provisioned IOPS."
                .into(),
        ),
    };
    Conclusion {
        severity: Severity::Warning,
        observation,
        advice,
        evidence: json!({
            "ops_per_second": ceiling.rate(),
            "measured_ops_per_second": busy.rate(),
            "operation": operation,
            "source": ceiling.source(),
            "device": volume.device,
            "counted_on": counted_on,
        }),
        stake_ns,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{
        measure::{Measure, SyncTiming},
        storage::{DiskOperations, IntervalTotals, Volume},
    };

    /// An interval for each rate, in which the server waits `waiting_ms` for 20 syncs and for reads.
    fn disk(rates: &[u64], waiting_ms: u64, volume: Volume) -> Example {
        let mut example = Example::new();
        let interval = |&rate: &u64| IntervalTotals {
            duration_ns: SECOND,
            wal_syncs: 20,
            wal_sync_ns: waiting_ms * MS,
            fetch_ns: waiting_ms * MS,
            disks: DiskOperations {
                wal_bytes: None,
                relation_bytes: Vec::new(),
                wal_writes: Some(rate),
                relation_reads: vec![Some(rate)],
            },
            ..IntervalTotals::default()
        };
        example.0.intervals = rates.iter().map(interval).collect();
        let storage = &mut example.0.header.storage;
        (storage.wal, storage.data) = (Some(volume.clone()), Some(volume));
        example
    }

    /// The syncs take a second in all.
    fn syncing(example: Example) -> Example {
        example.measure(Measure::WalSync(SyncTiming::Alone), timed(20, 50 * MS))
    }

    fn ceiling(example: Example) -> Option<f64> {
        Some(
            example.conclusion(&RULE)?.evidence["ops_per_second"]
                .as_f64()?
                .round(),
        )
    }

    #[test]
    fn on_a_mirror_it_names_the_devices_that_the_rate_is_from() {
        let says = |volume, words: &str| {
            let found = syncing(disk(&[100; 4], 900, volume)).conclusion(&RULE);
            let observation = found.unwrap().observation;
            assert!(observation.contains(words), "{observation}");
        };
        let mut volume = mirror("ext4");
        says(
            volume.clone(),
            "the busiest of sda, sdb (under md0) stayed at 100 writes",
        );
        volume.write_iops_limit = Some(110);
        let limited = |volume| {
            let example = syncing(disk(&[100], 900, volume)).time(Measure::SyncAtDevice, 0);
            example.conclusion(&RULE).unwrap().observation
        };
        let words = "110 writes a second on each of sda, sdb (under md0), and the busiest did 100.";
        assert!(limited(volume.clone()).contains(words));
        volume.stack.as_mut().unwrap().writes_counted_on = vec!["md0".into()];
        assert!(limited(volume).contains("110 writes a second on md0, which did 100."));
    }

    #[test]
    fn a_cgroup_limit_on_writes_takes_syncs_that_were_held_near_it() {
        let limited = || Volume {
            write_iops_limit: Some(100),
            ..volume()
        };
        let find = |rate, waiting_ms, at_device_ms, runnable_ms| {
            let example = syncing(disk(&[rate], waiting_ms, limited()))
                .time(Measure::SyncAtDevice, at_device_ms * MS);
            ceiling(example.time(Measure::SyncRunnable, runnable_ms * MS))
        };
        assert_eq!(
            [find(80, 500, 500, 0), find(80, 500, 0, 250)],
            [Some(100.0); 2]
        );
        let misses = [
            find(79, 500, 0, 0),
            find(80, 499, 0, 0),
            find(80, 500, 501, 0),
            find(80, 500, 0, 251),
        ];
        assert_eq!(misses, [None; 4]);
        let (mut few, mut short) = (
            syncing(disk(&[80], 500, limited())),
            syncing(disk(&[80], 500, limited())),
        );
        (
            few.0.intervals[0].wal_syncs,
            short.0.intervals[0].duration_ns,
        ) = (19, 499 * MS);
        assert_eq!([ceiling(few), ceiling(short)], [None; 2]);
    }

    #[test]
    fn a_plateau_takes_four_level_seconds_and_three_in_four() {
        let find = |rates| ceiling(syncing(disk(rates, 900, volume())));
        assert_eq!(find(&[2700, 2975, 3000, 3000, 3025]), Some(3000.0));
        assert_eq!(find(&[2700, 2965, 3000, 3000, 3035]), None);
        assert_eq!(find(&[3000, 3000, 3000]), None);
        assert_eq!(find(&[1000, 2000, 3000, 3000, 3000, 3000]), None);
    }

    #[test]
    fn a_throttles_bursts_do_not_hide_its_plateau() {
        let find = |rates, quick_ms| {
            let quick = timed(20, quick_ms * MS);
            ceiling(
                syncing(disk(rates, 900, volume()))
                    .measure(Measure::WalSync(SyncTiming::Alone), quick),
            )
        };
        let capped_at_200 = &[162, 191, 192, 199, 200, 209, 210];
        assert_eq!(
            [find(capped_at_200, 6), find(capped_at_200, 8)],
            [Some(200.0), None]
        );
        assert_eq!(find(&[150, 170, 200, 205, 230, 260], 1), None);
    }

    #[test]
    fn a_limit_on_reads_takes_100_reads_that_were_the_servers_own() {
        let find = |reads, rate, fetched| {
            let limited = Volume {
                read_iops_limit: Some(100),
                ..volume()
            };
            ceiling(
                disk(&[rate], 500, limited)
                    .reads(SCATTERED, reads)
                    .fetched(fetched),
            )
        };
        assert_eq!(find(100, 100, 409_600), Some(100.0));
        assert_eq!(
            [
                find(99, 100, 409_600),
                find(100, 99, 409_600),
                find(100, 100, 409_599)
            ],
            [None; 3]
        );
    }
}
