//! `diff` and `check`, on captures of the same scan with and without prefetching.

use serde_json::{Value, json};

use crate::{
    SCAN, run_alone,
    support::{Server, Trace, assert_null, number, pgstrace, refused, succeed, text},
};

fn capture(
    server: &mut Server,
    settings: &[&str],
    arguments: &[&str],
    statements: &[&str],
) -> Trace {
    server.restart(settings);
    let mut trace = Trace::start(server, arguments);
    server.run(statements);
    trace.finish();
    trace
}

#[test]
fn diff_matches_queries_and_divides_by_round_trips() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let sleep = "select pg_sleep(0.01)";
    let with_ids = ["io_method=sync", "compute_query_id=on"];
    let first = capture(
        &mut server,
        &with_ids,
        &[],
        &[SCAN, sleep, "select 'only here'::text"],
    );
    let statements = [
        "set effective_io_concurrency = 0",
        SCAN,
        "select pg_sleep(2)",
        sleep,
    ];
    let second = capture(&mut server, &["io_method=sync"], &[], &statements);
    let narrow = capture(
        &mut server,
        &["io_method=worker"],
        &["-e", "pread64"],
        &[SCAN],
    );

    let diff = |traces: &[&Trace], format: &str| {
        succeed(
            pgstrace()
                .args(["diff", "--format", format])
                .args(traces.iter().map(|trace| trace.capture())),
        )
    };
    let two: Value = serde_json::from_str(&diff(&[&first, &second], "json")).unwrap();
    assert_eq!(two["settings"], json!({"compute_query_id": ["on", "auto"]}));
    let queries = two["queries"].as_array().unwrap();
    assert_eq!(
        (&queries[0]["text"], &queries[0]["round_trips"]),
        (&json!("select pg_sleep($1)"), &json!([1, 2]))
    );
    let sleeps = &queries[0]["per_round_trip"]["budget.other"]["values"];
    assert!((1.0e9..1.5e9).contains(&number(&sleeps[1])), "{sleeps}");

    let scan = queries
        .iter()
        .find(|query| query["text"].as_str().unwrap().contains("sum"))
        .unwrap();
    assert_eq!(
        scan["settings"],
        json!({"effective_io_concurrency": ["16", "0"]})
    );
    let advised = &scan["per_round_trip"]["fadvise64.count"]["values"];
    assert!(number(&advised[0]) > 500.0 && number(&advised[1]) == 0.0);
    let lone = queries
        .iter()
        .find(|query| query["text"] == "select $1::text")
        .unwrap();
    assert_eq!(lone["present"], json!([true, false]));
    assert_null(lone, "change_ns");

    // What a capture did not trace is unknown there, and not zero.
    let three: Value = serde_json::from_str(&diff(&[&first, &second, &narrow], "json")).unwrap();
    let scan = three["queries"].as_array().unwrap().iter().find(|query| {
        query["present"] == json!([true, true, true]) && query["text"] == scan["text"]
    });
    assert_eq!(
        scan.unwrap()["per_round_trip"]["fadvise64.count"]["values"],
        json!([advised[0], advised[1], null])
    );

    let many = diff(&[&first, &second, &narrow].repeat(3), "text");
    assert!(
        many.contains("fadvise-absent") && many.contains("I - A"),
        "{many}"
    );
    assert!(many.lines().all(|line| line.chars().count() <= 100));
    refused(pgstrace().arg("diff").arg(first.capture()), &["2 values"]);
}

#[test]
fn check_passes_fails_or_says_that_it_cannot_tell() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let whole = capture(&mut server, &["io_method=sync"], &[], &[SCAN]);
    let narrow = capture(
        &mut server,
        &["io_method=sync"],
        &["-e", "pread64"],
        &[SCAN],
    );
    let lossy = capture(&mut server, &["io_method=sync"], &["--cells", "8"], &[SCAN]);
    let cases: [(&Trace, &[&str], i32); 19] = [
        (
            &whole,
            &[
                "fadvise64.count > 0",
                "pread64+preadv.p99 < 10s",
                "reads.bytes > 1MB",
            ],
            0,
        ),
        (
            &whole,
            &["findings.fadvise-issued == 1", "budget.prefetch > 0%"],
            0,
        ),
        (
            &whole,
            &[
                "--query",
                "sum(id)",
                "round_trips.count = 1",
                "fdatasync.count == 0",
            ],
            0,
        ),
        (
            &whole,
            &[
                "--query",
                "sum(id)",
                "--role",
                "io worker",
                "pread64.count == 0",
            ],
            0,
        ),
        (
            &whole,
            &["--query", "pg_backend_pid", "fadvise64.count > 0"],
            1,
        ),
        (&whole, &["fadvise64.count > 0", "pread64.p50 < 1ns"], 1),
        (
            &whole,
            &["io_uring_enter.p99 < 1s", "fadvise64.count == 0"],
            1,
        ),
        (&whole, &["fadvise.count == 0"], 2),
        (&whole, &["fadvise64.count > 0", "pread64.p99 < 2"], 2),
        (&whole, &["--role", "io wroker", "pread64.count == 0"], 2),
        (&whole, &["--role", "io worker", "reads.count == 0"], 2),
        (&whole, &["io_uring_enter.p99 < 1s"], 3),
        (&whole, &["--query", "never ran", "fadvise64.count == 0"], 3),
        (&narrow, &["pread64.count > 0"], 0),
        (&narrow, &["fadvise64.count == 0"], 3),
        (&narrow, &["findings.fadvise-absent == 0"], 3),
        (&lossy, &["fdatasync.count == 0"], 3),
        (&lossy, &["budget.wall < 1min"], 3),
        // Calls that were lost could only raise the count, so a lower bound can still pass.
        (&lossy, &["fadvise64.count >= 0"], 0),
    ];
    for (trace, arguments, status) in cases {
        let output = pgstrace()
            .arg("check")
            .arg(trace.capture())
            .args(arguments)
            .output()
            .unwrap();
        let said = text(&output.stdout) + &text(&output.stderr);
        assert_eq!(output.status.code(), Some(status), "{arguments:?}: {said}");
        assert!(
            said.contains(["PASS", "FAIL", "pgstrace: ", "UNKNOWN"][status as usize]),
            "{said}"
        );
    }
}

#[test]
fn diff_does_not_charge_an_unfinished_round_trip_to_the_finished() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &["-d", "1s"]);
    session.column("select pg_sleep(0.01)");
    session.column("select pg_sleep(2)");
    trace.wait();
    let diff = succeed(
        pgstrace()
            .args(["diff", "--format=json"])
            .args([trace.capture(), trace.capture()]),
    );
    let query = &serde_json::from_str::<Value>(&diff).unwrap()["queries"][0];
    assert_eq!(query["unfinished"], json!([true, true]));
    assert_eq!(
        query["per_round_trip"]["budget.wall"]["values"],
        json!([null, null])
    );
}
