//! A limit on operations per second held back WAL syncs or reads.

use serde_json::json;

use super::{Conclusion, FEWEST_COMMITS, FEWEST_READS, Find, Finding, Rule, Severity};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::{Summary, wal::Wal},
        total,
    },
    model::storage::{Direction, IntervalTotals, Volume},
    units,
};

pub const RULE: Rule = Rule {
    id: "iops-ceiling",
    needs: &[Need::Ebpf, Need::DiskCounters],
    find: Find::InCluster(|all| find(all.summary)),
    leads_to: &[
        "commit-flush",
        "storage-reads",
        "fadvise-absent",
        "small-reads",
    ],
    ..Rule::DEFAULT
};

const SHORTEST_INTERVAL_NS: u64 = 500_000_000;

/// An interval can show a ceiling only if this share of it went to waiting for the device.
const WAITING: f64 = 0.5;
const NEAR_LIMIT: f64 = 0.8;

const FEWEST_INTERVALS_ON_PLATEAU: usize = 4;
/// A device's own speed wanders more than this from second to second.
const FLAT: f64 = 0.01;
/// Enough where the latencies show a throttle too. It lets ten bursts a second through, and an interval
/// can catch one more than the next.
const NEARLY_FLAT: f64 = 0.08;
/// A throttle lets some syncs through at once and holds the rest, so the mean is far above the
/// quickest tenth.
const HELD_IN_BURSTS: u64 = 4;

/// The intervals in which the server mostly waited for a device.
struct BusyIntervals<'a> {
    intervals: Vec<&'a IntervalTotals>,
    /// Operations per second, ascending.
    rates: Vec<f64>,
}

#[derive(Clone, Copy)]
enum Ceiling {
    Cgroup(u64),
    Plateau(f64),
}

fn find(summary: &Summary) -> Vec<Conclusion> {
    let of_syncs = summary.wal.iter().filter_map(|wal| on_syncs(summary, wal));
    let mut volumes = summary.header.storage.of_relations().enumerate();
    let of_reads = volumes.find_map(|(index, volume)| on_reads(summary, index, volume));
    of_syncs.chain(of_reads).collect()
}

pub fn caps_reads(finding: &Finding) -> bool {
    finding.id == RULE.id && finding.conclusion.evidence["operation"] == "read"
}

