use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{support::*, *};

#[test]
fn every_sample_has_its_counts_its_errors_and_its_roles() {
    let expected: BTreeMap<String, Value> =
        serde_json::from_str(&text_of("expected.json")).unwrap();
    assert_eq!(expected.len(), 19);
    for (name, expected) in expected {
        let found = report(&mut import(sample(&name)));
        for rows in [found.totals(), found.attributed()] {
            assert_eq!(json!(rows.counts()), expected["completed"], "{name}");
        }
        assert_eq!(found["quality"]["complete"], true, "{name}");
        assert_eq!(
            found["quality"]["shortfalls"]["lines_foreign"],
            Value::Null,
            "{name}"
        );
        // A table of `strace -c` has no processes, and one file of -ff may not show its role.
        if name.ends_with(".log") {
            for syscall in found.totals().counts().keys() {
                let errors = expected["errors"][syscall].as_u64().unwrap_or(0);
                assert_eq!(
                    found.totals().syscall(syscall).sum("errors"),
                    errors,
                    "{name}"
                );
            }
            for process in found.list("processes") {
                let role = expected["roles"].get(process["pid"].to_string());
                assert_eq!(
                    &process["role"],
                    role.unwrap_or(&json!("client backend")),
                    "{name}"
                );
            }
            found.flawless();
        }
    }
}

#[test]
fn the_scan_has_the_same_88_reads_however_it_was_recorded() {
    for (name, by_workers) in [
        ("worker-bitmap.f-T-tt.log", 86),
        ("worker-bitmap.ff", 86),
        ("worker-bitmap.stderr-pid.log", 86),
        ("worker-bitmap.y.log", 86),
        ("sync-bitmap-fadvise.ttt-T-y.log", 0),
        ("sync-bitmap-eic0.plain-stderr.log", 0),
        ("sync-bitmap.C.log", 0),
    ] {
        let found = report(&mut import(sample(name))).flawless();
        let (query, reads) = (
            found.query("explain"),
            found.rows("explain").relation_reads(),
        );
        assert_eq!(
            (reads.count(), reads.sum("bytes")),
            (88, 89 * 8192),
            "{name}"
        );
        assert_eq!(reads.role("io worker").count(), by_workers, "{name}");
        assert_eq!(
            (&query["text_cut"], &query["round_trips"]),
            (&json!(true), &json!(1))
        );
    }
}

#[test]
fn commits_go_to_their_statement_in_every_protocol() {
    for (name, text, trips, syncs) in [
        (
            "commit-simple-c1.yy-s256.log",
            "insert into c values ($1,$2)",
            [30, 0],
            30,
        ),
        (
            "commit-prepared-c1.yy-s256.log",
            "insert into c values ($1,$2)",
            [30, 1],
            30,
        ),
        (
            "commit-prepared-c4.f-T-tt.log",
            "insert into c values ($1",
            [40, 4],
            24,
        ),
        (
            "commit-extended-opendatasync.ttt-T-y.log",
            "insert into c values ($1,$2",
            [30, 0],
            30,
        ),
    ] {
        let found = report(&mut import(sample(name)));
        let query = found.query("insert");
        assert_eq!(found.texts(), [text]);
        assert_eq!(
            json!([query["round_trips"], query["prepares"]]),
            json!(trips)
        );
        assert_eq!(
            found
                .rows("insert")
                .with("file_class", "wal")
                .syscall("pwrite64")
                .count(),
            syncs
        );
        assert_eq!(found.evidence("commit-flush")["syncs"], syncs, "{name}");
    }
}

#[test]
fn the_budget_is_the_time_from_the_request_to_the_reply() {
    // The recvfrom began at .670203 and took 58 us, and the sendto at .685141 and took 308.
    let found = report(&mut import(sample("worker-bitmap.y.log")));
    assert_eq!(
        found.query("explain")["budget"]["wall_ns"],
        (685_449 - 670_261) * 1000
    );
    assert_eq!(
        found["started_at"].as_str().unwrap()[..23],
        *"2026-12-25T05:19:55.324"
    );

    let found = report(&mut import(sample("sync-bitmap-fadvise.ttt-T-y.log")));
    let fadvise = &found.query("explain")["fadvise"];
    assert_eq!(
        (&fadvise["calls"], &fadvise["advised_reads"]["count"]),
        (&json!(83), &json!(83))
    );
}

#[test]
fn a_capture_of_several_logs_gives_the_same_report() {
    let scratch = Scratch::new();
    let mut command = import(sample("worker-bitmap.ff"));
    command.args([
        sample("sync-bitmap.C.log"),
        sample("uring-bitmap.c-stderr.txt"),
    ]);
    let direct = report(command.arg("-o").arg(scratch.path("all")));
    assert_eq!(
        *direct,
        *report(pgstrace().arg("report").arg(scratch.path("all")))
    );
    assert_eq!(direct.totals().syscall("pread64").count(), 88 + 88 + 2);
    for line in succeed(pgstrace().arg("report").arg(scratch.path("all"))).lines() {
        assert!(line.chars().count() <= 100, "{line}");
    }
}

