//! The page cache served every read.

use serde_json::json;

use super::{Case, Finding, FindingId, Severity};
use crate::units;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let reads = case.reads().filter(|it| it.is_cached() == Some(true))?;
    Some(Finding {
        id: FindingId::CacheResident,
        severity: Severity::Info,
        query: case.name(),
        observation: format!(
            "All cached: this query read {} from the page cache, and {} came from storage.",
            units::bytes(reads.bytes),
            match reads.device_bytes? {
                0 => "nothing".into(),
                bytes => format!("only {}", units::bytes(bytes)),
            },
        ),
        advice: "No I/O setting can save it a wait for storage, so test those on a cold cache. \
                 More shared_buffers would spare the copying."
            .into(),
        evidence: json!({
            "requested_bytes": reads.bytes,
            "device_bytes": reads.device_bytes,
        }),
        stake_ns: case.fetch_ns(),
    })
}