fn on_syncs(summary: &Summary, wal: &Wal) -> Option<Conclusion> {
    let volume = summary.header.storage.wal.as_ref()?;
    let busy = BusyIntervals::of(
        summary,
        |interval| interval.wal_sync_ns,
        |interval| interval.disks.wal_writes,
    );
    let syncs = total(busy.intervals.iter().map(|interval| interval.wal_syncs));
    if syncs < FEWEST_COMMITS || wal.runnable_share() > Some(0.25) {
        return None;
    }
    // A cgroup holds a request before the device gets it.
    let is_held = wal.share(wal.held_ns).is_none_or(|held| held >= WAITING);
    let [quick_ns] = wal.syncs.latency.quantiles([0.1])?;
    let is_bursty = wal.syncs.mean_ns()? / HELD_IN_BURSTS >= quick_ns;
    let tolerance = if is_bursty { NEARLY_FLAT } else { FLAT };
    let ceiling = busy.ceiling(volume.write_iops_limit.filter(|_| is_held), tolerance)?;

    let mut finding = ceiling.finding(volume, &busy, Direction::Write);
    finding.advice += " Until then, share each sync among more commits: larger transactions, \
                       more clients, or commit_delay.";
    finding.stake_ns = wal.syncs.total_ns();

    // Under -p the disk's operations are for more syncs than were traced.
    let headroom = (ceiling.rate() / busy.rate()?).max(1.0);
    let syncs_allowed = ratio(syncs, busy.duration_ns())? * 1e9 * headroom;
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

fn on_reads(summary: &Summary, index: usize, volume: &Volume) -> Option<Conclusion> {
    let disk_reads = |interval: &IntervalTotals| *interval.disks.relation_reads.get(index)?;
    let busy = BusyIntervals::of(summary, |interval| interval.fetch_ns, disk_reads);
    let reads = summary.measures.reads_where(|_| true);
    let operations = total(
        busy.intervals
            .iter()
            .filter_map(|interval| disk_reads(interval)),
    );
    // The disk's counter includes other programs' reads, and the server's may all be cached.
    let fetched = summary.measures.sum_where(|_| true).device_bytes?;
    if reads.count.min(operations) < FEWEST_READS || fetched / operations < 4096 {
        return None;
    }
    let ceiling = busy.ceiling(volume.read_iops_limit, FLAT)?;
    let mut finding = ceiling.finding(volume, &busy, Direction::Read);
    finding.advice +=
        " Until then, more io workers or I/O concurrency cannot help; more memory can.";
    finding.stake_ns = reads.latency.total_ns;
    Some(finding)
}

impl<'a> BusyIntervals<'a> {
    fn of(
        summary: &'a Summary,
        waited_ns: fn(&IntervalTotals) -> u64,
        operations: impl Fn(&IntervalTotals) -> Option<u64>,
    ) -> Self {
        let is_waiting = |interval: &&IntervalTotals| {
            interval.duration_ns >= SHORTEST_INTERVAL_NS
                && ratio(waited_ns(interval), interval.duration_ns) >= Some(WAITING)
        };
        let intervals: Vec<_> = summary.intervals.iter().filter(is_waiting).collect();
        let rate = |interval: &&IntervalTotals| {
            Some(ratio(operations(interval)?, interval.duration_ns)? * 1e9)
        };
        let mut rates: Vec<_> = intervals.iter().filter_map(rate).collect();
        rates.sort_by(f64::total_cmp);
        Self { intervals, rates }
    }

    fn duration_ns(&self) -> u64 {
        total(self.intervals.iter().map(|interval| interval.duration_ns))
    }

    fn rate(&self) -> Option<f64> {
        self.level(NEARLY_FLAT)
    }

    /// The mean of the rates near the median. The first and the last interval are often only partly
    /// under load, and the median alone is as far off as any one interval.
    fn level(&self, tolerance: f64) -> Option<f64> {
        let median = self
            .rates
            .get(self.rates.len() / 2)
            .filter(|&&rate| rate > 0.0)?;
        let near = self.near(*median, 2.0 * tolerance);
        Some(near.iter().sum::<f64>() / near.len() as f64)
    }

    fn near(&self, level: f64, tolerance: f64) -> Vec<f64> {
        let rates = self.rates.iter().copied();
        rates
            .filter(|rate| (rate / level - 1.0).abs() <= tolerance)
            .collect()
    }

    fn ceiling(&self, limit: Option<u64>, tolerance: f64) -> Option<Ceiling> {
        let rate = self.rate()?;
        if let Some(limit) = limit.filter(|&limit| rate >= limit as f64 * NEAR_LIMIT) {
            return Some(Ceiling::Cgroup(limit));
        }
        let level = self.level(tolerance)?;
        let on_it = self.near(level, tolerance).len();
        let is_flat = on_it >= FEWEST_INTERVALS_ON_PLATEAU && on_it * 4 >= self.rates.len() * 3;
        is_flat.then_some(Ceiling::Plateau(level))
    }
}

impl Ceiling {
    fn rate(self) -> f64 {
        match self {
            Self::Cgroup(limit) => limit as f64,
            Self::Plateau(rate) => rate,
        }
    }

    fn finding(
        self,
        volume: &Volume,
        busy: &BusyIntervals<'_>,
        direction: Direction,
    ) -> Conclusion {
        let (held, operation) = match direction {
            Direction::Read => ("Reads", "read"),
            Direction::Write => ("WAL syncs", "write"),
        };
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
        let rate = units::number(self.rate().round());
        let (source, observation, advice) = match self {
            Self::Cgroup(_) => (
                "cgroup",
                format!(
                    "{held} are held at an IOPS ceiling: the server's cgroup allows {rate} \
                     {operation}s a second on {limited} did {}.",
                    units::or_none(busy.rate().map(f64::round), units::number)
                ),
                format!("Raise the cgroup's {operation} IOPS limit."),
            ),
            Self::Plateau(_) => (
                "plateau",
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
                "ops_per_second": self.rate(),
                "measured_ops_per_second": busy.rate(),
                "operation": operation,
                "source": source,
                "device": volume.device,
                "counted_on": counted_on,
            }),
            stake_ns: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::{
        measure::{Measure, SyncTiming},
        storage::DiskOperations,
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
