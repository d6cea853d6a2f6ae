//! Every role's commits are counted, and nothing else is taken for one.

use crate::support::{
    Message::{Parse, Run},
    Server, Trace, Wire, number, wait_until,
};

const SOURCES: [&[&str]; 2] = [&[], &["--source", "strace"]];
const NEXT_XID: &str = "select pg_snapshot_xmax(pg_current_snapshot())";

#[test]
fn a_subscribers_commits_are_counted() {
    let publisher = Server::new(&["wal_level=logical"]);
    let subscriber = Server::new(&[
        "max_logical_replication_workers=2",
        "wal_retrieve_retry_interval=50",
    ]);
    let (mut source, mut target) = (publisher.connect(), subscriber.connect());
    source.column("create table t as select 0 as n; create publication p for table t");
    target.column("create table t (n int)");
    let before = target.number(NEXT_XID);
    let mut trace = Trace::start(&subscriber, &[]);
    let host = publisher.home().display();
    target.column(&format!(
        "create subscription s connection 'host={host} user=postgres' publication p"
    ));
    let is_ready = "select count(*) from pg_subscription_rel where srsubstate = 'r'";
    let workers = "select count(*) from pg_stat_subscription";
    wait_until("it is copied", || {
        target.number(is_ready) == 1 && target.number(workers) == 1
    });
    let report = trace.finish();
    let copied = report.commits_of("logical replication tablesync worker");
    let all = report
        .list("commits_by_role")
        .iter()
        .map(|role| number(&role["count"]));
    assert!(number(&copied["count"]) >= 2.0, "{copied}");
    assert!(all.sum::<f64>() <= (target.number(NEXT_XID) - before) as f64);

    let mut rows = 1;
    let mut replicate = || {
        rows += 1;
        source.column("insert into t values (1)");
        wait_until("it arrives", || {
            target.number("select count(*) from t") == rows
        });
    };
    for (setting, kind) in [("off", "asynchronous"), ("local", "waited")] {
        subscriber.run(&[&format!(
            "alter subscription s set (synchronous_commit = {setting})"
        )]);
        replicate();
        for flags in SOURCES {
            let mut trace = Trace::start(&subscriber, flags);
            (0..31).for_each(|_| replicate());
            let report = trace.finish();
            let commits = report.commits_of("logical replication apply worker");
            assert_eq!(commits["count"], 31, "{flags:?} {commits}");
            assert_eq!(
                commits["is_lower_bound"],
                kind == "asynchronous",
                "{commits}"
            );
            assert_eq!(trace.check(&["commits.count >= 31"]), 0);
            assert!(trace.text(&[]).contains("COMMITS by role"));
            if kind == "waited" {
                assert!(
                    number(&report["wal"]["commits_per_sync"]) > 0.8,
                    "{}",
                    report["wal"]
                );
            }
        }
    }
}

#[test]
fn autovacuum_and_a_backend_that_exits_commit_too() {
    let server = Server::new(&[
        "autovacuum=on",
        "autovacuum_naptime=1s",
        "synchronous_commit=off",
    ]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    // Dropping the temporary table is a transaction of its own.
    server.run(&["create temp table gone (n int)"]);
    session.column("create table t as select generate_series(1, 9000)");
    let analysed = "select autoanalyze_count from pg_stat_user_tables where relname = 't'";
    wait_until("it is analysed", || session.number(analysed) > 0);
    let report = trace.finish();
    assert_eq!(report.commits_of("client backend")["count"], 3);
    assert!(number(&report.commits_of("autovacuum worker")["count"]) >= 1.0);
}

#[test]
fn a_transaction_that_writes_wal_without_an_xid_is_no_commit() {
    let server = Server::new(&["wal_log_hints=on", "max_prepared_transactions=1"]);
    let (mut session, mut wire) = (server.connect(), Wire::connect(&server));
    for (flags, table) in SOURCES.into_iter().zip(["a", "b"]) {
        session.column(&format!("create table {table} as select 1 as n"));
        session.column("checkpoint");
        let before = session.number(NEXT_XID);
        let report = Trace::of(&server, flags, || {
            // Parsing sets hint bits in the catalogs, in a transaction of its own.
            wire.round_trip(&[Parse(table, &format!("insert into {table} values (2)"))]);
            (0..3).for_each(|_| wire.round_trip(&[Run(table)]));
            session.column("checkpoint");
            session.column(&format!("select count(*) as hinting from {table}"));
            for end in ["commit", "rollback"] {
                session.column(&format!(
                    "begin; delete from {table} where n = 1; select pg_current_xact_id()"
                ));
                session.column("prepare transaction 'x'");
                session.column(&format!("{end} prepared 'x'"));
            }
        });
        let counts = |part: &str| {
            ["count", "without_xid"].map(|key| number(&report.query(part)["commits"][key]))
        };
        assert_eq!(counts("insert"), [3.0, 1.0], "{flags:?}");
        assert_eq!(counts("hinting"), [0.0, 1.0], "{flags:?}");
        assert_eq!(counts("commit prepared")[0], 1.0);
        let rolled_back = 1;
        let committed = session.number(NEXT_XID) - before - rolled_back;
        assert_eq!(report.commits_of("client backend")["count"], committed);
    }
}
