//! `pgstrace report` on saved captures. These need neither root nor a server.
//!
//! The fixtures are real traces of PostgreSQL 18. Format 1's has a cold bitmap scan, 101 prepared
//! INSERTs, a checkpoint, a sleep of 1.1 s, and a second sleep that outlasts the trace. Format 2's
//! has the scan and 200 INSERTs from four clients, with `--dsn`. Format 4's has seven connections in
//! turn, traced with limits so low that it holds sums and retired processes. Format 5's has 7
//! statements, a restart of the server, and 11 more. Format 6's has a small scan, with `--events`.
//! Format 7's has three applications, of which one holds a lock from 5.5 s to 9.2 s.
//! `arm64.pgstrace` is of PostgreSQL 15 on arm64.

use std::{
    fs,
    process::{Command, Output, Stdio},
};

use serde_json::{Value, json};

const FIXTURE: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-1.pgstrace"
);

const WITH_MEASURES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/tests/fixtures/format-2.pgstrace"
);

fn report(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_pgstrace"));
    command.arg("report").args(arguments);
    command.env_remove("CLICOLOR_FORCE").env_remove("NO_COLOR");
    command
}

fn json_of(arguments: &[&str]) -> Value {
    let output = report(arguments)
        .args(["--format", "json"])
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn report_on(bytes: &[u8]) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    report(&["--format", "json"])
        .arg(file.path())
        .output()
        .unwrap()
}

#[track_caller]
fn assert_refused(output: Output, expected: &str) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(2), "{message}");
    assert!(
        message.contains(expected) && output.stdout.is_empty(),
        "{message}"
    );
}

fn texts(report: &Value) -> Vec<&str> {
    let queries = report["queries"].as_array().unwrap().iter();
    queries
        .map(|query| query["text"].as_str().unwrap())
        .collect()
}

fn calls(rows: &Value) -> u64 {
    let rows = rows.as_array().unwrap().iter();
    rows.map(|row| row["count"].as_u64().unwrap()).sum()
}

#[test]
fn the_text_report() {
    let output = report(&[FIXTURE]).output().unwrap();
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}

#[test]
fn the_text_report_with_findings() {
    let output = report(&[WITH_MEASURES]).output().unwrap();
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}

#[test]
fn the_diff_of_an_old_capture_and_a_new_one() {
    let mut diff = Command::new(env!("CARGO_BIN_EXE_pgstrace"));
    diff.args(["diff", "--top=3", "format-1.pgstrace", "format-2.pgstrace"]);
    diff.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"));
    let output = diff.env("NO_COLOR", "1").output().unwrap();
    insta::assert_snapshot!(String::from_utf8(output.stdout).unwrap());
}

#[test]
fn for_a_capture_from_arm64_epoll_wait_means_epoll_pwait() {
    let path = FIXTURE.replace("format-1", "arm64");
    assert_eq!(json_of(&[&path])["server"]["architecture"], "aarch64");
    for (assertion, status) in [
        ("epoll_wait.count == 28", 0),
        ("epoll_pwait.count == 28", 0),
        ("unlink.count == 0", 2),
    ] {
        let mut check = Command::new(env!("CARGO_BIN_EXE_pgstrace"));
        let output = check.args(["check", &path, assertion]).output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{assertion}");
    }
}

#[test]
fn a_capture_with_single_calls_opens_whole() {
    let path = FIXTURE.replace("format-1", "format-6");
    let lines = report(&[&path, "--events"]).output().unwrap().stdout;
    let lines = String::from_utf8(lines).unwrap();
    assert_eq!(
        lines.lines().count() as u64,
        calls(&json_of(&[&path])["totals"])
    );
    assert!(lines.contains("pread64(relation) = 8192"));
}

#[test]
fn a_capture_that_spans_a_restart_opens_whole() {
    let report = json_of(&[&FIXTURE.replace("format-1", "format-5")]);
    assert_eq!(report["queries"][0]["round_trips"], 7 + 11);
    assert_eq!(calls(&report["totals"]), 1092);
    assert_eq!(report["server"]["architecture"], "x86_64");
    assert_eq!(report["quality"]["complete"], false);
    assert_eq!(report["quality"]["notes"].as_array().unwrap().len(), 2);
}

