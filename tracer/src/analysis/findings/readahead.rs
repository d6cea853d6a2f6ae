//! The kernel fetched far more from storage than the query asked for.

use serde_json::json;

use super::{Case, Finding, FindingId, Severity};
use crate::{analysis::explain::files, units};

const AMPLIFIED: f64 = 2.0;

/// One window of read-ahead past the end of a short scan is no waste to speak of.
const FEWEST_EXTRA_BYTES: u64 = 4 << 20;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let reads = case.reads()?;
    let (factor, device_bytes) = (reads.device_ratio()?, reads.device_bytes?);
    if factor < AMPLIFIED || device_bytes - reads.bytes < FEWEST_EXTRA_BYTES {
        return None;
    }
    let busiest = files::of(case.profile, case.query).into_iter().next();
    let volume = busiest.and_then(|file| case.profile.header.storage.under(&file.path));
    let read_ahead_kb = volume.and_then(|it| it.read_ahead_kb);
    let device = volume
        .and_then(|it| it.device.as_deref())
        .unwrap_or("Its storage");
    Some(Finding {
        id: FindingId::ReadaheadAmplification,
        severity: Severity::Warning,
        query: case.name(),
        observation: format!(
            "This query asked for {} and the kernel fetched {}, {} times as much.{}",
            units::bytes(reads.bytes),
            units::bytes(device_bytes),
            units::number(factor),
            read_ahead_kb.map_or(String::new(), |it| format!(
                " {device} has read_ahead_kb={it}."
            )),
        ),
        advice: match read_ahead_kb {
            Some(0) => {
                "Read-ahead is off, so look at the filesystem's block or extent size.".into()
            }
            _ => format!(
                "Unless later queries use the rest, try read_ahead_kb={}, and check that \
                 sequential scans stay fast.",
                read_ahead_kb.map_or(128, |it| (it / 4).min(256))
            ),
        },
        evidence: json!({
            "requested_bytes": reads.bytes,
            "device_bytes": device_bytes,
            "read_ahead_kb": read_ahead_kb,
        }),
        stake_ns: case.fetch_ns(),
    })
}
