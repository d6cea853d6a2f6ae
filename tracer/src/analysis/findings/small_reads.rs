//! Neighbouring blocks were read in small pieces because `io_combine_limit` forbade more.

use serde_json::json;

use super::{Case, Finding, FindingId, Severity};
use crate::{analysis::explain::reads::blocks_as_size, units};

/// In blocks. PostgreSQL's default is 16.
const SMALL: u16 = 4;

pub(super) fn find(case: &Case<'_>) -> Option<Finding> {
    let reads = case.reads()?;
    let (limit, blocks) = (
        reads.highest(|it| it.io_combine_limit)?,
        reads.blocks_per_read?,
    );
    let is_at_limit = blocks >= f64::from(limit) * 0.75;
    if limit > SMALL || !is_at_limit || !reads.is_sequential() {
        return None;
    }
    Some(Finding {
        id: FindingId::SmallReads,
        severity: Severity::Warning,
        query: case.name(),
        observation: format!(
            "{} took {} reads of {} each, although {} of them bordered on another. This query's \
             backend has io_combine_limit={}.",
            units::bytes(reads.bytes),
            units::count(reads.count),
            units::bytes(reads.bytes / reads.count),
            units::percent(reads.sequential_fraction?),
            blocks_as_size(limit),
        ),
        advice: "Try io_combine_limit=128kB, and see that io_max_combine_limit is no lower.".into(),
        evidence: json!({
            "reads": reads.count,
            "blocks_per_read": blocks,
            "io_combine_limit": limit,
        }),
        stake_ns: case.fetch_ns(),
    })
}