#[test]
fn tables_can_be_compared_and_checked() {
    let scratch = Scratch::new();
    let both = text_of("sync-bitmap.C.log");
    let table = scratch.file("table", &both[both.find("% time").unwrap()..]);
    let sync = scratch.capture("sync", &mut import(table));
    let worker = scratch.capture("worker", &mut import(sample("worker-bitmap.c.txt")));

    let text = succeed(pgstrace().arg("diff").args([&sync, &worker]));
    let lines: Vec<_> = text
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    for line in ["fadvise64.count 83 0 gone", "kill.count 0 26 +26"] {
        assert!(lines.iter().any(|found| found == line), "{text}");
    }
    let diff = succeed(
        pgstrace()
            .args(["diff", "--format", "json"])
            .args([&sync, &worker]),
    );
    let diff: Value = serde_json::from_str(&diff).unwrap();
    assert_eq!(diff["totals"]["kill.count"]["values"], json!([0.0, 26.0]));
    assert_eq!(
        [&sync, &worker].map(|capture| check(capture, &["fadvise64.count > 0"])),
        [0, 1]
    );
}

#[test]
fn a_stated_role_overrides_and_a_bare_one_selects() {
    let log = sample("worker-bitmap.ff/trace.16259");
    assert_eq!(report(&mut import(&log))["processes"][0]["role"], "unknown");
    let stated = report(import(&log).args(["--role", "16259=IO_worker"]));
    assert_eq!(
        stated.totals().role("io worker").syscall("pread64").count(),
        32
    );

    let shown = report(import(sample("worker-bitmap.ff")).args(["--role", "client backend"]));
    assert_eq!(shown.totals().syscall("pread64").count(), 2);
}

#[test]
fn slow_calls_are_listed_with_their_files() {
    let found = report(import(sample("worker-bitmap.y.log")).args(["--slow", "280us"]));
    let first = &found.list("slow_calls")[0];
    assert_eq!(
        json!([first["pid"], first["file"], first["duration_ns"]]),
        json!([16351, "base/5/16400", 281_000])
    );
}

#[test]
fn the_report_of_a_log_and_of_a_table() {
    for name in ["worker-bitmap.y.log", "worker-bitmap.c.txt"] {
        insta::assert_snapshot!(name, succeed(&mut import(sample(name))));
    }
}

/// The fixture is an import of these logs, saved in format 3.
#[test]
fn a_saved_capture_of_two_streams_opens_whole() {
    let saved = report(pgstrace().arg("report").arg(sample("../format-3.pgstrace")));
    let fresh = report(import(sample("worker-bitmap.y.log")).arg(sample("worker-bitmap.c.txt")));
    assert_eq!(saved["quality"]["complete"], true);
    // Format 3 counts errors, but does not say which.
    let without_errnos = |report: &Report| {
        let processes = report.list("processes").iter();
        let of_processes = processes.flat_map(|process| process["syscalls"].as_array().unwrap());
        let mut rows = Vec::from_iter(report.list("totals").iter().chain(of_processes).cloned());
        rows.iter_mut().for_each(|row| row["errnos"] = Value::Null);
        rows
    };
    assert_eq!(without_errnos(&saved), without_errnos(&fresh));
    assert_eq!(saved.rows("explain").relation_reads().count(), 88);
}

#[test]
fn counts_alone_give_findings() {
    let scratch = Scratch::new();
    let found = |rows: &[(&str, u64)]| {
        let total = [("total", rows.iter().map(|(_, calls)| calls).sum())];
        let rows = rows
            .iter()
            .chain(&total)
            .map(|(name, calls)| format!("1.00 0.1 1 {calls} {name}\n"));
        let table = format!(
            "% time seconds usecs/call calls errors syscall\n{}",
            rows.collect::<String>()
        );
        report(&mut import(scratch.file("table", table)))
    };
    assert_eq!(
        found(&[("fadvise64", 990), ("pread64", 1000)]).finding_ids(),
        ["fadvise-issued"]
    );
    assert_eq!(
        found(&[("pread64", 1000)]).finding_ids(),
        ["fadvise-absent"]
    );
    assert!(
        found(&[("pread64", 150), ("io_uring_enter", 1000)])
            .finding_ids()
            .is_empty()
    );
    assert_eq!(
        found(&[("fdatasync", 500), ("kill", 500), ("pread64", 3)]).finding_ids(),
        ["commit-flush"]
    );

    let handed_over = found(&[("kill", 800), ("pread64", 150)]);
    assert_eq!(handed_over.finding_ids(), ["worker-handoff"]);
    let evidence = handed_over.evidence("worker-handoff");
    assert_eq!(evidence["wakeups"], 800);
    assert_null(evidence, "worker_reads");
}
