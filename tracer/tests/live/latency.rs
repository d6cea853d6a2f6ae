//! Known delays come out as long as they were, under the right wait event.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use serde_json::Value;

use crate::support::{Rows, Server, Session, Trace};

const DELAY: Duration = Duration::from_millis(300);
const BLOCKED: &str = "select count(*) from t where n = 5";

/// The row's one call lies between the delay and what the client measured, and so does its bucket.
#[track_caller]
fn assert_one_call_between(row: &Value, shortest: Duration, longest: Duration) {
    let ns = row["max_ns"].as_u64().unwrap();
    assert!(
        (shortest..=longest).contains(&Duration::from_nanos(ns)),
        "{row}"
    );
    let buckets = row["histogram"].as_array().unwrap();
    let last = buckets.last().unwrap();
    let upper = last[0].as_u64().unwrap();
    assert_eq!(last[1], 1);
    assert!(ns < upper && upper <= ns + ns / 8, "{row}");
}

/// A server with a table, a session that holds it locked, and one that will want it.
fn locked_table(settings: &[&str]) -> (Server, Session, Session) {
    // The deadlock check would interrupt the wait.
    let server = Server::new(&[&["deadlock_timeout=1h"], settings].concat());
    let (mut holder, waiter) = (server.connect(), server.connect());
    holder.column("create table t (n int)");
    holder.column("begin; lock table t");
    (server, holder, waiter)
}

#[test]
fn a_sleep_lands_in_its_bucket_and_in_the_slow_list() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    session.column("select pg_sleep(0)");
    let mut trace = Trace::start(&server, &["--slow", "250ms"]);
    session.column("select 1");
    thread::sleep(DELAY);
    let (before, started) = (SystemTime::now(), Instant::now());
    session.column("select pg_sleep(0.3)");
    let (after, measured) = (SystemTime::now(), started.elapsed());
    let report = trace.finish().flawless();

    let sleeps = report.rows("pg_sleep").syscall("epoll_wait");
    let sleeps = sleeps.with("wait_event", "Timeout:PgSleep");
    // The server works out the timeout just before the call, and may be preempted in between.
    assert_one_call_between(sleeps.0[0], DELAY * 9 / 10, measured);

    let slow = report.list("slow_calls").iter();
    let slow: Vec<_> = slow
        .filter(|call| call["syscall"] == "epoll_wait")
        .collect();
    assert_eq!(slow.len(), 1, "idle waits are not slow calls: {slow:?}");
    assert_eq!(slow[0]["pid"], session.pid);
    assert_eq!(slow[0]["query"], "select pg_sleep($1)");
    assert_eq!(slow[0]["duration_ns"], sleeps.0[0]["max_ns"]);
    let time = humantime::parse_rfc3339(slow[0]["time"].as_str().unwrap()).unwrap();
    assert!(before - DELAY / 10 < time && time < after);
    assert!(trace.text(&[]).contains("epoll_wait [Timeout:PgSleep]"));
}

/// The wait comes during parse analysis, when the query id is still 0.
#[test]
fn a_lock_wait_belongs_to_the_query_that_waited() {
    for ids in ["compute_query_id=off", "compute_query_id=on"] {
        let (server, mut holder, mut waiter) = locked_table(&[ids]);
        let (mut monitor, pid) = (server.connect(), waiter.pid);
        let mut measured = Duration::ZERO;
        let report = Trace::of(&server, &[], || {
            if ids.ends_with("on") {
                // A bigint literal gives the same text another id.
                holder.column("select count(*) from t where n = 3000000000");
            }
            let started = Instant::now();
            thread::scope(|scope| {
                scope.spawn(|| waiter.column(BLOCKED));
                monitor.wait_for_wait_event(pid, "relation");
                thread::sleep(DELAY);
                holder.column("commit");
            });
            measured = started.elapsed();
        });
        let waits = |query: &Value| -> Vec<Value> {
            let rows = Rows::in_lists([&query["syscalls"]]).syscall("epoll_wait");
            rows.with("wait_event", "Lock:relation")
                .0
                .into_iter()
                .cloned()
                .collect()
        };
        let mut queries = report.list("queries").iter();
        let query = queries.find(|query| !waits(query).is_empty()).unwrap();
        assert_one_call_between(&waits(query)[0], DELAY, measured);
        assert_eq!(query["text"], "select count(*) from t where n = $1");
        assert_eq!(query["round_trips"], 1);
        assert_eq!(query["query_id"].is_string(), ids.ends_with("on"));
    }
}

#[test]
fn calls_cut_by_the_edges_of_a_trace_are_listed_and_not_counted() {
    let (server, mut holder, mut waiter) = locked_table(&[]);
    let (mut monitor, pid) = (server.connect(), waiter.pid);
    let mut at_end = Trace::start(&server, &[]);
    let (ended, throughout, began) = thread::scope(|scope| {
        let blocked = scope.spawn(|| waiter.column(BLOCKED));
        monitor.wait_for_wait_event(pid, "relation");
        let ended = at_end.finish();
        let throughout = Trace::of(&server, &[], || {});
        let began = Trace::of(&server, &[], || {
            thread::sleep(DELAY);
            holder.column("commit");
            blocked.join().unwrap();
        });
        (ended, throughout, began)
    });

    for (report, list, early) in [
        (&ended, "in_flight", false),
        (&throughout, "in_flight", true),
        (&began, "begun_before_trace", true),
    ] {
        let mut calls = report.list(list).iter();
        let call = calls.find(|call| call["wait_event"] == "Lock:relation");
        let call = call.unwrap_or_else(|| panic!("{list}: {}", report[list]));
        assert_eq!(call["pid"], pid);
        assert_eq!(call["syscall"], "epoll_wait");
        assert_eq!(call["query"], "select count(*) from t where n = $1");
        assert_eq!(call["began_before_trace"], early);
        assert!(call["observed_ns"].as_u64().unwrap() > 150_000_000);
        let waits = report.rows("from t").with("wait_event", "Lock:relation");
        assert_eq!(waits.syscall("epoll_wait").count(), 0);
    }
    assert_eq!(began.query("from t")["round_trips"], 1);
    assert!(at_end.text(&[]).contains("IN FLIGHT"));
    assert_eq!(
        ended.texts()[0],
        "select count(*) from t where n = $1",
        "it ranks first"
    );
}

#[test]
fn a_scan_already_running_keeps_its_workers_reads() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&[]);
    let (mut holder, mut scanner, mut monitor) =
        (server.connect(), server.connect(), server.connect());
    holder.column("select pg_advisory_lock(1)");
    let (pid, sql) = (
        scanner.pid,
        "select count(case when id = 100 then pg_advisory_lock(1) end) from a",
    );
    let report = thread::scope(|scope| {
        let scan = scope.spawn(|| scanner.column(sql));
        monitor.wait_for_wait_event(pid, "advisory");
        Trace::of(&server, &[], || {
            holder.column("select pg_advisory_unlock(1)");
            scan.join().unwrap();
        })
    });
    let by_workers = report.rows("from a").role("io worker").relation_reads();
    assert!(by_workers.sum("bytes") > 2000 * 8192);
    assert_eq!(
        by_workers.count(),
        report.totals().role("io worker").relation_reads().count()
    );
}
