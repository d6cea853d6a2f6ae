//! Finds a ceiling on a device's operations or bytes a second, for the two findings that name one.

use super::{FEWEST_COMMITS, FEWEST_READS};
use crate::{
    analysis::{ratio, summary::Summary, total},
    model::storage::{Direction, IntervalTotals, IoUnit, Volume},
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

/// With operations of one size, their rate and that of their bytes are flat together. From this
/// size on, a limit on bytes is the likelier.
const LARGE_OPERATION: f64 = 65_536.0;

/// The intervals in which the server mostly waited for a device.
pub struct BusyIntervals<'a> {
    pub intervals: Vec<&'a IntervalTotals>,
    /// For each second, ascending.
    rates: Vec<f64>,
}

#[derive(Clone, Copy)]
pub enum Ceiling {
    Cgroup(u64),
    Plateau(f64),
}

/// A ceiling that the server ran into.
pub struct Held<'a> {
    pub volume: &'a Volume,
    pub direction: Direction,
    pub unit: IoUnit,
    pub ceiling: Ceiling,
    pub busy: BusyIntervals<'a>,
}

pub fn on_syncs(summary: &Summary) -> Option<Held<'_>> {
    let (wal, volume) = (
        summary.wal.as_ref().ok()?,
        summary.header.storage.wal.as_ref()?,
    );
    let waited_ns = |interval: &IntervalTotals| interval.wal_sync_ns;
    let operations = BusyIntervals::of(summary, waited_ns, |interval| interval.disks.wal_writes);
    let bytes = BusyIntervals::of(summary, waited_ns, |interval| interval.disks.wal_bytes);
    // A limit on bytes makes each sync long, so a few are enough to show it.
    let fewest = if volume.write_bps_limit.is_some() {
        2
    } else {
        FEWEST_COMMITS
    };
    if operations.wal_syncs() < fewest || wal.runnable_share() > Some(0.25) {
        return None;
    }
    // A cgroup holds a request before the device gets it.
    let is_held = wal.share(wal.held_ns).is_none_or(|held| held >= WAITING);
    let [quick_ns] = wal.syncs.latency.quantiles([0.1])?;
    let is_bursty = wal.syncs.mean_ns()? / HELD_IN_BURSTS >= quick_ns;
    let tolerance = if is_bursty { NEARLY_FLAT } else { FLAT };
    choose(
        volume,
        Direction::Write,
        [operations, bytes],
        is_held,
        tolerance,
    )
}

pub fn on_reads(summary: &Summary) -> Option<Held<'_>> {
    let mut volumes = summary.header.storage.of_relations().enumerate();
    volumes.find_map(|(index, volume)| {
        let disk_reads = |interval: &IntervalTotals| *interval.disks.relation_reads.get(index)?;
        let disk_bytes = |interval: &IntervalTotals| *interval.disks.relation_bytes.get(index)?;
        let waited_ns = |interval: &IntervalTotals| interval.fetch_ns;
        let operations = BusyIntervals::of(summary, waited_ns, disk_reads);
        let reads = summary.measures.reads_where(|_| true);
        let count = total(operations.intervals.iter().copied().filter_map(disk_reads));
        // Under a limit on bytes, a few large operations can fill a second.
        let fewest = if volume.read_bps_limit.is_some() {
            1
        } else {
            FEWEST_READS
        };
        // The disk's counter includes other programs' reads, and the server's may all be cached.
        let fetched = summary.measures.sum_where(|_| true).device_bytes?;
        if reads.count < FEWEST_READS || count < fewest || fetched / count < 4096 {
            return None;
        }
        let bytes = BusyIntervals::of(summary, waited_ns, disk_bytes);
        choose(volume, Direction::Read, [operations, bytes], true, FLAT)
    })
}

/// A limit that was reached comes before a plateau.
fn choose<'a>(
    volume: &'a Volume,
    direction: Direction,
    [operations, bytes]: [BusyIntervals<'a>; 2],
    may_be_limited: bool,
    tolerance: f64,
) -> Option<Held<'a>> {
    let is_large = (bytes.rate().zip(operations.rate()))
        .is_some_and(|(bytes, operations)| bytes / operations >= LARGE_OPERATION);
    let found = [(IoUnit::Operations, operations), (IoUnit::Bytes, bytes)]
        .into_iter()
        .filter_map(|(unit, busy)| {
            let limit = volume.limit(direction, unit).filter(|_| may_be_limited);
            let ceiling = busy.ceiling(limit, tolerance)?;
            Some(Held {
                volume,
                direction,
                unit,
                ceiling,
                busy,
            })
        });
    found.max_by_key(|held| {
        (
            matches!(held.ceiling, Ceiling::Cgroup(_)),
            (held.unit == IoUnit::Bytes) == is_large,
        )
    })
}

impl<'a> BusyIntervals<'a> {
    fn of(
        summary: &'a Summary,
        waited_ns: fn(&IntervalTotals) -> u64,
        count: impl Fn(&IntervalTotals) -> Option<u64>,
    ) -> Self {
        let is_waiting = |interval: &&IntervalTotals| {
            interval.duration_ns >= SHORTEST_INTERVAL_NS
                && ratio(waited_ns(interval), interval.duration_ns) >= Some(WAITING)
        };
        let intervals: Vec<_> = summary.intervals.iter().filter(is_waiting).collect();
        let rate =
            |interval: &&IntervalTotals| Some(ratio(count(interval)?, interval.duration_ns)? * 1e9);
        let mut rates: Vec<_> = intervals.iter().filter_map(rate).collect();
        rates.sort_by(f64::total_cmp);
        Self { intervals, rates }
    }

    pub fn wal_syncs(&self) -> u64 {
        total(self.intervals.iter().map(|interval| interval.wal_syncs))
    }

    pub fn duration_ns(&self) -> u64 {
        total(self.intervals.iter().map(|interval| interval.duration_ns))
    }

    pub fn rate(&self) -> Option<f64> {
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
    pub fn rate(self) -> f64 {
        match self {
            Self::Cgroup(limit) => limit as f64,
            Self::Plateau(rate) => rate,
        }
    }

    /// For evidence.
    pub fn source(self) -> &'static str {
        match self {
            Self::Cgroup(_) => "cgroup",
            Self::Plateau(_) => "plateau",
        }
    }
}

impl Held<'_> {
    /// What is held, for the start of a sentence, and the operation's name.
    pub fn names(&self) -> (&'static str, &'static str) {
        match self.direction {
            Direction::Read => ("Reads", "read"),
            Direction::Write => ("WAL syncs", "write"),
        }
    }
}
