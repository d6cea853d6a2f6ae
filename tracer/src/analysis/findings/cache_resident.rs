//! The page cache served every read.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule, Severity, advice, dirty_evictions};
use crate::{analysis::coverage::Need, units};

pub const RULE: Rule = Rule {
    id: "cache-resident",
    needs: &[Need::EveryRead, Need::DeviceBytes],
    find: Find::InQuery(find),
    explains: &super::FETCHING,
    ..Rule::DEFAULT
};

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let reads = case
        .reads()
        .filter(|reads| reads.is_cached() == Some(true))?;
    // "All cached" would read as an all-clear.
    if dirty_evictions::find(case).is_some() {
        return None;
    }
    let handoff_ns = case
        .query
        .workers
        .as_ref()
        .map_or(0, |workers| workers.handoff_ns);
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::Info,
        observation: format!(
            "All cached: this {noun} read {} from the page cache, and {} came from storage.",
            units::bytes(reads.bytes),
            match reads.all.device_bytes? {
                0 => "nothing".into(),
                bytes => format!("only {}", units::bytes(bytes)),
            },
        ),
        advice: format!(
            "It did not wait for storage. To compare I/O settings, trace it on a cold cache.{}",
            advice::on_shared_buffers(case, reads)
        ),
        evidence: json!({
            "requested_bytes": reads.bytes,
            "device_bytes": reads.all.device_bytes,
        }),
        stake_ns: case.net_ns(&super::FETCHING).saturating_sub(handoff_ns),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn it_takes_100_reads_of_which_storage_supplied_at_most_a_hundredth() {
        let find = |reads, fetched| {
            Example::new()
                .reads(SCATTERED, reads)
                .fetched(fetched)
                .conclusion(&RULE)
        };
        assert!(
            find(100, 0)
                .unwrap()
                .observation
                .ends_with("nothing came from storage.")
        );
        assert!(find(99, 0).is_none());
        assert!(find(100, BLOCK).is_some() && find(100, BLOCK + 1).is_none());
    }
}
