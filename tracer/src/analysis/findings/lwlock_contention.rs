//! Processes waited for a lightweight lock, or for the files of an SLRU.

use serde_json::json;

use super::{
    Case, Conclusion, FEWEST_READS, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{
    analysis::coverage::Need,
    model::{calls::WaitEvent, part::Part},
    pg::waits,
    units,
};

pub const RULE: Rule = Rule {
    id: "lwlock-contention",
    needs: &[Need::ServerState, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Lock, Part::Read, Part::Write],
    apart_by: Some("wait_event"),
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.1;

/// How the names of locks begin, what each protects, what to do, and a setting that sizes it.
#[rustfmt::skip]
const LOCKS: [(&str, &str, &str, Option<&str>); 11] = [
    ("subtrans", "the cache of subtransactions", "Keep transactions under 64 savepoints or exception blocks, and end the oldest open transaction.", Some("subtransaction_buffers")),
    ("multixact", "the cache of shared row locks", "Look for rows that many transactions lock at once, often through a foreign key.", Some("multixact_member_buffers and multixact_offset_buffers")),
    ("xact", "the cache of transactions' outcomes", "Vacuum the tables whose old rows are being read.", Some("transaction_buffers")),
    ("lockmanager", "the table of locks", "Have each query touch fewer tables, partitions and indexes.", None),
    ("buffermapping", "the index of shared buffers", "Blocks are replaced quickly, so have the top queries read fewer of them.", None),
    ("buffercontent", "one block's contents", "Look for a row or an index page that many sessions change at once.", None),
    ("walinsert", "the insertion of WAL", "Write less WAL, or from fewer sessions at once.", None),
    ("walbufmapping", "the WAL's buffers", "The buffers fill faster than they are written.", Some("wal_buffers")),
    ("procarray", "the list of running transactions", "Run fewer sessions at once, as through a pooler.", None),
    ("aioworkersubmissionqueue", "the io workers' queue", "More io workers would make this worse. Compare with io_method=sync, which needs a restart.", None),
    ("pg_stat_statements", "that extension's table", "Look for statements that are all different, which it must keep replacing.", None),
];

fn find(case: &Case<'_>) -> Option<Conclusion> {
    let (event, waits) =
        case.longest(|row| row.wait_event.as_ref().filter(|event| is_about(event)))?;
    let is_lock = event.0.starts_with("LWLock:");
    let wait_ns = case.net_of(if is_lock { Part::Lock } else { Part::Read }, waits.time_ns);
    case.notable_share(wait_ns, NOTABLE)?;
    let name = event.0.split_once(':')?.1.to_lowercase();
    let known = LOCKS.iter().find(|(start, ..)| name.starts_with(start));
    let (size, calls) = (
        case.size(wait_ns),
        units::counted(waits.calls, "call", "calls"),
    );
    let protects = known.map_or(String::new(), |lock| {
        format!(" That lock protects {}.", lock.1)
    });
    let mut advice = match known {
        Some(lock) => lock.2.to_owned(),
        None if is_lock => {
            "PostgreSQL's manual says under \"wait events\" what this lock protects.".into()
        }
        None => "SELECT * FROM pg_stat_slru shows which cache misses: a growing blks_read.".into(),
    };
    let has_slru_sizes = case.summary.header.server.major() >= Some(17);
    if let Some(setting) = known
        .and_then(|lock| lock.3)
        .filter(|&name| has_slru_sizes || name == "wal_buffers")
    {
        advice += &format!(
            " Or try {}.",
            change(&format!("more {setting}"), Context::Restart)
        );
    }
    Some(Conclusion {
        severity: Severity::warning_if(waits.calls >= FEWEST_READS && !case.is_inflated()),
        observation: match is_lock {
            true => format!("Waiting for {} took {size}, in {calls}.{protects}", event.0),
            false => format!(
                "Misses in an SLRU, one of the small caches about transactions, took {size}, in {calls} under {}.",
                event.0
            ),
        },
        advice,
        evidence: json!({ "wait_ns": wait_ns, "wait_event": event.0, "calls": waits.calls }),
        stake_ns: wait_ns,
    })
}

/// Waits for a WAL flush or for a read use such locks too, but have parts of their own.
fn is_about(event: &WaitEvent) -> bool {
    event.0.starts_with("LWLock:") && waits::part_of(event) == Some(Part::Lock)
        || event.is("IO:SlruRead")
        || event.is("IO:SlruWrite")
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    fn waiting(call: &str, calls: u64, ms: u64) -> Example {
        (Example::new().second_with(&[(Part::Lock, ms * MS)])).in_calls(call, None, calls, ms * MS)
    }

    #[test]
    fn it_takes_a_tenth_of_the_time_and_warns_at_100_waits() {
        let severity = |calls, ms| waiting("futex LWLock:ProcArray", calls, ms).severity(&RULE);
        assert_eq!(
            [severity(100, 100), severity(100, 99)],
            [Some(Severity::Warning), None]
        );
        assert_eq!(severity(99, 900), Some(Severity::Info));
        assert_eq!(
            waiting("futex LWLock:WALWrite", 100, 900).severity(&RULE),
            None
        );
    }

    #[test]
    fn an_slrus_size_is_advised_only_where_it_can_be_set() {
        let advises = |version: &str| {
            let mut example = waiting("futex LWLock:SubtransSLRU", 100, 500);
            example.0.header.server.version = Some(version.into());
            example
                .conclusion(&RULE)
                .unwrap()
                .advice
                .contains("subtransaction_buffers")
        };
        assert!(advises("17.2") && advises("19beta1") && !advises("16.9"));
    }
}
