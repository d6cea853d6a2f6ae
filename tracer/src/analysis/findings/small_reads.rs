//! Neighbouring blocks were read in small pieces because `io_combine_limit` forbade more.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule, Severity};
use crate::{
    analysis::{coverage::Need, summary::reads::blocks_as_size},
    units,
};

pub const RULE: Rule = Rule {
    id: "small-reads",
    needs: &[Need::EveryRead, Need::ServerState],
    find: Find::InQuery(find),
    explains: &super::FETCHING,
    costs_cpu: true,
    ..Rule::DEFAULT
};

/// In blocks. PostgreSQL's default is 16.
const SMALL: u16 = 4;

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let reads = case.reads()?;
    let (limit, blocks) = (
        reads.highest(|settings| settings.io_combine_limit)?,
        reads.blocks_per_read?,
    );
    let is_at_limit = blocks >= f64::from(limit) * 0.75;
    if limit > SMALL || !is_at_limit || !reads.is_sequential() {
        return None;
    }
    let noun = case.noun();
    Some(Conclusion {
        severity: Severity::Warning,
        observation: format!(
            "{} took {} reads of {} each, although {} of them bordered on another. This {noun}'s \
             backend has io_combine_limit={}.",
            units::bytes(reads.bytes),
            units::count(reads.count),
            units::bytes(reads.bytes / reads.count),
            units::percent(reads.sequential_fraction?),
            blocks_as_size(limit),
        ),
        advice: match case.summary.header.server.setting("io_method") {
            // Both settings came with 18.
            Some(_) => {
                "Try io_combine_limit=128kB (SET is enough), and see that io_max_combine_limit is no lower.".into()
            }
            None => "Try io_combine_limit=128kB (SET is enough).".into(),
        },
        evidence: json!({
            "reads": reads.count,
            "blocks_per_read": blocks,
            "io_combine_limit": limit,
        }),
        stake_ns: case.fetch_ns(),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::measure::Measure;

    #[test]
    fn it_takes_100_sequential_reads_near_a_limit_of_four_blocks_or_fewer() {
        let fires = |sequential, scattered, blocks: u64, limit| {
            let example = (Example::new().backend_settings(16, limit))
                .measure(
                    Measure::Read(SEQUENTIAL),
                    moving(blocks * BLOCK, timed(sequential, US)),
                )
                .measure(Measure::Read(SCATTERED), timed(scattered, US));
            example.conclusion(&RULE).is_some()
        };
        assert!(fires(50, 50, 300, 4));
        assert!(!fires(49, 51, 300, 4) && !fires(50, 49, 300, 4));
        assert!(!fires(50, 50, 299, 4) && !fires(50, 50, 500, 5));
    }

    #[test]
    fn only_a_server_that_has_io_max_combine_limit_is_told_of_it() {
        let reading = || {
            Example::new()
                .backend_settings(16, 1)
                .reads(SEQUENTIAL, 100)
        };
        let mentions =
            |example: Example| example.conclusion(&RULE).unwrap().advice.contains("io_max");
        assert!(mentions(reading().setting("io_method", "sync")) && !mentions(reading()));
    }
}
