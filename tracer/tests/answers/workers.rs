//! Where `io_method=worker` loses time, and the same reads under the other two methods.

use serde_json::json;

use crate::{
    SCAN, run_alone,
    support::{Server, Trace, assert_near, assert_null, number},
    trace_session,
};

const READS: &str = "select sum(reads) from pg_stat_io where object = 'relation'";
const READ_BYTES: &str = "select sum(read_bytes) from pg_stat_io where object = 'relation'";

#[test]
fn one_worker_is_saturated_and_eight_are_not() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a"]);
    // A backend wakes a hibernating background writer with kill too. The long delay keeps those
    // calls out of the count of io workers' wake-ups.
    let common = ["effective_io_concurrency=6", "bgwriter_delay=10s"];
    server.restart(&[&common[..], &["io_workers=1"]].concat());
    let one = trace_session(&server, &[SCAN]);
    assert_eq!(one.evidence("worker-pool-saturated")["workers"], 1);
    assert!(
        one.summary("worker-pool-saturated")
            .contains(if server.major() >= 19 {
                "io_max_workers=8"
            } else {
                "io_workers=8"
            })
    );
    one.assert_lacks("worker-handoff");
    assert_eq!(one.query("sum")["reads"]["in_flight_max"], 1);

    server.restart(&[&common[..], &["io_workers=8"]].concat());
    let eight = trace_session(&server, &[SCAN]);
    eight.assert_lacks("worker-pool-saturated");
    let most = number(&eight.query("sum")["reads"]["in_flight_max"]);
    assert!((2.0..=6.0).contains(&most), "{most}");

    for (report, size) in [(&one, 1), (&eight, 8)] {
        let (query, rows) = (report.query("sum"), report.rows("sum"));
        let (workers, by_workers) = (&query["workers"], rows.role("io worker"));
        assert_eq!(
            query["reads"]["by_workers"]["count"],
            by_workers.relation_reads().count()
        );
        let own = rows.role("client backend");
        assert_eq!(
            query["reads"]["by_backend"]["count"],
            own.relation_reads().count()
        );
        assert_eq!(
            workers["wakeups_sent"]["count"],
            own.syscall("kill").count()
        );
        assert_eq!(
            workers["wait_ns"],
            own.syscall("epoll_wait|epoll_pwait").sum("total_ns")
        );
        assert_eq!(workers["queued_ns"], 0);
        assert!(number(&workers["own_read_ns"]) <= by_workers.sum("total_ns") as f64);
        assert!(number(&workers["backend_wake_latency"]["p50_ns"]) > 0.0);
        assert!(number(&workers["worker_wake_latency"]["p50_ns"]) > 0.0);

        // The workers' busy time is at least the time of their reads, and not much more than the
        // query's own time for each worker.
        let shares = report
            .list("processes")
            .iter()
            .filter_map(|process| process["busy_fraction"].as_f64());
        assert_eq!(shares.clone().count(), size);
        let busy_ns = shares.sum::<f64>() * number(&report["duration_ns"]);
        assert!(busy_ns >= by_workers.relation_reads().sum("total_ns") as f64);
        assert!(busy_ns <= number(&query["budget"]["wall_ns"]) * size as f64 * 1.5);
    }
}

#[test]
fn a_query_queues_behind_anothers_reads() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a", "b"]);
    // With direct I/O and few buffers, a scan stays cold however often it is repeated.
    // Few connections leave each backend enough pins to keep many reads queued.
    server.restart(&[
        "io_workers=1",
        "debug_io_direct=data",
        "shared_buffers=16MB",
        "max_connections=5",
    ]);
    let (mut greedy, mut modest) = (server.connect(), server.connect());
    modest.column("set effective_io_concurrency = 1");
    let report = Trace::of(&server, &[], || {
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| {
                for _ in 0..3 {
                    modest.column("select min(id) from b where k between 1 and 200");
                }
            });
            while !waiting.is_finished() {
                greedy.column("select sum(id) from a where k between 1 and 2800");
            }
        });
    });
    let workers = &report.query("min")["workers"];
    assert!(
        number(&workers["queued_ns"]) > number(&workers["own_read_ns"]),
        "{workers}"
    );
}

