//! Unusual orders of protocol messages give the right query, or none, and never a wrong one.

use std::thread;

use pgstrace_ebpf::abi::event::TEXT_LIMIT;

use crate::support::{
    Message::{Describe, Parse, Run},
    Server, Session, Trace, Wire, number, succeed, wait_until,
};

#[test]
fn describing_before_binding_is_still_a_round_trip() {
    let server = Server::new(&[]);
    let mut wire = Wire::connect(&server);
    let report = Trace::of(&server, &[], || {
        for _ in 0..7 {
            wire.round_trip(&[Parse("", "select 1"), Describe(""), Run("")]);
        }
        wire.round_trip(&[Parse("", "select 1"), Describe("")]);
    });
    assert_eq!(report.query("select")["round_trips"], 7);
    assert_eq!(report.query("select")["prepares"], 1);
}

#[test]
fn a_cursors_read_ahead_is_not_charged_to_the_next_statement_in_the_pipeline() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_workers=1"]);
    let mut wire = Wire::connect(&server);
    let cursor = "declare c cursor for select id from a where k between 1 and 3000";
    wire.pipeline(&["begin", "select pg_sleep(0)", cursor]);
    let mut trace = Trace::start(&server, &[]);
    for _ in 0..10 {
        wire.pipeline(&["move 250 in c", "select pg_sleep(0.05)"]);
    }
    let report = trace.finish();
    assert_eq!(report.rows("pg_sleep").role("io worker").count(), 0);
    let reads = report.totals().role("io worker").relation_reads().count();
    let placed = report
        .rows("move")
        .role("io worker")
        .relation_reads()
        .count();
    let unplaced = report.outside("unattributed").relation_reads().count();
    assert_eq!(placed + unplaced, reads);
    assert!(placed > 2 * unplaced);
}

#[test]
fn workers_never_read_one_scans_table_for_the_other_scan_of_a_round_trip() {
    let mut server = Server::with_tables(&["a", "b"]);
    let scans =
        ["a", "b"].map(|table| format!("select sum(id) from {table} where k between 1 and 1500"));
    // Too long to be read as far as its second statement.
    let padding = format!("/*{}*/;", " ".repeat(TEXT_LIMIT));
    for separator in [None, Some(";"), Some(&*padding)] {
        server.restart(&["io_workers=1", "compute_query_id=on"]);
        let (mut wire, mut session) = (Wire::connect(&server), server.connect());
        let paths = ["a", "b"].map(|table| {
            session
                .column(&format!("select pg_relation_filepath('{table}')"))
                .remove(0)
        });
        let report = Trace::of(&server, &[], || match separator {
            Some(separator) => drop(session.column(&scans.join(separator))),
            None => wire.pipeline(&[&scans[0], &scans[1]]),
        });
        let queries = report["queries"].as_array().unwrap().iter();
        let tables_read = queries.map(|query| {
            let files = query["files"].as_array().into_iter().flatten();
            Vec::from_iter(
                files.filter_map(|file| paths.iter().position(|path| file["path"] == **path)),
            )
        });
        let mut tables_read = Vec::from_iter(tables_read.filter(|tables| !tables.is_empty()));
        tables_read.sort();
        assert_eq!(tables_read, [[0], [1]], "{:?}", separator.map(str::len));
        assert!(report.totals().role("io worker").relation_reads().count() > 200);
    }
}

#[test]
fn under_e_each_scan_of_a_pipeline_has_the_reads_that_it_has_alone() {
    let mut server = Server::with_tables(&["a", "b"]);
    let scans =
        ["a", "b"].map(|table| format!("select sum(id) from {table} where k between 1 and 1500"));
    let [alone, piped] = [1, 2].map(|in_a_round_trip| {
        server.restart(&["io_workers=1", "compute_query_id=on"]);
        let mut wire = Wire::connect(&server);
        let report = Trace::of(&server, &["-e", "pread64,preadv"], || {
            for together in scans.each_ref().map(String::as_str).chunks(in_a_round_trip) {
                wire.pipeline(together);
            }
        });
        assert!(report.rows("from b").role("io worker").count() > 100);
        ["from a", "from b"].map(|query| report.rows(query).relation_reads().sum("bytes"))
    });
    assert_eq!(piped, alone);
}

