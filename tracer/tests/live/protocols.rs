//! Statements are told apart and counted, however the client sends them.

use std::{io::Write, thread::sleep, time::Duration};

use crate::support::{Report, Rows, Server, Trace, assert_null};

const PRIME: u64 = 211;
const PROTOCOLS: [&str; 3] = ["simple", "extended", "prepared"];

/// With these settings, only a commit syncs the WAL.
const ONLY_COMMITS_SYNC: [&str; 3] = [
    "wal_writer_delay=10s",
    "wal_level=minimal",
    "max_wal_senders=0",
];

fn server_with_table(settings: &[&str]) -> Server {
    let mut server = Server::new(&[]);
    server.run(&["create table t (n int, s text)"]);
    server.restart(&[&ONLY_COMMITS_SYNC, settings].concat());
    server
}

#[track_caller]
fn assert_committed(report: &Report, part: &str, times: u64) {
    assert_eq!(report.query(part)["round_trips"], times, "{part}");
    let syncs = report.rows(part).syscall("fdatasync");
    assert_eq!(
        syncs.with("wait_event", "IO:WalSync").count(),
        times,
        "{part}"
    );
}

#[test]
fn inserts_with_varying_literals_are_one_query_in_each_protocol() {
    let script = "\\set n random(-1000000, 1000000)\ninsert into t values (:n, 'some text');";
    for ids in ["compute_query_id=off", "compute_query_id=on"] {
        let server = server_with_table(&[ids]);
        for protocol in PROTOCOLS {
            let report = Trace::of(&server, &[], || {
                server.pgbench(script, &["-M", protocol, "-t", &PRIME.to_string()]);
            });
            assert_eq!(
                report.texts(),
                ["insert into t values ($1, $2)"],
                "{protocol}"
            );
            assert_committed(&report, "insert", PRIME);
            assert_eq!(
                report.query("insert")["prepares"],
                u64::from(protocol == "prepared")
            );
        }
    }
}

#[test]
fn a_statement_prepared_before_the_trace_is_known() {
    let server = server_with_table(&[]);
    let mut session = server.connect();
    let insert = session.client.prepare("insert into t values ($1)").unwrap();
    let report = Trace::of(&server, &[], || {
        for n in 0..PRIME as i32 {
            session.client.execute(&insert, &[&n]).unwrap();
        }
        // Closing the statement is a round trip, but must not count as an execution.
        drop(insert);
        session.column("select 1");
    });
    assert_committed(&report, "insert into t values ($1)", PRIME);
}

#[test]
fn an_explicit_commit_gets_the_flush() {
    let server = server_with_table(&[]);
    for protocol in PROTOCOLS {
        let report = Trace::of(&server, &[], || {
            let script = "begin;\ninsert into t values (1);\ncommit;";
            server.pgbench(script, &["-M", protocol, "-t", "13"]);
        });
        assert_committed(&report, "commit", 13);
        assert_eq!(report.query("insert")["round_trips"], 13);
        assert_eq!(report.rows("insert").syscall("fdatasync").count(), 0);
    }
}

#[test]
fn identifiers_and_databases_keep_queries_apart() {
    let server = Server::new(&[]);
    server.run(&[
        "create table t01 (n int)",
        "create table t02 (n int)",
        "create database other",
    ]);
    let report = Trace::of(&server, &[], || {
        server.run(&[
            "select 1 from t01",
            "select 22 from t01 /* c */",
            "select 1 from t02",
        ]);
        server
            .sql(&["select 'both'", "\\c other", "select $$both$$"])
            .unwrap();
    });
    assert_eq!(report.query("t01")["round_trips"], 2);
    assert_eq!(report.query("t02")["round_trips"], 1);
    let both = report
        .list("queries")
        .iter()
        .filter(|query| query["text"] == "select $1");
    let mut databases: Vec<_> = both
        .map(|query| query["database"].as_str().unwrap())
        .collect();
    databases.sort_unstable();
    assert_eq!(databases, ["other", "postgres"]);
}

/// These make no syscall while they execute, so the server shows only their first 1,023 bytes.
#[test]
fn statements_that_differ_after_a_long_prefix_stay_apart() {
    let server = server_with_table(&[]);
    let columns: String = (0..150).map(|n| format!("0 as column_{n}, ")).collect();
    let statement = |last: &str| format!("select :n as first, {columns} 1 as {last};\n");
    let script = format!(
        "\\set n random(1, 100000)\n{}{}",
        statement("one"),
        statement("two")
    );
    for protocol in PROTOCOLS {
        let report = Trace::of(&server, &[], || {
            server.pgbench(&script, &["-M", protocol, "-t", "17"]);
        });
        assert_eq!(report.texts().len(), 2, "{protocol}: {:#?}", report.texts());
        for last in ["as one", "as two"] {
            assert_eq!(report.query(last)["round_trips"], 17, "{protocol}");
            assert_eq!(report.query(last)["text_cut"], false);
        }
    }
}

#[test]
fn a_statement_that_cannot_be_read_whole_is_marked_as_cut() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let huge = format!("select pg_sleep(0.01), length('{}')", "x".repeat(1 << 20));
    let report = Trace::of(&server, &[], || drop(session.column(&huge)));
    let query = report.query("pg_sleep");
    assert_eq!(query["text"], "select pg_sleep($1), length($2");
    assert_eq!(
        (&query["text_cut"], &query["round_trips"]),
        (&true.into(), &1.into())
    );
    assert!(report.notes().contains("marked as cut"));
}

#[test]
fn think_time_is_idle_but_feeding_a_copy_is_not() {
    const PAUSE: Duration = Duration::from_millis(300);
    let server = server_with_table(&[]);
    let mut session = server.connect();
    let report = Trace::of(&server, &[], || {
        for sql in ["select 1 as quick", "begin"] {
            session.column(sql);
            sleep(PAUSE);
        }
        let mut copy = session.client.copy_in("copy t (n) from stdin").unwrap();
        sleep(PAUSE);
        copy.write_all(b"1\n").unwrap();
        copy.finish().unwrap();
        session.column("commit");
    });
    let waits = |rows: Rows<'_>| rows.with("wait_event", "Client:ClientRead").sum("total_ns");
    assert_eq!(waits(report.rows("quick")), 0);
    assert_eq!(waits(report.rows("begin")), 0);
    let most_of_a_pause = PAUSE.as_nanos() as u64 / 2;
    assert!(waits(report.outside("idle")) > most_of_a_pause);
    assert!(waits(report.outside("idle_in_transaction")) > most_of_a_pause);
    assert!(waits(report.rows("copy")) > most_of_a_pause);
}

#[test]
fn without_track_activities_round_trips_are_unknown() {
    let server = server_with_table(&["track_activities=off"]);
    let mut trace = Trace::start(&server, &[]);
    server.pgbench("insert into t values (1);", &["-t", "7"]);
    let report = trace.finish();
    assert_eq!(report.rows("insert").syscall("fdatasync").count(), 7);
    assert_null(report.query("insert"), "round_trips");
    assert!(report.outside("unattributed").syscall("sendto").count() >= 7);
    assert!(report.notes().contains("track_activities"));
}
