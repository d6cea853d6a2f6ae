//! Transactions and their applications, against `pg_stat_database` and the WAL's position.

use pgstrace_sandbox::Installation;
use serde_json::{Value, json};

use crate::support::{Report, Server, Trace, wait_until};

/// The sum of a figure over the shapes whose statements, joined by `|`, contain `part`.
fn sum(report: &Report, part: &str, outcome: &str, key: &str) -> u64 {
    let has_part = |shape: &&Value| {
        let texts = shape["statements"]
            .as_array()
            .unwrap()
            .iter()
            .map(|text| text.as_str().unwrap());
        format!("|{}|", Vec::from_iter(texts).join("|")).contains(part)
            && shape["outcome"] == outcome
    };
    let shapes = report.list("transactions").iter().filter(has_part);
    shapes.map(|shape| shape[key].as_u64().unwrap()).sum()
}

pub fn each_way_to_end_one_agrees_with_pg_stat_database(installation: &Installation) {
    let server = Server::on(
        installation,
        &["max_prepared_transactions=1", "compute_query_id=on"],
    );
    server.run(&["create table t (n int unique deferrable initially deferred)"]);
    // From another database, so that looking counts nothing in this one.
    let counts = || {
        let sql = "select xact_commit || ' ' || xact_rollback from pg_stat_database where datname = 'postgres'";
        let row = server
            .sql(&["\\c template1", "select pg_sleep(0.7)", sql])
            .unwrap();
        let numbers = row
            .split_whitespace()
            .map(|number| number.parse::<u64>().unwrap());
        <[u64; 2]>::try_from(Vec::from_iter(numbers)).unwrap()
    };
    let scripts = [
        (3, "select 1"),
        (5, "select 1 / 0"),
        (2, "select nothing"),
        (7, "begin|insert into t values (null)|rollback"),
        (11, "begin|select 1 % 0|commit"),
        (
            13,
            "begin|savepoint a|select sqrt(-1)|rollback to a|insert into t select null|commit",
        ),
        (17, "begin|insert into t values (1), (1)|commit"),
        (19, "begin|delete from t|commit and chain|select now()|end"),
        (
            23,
            "begin|insert into t (n) values (null)|prepare transaction 'x'|commit prepared 'x'",
        ),
        (29, "do 'begin raise warning ''only''; end'"),
        (1, "begin|select pi()"),
    ];
    let before = counts();
    let report = Trace::of(&server, &[], || {
        let mut session = server.connect();
        for (times, script) in scripts {
            for statement in (0..times).flat_map(|_| script.split('|')) {
                let _ = session.client.simple_query(statement);
            }
        }
        let process = format!("/proc/{}", session.pid);
        drop(session);
        wait_until("the backend has exited", || {
            !std::fs::exists(&process).unwrap()
        });
    });
    for (part, outcome, count) in [
        ("|select $1|", "committed", 3),
        ("|select $1 / $2|", "rolled_back", 5),
        ("|select nothing|", "rolled_back", 2),
        ("*/|rollback|", "rolled_back", 7),
        ("% $2|commit|", "rolled_back", 11),
        ("|select sqrt($1)|rollback to", "committed", 13),
        ("|begin|insert into t values", "rolled_back", 7 + 17),
        ("|begin|delete from t|commit and chain|", "committed", 19),
        ("|select now()|", "committed", 19),
        ("|prepare transaction", "prepared", 23),
        ("|commit prepared", "committed", 23),
        ("|do ", "committed", 29),
        ("|begin|select pi()|", "rolled_back", 1),
    ] {
        assert_eq!(
            sum(&report, part, outcome, "count"),
            count,
            "{part} in {:#}",
            report["transactions"]
        );
    }
    assert!(sum(&report, "", "prepared", "commit_wait_ns") > 0);

    // The server also counts the start of each connection, and each COMMIT PREPARED twice.
    let connections = 2;
    let ours = [
        sum(&report, "", "committed", "count") + 23 + connections,
        sum(&report, "", "rolled_back", "count"),
    ];
    let after = counts();
    assert_eq!([after[0] - before[0], after[1] - before[1]], ours);
}

pub fn their_figures_agree_with_pgbench_and_pg_stat_statements(installation: &Installation) {
    let server = Server::on(
        installation,
        &["shared_preload_libraries=pg_stat_statements"],
    );
    server.run(&[
        "create extension pg_stat_statements",
        "create table t (n int)",
        "create role app login superuser",
    ]);
    let script =
        "begin;\ninsert into t values (1);\n\\sleep 10 ms\ninsert into t values (2);\nend;";
    let (mut early, mut asleep, mut late) = (server.connect(), server.connect(), server.connect());
    for (session, name) in [(&mut early, "pi()"), (&mut asleep, "now()")] {
        session.column("begin");
        session.column(&format!("select {name}"));
    }
    let report = Trace::of(&server, &[], || {
        server.pgbench(
            script,
            &[
                "-c3",
                "-t11",
                "-Mprepared",
                "user=app dbname=postgres application_name=billing",
            ],
        );
        early.column("end");
        late.column("begin");
        late.column("select user");
    });
    let shape = report
        .list("transactions")
        .iter()
        .find(|shape| shape["application"] == "billing")
        .unwrap();
    assert_eq!(shape["statements"].as_array().unwrap().len(), 3, "{shape}");
    assert_eq!(
        json!([shape["user"], shape["count"], shape["round_trips"]]),
        json!(["app", 33, 4 * 33])
    );
    let [wall_ns, idle_ns, wait_ns, wal_bytes] =
        ["wall_ns", "idle_ns", "commit_wait_ns", "wal_bytes"]
            .map(|key| shape[key].as_u64().unwrap());
    assert!(
        idle_ns >= 33 * 10_000_000 && wait_ns > 0 && idle_ns + wait_ns < wall_ns,
        "{shape}"
    );
    // The extension leaves out the commit records, of 34 bytes or a few more.
    let inserted = server
        .connect()
        .number("select sum(wal_bytes) from pg_stat_statements where query like 'insert%'");
    assert!(
        (33 * 34..33 * 100).contains(&(wal_bytes - inserted)),
        "{wal_bytes} {inserted}"
    );

    let trace_ns = report["duration_ns"].as_u64().unwrap();
    assert_eq!(
        sum(&report, "|...|select pi()|end|", "committed", "count"),
        1,
        "{:#}",
        report["transactions"]
    );
    assert_eq!(
        sum(&report, "|...|select now()|", "open", "idle_ns"),
        trace_ns
    );
    assert_eq!(sum(&report, "|begin|select user|", "open", "count"), 1);
    assert!(!report.texts().concat().contains("now()"));
}