#[test]
fn a_long_statement_is_not_taken_for_an_earlier_one_with_its_prefix() {
    let server = Server::new(&[]);
    let columns: String = (0..150).map(|n| format!("0 as column_{n}, ")).collect();
    let [old, new] = ["old", "new"].map(|last| format!("select {columns} 1 as {last}"));
    let mut wire = Wire::connect(&server);
    wire.pipeline(&[&old, &new, &old, &new]);
    let report = Trace::of(&server, &[], || {
        wire.round_trip(&[Parse("", &old)]);
        wire.round_trip(&[Run("")]);
        // Two statements in one receive, so which one is now unnamed cannot be told.
        wire.pipeline(&["select 1", &new]);
        for _ in 0..5 {
            wire.round_trip(&[Run("")]);
        }
    });
    assert_eq!(report.query("as old")["round_trips"], 1);
    let all = report
        .list("queries")
        .iter()
        .map(|query| query["round_trips"].as_u64().unwrap());
    assert_eq!(all.sum::<u64>(), 7);
}

#[test]
fn a_lock_wait_in_describe_is_not_idle_time() {
    assert_describe_is_unattributed(&[]);
    assert_describe_is_unattributed(&["--source", "strace"]);
}

fn assert_describe_is_unattributed(flags: &[&str]) {
    let server = Server::new(&["deadlock_timeout=1h"]);
    let (mut holder, mut wire) = (server.connect(), Wire::connect(&server));
    holder.column("create table t (n int)");
    wire.round_trip(&[Parse("s", "select * from t")]);
    holder.column("begin; lock table t");
    let mut trace = Trace::start(&server, flags);
    thread::scope(|scope| {
        scope.spawn(|| wire.round_trip(&[Describe("s"), Run("s")]));
        let waiting = "select pid from pg_locks where not granted";
        wait_until("it waits", || !holder.column(waiting).is_empty());
        let pid = holder.number(waiting) as u32;
        server.connect().wait_for_wait_event(pid, "relation");
        holder.column("commit");
    });
    let report = trace.finish();
    let waits = |kind: &str| {
        report
            .outside(kind)
            .with("wait_event", "Lock:relation")
            .count()
    };
    assert_eq!(waits("idle"), 0, "{flags:?}");
    assert!(waits("unattributed") > 0, "{flags:?}");
}

const SOURCES: [&[&str]; 2] = [&[], &["--source", "strace"]];
const HEAVY: &str = "select count(*) as heavy from numbers a, numbers b where a.n + b.n > 0";
const LIGHT: &str = "insert into light values (1)";
const STATISTICS: [&str; 2] = [
    "shared_preload_libraries=pg_stat_statements",
    "enable_seqscan=on",
];

fn server_for_timing(settings: &[&str]) -> Server {
    let server = Server::new(&[&STATISTICS, settings].concat());
    server.run(&[
        "create extension pg_stat_statements",
        "create table numbers as select generate_series(1, 800) as n",
        "create table light (n int)",
        "vacuum analyze numbers",
    ]);
    server
}

/// What `pg_stat_statements` has for `HEAVY` since the last call.
fn take_heavy_ns(session: &mut Session) -> f64 {
    let heavy_ns = session.number(
        "select (total_exec_time * 1e6)::bigint from pg_stat_statements where query ~ 'as [h]eavy'",
    );
    session.column("select pg_stat_statements_reset()");
    heavy_ns as f64
}

#[test]
fn a_statement_that_is_seen_at_a_pause_keeps_its_time() {
    let server = server_for_timing(&[]);
    let (mut observer, mut wire) = (server.connect(), Wire::connect(&server));
    let paused =
        "select pid from pg_stat_activity where state = 'active' and wait_event = 'ClientRead'";
    for flags in SOURCES {
        let report = Trace::of(&server, flags, || {
            for _ in 0..5 {
                wire.send(&[Parse("", HEAVY), Run("")]);
                wait_until("it pauses", || !observer.column(paused).is_empty());
                wire.pipeline(&[LIGHT]);
            }
        });
        let heavy_ns = take_heavy_ns(&mut observer);
        report.assert_placed("as heavy", "into light", heavy_ns);
        assert!(report.outside_ns("as heavy") > 0.8 * heavy_ns);
        assert!(!report.texts().concat().contains("[pipelines"), "{flags:?}");
    }
}

