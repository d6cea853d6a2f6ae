//! A limit on operations per second held back WAL syncs or reads.

use serde_json::json;

use super::{FEWEST_COMMITS, FEWEST_READS, Finding, FindingId, Severity};
use crate::{
    aggregate::profile::Profile,
    analysis::explain::{ratio, total, wal::Wal},
    model::storage::{IntervalTotals, Volume},
    units,
};

const SHORTEST_TICK_NS: u64 = 500_000_000;

/// A totals tells of a ceiling only if this share of it went to waiting for the device.
const PRESSED: f64 = 0.5;
const NEAR_LIMIT: f64 = 0.8;

const FEWEST_TICKS_ON_PLATEAU: usize = 4;
/// A device's own speed wanders more than this from second to second.
const FLAT: f64 = 0.01;
/// Enough where the latencies show a throttle too. It lets ten bursts a second through, and a totals
/// can catch one more than the next.
const NEARLY_FLAT: f64 = 0.08;
/// A throttle lets some syncs through at once and holds the rest, so the mean is far above the
/// quickest tenth.
const HELD_IN_BURSTS: u64 = 4;

/// The intervals in which the server pressed on a device.
struct Pressure<'a> {
    intervals: Vec<&'a IntervalTotals>,
    /// Operations per second, ascending.
    rates: Vec<f64>,
}

#[derive(Clone, Copy)]
enum Ceiling {
    Cgroup(u64),
    Plateau(f64),
}

