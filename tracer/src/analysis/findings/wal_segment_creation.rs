//! Backends had to make new WAL segments, because no old one was ready for reuse.

use serde_json::json;

use super::{
    Case, Conclusion, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{
    analysis::{coverage::Need, ratio, total},
    model::part::Part,
    units,
};

pub const RULE: Rule = Rule {
    id: "wal-segment-creation",
    needs: &[Need::ServerState],
    find: Find::InCluster(|all| find(all).into_iter().collect()),
    explains: &[Part::WalSegment, Part::WalWait],
    leads_to: &["commit-flush"],
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.05;
const FEWEST: u64 = 2;

fn find(all: &Case<'_>) -> Option<Conclusion> {
    let syncs = all.spent(|row| {
        row.syscall.is_among("fsync")
            && row
                .wait_event
                .as_ref()
                .is_some_and(|event| event.is("IO:WalInitSync"))
    });
    let own_ns = all.net_ns(&[Part::WalSegment]);
    // Other backends wait for whatever the one that holds the WAL's write lock is doing.
    let holding = ratio(
        own_ns,
        all.net_ns(&[Part::WalSegment, Part::WalWrite, Part::WalSync]),
    )?;
    let others_ns = (all.net_ns(&[Part::WalWait]) as f64 * holding) as u64;
    let time_ns = total([own_ns, others_ns]);
    all.notable_share(time_ns, NOTABLE)
        .filter(|_| syncs.calls >= FEWEST)?;
    Some(Conclusion {
        severity: Severity::warning_if(!all.is_inflated()),
        observation: format!(
            "Making new WAL segments took {}. Backends filled and synced {} of them, in {} each, since no old one was ready for reuse.",
            all.size(time_ns),
            units::count(syncs.calls),
            units::duration(own_ns / syncs.calls),
        ),
        advice: format!(
            "Try {}, above what one burst writes. Segments are then kept for reuse after a checkpoint, at the price of that much disk.",
            change("a higher min_wal_size", Context::Reload)
        ),
        evidence: json!({ "count": syncs.calls, "total_ns": time_ns }),
        stake_ns: time_ns,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn it_takes_2_segments_and_a_twentieth_of_the_time_with_that_of_those_who_waited() {
        let severity = |segments, own_ms, others_ms| {
            let example = Example::new().second_with(&[
                (Part::WalSegment, own_ms * MS),
                (Part::WalWait, others_ms * MS),
            ]);
            example
                .in_calls("fsync IO:WALInitSync", None, segments, MS)
                .severity(&RULE)
        };
        assert_eq!(severity(2, 20, 30), Some(Severity::Warning));
        assert_eq!([severity(1, 900, 0), severity(2, 20, 29)], [None; 2]);
    }
}
