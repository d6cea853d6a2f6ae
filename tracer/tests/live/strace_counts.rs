//! The strace source, against `pg_stat_io`, EXPLAIN and the eBPF source.

use std::{collections::BTreeMap, process::Command};

use serde_json::json;

use crate::support::*;

const WITH_MEMORY: &[&str] = &["--source", "strace"];
const PROTOCOL_ONLY: &[&str] = &["--source", "strace", "--protocol-only"];

fn scan(table: &str) -> String {
    format!("select sum(id) from {table} where k between 1 and 1500")
}

fn strace(server: &Server, flags: &[&str], work: impl FnOnce()) -> Report {
    let mut trace = Trace::spawn(&mut server.trace_as_owner(flags));
    work();
    trace.finish()
}

#[test]
fn as_the_servers_owner_it_agrees_with_pg_stat_io() {
    let mut server = Server::with_tables(&["a"]);
    server.run(&["create table c (n int)"]);
    for method in ["io_method=worker", "io_method=sync"] {
        for flags in [WITH_MEMORY, PROTOCOL_ONLY] {
            server.restart(&[method]);
            let mut monitor = server.connect();
            let mut figures = || {
                let of_backends =
                    "object = 'wal' and context = 'normal' and backend_type = 'client backend'";
                [
                    ("reads", "object <> 'wal'"),
                    ("read_bytes", "object <> 'wal'"),
                    ("fsyncs", of_backends),
                ]
                .map(|(column, condition)| {
                    monitor.statistic(&format!(
                        "select sum({column}) from pg_stat_io where {condition}"
                    ))
                })
            };
            figures();
            let before = figures();
            let report = strace(&server, flags, || {
                server.run(&[
                    &scan("a"),
                    "insert into c values (1)",
                    "insert into c values (2)",
                ]);
            });
            let (after, report) = (figures(), report.flawless());

            let (reads, syncs) = (
                report.totals().relation_reads(),
                report.totals().role("client backend").syscall("fdatasync"),
            );
            let traced = [reads.count(), reads.sum("bytes"), syncs.count()];
            assert_eq!(
                traced,
                [0, 1, 2].map(|index| after[index] - before[index]),
                "{method} {flags:?}"
            );
            let by_workers = report
                .rows("from a")
                .relation_reads()
                .role("io worker")
                .count();
            assert_eq!(by_workers > 500, method == "io_method=worker");
            assert_eq!(
                (&report["source"], &report["quality"]["latency_inflated"]),
                (&json!("strace"), &json!(true))
            );
        }
    }
}

/// Each query's round trips, and its calls that do not vary from run to run.
fn fingerprint(report: &Report) -> BTreeMap<String, String> {
    let of_query = |text: &str| {
        let query = report
            .list("queries")
            .iter()
            .find(|query| query["text"] == text)
            .unwrap();
        let rows = Rows::in_lists([&query["syscalls"]]);
        let reads = rows.relation_reads();
        let others = rows.syscall("fadvise64|fdatasync|sendto").counts();
        let trips = (
            &query["round_trips"],
            &query["prepares"],
            &query["database"],
        );
        format!(
            "{trips:?} {} {} {others:?}",
            reads.count(),
            reads.sum("bytes")
        )
    };
    report
        .texts()
        .into_iter()
        .map(|text| (text.to_owned(), of_query(text)))
        .collect()
}

