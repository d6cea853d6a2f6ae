//! Backends wrote dirty buffers out themselves, to make room for other blocks.

use serde_json::json;

use super::{
    Case, Conclusion, FETCHING, FEWEST_READS, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{
    analysis::{coverage::Need, total},
    model::part::Part,
    units,
};

pub const RULE: Rule = Rule {
    id: "dirty-evictions",
    needs: &[Need::ServerState, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Write, Part::WalWrite, Part::WalSync, Part::WalWait],
    leads_to: &["cache-resident"],
    costs_cpu: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.05;

/// These write through a small ring of buffers, whatever the size of `shared_buffers`.
const IN_BULK: &str = "copy create vacuum autovacuum analyze analyse refresh alter cluster";

pub(super) fn find(case: &Case<'_>) -> Option<Conclusion> {
    let writes = case.spent(|row| {
        row.wait_event
            .as_ref()
            .is_some_and(|event| event.is("IO:DataFileWrite"))
    });
    if writes.calls < FEWEST_READS {
        return None;
    }
    // A dirty buffer may not be written before the WAL that describes it.
    let in_commits_ns = case.query.commits.as_ref().ok()?.waited.total_ns();
    let flush_ns = case
        .net_ns(&[Part::WalSync, Part::WalWait])
        .saturating_sub(in_commits_ns);
    let write_ns = case.net_of(Part::Write, writes.time_ns);
    let time_ns = total([write_ns, flush_ns]);
    case.notable_share(time_ns, NOTABLE)?;
    let uses_ring = case.query.name.starts_with(IN_BULK)
        || case.query.name.starts_with("select")
            && case.reads().is_some_and(|reads| reads.is_sequential());
    let mut observation = format!(
        "Backends wrote {} dirty buffers themselves, to make room for other blocks. That took {}",
        units::count(writes.calls),
        case.size(time_ns)
    );
    if flush_ns > time_ns / 10 {
        observation += &format!(
            ", of which {} was flushing the WAL first",
            units::duration(flush_ns)
        );
    }
    observation += ".";
    // With more shared buffers, the blocks would not have to be read again either.
    let is_reread = !uses_ring
        && case
            .reads()
            .is_some_and(|reads| reads.is_cached() == Some(true));
    let reread_ns = if is_reread { case.net_ns(&FETCHING) } else { 0 };
    if is_reread {
        observation += &format!(
            " Reading blocks back from the page cache took {} more.",
            units::duration(reread_ns)
        );
    }
    observation += case.strace_caveat();
    let now = case
        .summary
        .header
        .server
        .setting("shared_buffers")
        .map(|size| format!(" than {size}"));
    Some(Conclusion {
        severity: Severity::warning_if(!uses_ring && !case.is_inflated()),
        observation,
        advice: match uses_ring {
            true => "A bulk operation reuses a small ring of buffers, so this is normal, and more shared_buffers would not change it.".into(),
            false => format!(
                "If the machine has memory to spare, try {}, so that the blocks in use stay there.",
                change(&format!("more shared_buffers{}", now.unwrap_or_default()), Context::Restart)
            ),
        },
        evidence: json!({ "writes": writes.calls, "write_ns": write_ns, "wal_flush_ns": flush_ns }),
        stake_ns: total([time_ns, reread_ns]),
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn evicting(text: &str, writes: u64, ms: u64) -> Example {
        let example = Example::new()
            .query(text)
            .second_with(&[(Part::Write, ms * MS)]);
        example.in_calls("pwrite64 IO:DataFileWrite", None, writes, ms * MS)
    }

    #[test]
    fn it_takes_100_writes_and_a_twentieth_of_the_time_and_does_not_warn_of_bulk_writes() {
        assert_eq!(
            evicting("update", 100, 50).severity(&RULE),
            Some(Severity::Warning)
        );
        assert_eq!(
            evicting("copy", 100, 50).severity(&RULE),
            Some(Severity::Info)
        );
        assert_eq!(evicting("update", 99, 90).severity(&RULE), None);
        assert_eq!(evicting("update", 100, 49).severity(&RULE), None);
    }

    #[test]
    fn cached_reads_are_no_all_clear_then() {
        let ids = evicting("update", 100, 300).reads(SCATTERED, 100).ids();
        assert!(ids.contains(&"dirty-evictions") && !ids.contains(&"cache-resident"));
    }
}