#[test]
fn a_capture_with_sums_and_retired_processes_opens_whole() {
    let path = FIXTURE.replace("format-1", "format-4");
    let report = json_of(&[&path]);
    assert_eq!(report["quality"]["complete"], true);
    assert_eq!(report["queries"][0]["round_trips"], 7);
    let processes = report["processes"].as_array().unwrap();
    let by_process: Vec<_> = processes
        .iter()
        .map(|process| calls(&process["syscalls"]))
        .collect();
    assert_eq!(by_process[9..], [829, 142, 138]);
    assert_eq!(
        (calls(&report["totals"]), by_process.iter().sum()),
        (1278, 1278)
    );
    assert_eq!(report["cost"]["probes"]["syscalls"], 2102);
    assert_eq!(
        json_of(&[&path, &path])["cost"]["probes"]["syscalls"],
        2 * 2102
    );
    assert_eq!(
        json_of(&[&path, WITH_MEASURES]).get("cost"),
        Some(&Value::Null)
    );

    // A pipe is read whole, with no record skipped.
    let mut cat = Command::new("cat")
        .arg(&path)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut piped = self::report(&["--format=json", "/dev/stdin"]);
    let output = piped.stdin(cat.stdout.take().unwrap()).output().unwrap();
    cat.wait().unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout).unwrap(),
        report
    );
}

#[test]
fn measures_are_summed_only_if_every_capture_has_them() {
    let (once, twice) = (
        json_of(&[WITH_MEASURES]),
        json_of(&[WITH_MEASURES, WITH_MEASURES]),
    );
    for figure in [
        "/queries/0/budget/wall_ns",
        "/wal/device_writes",
        "/pg_stat_io/0/pg_stat_io",
    ] {
        let [once, twice] =
            [&once, &twice].map(|report| report.pointer(figure).unwrap().as_u64().unwrap());
        assert_eq!(twice, 2 * once, "{figure}");
    }
    let mixed = json_of(&[WITH_MEASURES, FIXTURE]);
    for figure in ["/queries/0/budget", "/wal", "/pg_stat_io"] {
        assert_eq!(mixed.pointer(figure), Some(&Value::Null), "{figure}");
    }
    let rows = mixed["totals"].as_array().unwrap();
    assert!(
        !rows.is_empty()
            && rows
                .iter()
                .all(|row| row.get("device_bytes") == Some(&Value::Null))
    );
}

#[test]
fn json_has_the_promised_keys_and_null_for_what_was_not_measured() {
    let report = json_of(&[FIXTURE]);
    assert_eq!(
        (&report["schema"], &report["source"]),
        (&json!(1), &json!("ebpf"))
    );
    assert_eq!(report["server"]["version"], "18.6");
    assert_eq!(report["server"]["io_method"], "worker");
    let why = "the capture is in format 1, which does not hold this; trace again";
    let quality = json!({
        "complete": true, "lost_events": 0, "unattributed_calls": 0, "notes": [], "shortfalls": {},
        "latency_inflated": false, "untraced_ns": 0,
        "unavailable": {
            "server_state": why,
            "budgets": why, "device_bytes": why, "block_layer": why, "scheduler": why, "io_uring": why
        }
    });
    assert_eq!(
        (&report["quality"], &report["findings"]),
        (&quality, &json!([]))
    );

    let sleep = &report["queries"][0];
    assert_eq!(sleep["query_id"], "-5191732810777595558");
    assert_eq!(
        (&sleep["database"], &sleep["round_trips"]),
        (&json!("postgres"), &json!(1))
    );
    let unmeasured = json!({"requests": null, "bytes": null, "p50_ns": null, "p99_ns": null});
    assert_eq!(sleep["io_uring"], unmeasured);
    let ns = &sleep["syscalls"][0]["total_ns"];
    assert_eq!(ns.as_u64().unwrap() / 100_000_000, 11);
    let row = json!({
        "syscall": "epoll_wait", "role": "client backend", "wait_event": "Timeout:PgSleep",
        "file_class": "other", "count": 1, "errors": 0, "errnos": {}, "bytes": null, "device_bytes": null, "summary_ns": null,
        "total_ns": ns, "p50_ns": ns, "p99_ns": ns, "max_ns": ns, "histogram": [[1_207_959_552, 1]]
    });
    assert_eq!(sleep["syscalls"][0], row);
}