#[test]
fn both_sources_and_a_log_agree_on_one_run() {
    let mut server = Server::with_tables(&["a"]);
    server.run(&["create table c (n int)"]);
    for (method, flags) in [
        ("io_method=worker", WITH_MEMORY),
        ("io_method=sync", WITH_MEMORY),
        ("io_method=worker", PROTOCOL_ONLY),
        ("io_method=worker", &[]),
    ] {
        server.restart(&[method]);
        let work = || {
            server.run(&[
                &scan("a"),
                "select padding from a where id < 200",
                "copy a to '/dev/null'",
            ]);
            succeed(
                server
                    .client("psql")
                    .args(["replication=database", "-XcIDENTIFY_SYSTEM"]),
            );
            for protocol in ["-Msimple", "-Mextended", "-Mprepared"] {
                server.pgbench(
                    "begin;\ninsert into c values (7);\ncommit;",
                    &[protocol, "-c2", "-t13"],
                );
            }
        };
        let mut probes = Trace::start(&server, &[]);
        let by_strace = if flags.is_empty() {
            log_and_import(&server, work)
        } else {
            strace(&server, flags, work)
        };
        let (by_strace, by_probes) = (by_strace.flawless(), probes.finish().flawless());
        assert_eq!(
            fingerprint(&by_strace),
            fingerprint(&by_probes),
            "{method} {flags:?}"
        );
        assert_eq!(by_strace.query("commit")["round_trips"], 78);

        if flags == WITH_MEMORY {
            for (text, key) in [
                ("commit", "/commits/count"),
                ("commit", "/commits/leaders/count"),
                ("sum(id)", "/reads/settings"),
                ("sum(id)", "/fadvise/advised_reads/count"),
            ] {
                let [ours, theirs] =
                    [&by_strace, &by_probes].map(|report| report.query(text).pointer(key).unwrap());
                assert!(!theirs.is_null(), "{key}");
                assert_eq!(ours, theirs, "{key}");
            }
            let syncs = by_strace.rows("commit").with("wait_event", "IO:WalSync");
            assert!(syncs.count() > 0);
            assert_eq!(
                syncs.count(),
                by_probes.rows("commit").syscall("fdatasync").count()
            );
        }
    }
}

/// With the command that `import --help` gives.
fn log_and_import(server: &Server, work: impl FnOnce()) -> Report {
    let help = succeed(pgstrace().args(["import", "--help"]));
    let advised = help
        .lines()
        .find(|line| line.starts_with("  strace "))
        .unwrap();
    let (mut shell, postmaster) = (Command::new("sh"), server.postmaster_pid().unwrap());
    shell
        .args(["-c", &format!("exec {advised} 2>said")])
        .current_dir(server.home());
    let mut strace = shell.env("PM", postmaster.to_string()).spawn().unwrap();
    wait_until("strace has attached", || {
        processes_of(server).into_iter().all(is_traced)
    });
    work();
    std::thread::sleep(std::time::Duration::from_millis(200));
    signal(strace.id(), nix::sys::signal::SIGTERM);
    strace.wait().unwrap();
    Report::parse(&succeed(
        pgstrace()
            .args(["import", "--format", "json"])
            .arg(server.home().join("pg.log")),
    ))
}

#[test]
fn workers_reads_for_two_queries_at_once_are_exact_or_unattributed() {
    let mut server = Server::with_tables(&["a", "b"]);
    for flags in [WITH_MEMORY, PROTOCOL_ONLY] {
        server.restart(&["io_method=worker"]);
        let mut sessions = ["a", "b"].map(|table| (table, server.connect(), 0));
        sessions
            .iter_mut()
            .for_each(|(table, session, _)| session.warm_up(table));
        let report = strace(&server, flags, || {
            std::thread::scope(|scope| {
                for (table, session, blocks) in &mut sessions {
                    scope.spawn(|| *blocks = session.blocks_read(&scan(table)));
                }
            });
        });
        let blocks = |rows: Rows<'_>| rows.relation_reads().sum("bytes") / 8192;
        let unattributed = blocks(report.outside("unattributed"));
        assert_eq!(unattributed > 0, flags == PROTOCOL_ONLY);
        assert_eq!(blocks(report.totals()), sessions[0].2 + sessions[1].2);
        for (table, _, expected) in &sessions {
            let charged = blocks(report.rows(&format!("from {table}")));
            assert!(
                charged <= *expected && charged + unattributed >= *expected,
                "{flags:?}"
            );
        }
    }
}

