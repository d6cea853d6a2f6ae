//! Calls failed for a reason that a healthy server never meets.

use std::{cmp::Reverse, collections::BTreeMap};

use serde_json::json;

use super::{Case, Conclusion, Find, Named, Rule, Severity};
use crate::{
    analysis::{coverage::Need, summary::QuerySummary, total},
    model::{
        calls::{FileClass, RowKey, Rows},
        errno::Errno,
        role::Role,
    },
    units,
};

pub const RULE: Rule = Rule {
    id: "syscall-errors",
    needs: &[Need::Errnos],
    find: Find::Naming(find),
    survives_loss: true,
    ..Rule::DEFAULT
};

/// Errors, what they mean, and what to do.
#[rustfmt::skip]
const ERRORS: [(&str, &str, &str); 9] = [
    ("ENOSPC", "no space is left", "Free space on that filesystem, and see df -i for its inodes. Never delete files from pg_wal yourself."),
    ("EDQUOT", "a disk quota is used up", "Raise the quota of the server's user."),
    ("EFBIG", "a file may not grow", "Raise the server's ulimit -f."),
    ("EIO EUCLEAN EBADMSG", "the storage or its filesystem failed", "Read dmesg, and make sure that you have a good backup before you try any repair."),
    ("EROFS", "the filesystem is read-only", "Read dmesg: the kernel remounts a filesystem read-only after an error."),
    ("EMFILE", "a process has too many open files", "Raise the server's ulimit -n, or lower max_files_per_process. Either needs a restart."),
    ("ENFILE", "the machine has too many open files", "Raise fs.file-max, or lower max_files_per_process, which needs a restart."),
    ("ENOMEM", "the kernel refused memory", "Look at the limits on the server's memory, and at work_mem times the number of sorts and hashes that run at once."),
    ("EPIPE", "the other end had gone", "A client or a program closed its end before it had read everything. Look for a timeout on its side."),
];

fn find<'a>(all: &Case<'a>) -> Vec<Named<'a>> {
    let summary = all.summary;
    let outside = summary.non_query.values().map(|rows| (None, rows));
    let owners = {
        // Autovacuum's failures count too, but those of queries that `--query` left out do not.
        let is_judged = |query: &&QuerySummary| {
            query.is_background() || all.queries.iter().any(|own| std::ptr::eq(*own, *query))
        };
        let has_failures = |query: &&QuerySummary| failures(&query.rows).next().is_some();
        let failing = summary
            .queries
            .iter()
            .filter(has_failures)
            .filter(is_judged);
        failing
            .map(|query| (Some(query), &query.rows))
            .chain(outside)
    };
    let mut by_errno: BTreeMap<Errno, (Vec<_>, BTreeMap<&RowKey, u64>)> = BTreeMap::new();
    for (query, rows) in owners {
        let mut counts = BTreeMap::<_, u64>::new();
        for (row, errno, count) in failures(rows) {
            let sum = by_errno.entry(errno).or_default().1.entry(row).or_default();
            *sum = total([*sum, count]);
            counts
                .entry(errno)
                .and_modify(|sum| *sum = total([*sum, count]))
                .or_insert(count);
        }
        for (errno, count) in counts {
            by_errno
                .entry(errno)
                .or_default()
                .0
                .extend(query.map(|query| (query, count)));
        }
    }
    let found = by_errno
        .into_iter()
        .filter_map(|(errno, (mut queries, rows))| {
            queries.sort_by_key(|&(_, count)| Reverse(count));
            // A failure has no time at stake.
            let queries = queries.into_iter().map(|(query, _)| (query, 0));
            Some((queries.collect(), conclude(errno, &rows)?))
        });
    found.collect()
}

fn failures(rows: &Rows) -> impl Iterator<Item = (&RowKey, Errno, u64)> {
    let each = (rows.0.iter()).flat_map(|(row, calls)| {
        calls
            .errnos
            .iter()
            .map(move |(errno, count)| (row, errno, count))
    });
    each.filter(|&(row, errno, _)| {
        ERRORS.iter().any(|known| errno.is_among(known.0)) && !is_expected(row, errno)
    })
}