#[test]
fn a_query_is_found_by_id_by_text_or_with_its_literals() {
    for (wanted, expected) in [
        ("-5191732810777595558", "select pg_sleep($1)"),
        ("INSERT INTO", "insert into events values ($1)"),
        (
            "k between 5 and 77",
            "select sum(id) from bench where k between $1 and $2",
        ),
    ] {
        let report = json_of(&[FIXTURE, "--query", wanted]);
        assert_eq!(texts(&report), [expected]);
        let whole = json_of(&[FIXTURE]);
        let place = texts(&whole).iter().position(|text| *text == expected);
        assert_eq!(
            calls(&report["totals"]),
            calls(&whole["queries"][place.unwrap()]["syscalls"])
        );
    }
    let nothing = json_of(&[FIXTURE, "--query", "no such text"]);
    assert!(
        nothing["quality"]["notes"]
            .to_string()
            .contains("matches --query")
    );
}

#[test]
fn roles_narrow_and_keys_rank() {
    let workers = json_of(&[FIXTURE, "--role", "io worker"]);
    assert_eq!(texts(&workers).len(), 1);
    let mut rows = workers["totals"].as_array().unwrap().iter();
    assert!(rows.len() > 0 && rows.all(|row| row["role"] == "io worker"));
    let absent = json_of(&[FIXTURE, "--role", "archiver"]);
    assert!(
        absent["quality"]["notes"]
            .to_string()
            .contains("No call was made by")
    );
    let typo = report(&[FIXTURE, "--role", "worker"]).output().unwrap();
    assert_refused(typo, "checkpointer, client backend, io worker");

    for (key, first) in [
        ("time", "select pg_sleep"),
        ("max", "select pg_sleep"),
        ("calls", "select sum"),
        ("bytes", "select sum"),
        ("round-trips", "insert"),
    ] {
        let ranked = json_of(&[FIXTURE, "--sort", key, "--top", "1"]);
        assert!(
            matches!(texts(&ranked)[..], [text] if text.starts_with(first)),
            "{key}"
        );
    }
}

#[test]
fn several_captures_are_summed() {
    let (once, twice) = (json_of(&[FIXTURE]), json_of(&[FIXTURE, FIXTURE]));
    assert_eq!(texts(&once), texts(&twice));
    assert_eq!(calls(&twice["totals"]), 2 * calls(&once["totals"]));
    assert_eq!(twice["queries"][3]["round_trips"], 202);
    assert_eq!(twice["queries"][0]["syscalls"][0]["histogram"][0][1], 2);
}

#[test]
fn what_is_no_capture_is_refused_by_name() {
    for bytes in [
        &b""[..],
        b"{\"schema\": 1, \"source\": \"ebpf\"}",
        &[0; 100],
    ] {
        assert_refused(report_on(bytes), "is not a pgstrace capture");
    }
    assert_refused(
        report(&["/no/such"]).output().unwrap(),
        "cannot read /no/such",
    );
    assert_refused(report(&["/"]).output().unwrap(), "holds no capture");
    let mut newer = fs::read(FIXTURE).unwrap();
    newer[12] = 99;
    assert_refused(report_on(&newer), "capture format 99");
}

#[test]
fn a_cut_or_damaged_capture_never_passes_for_complete() {
    let whole = fs::read(FIXTURE).unwrap();
    let mut with_calls = 0;
    for at in (0..whole.len()).step_by(211).chain([whole.len() - 1]) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0x10;
        for output in [report_on(&whole[..at]), report_on(&damaged)] {
            if output.status.code() == Some(2) {
                assert!(at < 1000, "only a broken header is refused: {output:?}");
                continue;
            }
            let report: Value = serde_json::from_slice(&output.stdout).unwrap();
            assert_eq!(report["quality"]["complete"], false, "at {at}");
            assert!(
                !report["quality"]["notes"]
                    .to_string()
                    .contains("No query ran")
            );
            with_calls += u32::from(calls(&report["totals"]) > 0);
        }
    }
    assert!(
        with_calls > 10,
        "whole intervals before the damage are kept"
    );
}