#[test]
fn parallel_workers_are_charged_to_their_leader() {
    let mut server = Server::with_tables(&["a"]);
    for flags in [WITH_MEMORY, PROTOCOL_ONLY, &[]] {
        server.restart(&[
            "max_parallel_workers_per_gather=2",
            "debug_parallel_query=on",
            "io_method=sync",
        ]);
        let mut session = server.connect();
        session.warm_up("a");
        let mut blocks = 0;
        let work = || blocks = session.blocks_read(&scan("a"));
        let report = if flags.is_empty() {
            log_and_import(&server, work)
        } else {
            strace(&server, flags, work)
        };
        let reads = report
            .flawless()
            .rows("from a")
            .relation_reads()
            .role("parallel worker")
            .sum("bytes");
        assert!(reads / 8192 > blocks * 9 / 10 && blocks > 1000, "{flags:?}");
    }
}

#[test]
fn memory_shows_what_was_prepared_or_running_before_the_trace() {
    let server = Server::with_tables(&["a"]);
    let (mut holder, mut waiter, mut prepared) =
        (server.connect(), server.connect(), server.connect());
    let statement = prepared
        .client
        .prepare("select 'early' where $1::int > 0")
        .unwrap();
    holder.column("select pg_advisory_lock(1)");
    let pid = waiter.pid;
    let report = std::thread::scope(|scope| {
        scope.spawn(|| waiter.column("select pg_advisory_lock(1), 'stuck'"));
        holder.wait_for_wait_event(pid, "advisory");
        let report = strace(&server, WITH_MEMORY, || {
            (0..7).for_each(|_| drop(prepared.client.query(&statement, &[&1i32]).unwrap()));
        });
        holder.column("select pg_advisory_unlock(1)");
        report.flawless()
    });
    assert_eq!(report.query("::int >")["round_trips"], 7);
    let stuck = report
        .list("in_flight")
        .iter()
        .find(|call| call["pid"] == pid)
        .unwrap();
    assert_eq!(
        json!([stuck["wait_event"], stuck["query"]]),
        json!(["Lock:advisory", "select pg_advisory_lock($1), $2"])
    );
}

#[test]
fn memory_covers_tls_and_without_it_the_calls_are_unattributed() {
    let mut server = Server::with_tables(&["a"]);
    for flags in [WITH_MEMORY, PROTOCOL_ONLY] {
        let conninfo = server.restart_with_tls(&["io_method=sync"]);
        let mut psql = server.psql(&[&scan("a"), "select 1", "select 2"]);
        psql.arg(conninfo);
        let report = strace(&server, flags, || drop(succeed(&mut psql)));
        if flags == WITH_MEMORY {
            let report = report.flawless();
            assert!(report.rows("from a").relation_reads().count() > 1000);
            assert_eq!(
                report
                    .list("queries")
                    .iter()
                    .map(|query| query["round_trips"].clone())
                    .collect::<Vec<_>>(),
                [1, 2]
            );
        } else {
            assert!(report.texts().is_empty() && report.notes().contains("encrypted"));
            assert!(report.outside("unattributed").relation_reads().count() > 1000);
        }
    }
}

#[test]
fn a_cursors_read_ahead_is_not_charged_to_the_next_statement() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[
        "io_method=worker",
        "io_workers=1",
        "effective_io_concurrency=64",
    ]);
    let mut session = server.connect();
    session
        .client
        .batch_execute(
            "begin; declare c cursor for select id from a where k < 3000; select pg_sleep(0.01)",
        )
        .unwrap();
    let report = strace(&server, WITH_MEMORY, || {
        for _ in 0..10 {
            session.column("fetch 150 from c");
            session.column("select pg_sleep(0.01)");
        }
    });
    assert!(
        report
            .rows("fetch")
            .relation_reads()
            .role("io worker")
            .sum("bytes")
            > 500 * 8192
    );
    assert_eq!(report.rows("pg_sleep").relation_reads().count(), 0);
}

#[test]
fn a_reply_that_just_overflows_the_send_buffer_is_one_round_trip() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let report = strace(&server, WITH_MEMORY, || {
        // For a few of these lengths, the 8 kB buffer fills in the middle of ReadyForQuery.
        for length in 8100..8200 {
            let query = format!("select repeat('x', {length})");
            session.client.batch_execute(&query).unwrap();
        }
    });
    assert_eq!(report.query("repeat")["round_trips"], 100);
}
