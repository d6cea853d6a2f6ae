//! A limit on bytes a second held back reads or WAL syncs.

use serde_json::json;

use super::{
    Case, Conclusion, FETCHING, Find, Rule, Severity, WRITING_WAL,
    ceiling::{self, Ceiling, Held},
    iops_ceiling,
};
use crate::{
    analysis::coverage::Need,
    model::storage::{Direction, IoUnit},
    units,
};

pub const RULE: Rule = Rule {
    id: "bandwidth-ceiling",
    needs: &[Need::Ebpf, Need::DiskCounters, Need::Transactions],
    find: Find::InCluster(find),
    leads_to: iops_ceiling::RULE.leads_to,
    ..Rule::DEFAULT
};

fn find(all: &Case<'_>) -> Vec<Conclusion> {
    let found = [
        ceiling::on_reads(all.summary),
        ceiling::on_syncs(all.summary),
    ]
    .into_iter()
    .flatten();
    let in_bytes = found.filter(|held| held.unit == IoUnit::Bytes);
    in_bytes.map(|held| conclude(all, &held)).collect()
}

fn conclude(all: &Case<'_>, held: &Held<'_>) -> Conclusion {
    let (subject, operation) = held.names();
    let size = |rate: f64| units::bytes(rate as u64);
    let (rate, measured) = (held.ceiling.rate(), held.busy.rate());
    let device = held.volume.device.as_deref().unwrap_or("the device");
    let (observation, raise) = match held.ceiling {
        Ceiling::Cgroup(_) => (
            format!(
                "{subject} are held at a bandwidth ceiling: the server's cgroup may {operation} {} a second on {device}, and did {}.",
                size(rate),
                units::or_none(measured, size)
            ),
            format!("Raise the cgroup's limit on bytes to {operation}."),
        ),
        Ceiling::Plateau(_) => (
            format!(
                "{subject} appear to be held at a bandwidth ceiling: {device} stayed at {} a second for {}, with the server waiting on it.",
                size(rate),
                units::duration(held.busy.duration_ns())
            ),
            "No cgroup limit that could be read explains it, so check the volume's provisioned throughput.".into(),
        ),
    };
    let (stake_ns, meanwhile) = match held.direction {
        Direction::Read => (
            all.net_ns(&FETCHING),
            "more io workers or I/O concurrency cannot help; reading less can",
        ),
        Direction::Write => (
            all.net_ns(&WRITING_WAL),
            "larger transactions cannot help; writing less WAL can",
        ),
    };
    Conclusion {
        severity: Severity::Warning,
        observation,
        advice: format!("{raise} Until then, {meanwhile}."),
        evidence: json!({
            "bytes_per_second": rate,
            "measured_bytes_per_second": measured,
            "operation": operation,
            "source": held.ceiling.source(),
            "device": held.volume.device,
        }),
        stake_ns,
    }
}

#[cfg(test)]
mod tests {
    use super::super::example::*;
    use crate::model::storage::{DiskOperations, IntervalTotals, Volume};

    /// The ceilings that are found in four seconds of reads of one size.
    fn ceilings(operations: u64, bytes: u64, volume: Volume) -> Vec<&'static str> {
        let mut example = Example::new().reads(SEQUENTIAL, 1000).fetched(4 * bytes);
        let disks = DiskOperations {
            relation_reads: vec![Some(operations)],
            relation_bytes: vec![Some(bytes)],
            ..DiskOperations::default()
        };
        let interval = IntervalTotals {
            duration_ns: SECOND,
            fetch_ns: SECOND,
            disks,
            ..IntervalTotals::default()
        };
        (example.0.intervals, example.0.header.storage.data) = (vec![interval; 4], Some(volume));
        Vec::from_iter(
            example
                .ids()
                .into_iter()
                .filter(|id| id.ends_with("ceiling")),
        )
    }

    #[test]
    fn a_limit_on_bytes_takes_four_fifths_of_it_and_explains_a_plateau_of_operations() {
        let limited = || Volume {
            read_bps_limit: Some(1_000_000),
            ..volume()
        };
        assert_eq!(ceilings(100, 800_000, limited()), ["bandwidth-ceiling"]);
        assert_eq!(ceilings(100, 799_999, limited()), ["iops-ceiling"]);
    }

    #[test]
    fn a_plateau_is_of_bytes_if_the_operations_are_large() {
        assert_eq!(ceilings(100, 100 << 16, volume()), ["bandwidth-ceiling"]);
        assert_eq!(ceilings(101, 100 << 16, volume()), ["iops-ceiling"]);
    }
}