#[test]
fn cached_partitions_pay_for_hand_off_only_under_worker() {
    let _alone = run_alone();
    let mut server = Server::new(&["fsync=off"]);
    server.run(&["create table p (part int, padding text) partition by list (part)"]);
    for part in 0..4 {
        server.run(&[
            &format!("create table p{part} partition of p for values in ({part})"),
            &format!(
                "insert into p select {part}, repeat('x', 1000) from generate_series(1, 20000)"
            ),
        ]);
    }
    server.run(&["vacuum (freeze, analyze) p"]);
    for method in ["worker", "sync", "io_uring"] {
        server.restart_warm(&[
            &format!("io_method={method}"),
            "shared_buffers=8MB",
            "enable_seqscan=on",
        ]);
        let scan = "select count(*) from p where part = :client_id;\n";
        let report = Trace::of(&server, &[], || server.pgbench(scan, &["-c4", "-t10"]));
        assert!(number(&report.evidence("cache-resident")["requested_bytes"]) > 500e6);
        report.assert_lacks("worker-pool-saturated");
        if method == "worker" {
            let evidence = report.evidence("worker-handoff");
            let rows = report.rows("count");
            assert_eq!(
                evidence["worker_reads"],
                rows.role("io worker").relation_reads().count()
            );
            assert!(number(&evidence["wakeups"]) > 0.0 && number(&evidence["handoff_ns"]) > 0.0);
            assert!(report.summary("worker-handoff").contains("would not help"));
        } else {
            report.assert_lacks("worker-handoff");
            assert_null(report.query("count"), "workers");
        }
    }
}

#[test]
fn reads_reconcile_with_pg_stat_io_under_each_method() {
    let _alone = run_alone();
    let mut server = Server::with_tables(&["a", "b"]);
    for method in ["sync", "worker", "io_uring"] {
        server.restart(&[&format!("io_method={method}"), "enable_seqscan=on"]);
        let mut session = server.connect();
        session.statistic(READ_BYTES);
        let before = [READS, READ_BYTES].map(|sql| session.statistic(sql));
        let report = Trace::of(&server, &[], || {
            session.column("select count(padding) from b");
            session.column("set enable_seqscan = off");
            session.column(SCAN);
        });
        let after = [READS, READ_BYTES].map(|sql| session.statistic(sql));
        let sum = |pointer: &str| -> f64 {
            report
                .list("queries")
                .iter()
                .map(|query| number(query.pointer(pointer).unwrap()))
                .sum()
        };
        assert_eq!(
            sum("/reads/count"),
            (after[0] - before[0]) as f64,
            "{method}"
        );
        assert_eq!(
            sum("/reads/bytes"),
            (after[1] - before[1]) as f64,
            "{method}"
        );

        let query = report.query("sum");
        // The table was cold, and the kernel does not read ahead of scattered reads.
        assert_near(
            number(&query["reads"]["device_bytes"]),
            number(&query["reads"]["bytes"]),
            0.3,
        );
        let io_uring = &query["io_uring"];
        if method == "io_uring" {
            let by_syscall = report.rows("sum").relation_reads().count() as f64;
            assert_eq!(
                number(&io_uring["requests"]) + by_syscall,
                number(&query["reads"]["count"])
            );
            assert!(number(&io_uring["requests"]) > 500.0 && number(&io_uring["p50_ns"]) > 0.0);
            let (parts, calls) = (&query["budget"]["parts_ns"], report.rows("sum"));
            let submitting = calls
                .with("wait_event", "IO:AioIoUringSubmit")
                .syscall("io_uring_enter");
            assert_eq!(parts["io_submit"], submitting.sum("total_ns"));
        } else {
            assert_eq!(
                *io_uring,
                json!({"requests": 0, "bytes": 0, "p50_ns": null, "p99_ns": null})
            );
        }
    }
}
