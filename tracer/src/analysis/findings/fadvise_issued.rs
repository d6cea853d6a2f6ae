//! The query announced its reads, and this is what came of it.

use serde_json::json;

use super::{Case, FEWEST_READS, Finding, FindingId, Severity};
use crate::{
    analysis::explain::ratio,
    model::measure::{Advice, Measure},
    units,
};

/// Of the reads. A scan of other things can prefetch a few blocks in passing.
const NOTABLE: f64 = 0.05;

/// A read from the page cache takes a few microseconds.
const STALLED_NS: u64 = 50_000;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let (reads, prefetch) = (case.reads()?, case.measured.prefetch.as_ref()?);
    if prefetch.calls < FEWEST_READS / 2 || ratio(prefetch.calls, reads.count)? < NOTABLE {
        return None;
    }
    let issued = case.query.measures.get(Measure::Advice(Advice::WILL_NEED));
    let mut observation = format!(
        "fadvise is issued: {} calls for {} announced {} of the {} reads",
        units::count(issued.count),
        units::bytes(issued.amount()),
        units::percent(prefetch.advised_fraction?),
        units::count(reads.count),
    );
    let (advised, others) = (&prefetch.advised_reads, &prefetch.other_reads);
    if let (Some(lead_ns), Some(read_ns)) = (prefetch.lead.p50_ns, advised.mean_ns()) {
        let (lead, read) = (units::duration(lead_ns), units::duration(read_ns));
        observation += &format!(", typically {lead} ahead. An advised read took {read} on average");
        if let Some(other_ns) = others
            .mean_ns()
            .filter(|_| others.count >= FEWEST_READS / 10)
        {
            observation += &format!(", and any other {}", units::duration(other_ns));
        }
    }
    observation += ".";
    if issued.errors > 0 {
        observation += &format!(" {} of the calls failed.", units::count(issued.errors));
    }

    let (setting, value) = prefetch.concurrency;
    let advice = if reads.is_cached() == Some(true) {
        format!(
            "It did not help, since all was cached, and its calls took {}. {setting}=0 would \
             spare them, but only while the data stays cached.",
            units::duration(issued.latency.total_ns)
        )
    } else if case.reads_are_capped {
        format!("A higher {setting} cannot help while reads are at their IOPS ceiling.")
    } else if case.profile.is_inflated() {
        "Whether it helps cannot be told under strace, which gives the storage time to keep up."
            .into()
    } else if advised.mean_ns() > Some(STALLED_NS) {
        let higher = value.map_or(64, |it| it.saturating_mul(4).clamp(16, 1000));
        format!(
            "Advised reads still wait for storage, so look further ahead: try {setting}={higher}."
        )
    } else {
        format!("It helps: advised blocks are ready in time. Leave {setting} as it is.")
    };
    Some(Finding {
        id: FindingId::FadviseIssued,
        severity: if issued.errors > 0 {
            Severity::Warning
        } else {
            Severity::Info
        },
        query: case.name(),
        observation,
        advice,
        evidence: json!({
            "fadvise_calls": issued.count,
            "reads": reads.count,
            "errors": issued.errors,
            "advised_bytes": issued.amount(),
            "advised_fraction": prefetch.advised_fraction,
            "lead_p50_ns": prefetch.lead.p50_ns,
            "advised_read_mean_ns": advised.mean_ns(),
            "other_read_mean_ns": others.mean_ns(),
        }),
        stake_ns: case.fetch_ns(),
    })
}