#[test]
fn the_time_of_a_statement_that_is_never_seen_goes_to_the_row_for_pipelines() {
    let server = server_for_timing(&[]);
    let (mut observer, mut wire) = (server.connect(), Wire::connect(&server));
    wire.round_trip(&[Parse("h", HEAVY), Parse("l", LIGHT)]);
    for flags in SOURCES {
        let mut trace = Trace::start(&server, flags);
        for _ in 0..4 {
            wire.round_trip(&[Run("h"), Run("l")]);
            wire.pipeline(&[HEAVY, LIGHT]);
        }
        let report = trace.finish().flawless();
        report.assert_placed("as heavy", "into light", take_heavy_ns(&mut observer));
        let row = report.query("[pipelines");
        assert_eq!(
            (&row["is_pipeline_row"], &row["database"]),
            (&true.into(), &"postgres".into())
        );
        let before = report.list("queries").iter();
        let before = before.map(|query| number(&query["budget"]["unplaced_before_ns"]));
        assert_eq!(before.sum::<f64>(), number(&row["budget"]["wall_ns"]));
        assert!(report.notes().contains("passed in pipelines"));
        assert!(trace.text(&[]).contains("more passed just before it"));
    }
}

#[test]
fn with_ids_a_strings_last_statement_does_not_get_its_time() {
    let server = server_for_timing(&[]);
    let mut session = server.connect();
    for flags in SOURCES {
        let report = Trace::of(&server, flags, || {
            for _ in 0..5 {
                session.column(&format!("{HEAVY}; {LIGHT}"));
            }
        });
        let heavy_ns = take_heavy_ns(&mut session);
        let queries = report.list("queries").iter();
        let last = queries
            .max_by_key(|query| query["round_trips"].as_u64())
            .unwrap();
        let own_ns = number(&last["budget"]["parts_ns"]["outside_syscalls"]);
        assert!(own_ns < 0.3 * heavy_ns, "{flags:?}");
        assert!(
            report.outside_ns("[pipelines") > 0.5 * heavy_ns,
            "{flags:?}"
        );
    }
}

#[test]
fn over_tls_a_pipeline_is_told_from_one_statements_planning() {
    let mut server = server_for_timing(&[]);
    let address = server.restart_with_tls(&STATISTICS);
    let pgbench = |name: &str, script: String| {
        let path = server.home().join(name);
        std::fs::write(&path, script).unwrap();
        let mut pgbench = server.client("pgbench");
        succeed(
            pgbench
                .args(["-n", "-t5", "-Mextended", "-f"])
                .arg(path)
                .arg(&address),
        );
    };
    let report = Trace::of(&server, &[], || {
        pgbench(
            "piped",
            format!("\\startpipeline\n{HEAVY};\n{LIGHT};\n\\endpipeline\n"),
        );
        // The planner works this out, during Bind.
        pgbench(
            "alone",
            "select length(factorial(9000)::text) as planned;".into(),
        );
    });
    let mut psql = server.client("psql");
    let sql = "select total_exec_time * 1e6 from pg_stat_statements where query ~ 'as [h]eavy'";
    let heavy_ns = succeed(psql.args(["-XAtc", sql, &address]));
    report.assert_placed("as heavy", "into light", heavy_ns.trim().parse().unwrap());
    assert_eq!(
        report.query("as planned")["budget"]["unplaced_before_ns"],
        0
    );
}

#[test]
fn a_statement_that_outlasts_the_trace_is_not_taken_for_the_one_before_it() {
    let server = Server::new(&[]);
    let (mut observer, mut wire) = (server.connect(), Wire::connect(&server));
    let endless = "do 'begin loop end loop; end'";
    wire.pipeline(&["do 'begin end'"]);
    let mut trace = Trace::start(&server, &[]);
    wire.send(&[
        Parse("", "select pg_sleep(0.01)"),
        Run(""),
        Parse("", endless),
        Run(""),
    ]);
    let running = "select pid from pg_stat_activity where query ~ '^do.*loop'";
    wait_until("it runs", || !observer.column(running).is_empty());
    let report = trace.finish();
    assert!(report.outside_ns("do $1") > 2e8);
    assert!(report.outside_ns("pg_sleep") < 0.5 * report.outside_ns("do $1"));
}

#[test]
fn a_transaction_in_one_round_trip_lists_what_was_seen_of_it_and_marks_the_rest() {
    let server = Server::new(&[]);
    let mut wire = Wire::connect(&server);
    let report = Trace::of(&server, &[], || {
        wire.pipeline(&["begin", "select pg_sleep(0.02)", "commit"]);
    });
    let [shape] = report.list("transactions") else {
        panic!("{}", report["transactions"]);
    };
    // Whether BEGIN took long enough to be noticed decides where the mark is.
    let mut listed = Vec::from_iter(
        shape["statements"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(|text| text.as_str()),
    );
    assert_eq!(listed.pop(), Some("commit"));
    listed.sort_unstable();
    assert_eq!(listed, ["...", "select pg_sleep($1)"]);
}
