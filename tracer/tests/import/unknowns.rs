//! What a log does not hold is null, and `check` cannot tell.

use serde_json::{Value, json};

use crate::{support::assert_null, *};

#[test]
fn without_durations_there_is_no_latency() {
    let (scratch, log) = (Scratch::new(), sample("sync-bitmap-eic0.plain-stderr.log"));
    let found = report(&mut import(&log));
    assert_null(&found, "started_at duration_ns wal");
    assert_null(&found["server"], "version io_method data_directory");
    assert_null(
        found.query("explain"),
        "budget commits database database_oid query_id",
    );
    for row in found
        .list("totals")
        .iter()
        .chain(found["processes"][0]["syscalls"].as_array().unwrap())
    {
        assert_null(
            row,
            "total_ns p50_ns p99_ns max_ns histogram device_bytes wait_event",
        );
    }
    assert!(
        found.notes().contains("latencies (-T)") && found.notes().contains("strace -f -ttt -T")
    );

    let capture = scratch.capture("capture", &mut import(&log));
    for assertion in [
        "pread64.total < 1s",
        "pread64.max < 1s",
        "pread64.mean < 1s",
        "pread64.p99 < 1s",
        "budget.wall < 1s",
    ] {
        assert_eq!(check(&capture, &[assertion]), 3, "{assertion}");
    }
    assert_eq!(
        check(
            &capture,
            &["pread64.per_trip == 88", "fadvise64.count == 0"]
        ),
        0
    );

    let mixed = report(import(log).arg(sample("worker-bitmap.y.log")));
    let mut rows = mixed.list("totals").iter();
    assert_null(
        rows.find(|row| row["syscall"] == "lseek").unwrap(),
        "total_ns p50_ns max_ns",
    );
}

#[test]
fn a_tables_seconds_are_no_latency_unless_the_user_says_so() {
    let (scratch, table) = (Scratch::new(), sample("worker-bitmap.c.txt"));
    for (flags, total_ns) in [
        (&[][..], Value::Null),
        (&["--summary-time", "cpu"], Value::Null),
        (&["--summary-time", "wall"], json!(2_951_000)),
    ] {
        let found = report(import(&table).args(flags));
        let row = &found["totals"][0];
        assert_eq!(
            json!([row["syscall"], row["summary_ns"], row["total_ns"]]),
            json!(["pread64", 2_951_000, total_ns])
        );
        assert_null(row, "bytes p50_ns max_ns");
        assert_eq!(
            found.notes().contains("does not say which"),
            flags.is_empty()
        );
    }
    let capture = scratch.capture("capture", &mut import(table));
    for arguments in [
        &["pread64.bytes == 0"][..],
        &["round_trips.count == 0"],
        &["findings.small-reads == 0"],
        &["--role", "io worker", "pread64.count == 0"],
        &["--query", "select", "pread64.count == 0"],
    ] {
        assert_eq!(check(&capture, arguments), 3, "{arguments:?}");
    }
}

#[test]
fn reads_by_workers_that_the_log_missed_are_not_zero() {
    for name in [
        "worker-bitmap.postmaster-only.log",
        "uring-bitmap.f-T-tt.log",
    ] {
        let found = report(&mut import(sample(name)));
        assert_null(
            found.query("explain (analyze,buffers"),
            "reads fadvise workers",
        );
        assert_null(
            &found.query("explain (analyze,buffers")["io_uring"],
            "requests bytes",
        );
        let scratch = Scratch::new();
        assert_eq!(
            check(
                &scratch.capture("capture", &mut import(sample(name))),
                &["reads.count < 50"]
            ),
            3
        );
    }
    let found = report(&mut import(sample("worker-bitmap.postmaster-only.log")));
    assert!(found.notes().contains("which -f misses"));
}

#[test]
fn what_needs_wait_events_is_not_zero() {
    let (scratch, log) = (Scratch::new(), sample("commit-prepared-c4.f-T-tt.log"));
    let found = report(&mut import(&log));
    assert_null(
        &found.query("insert")["budget"]["parts_ns"],
        "wal_wait lock sync_replication",
    );
    assert_null(
        &found["wal"],
        "commits_per_sync during_checkpoint device_writes",
    );
    assert_eq!(found["quality"]["latency_inflated"], true);
    let capture = scratch.capture("capture", &mut import(log));
    for assertion in [
        "budget.wal_wait < 1%",
        "commits.count == 0",
        "findings.iops-ceiling == 0",
    ] {
        assert_eq!(check(&capture, &[assertion]), 3, "{assertion}");
    }
}

#[test]
fn syscalls_that_strace_was_not_asked_for_are_not_zero() {
    let (scratch, text) = (Scratch::new(), text_of("sync-bitmap-fadvise.ttt-T-y.log"));
    let reads: String = text
        .split_inclusive('\n')
        .filter(|line| line.contains(" pread64("))
        .collect();
    let log = scratch.file("log", reads);
    assert!(
        report(&mut import(&log))
            .notes()
            .contains("import with the same -e")
    );
    let capture = scratch.capture("capture", import(log).args(["-e", "trace=pread64"]));
    assert_eq!(check(&capture, &["fadvise64.count == 0"]), 3);
    assert_eq!(check(&capture, &["pread64.count == 88"]), 0);
}

#[test]
fn a_call_in_flight_at_the_end_of_a_log_has_no_known_length() {
    let (scratch, text) = (Scratch::new(), text_of("sync-bitmap-fadvise.ttt-T-y.log"));
    let end = text.rfind("pread64(").unwrap();
    let log = scratch.file(
        "log",
        format!("{}pread64(23,  <detached ...>\n", &text[..end]),
    );
    assert_null(&report(&mut import(&log))["in_flight"][0], "observed_ns");
    let capture = scratch.capture("capture", &mut import(log));
    for (assertion, status) in [
        ("pread64.max < 1s", 3),
        ("budget.wall < 1s", 3),
        ("fadvise64.max < 1s", 0),
    ] {
        assert_eq!(check(&capture, &[assertion]), status, "{assertion}");
    }
}
