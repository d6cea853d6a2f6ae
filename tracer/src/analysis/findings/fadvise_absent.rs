//! Scattered reads went unannounced because the backend has prefetching turned off.

use serde_json::json;

use super::{Case, Finding, FindingId, Severity};
use crate::{analysis::explain::prefetch::Absence, units};

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let (reads, prefetch) = (case.reads()?, case.measured.prefetch.as_ref()?);
    if prefetch.absent_because != Some(Absence::ConcurrencyZero) {
        return None;
    }
    let (setting, time_ns) = (prefetch.concurrency.0, reads.by_backend.total_ns);
    let is_cached = reads.is_cached() == Some(true);
    let effect = match case.setting("io_method") {
        Some(method) if method != "sync" => {
            format!(
                "Under io_method={method} that brings asynchronous reads, and still no fadvise."
            )
        }
        _ => "A bitmap scan then prefetches; a plain index scan never does.".into(),
    };
    Some(Finding {
        id: FindingId::FadviseAbsent,
        severity: if is_cached {
            Severity::Info
        } else {
            Severity::Warning
        },
        query: case.name(),
        observation: format!(
            "No fadvise was issued for {} scattered reads, because this query's backend has \
             {setting}=0. It made them one at a time, in {}.",
            units::count(reads.count),
            units::duration(time_ns),
        ),
        advice: match case.reads_are_capped {
            true => format!("Once the IOPS ceiling is raised, try {setting}=16. {effect}"),
            false => format!("Try {setting}=16. {effect}"),
        },
        evidence: json!({
            "fadvise_calls": prefetch.calls,
            "reads": reads.count,
            "read_ns": time_ns,
            "reason": prefetch.absent_because,
            setting: 0,
        }),
        stake_ns: time_ns,
    })
}