#[test]
fn no_color_is_honoured() {
    let coloured = |command: &mut Command| {
        let output = command.env("CLICOLOR_FORCE", "1").output().unwrap();
        output.stdout.contains(&0x1b)
    };
    assert!(coloured(&mut report(&[FIXTURE])));
    assert!(!coloured(report(&[FIXTURE]).env("NO_COLOR", "1")));
}

#[test]
fn a_closed_pipe_is_no_error() {
    for format in ["text", "json"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = report(&[FIXTURE, "--format", format]);
        let output = command
            .stdout(writer)
            .stderr(Stdio::piped())
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{output:?}"
        );
    }
}

fn fixture(format: u32) -> String {
    FIXTURE.replace("format-1", &format!("format-{format}"))
}

#[test]
fn adjacent_ranges_add_up_in_every_format() {
    let sums = |json: &Value| {
        let of = |list: &str, figure: fn(&Value) -> &Value| -> u64 {
            json[list]
                .as_array()
                .unwrap()
                .iter()
                .filter_map(|entry| figure(entry).as_u64())
                .sum()
        };
        [
            json["duration_ns"].as_u64().unwrap(),
            of("totals", |row| &row["count"]),
            of("totals", |row| &row["total_ns"]),
            of("queries", |query| &query["round_trips"]),
            of("queries", |query| &query["budget"]["wall_ns"]),
        ]
    };
    let mut divided = 0;
    // Format 3's is of a log that has no times.
    for path in [1, 2, 4, 5, 6, 7].map(fixture) {
        let whole = sums(&json_of(&[&path]));
        let (mut total, mut pieces) = ([0; 5], 0);
        for second in 0..15 {
            let [from, to] = [second, second + 1].map(|second| format!("{second}s"));
            let output = report(&[&path, "--format=json", "--from", &from, "--to", &to])
                .output()
                .unwrap();
            if output.status.success() {
                let piece = sums(&serde_json::from_slice(&output.stdout).unwrap());
                (total, pieces) = (std::array::from_fn(|at| total[at] + piece[at]), pieces + 1);
            } else {
                assert_refused(output, "covers");
            }
        }
        assert_eq!(total, whole, "{path}");
        divided += u32::from(pieces > 1);
    }
    assert!(divided >= 4, "{divided}");
}

#[test]
fn a_range_can_be_given_in_three_ways_and_a_wrong_one_gets_the_captures_span() {
    let path = fixture(7);
    let by_offset = json_of(&[&path, "--from", "7s", "--to", "8s"]);
    let (whole, start) = (json_of(&[&path]), by_offset["started_at"].as_str().unwrap());
    for from in [start, &start[11..23]] {
        assert_eq!(json_of(&[&path, "--from", from, "--to", "8s"]), by_offset);
    }
    let span = &whole["started_at"].as_str().unwrap()[..19];
    for flags in [
        ["--from", "1h"],
        ["--to", "2001-01-01T00:00:00Z"],
        ["--from=5s", "--to=4s"],
        ["--from=5s", "--to=5.1s"],
    ] {
        assert_refused(report(&[&path]).args(flags).output().unwrap(), span);
    }
}

#[test]
fn an_old_capture_has_no_applications_and_says_so() {
    let json = json_of(&[WITH_MEASURES, "--by", "database"]);
    assert_eq!(
        [&json["applications"], &json["transactions"]],
        [&Value::Null; 2]
    );
    assert_eq!(json["groups"][0]["name"], "postgres");
    assert_refused(
        report(&[WITH_MEASURES, "--user", "postgres"])
            .output()
            .unwrap(),
        "format before 7",
    );
}
