//! A budget's parts add up to the wall time, and that is the time which the client saw.

use std::time::{Duration, Instant};

use serde_json::Value;

use crate::{
    INSERT, SCAN, run_alone, server_for_inserts,
    support::{Server, Trace, assert_near, assert_null, number},
    trace_session,
};

fn sum(parts: &Value) -> f64 {
    parts.as_object().unwrap().values().map(number).sum()
}

fn share(query: &Value, part: &str) -> f64 {
    number(&query["budget"]["parts_ns"][part]) / number(&query["budget"]["wall_ns"])
}

/// Compares the parts with the round trips, which the probes time separately, from end to end.
#[track_caller]
fn assert_adds_up(query: &Value) {
    let budget = &query["budget"];
    assert_eq!(budget["round_trips"]["count"], query["round_trips"]);
    let end_to_end_ns = number(&budget["round_trips"]["total_ns"]);
    assert_near(sum(&budget["parts_ns"]), end_to_end_ns, 0.02);
    assert_near(number(&budget["wall_ns"]), end_to_end_ns, 0.02);
    let slowest = query["slowest_round_trips"].as_array().unwrap();
    assert_eq!(slowest.len() as f64, number(&query["round_trips"]).min(3.0));
    for trip in slowest {
        assert_near(sum(&trip["parts_ns"]), number(&trip["wall_ns"]), 0.02);
    }
}

#[test]
fn wall_time_is_what_the_client_measured_under_each_method() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    let work = format!(
        "select ({SCAN}), (select count(*) from generate_series(1, 500000)), pg_sleep(0.7)"
    );
    for (method, part) in [
        ("sync", "prefetch"),
        ("worker", "io_wait"),
        ("io_uring", "io_submit"),
    ] {
        server.restart(&[&format!("io_method={method}")]);
        let (mut session, mut measured) = (server.connect(), Duration::ZERO);
        let report = Trace::of(&server, &[], || {
            // Time before the query is not the query's.
            std::thread::sleep(Duration::from_millis(200));
            let started = Instant::now();
            session.column(&work);
            measured = started.elapsed();
        });
        let query = report.query("pg_sleep");
        assert_adds_up(query);
        assert_near(
            number(&query["budget"]["wall_ns"]),
            measured.as_nanos() as f64,
            0.02,
        );
        assert!(
            share(query, part) > 0.0 && share(query, "outside_syscalls") > 0.0,
            "{query}"
        );
        assert!(number(&query["budget"]["parts_ns"]["other"]) >= 0.7e9);
    }
}

#[test]
fn short_round_trips_add_up_in_every_protocol() {
    let _alone = run_alone();
    let server = server_for_inserts();
    for protocol in ["-Msimple", "-Mextended"] {
        let report = Trace::of(&server, &[], || {
            server.pgbench(INSERT, &["-c4", "-t200", protocol])
        });
        let query = report.query("insert");
        assert_eq!(query["round_trips"], 800);
        assert_adds_up(query);
    }
}

#[test]
fn the_slowest_round_trips_show_their_own_causes() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let (mut holder, mut waiter) = (server.connect(), server.connect());
    let (pid, count) = (waiter.pid, "select count(*) from events");
    let report = Trace::of(&server, &[], || {
        (0..200).for_each(|_| drop(waiter.column(count)));
        holder.column("begin; lock events");
        std::thread::scope(|scope| {
            scope.spawn(|| waiter.column(count));
            server.connect().wait_for_wait_event(pid, "relation");
            holder.column("select pg_sleep(0.5); commit");
        });
    });
    let query = report.query("count(*)");
    assert_adds_up(query);
    let (trips, slowest) = (
        &query["budget"]["round_trips"],
        &query["slowest_round_trips"],
    );
    assert_eq!(slowest[0]["wall_ns"], trips["max_ns"]);
    assert_eq!(
        slowest[0]["parts_ns"]["lock"],
        query["budget"]["parts_ns"]["lock"]
    );
    assert!(number(&slowest[0]["parts_ns"]["lock"]) >= 0.5e9);
    assert!(number(&trips["p99_ns"]) < number(&trips["max_ns"]));
}

#[test]
fn a_client_that_does_not_read_is_charged_for_it() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut session = server.connect();
    let report = Trace::of(&server, &[], || {
        let sql = "copy (select repeat('x', 1000) from generate_series(1, 5000)) to stdout";
        let mut rows = session.client.copy_out(sql).unwrap();
        std::thread::sleep(Duration::from_secs(1));
        std::io::copy(&mut rows, &mut std::io::sink()).unwrap();
    });
    assert!(share(report.query("copy"), "client") > 0.8);
}

#[test]
fn parallel_work_stands_beside_the_budget() {
    let _alone = run_alone();
    let server = Server::new(&["max_parallel_workers_per_gather=2"]);
    let sleep = "select pg_sleep(0.6)";
    let report = trace_session(&server, &["set debug_parallel_query = on", sleep]);
    let query = report.query("pg_sleep");
    assert_adds_up(query);
    assert!(
        number(&query["budget"]["parallel_workers_ns"]["other"]) >= 0.6e9,
        "{query}"
    );
    assert!(
        number(&query["budget"]["parts_ns"]["parallel_wait"]) >= 0.5e9,
        "{query}"
    );
}

#[test]
fn a_query_that_outlasts_the_trace_has_the_traces_time() {
    let _alone = run_alone();
    let server = server_for_inserts();
    server.run(&[
        "create function spin() returns void as 'begin loop end loop; end' language plpgsql",
    ]);
    let mut holder = server.connect();
    holder.column("begin; lock events");
    let (mut blocked, mut spinning) = (server.connect(), server.connect());
    let pids = [blocked.pid, spinning.pid];
    let report = std::thread::scope(|scope| {
        scope.spawn(|| blocked.client.simple_query("table events").unwrap_err());
        scope.spawn(|| spinning.client.simple_query("select spin()").unwrap_err());
        server.connect().wait_for_wait_event(pids[0], "relation");
        let mut trace = Trace::start(&server, &["-d", "1s"]);
        let report = trace.wait();
        for query in ["events", "spin"] {
            assert_eq!(
                trace.check(&["--query", query, "round_trips.max < 900ms"]),
                1
            );
        }
        for pid in pids {
            server.run(&[&format!("select pg_cancel_backend({pid})")]);
        }
        report
    });
    for (text, part) in [("table events", "lock"), ("spin", "outside_syscalls")] {
        let query = report.query(text);
        assert_near(
            number(&query["budget"]["parts_ns"][part]),
            number(&report["duration_ns"]),
            0.02,
        );
        assert_null(&query["budget"]["round_trips"], "p50_ns");
    }
}