/// At its start the server counts the files that it may open, and asks for huge pages. The result of
/// `rt_sigreturn` is whatever the signal found in a register, so it only looks like an error.
fn is_expected(row: &RowKey, errno: Errno) -> bool {
    let may_be_starting = [Role::POSTMASTER, Role::UNKNOWN].contains(&row.role.0.as_str());
    row.syscall.is_among("dup") && errno.is_among("EMFILE")
        || may_be_starting && row.syscall.is_among("mmap") && errno.is_among("ENOMEM")
        || row.syscall.is_among("madvise mincore rt_sigreturn")
}

fn conclude(errno: Errno, rows: &BTreeMap<&RowKey, u64>) -> Option<Conclusion> {
    let &(_, meaning, mut advice) = ERRORS.iter().find(|known| errno.is_among(known.0))?;
    let (row, _) = rows.iter().max_by_key(|&(_, count)| count)?;
    let count = total(rows.values().copied());
    let is_shared_memory = match &row.wait_event {
        Some(event) => event.0.to_lowercase().starts_with("io:dsm"),
        // A log has no wait events. The server calls fallocate only on relations and in /dev/shm.
        None => row.syscall.is_among("fallocate") && row.file_class == Some(FileClass::Other),
    };
    let place = match row.file_class {
        _ if is_shared_memory => " on dynamic shared memory",
        Some(FileClass::Relation) => " on a table's or an index's file",
        Some(FileClass::Wal) => " on the WAL",
        Some(FileClass::Temp) => " on a temporary file",
        Some(FileClass::Slru) => " on an SLRU's file",
        Some(FileClass::Log) => " on the server log",
        Some(FileClass::Socket) => " on a socket",
        _ => "",
    };
    if is_shared_memory && errno.is_among("ENOSPC") {
        advice = "Parallel queries keep their shared hashes in /dev/shm. Make it larger, as with Docker's --shm-size. Until then, max_parallel_workers_per_gather=0 avoids it (SET is enough).";
    }
    Some(Conclusion {
        severity: Severity::warning_if(!errno.is_among("EPIPE")),
        observation: format!(
            "{} failed with {errno}: {meaning}. {} {}{place}.",
            units::counted(count, "call", "calls"),
            if rows.len() == 1 {
                "The call was"
            } else {
                "Most often it was"
            },
            row.syscall.0,
        ),
        advice: advice.into(),
        evidence: json!({
            "syscall": row.syscall.0,
            "errno": errno.name(),
            "count": count,
            "file_class": row.file_class,
        }),
        stake_ns: 0,
    })
}

#[cfg(test)]
mod tests {
    use super::{super::example::*, *};
    use crate::model::quality::Shortfall;

    fn failing(example: Example, syscall: &str, errno: u16) -> Example {
        let mut calls = timed(3, US);
        calls.errors = 2;
        calls.errnos.add(Errno(errno), 2);
        example.row(Role::CLIENT_BACKEND, syscall, calls)
    }

    #[test]
    fn a_full_disk_comes_before_any_loss_of_time_and_everyday_errors_are_no_finding() {
        let ids = |syscall, errno| failing(Example::new().second_with(&[]), syscall, errno).ids();
        assert_eq!(ids("pwrite64", 28), ["syscall-errors", "cpu-bound"]);
        assert_eq!(ids("sendto", 32), ["cpu-bound", "syscall-errors"]);
        for (syscall, errno) in [
            ("recvfrom", 11),
            ("openat", 2),
            ("dup", 24),
            ("rt_sigreturn", 5),
        ] {
            assert_eq!(ids(syscall, errno), ["cpu-bound"]);
        }
    }

    #[test]
    fn no_loss_withholds_it() {
        let example = failing(Example::new(), "fsync", 5).lost(Shortfall::ProcessesDropped, 1);
        let findings = example.summary().findings;
        assert_eq!(findings.found[0].conclusion.evidence["count"], 2);
        assert!(findings.withheld.is_none() && findings.unavailable.contains_key("cpu-bound"));
    }
}
