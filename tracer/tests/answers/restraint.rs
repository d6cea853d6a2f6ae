//! No finding is drawn from a handful of calls, or from data that is lost or unavailable.

use serde_json::json;

use crate::{
    SCAN, insert, run_alone, server_for_inserts,
    support::{Server, Trace, assert_null},
};

#[test]
fn a_handful_of_calls_prove_nothing() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    server.run(&["create table events (value int)"]);
    server.restart(&[
        "io_method=sync",
        "effective_io_concurrency=0",
        "io_combine_limit=1",
    ]);
    let report = Trace::of(&server, &[], || {
        server.run(&["select sum(id) from a where k between 1 and 10"]);
        insert(&server, 1, 10);
    });
    assert!(report.blocks("from a") > 0);
    assert_eq!(report.query("insert")["commits"]["count"], 10);
    assert_eq!(report["findings"], json!([]));
    assert_null(&report, "findings_withheld");
}

#[test]
fn a_narrowed_trace_has_no_budget_and_says_why() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=sync"]);
    let mut trace = Trace::start(&server, &["-e", "pread64"]);
    server.run(&[SCAN]);
    let report = trace.finish().flawless();
    assert_eq!(report["findings"], json!([]));
    assert_null(&report, "wal");
    let query = report.query("sum");
    assert_null(query, "budget fadvise");
    assert_null(&query["io_uring"], "requests");
    assert!(
        trace
            .text(&[])
            .starts_with("FINDINGS\n  Unavailable: it needs every syscall")
    );
}

#[test]
fn a_full_table_withholds_the_findings() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let mut trace = Trace::start(&server, &["--cells", "64"]);
    insert(&server, 4, 100);
    let report = trace.finish();
    assert_eq!(report["findings"], json!([]));
    assert_null(&report, "wal");
    assert!(
        report["findings_withheld"]
            .as_str()
            .unwrap()
            .contains("--cells")
    );
    assert!(!report.texts().is_empty());
    for query in report.list("queries") {
        assert_null(query, "budget");
    }
}

#[test]
fn one_backend_alone_does_not_give_commits_per_sync() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let mut session = server.connect();
    let report = Trace::of(&server, &["-p", &session.pid.to_string()], || {
        (0..50).for_each(|_| drop(session.column(crate::INSERT)));
    });
    assert_eq!(report.query("insert")["commits"]["count"], 50);
    assert_null(report.evidence("commit-flush"), "commits_per_sync");
}
