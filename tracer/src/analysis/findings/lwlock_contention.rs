//! Processes waited for a lightweight lock, or for the files of an SLRU.

use serde_json::json;

use super::{
    Case, Conclusion, FEWEST_READS, Find, Rule, Severity,
    advice::{Context, change},
};
use crate::{
    analysis::{coverage::Need, summary::files},
    model::{
        calls::{FileClass, RowKey, WaitEvent},
        part::Part,
    },
    pg::waits,
    units,
};

pub const RULE: Rule = Rule {
    id: "lwlock-contention",
    needs: &[Need::ServerState, Need::EveryRoundTrip],
    find: Find::InQuery(find),
    explains: &[Part::Lock, Part::Read, Part::Write, Part::Other],
    leads_to: &["cpu-bound"],
    apart_by: Some("wait_event"),
    costs_cpu: true,
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.1;

/// How a lock's name begins, what it protects, what to do, and a setting that sizes that.
type Known = (
    &'static str,
    &'static str,
    &'static str,
    Option<&'static str>,
);

#[rustfmt::skip]
const LOCKS: [Known; 11] = [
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
    let both = [on_lock(case), on_slru_files(case)].into_iter().flatten();
    both.max_by_key(|found| found.stake_ns)
}

fn on_lock(case: &Case<'_>) -> Option<Conclusion> {
    // Waits for a WAL flush or for a read use such locks too, but have parts of their own.
    let is_about = |event: &&WaitEvent| {
        event.0.starts_with("LWLock:") && waits::part_of(event) == Some(Part::Lock)
    };
    let (event, waits) = case.longest(|row| row.wait_event.as_ref().filter(is_about))?;
    let wait_ns = case.net_of(Part::Lock, waits.time_ns);
    case.notable_share(wait_ns, NOTABLE)?;
    let known = known(event.0.split_once(':')?.1);
    let observation = format!(
        "Waiting for {} took {}, in {}.{}",
        event.0,
        case.size(wait_ns),
        units::counted(waits.calls, "call", "calls"),
        known.map_or(String::new(), |lock| format!(
            " That lock protects {}.",
            lock.1
        ))
    );
    let advice = known.map_or(
        "PostgreSQL's manual says under \"wait events\" what this lock protects.".into(),
        |lock| advice(case, lock),
    );
    let mut found = conclude(case, event, (waits.calls, wait_ns), observation, advice);
    let queued =
        case.spent(|row| (row.wait_event.iter()).any(|event| event.0.starts_with("Lock:")));
    if event.is("LWLock:LockManager") && queued.time_ns >= wait_ns / 2 {
        found.severity = Severity::Info;
        found.advice = "Sessions take this lock to join and leave the queue for a row or a table, so shorten that queue first.".into();
    }
    Some(found)
}

/// Each miss opens a file, reads a block and closes the file.
fn on_slru_files(case: &Case<'_>) -> Option<Conclusion> {
    let is_slru = |row: &RowKey| row.file_class == Some(FileClass::Slru);
    let (event, misses) = case.longest(|row| row.wait_event.as_ref().filter(|_| is_slru(row)))?;
    let wait_ns = case.net_of(Part::Other, case.spent(is_slru).time_ns);
    case.notable_share(wait_ns, NOTABLE)?;
    let files = files::of(case.summary, case.query);
    let directory = files.iter().find_map(|file| {
        let mut parts = file.path.split('/').filter(|&part| part != "pg_tblspc");
        parts.find(|part| part.starts_with("pg_"))
    });
    let known = directory.and_then(|name| known(name.trim_start_matches("pg_")));
    let observation = format!(
        "Misses in {} took {}: {} under {}, each with its file opened and closed.",
        match (known, directory) {
            (Some(slru), Some(directory)) => format!("{} ({directory})", slru.1),
            _ => format!(
                "an SLRU ({})",
                directory.unwrap_or("one of the small caches about transactions")
            ),
        },
        case.size(wait_ns),
        units::counted(misses.calls, "call", "calls"),
        event.0,
    );
    let advice = known.map_or(
        "SELECT * FROM pg_stat_slru shows which cache misses: a growing blks_read.".into(),
        |slru| advice(case, slru),
    );
    Some(conclude(
        case,
        event,
        (misses.calls, wait_ns),
        observation,
        advice,
    ))
}

fn known(name: &str) -> Option<&'static Known> {
    LOCKS
        .iter()
        .find(|(start, ..)| name.to_lowercase().starts_with(start))
}

fn advice(case: &Case<'_>, &(_, _, advice, setting): &Known) -> String {
    let has_slru_sizes = case.summary.header.server.major() >= Some(17);
    match setting.filter(|&name| has_slru_sizes || name == "wal_buffers") {
        Some(setting) => format!(
            "{advice} Or try {}.",
            change(&format!("more {setting}"), Context::Restart)
        ),
        None => advice.into(),
    }
}

fn conclude(
    case: &Case<'_>,
    event: &WaitEvent,
    (calls, wait_ns): (u64, u64),
    observation: String,
    advice: String,
) -> Conclusion {
    Conclusion {
        severity: Severity::warning_if(calls >= FEWEST_READS && !case.is_inflated()),
        observation,
        advice,
        evidence: json!({ "wait_ns": wait_ns, "wait_event": event.0, "calls": calls }),
        stake_ns: wait_ns,
    }
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};

    #[test]
    fn the_lock_manager_is_not_blamed_behind_a_queue_for_a_row() {
        let severity = |row_ms: u64| {
            (Example::new().second_with(&[(Part::Lock, (400 + row_ms) * MS)]))
                .in_calls("futex LWLock:LockManager", None, 100, 400 * MS)
                .in_calls("epoll_wait Lock:tuple", None, 1, row_ms * MS)
                .severity(&RULE)
        };
        assert_eq!(
            [199, 200].map(severity),
            [Severity::Warning, Severity::Info].map(Some)
        );
    }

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
    fn an_slru_that_misses_is_named_by_its_files_and_charged_with_opening_them() {
        use crate::model::measure::{FileUse, Measure, RelationPath};
        let example = Example::new().second_with(&[(Part::Read, 40 * MS), (Part::Other, 60 * MS)]);
        let found = example
            .in_calls("pread64 IO:SlruRead", Some(FileClass::Slru), 100, 40 * MS)
            .in_calls("openat", Some(FileClass::Slru), 100, 60 * MS)
            .time(
                Measure::File(FileUse::Read, RelationPath("pg_subtrans/0001".into())),
                MS,
            )
            .conclusion(&RULE)
            .unwrap();
        assert_eq!(found.stake_ns, 100 * MS);
        assert!(found.observation.contains("subtransactions (pg_subtrans)"));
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
