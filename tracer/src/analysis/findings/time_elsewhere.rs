//! A large part of the time has no rule, so it is at least named.

use serde_json::json;

use super::{Case, Conclusion, Find, Rule};
use crate::{
    model::{
        calls::{FileClass, RowKey},
        part::Part,
    },
    pg::waits,
    units,
};

pub const RULE: Rule = Rule {
    id: "time-elsewhere",
    find: Find::InRest(find),
    ..Rule::DEFAULT
};

const NOTABLE: f64 = 0.25;
const SLOW_NS: u64 = 10_000_000;

/// strace's own time does not explain a call this long.
const REAL_UNDER_STRACE_NS: u64 = 10_000_000;

fn find(all: &Case<'_>, part: Part, rest_ns: u64) -> Option<Conclusion> {
    let rest_ns = match (part, all.outside()) {
        // Computing has a rule, which is about each query's own share.
        (Part::OutsideSyscalls, Some(outside)) => outside.blocked,
        // The workers' own time says what the leader waited for.
        (Part::ParallelWait, _) if all.query.budget.as_ref().ok()?.is_parallel() => return None,
        _ => rest_ns,
    };
    all.notable_share(rest_ns, NOTABLE)?;
    let longest =
        all.longest(|row| (part_of(row) == part).then_some((&row.syscall, &row.wait_event)));
    let mean_ns = longest
        .as_ref()
        .and_then(|(_, spent)| spent.time_ns.checked_div(spent.calls));
    if all.is_inflated() && mean_ns < Some(REAL_UNDER_STRACE_NS) {
        return None;
    }
    let (size, event) = (
        all.size(rest_ns),
        longest.as_ref().and_then(|((_, event), _)| event.as_ref()),
    );
    let (observation, advice) = match &longest {
        None if part != Part::OutsideSyscalls => {
            (format!("\"{}\" took {size}.", part.label()), NO_RULE)
        }
        None if all.outside().is_none() => (
            format!("{size} passed outside syscalls."),
            "A new trace with eBPF would tell computing from waiting for a CPU.",
        ),
        None => (
            format!(
                "Being blocked outside any syscall took {size}. That is major page faults, unless a signal or a debugger stopped the process."
            ),
            "Look for swapping in vmstat, and for a memory limit on the server's cgroup.",
        ),
        Some(((syscall, _), spent)) => (
            format!(
                "The part \"{}\" took {size}. Its longest row is {}{}, with {}.",
                part.label(),
                syscall.0,
                event.map_or(String::new(), |event| format!(" under {}", event.0)),
                units::counted(spent.calls, "call", "calls"),
            ),
            match event {
                Some(event) if event.is("Timeout:PgSleep") => {
                    "The statement itself calls pg_sleep."
                }
                Some(event) if event.0.starts_with("IPC:Checkpoint") => {
                    "The statement waits for a checkpoint that it has asked for."
                }
                Some(event) if event.is("Timeout:VacuumDelay") => {
                    "Vacuum is pausing, to leave I/O for queries. A lower vacuum_cost_delay or a higher vacuum_cost_limit (SET is enough) shortens the pauses. Autovacuum has settings of its own."
                }
                None if part == Part::Client => {
                    "That is the cost of each round trip's reply. Only fewer round trips or smaller results would save any."
                }
                _ => NO_RULE,
            },
        ),
    };
    Some(Conclusion {
        severity: all.warning_from(SLOW_NS, rest_ns),
        observation,
        advice: advice.into(),
        evidence: json!({
            "part": part.key(),
            "total_ns": rest_ns,
            "syscall": longest.as_ref().map(|((syscall, _), _)| &syscall.0),
            "wait_event": event.map(|event| &event.0),
        }),
        stake_ns: rest_ns,
    })
}

const NO_RULE: &str = "pgstrace has no advice for this. A trace with --slow lists the longest calls, with their files.";

/// Rows do not keep their part, and a few calls' part depends on the call before.
fn part_of(row: &RowKey) -> Part {
    let is_storage = row.file_class.is_some_and(FileClass::is_storage);
    match row.wait_event.as_ref().and_then(waits::part_of) {
        _ if row.syscall.is_among("kill") => Part::Wakeup,
        Some(part) => part,
        None if row.syscall.is_among("io_uring_enter") => Part::IoSubmit,
        None if row.syscall.is_among("fadvise64") => Part::Prefetch,
        None if row.file_class == Some(FileClass::Socket) => Part::Client,
        None if is_storage && row.syscall.reads() => Part::Read,
        None if is_storage && (row.syscall.writes() || row.syscall.syncs()) => Part::Write,
        None => Part::Other,
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::{Severity, example::*},
        *,
    };
    use crate::model::measure::{Measure, Waiter};

    fn sleeping(ms: u64) -> Example {
        let example = Example::new().second_with(&[(Part::Other, ms * MS)]);
        example.in_calls("epoll_wait Timeout:PgSleep", None, 1, ms * MS)
    }

    #[test]
    fn it_takes_a_quarter_of_the_time_and_warns_at_10_ms_a_trip() {
        let evidence = sleeping(250).conclusion(&RULE).unwrap().evidence;
        assert_eq!(
            [&evidence["part"], &evidence["wait_event"]],
            ["other", "Timeout:PgSleep"]
        );
        assert_eq!(sleeping(249).severity(&RULE), None);
        assert_eq!(
            sleeping(250).trips(25).severity(&RULE),
            Some(Severity::Warning)
        );
        assert_eq!(
            sleeping(250).trips(26).severity(&RULE),
            Some(Severity::Info)
        );
    }

    #[test]
    fn time_that_a_finding_explains_is_not_named_again() {
        let example = Example::new().second_with(&[(Part::Other, 900 * MS)]);
        assert_eq!(
            example.in_calls("unlink", None, 900, 900 * MS).ids(),
            ["file-churn"]
        );
    }

    #[test]
    fn blocked_time_is_named() {
        let example = Example::new()
            .second_with(&[])
            .time(Measure::Blocked(Waiter::Backend), 900 * MS);
        assert!(
            example
                .conclusion(&RULE)
                .unwrap()
                .observation
                .contains("page faults")
        );
    }
}