pub(super) fn on_syncs(profile: &Profile, wal: &Wal) -> Option<Finding> {
    let volume = profile.header.storage.wal.as_ref()?;
    let pressure = Pressure::of(profile, |it| it.wal_sync_ns, |it| it.disks.wal_writes);
    let syncs = total(pressure.intervals.iter().map(|it| it.wal_syncs));
    if syncs < FEWEST_COMMITS || wal.share(wal.runnable_ns) > Some(0.25) {
        return None;
    }
    // A cgroup holds a request before the device gets it.
    let is_held = wal.share(wal.held_ns).is_none_or(|it| it >= PRESSED);
    let [quick_ns] = wal.syncs.latency.quantiles([0.1])?;
    let is_bursty = wal.syncs.mean_ns()? / HELD_IN_BURSTS >= quick_ns;
    let tolerance = if is_bursty { NEARLY_FLAT } else { FLAT };
    let ceiling = pressure.ceiling(volume.write_iops_limit.filter(|_| is_held), tolerance)?;

    let mut finding = ceiling.finding(volume, &pressure, ("WAL syncs", "write"));
    finding.advice += " Until then, share each sync among more commits: larger transactions, \
                       more clients, or commit_delay.";
    finding.stake_ns = wal.syncs.total_ns;

    // Under -p the disk's operations are for more syncs than were traced.
    let headroom = (ceiling.rate() / pressure.rate()?).max(1.0);
    let syncs_allowed = ratio(syncs, pressure.duration_ns())? * 1e9 * headroom;
    let syncs_allowed = profile.header.scope.pids.is_none().then_some(syncs_allowed);
    let group = wal.commits_per_sync.filter(|&it| it > 0.0);
    let tps = syncs_allowed.zip(group).map(|it| it.0 * it.1);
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

pub(super) fn on_reads(profile: &Profile) -> Option<Finding> {
    let mut volumes = profile.header.storage.of_relations().enumerate();
    volumes.find_map(|(index, volume)| on_reads_from(profile, index, volume))
}

fn on_reads_from(profile: &Profile, index: usize, volume: &Volume) -> Option<Finding> {
    let disk_reads = |totals: &IntervalTotals| *totals.disks.relation_reads.get(index)?;
    let pressure = Pressure::of(profile, |it| it.fetch_ns, disk_reads);
    let reads = profile.measures.reads_where(|_| true);
    let operations = total(pressure.intervals.iter().filter_map(|it| disk_reads(it)));
    // The disk's counter includes other programs' reads, and the server's may all be cached.
    let fetched = profile.measures.sum_where(|_| true).device_bytes?;
    if reads.count.min(operations) < FEWEST_READS || fetched / operations < 4096 {
        return None;
    }
    let ceiling = pressure.ceiling(volume.read_iops_limit, FLAT)?;
    let mut finding = ceiling.finding(volume, &pressure, ("Reads", "read"));
    finding.advice +=
        " Until then, more io workers or I/O concurrency cannot help; more memory can.";
    finding.stake_ns = reads.latency.total_ns;
    Some(finding)
}

impl<'a> Pressure<'a> {
    fn of(
        profile: &'a Profile,
        waited_ns: fn(&IntervalTotals) -> u64,
        operations: impl Fn(&IntervalTotals) -> Option<u64>,
    ) -> Self {
        let is_pressed = |totals: &&IntervalTotals| {
            totals.duration_ns >= SHORTEST_TICK_NS
                && ratio(waited_ns(totals), totals.duration_ns) >= Some(PRESSED)
        };
        let intervals: Vec<_> = profile.intervals.iter().filter(is_pressed).collect();
        let rate =
            |totals: &&IntervalTotals| Some(ratio(operations(totals)?, totals.duration_ns)? * 1e9);
        let mut rates: Vec<_> = intervals.iter().filter_map(rate).collect();
        rates.sort_by(f64::total_cmp);
        Self { intervals, rates }
    }

    fn duration_ns(&self) -> u64 {
        total(self.intervals.iter().map(|it| it.duration_ns))
    }

    fn rate(&self) -> Option<f64> {
        self.level(NEARLY_FLAT)
    }

    /// The mean of the rates near the median. The first and the last totals are often only partly
    /// under load, and the median alone is as far off as any one totals.
    fn level(&self, tolerance: f64) -> Option<f64> {
        let median = self
            .rates
            .get(self.rates.len() / 2)
            .filter(|&&it| it > 0.0)?;
        let near = self.near(*median, 2.0 * tolerance);
        Some(near.iter().sum::<f64>() / near.len() as f64)
    }

    fn near(&self, level: f64, tolerance: f64) -> Vec<f64> {
        let rates = self.rates.iter().copied();
        rates
            .filter(|it| (it / level - 1.0).abs() <= tolerance)
            .collect()
    }

    fn ceiling(&self, limit: Option<u64>, tolerance: f64) -> Option<Ceiling> {
        let rate = self.rate()?;
        if let Some(limit) = limit.filter(|&it| rate >= it as f64 * NEAR_LIMIT) {
            return Some(Ceiling::Cgroup(limit));
        }
        let level = self.level(tolerance)?;
        let on_it = self.near(level, tolerance).len();
        let is_flat = on_it >= FEWEST_TICKS_ON_PLATEAU && on_it * 4 >= self.rates.len() * 3;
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

    fn finding(self, volume: &Volume, pressure: &Pressure<'_>, what: (&str, &str)) -> Finding {
        let (held, operation) = what;
        let device = volume.device.as_deref().unwrap_or("the device");
        let rate = units::number(self.rate().round());
        let (source, observation, advice) = match self {
            Self::Cgroup(_) => (
                "cgroup",
                format!(
                    "{held} are held at an IOPS ceiling: the server's cgroup allows {rate} \
                     {operation}s a second on {device}, which did {}.",
                    units::or_none(pressure.rate().map(f64::round), units::number)
                ),
                format!("Raise the cgroup's {operation} IOPS limit."),
            ),
            Self::Plateau(_) => (
                "plateau",
                format!(
                    "{held} appear to be held at an IOPS ceiling: {device} stayed at {rate} \
                     {operation}s a second for {}, with the server waiting on it.",
                    units::duration(pressure.duration_ns())
                ),
                "No cgroup limit that could be read explains it, so check the volume's \
                 provisioned IOPS."
                    .into(),
            ),
        };
        Finding {
            id: FindingId::IopsCeiling,
            severity: Severity::Warning,
            query: None,
            observation,
            advice,
            evidence: json!({
                "ops_per_second": self.rate(),
                "measured_ops_per_second": pressure.rate(),
                "operation": operation,
                "source": source,
                "device": volume.device,
            }),
            stake_ns: 0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plateau(rates: &[f64], tolerance: f64) -> Option<f64> {
        let (intervals, rates) = (Vec::new(), rates.to_vec());
        let ceiling = Pressure { intervals, rates }.ceiling(None, tolerance);
        ceiling.map(|it| it.rate().round())
    }

    #[test]
    fn a_throttles_bursts_do_not_hide_its_plateau() {
        let capped_at_200 = [162.0, 191.0, 192.0, 199.0, 200.0, 209.0, 210.0];
        assert_eq!(plateau(&capped_at_200, NEARLY_FLAT), Some(200.0));
        assert_eq!(plateau(&capped_at_200, FLAT), None);
    }

    #[test]
    fn a_smooth_limit_is_a_plateau_and_a_wandering_rate_is_none() {
        assert_eq!(
            plateau(&[2700.0, 2995.0, 3000.0, 3000.0, 3005.0], FLAT),
            Some(3000.0)
        );
        assert_eq!(plateau(&[3000.0, 3000.0, 3000.0], FLAT), None);
        assert_eq!(
            plateau(&[150.0, 170.0, 200.0, 205.0, 230.0, 260.0], NEARLY_FLAT),
            None
        );
    }
}
