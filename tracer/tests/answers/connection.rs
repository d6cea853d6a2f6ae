//! `--dsn`: names for files, and the server's own counters beside the traced ones.

use std::process::Command;

use crate::{
    SCAN, insert, run_alone,
    support::{Server, Trace, assert_null, installation, number, refused, succeed},
};

/// With the tests' own psql first on the path.
fn trace_command(server: &Server, dsn: &str) -> Command {
    let mut command = server.trace_command();
    let path = format!(
        "{}:{}",
        installation().bindir.display(),
        std::env::var("PATH").unwrap()
    );
    command.env("PATH", path).args(["--dsn", dsn]);
    command
}

#[test]
fn files_get_names_and_the_counts_agree() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let odd = r"host=nowhere it's \odd";
    server.run(&[
        "create table events (value int)",
        &format!("create database \"{odd}\""),
    ]);
    let in_odd = |server: &Server, sql: &str| succeed(server.psql(&[sql]).env("PGDATABASE", odd));
    in_odd(
        &server,
        "create table elsewhere as select generate_series(1, 10000) id",
    );
    for method in ["io_method=worker", "io_method=io_uring"] {
        server.restart(&[method, "wal_writer_delay=10s"]);
        let path = server.run(&["select pg_relation_filepath('a')"]);
        // An empty string leaves everything to the PG* variables.
        let mut trace = Trace::spawn(&mut trace_command(&server, ""));
        let own = "select pid from pg_stat_activity where application_name = 'pgstrace'";
        let own: u32 = server.run(&[own]).parse().unwrap();
        server.run(&[SCAN]);
        in_odd(&server, "select max(id) from elsewhere");
        insert(&server, 1, 100);
        let report = trace.finish().flawless();

        let busiest = &report.query("sum")["files"][0];
        assert_eq!(
            (&busiest["path"], &busiest["relation"]),
            (&path.into(), &"public.a".into())
        );
        assert!(
            report.query("sum")["files"]
                .to_string()
                .contains("public.a_k_idx")
        );
        assert!(
            report.query("max")["files"]
                .to_string()
                .contains("public.elsewhere")
        );
        assert!(
            report
                .list("processes")
                .iter()
                .all(|process| process["pid"] != own)
        );
        assert!(!report.texts().concat().contains("pg_stat_io"));
        assert_eq!(report.list("pg_stat_io").len(), 5);
        for row in report.list("pg_stat_io") {
            // The walwriter reports its few flushes late.
            let slack = if row["counter"].as_str().unwrap().starts_with("wal") {
                3.0
            } else {
                0.0
            };
            assert!(
                (number(&row["traced"]) - number(&row["pg_stat_io"])).abs() <= slack,
                "{row}"
            );
        }
        assert!(trace.text(&[]).contains("public.a in base/"));
    }
}

#[test]
fn a_connection_that_fails_or_leads_elsewhere_is_refused() {
    let _alone = run_alone();
    let (server, other) = (Server::new(&[]), Server::new(&[]));
    refused(
        &mut trace_command(&server, "dbname=missing"),
        &["--dsn cannot connect", "missing"],
    );
    refused(
        &mut trace_command(&server, "sslmode=sometimes"),
        &["sslmode"],
    );
    let elsewhere = format!("host={}", other.home().display());
    refused(&mut trace_command(&server, &elsewhere), &["another server"]);
}

#[test]
fn losing_the_connection_does_not_lose_the_trace() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut trace = Trace::spawn(&mut trace_command(&server, ""));
    server.run(&["select pg_terminate_backend(pid) from pg_stat_activity where application_name = 'pgstrace'"]);
    let report = trace.finish();
    assert_null(&report, "pg_stat_io");
    assert!(
        report.notes().contains("pg_stat_io could not be read"),
        "{}",
        report.notes()
    );
    assert_eq!(report.query("pg_terminate_backend")["round_trips"], 1);
}
