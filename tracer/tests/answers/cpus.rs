//! Time on a CPU and waiting for one, against the scheduler's and the cgroup's own counters.

use procfs::process::Process;

use crate::{
    run_alone,
    support::{CpuCap, Server, Trace, assert_near, assert_null, number},
};

const BURN: &str =
    "select count(*) from generate_series(1, 1500) a, generate_series(1, 2000) b where a + b > 0";

/// CPU time and time on the run queue.
fn schedstat(pid: u32) -> [f64; 2] {
    let times = Process::new(pid as i32).unwrap().schedstat().unwrap();
    [times.sum_exec_runtime as f64, times.run_delay as f64]
}

#[test]
fn a_throttled_backends_time_is_split_as_the_kernel_counts_it() {
    let _alone = run_alone();
    let cap = CpuCap::of(25);
    let server = Server::new(&[]);
    let mut session = server.connect();
    session.column(BURN);
    cap.0.admit(&server);
    let mut trace = Trace::start(&server, &[]);
    let (before, throttled_before) = (schedstat(session.pid), cap.throttled_ns());
    (0..3).for_each(|_| drop(session.column(BURN)));
    let after = schedstat(session.pid);
    let report = trace.finish().flawless();

    let budget = &report.query("count")["budget"];
    let outside = &budget["outside_ns"];
    assert_near(number(&outside["cpu"]), after[0] - before[0], 0.05);
    assert_near(number(&outside["run_queue"]), after[1] - before[1], 0.05);
    assert!(number(&outside["blocked"]) < number(&budget["wall_ns"]) / 100.0);
    let evidence = report.evidence("cpu-starved");
    assert_near(
        number(&evidence["throttled_ns"]),
        cap.throttled_ns() - throttled_before,
        0.05,
    );
    assert_eq!(report.finding_ids()[0], "cpu-starved");
}

#[test]
fn a_wait_for_a_cpu_inside_calls_is_counted_too() {
    let _alone = run_alone();
    let cap = CpuCap::of(10);
    let mut server = Server::with_tables(&["a"]);
    server.restart_warm(&["io_method=sync", "shared_buffers=1MB"]);
    let mut session = server.connect();
    cap.0.admit(&server);
    let mut trace = Trace::start(&server, &[]);
    let before = schedstat(session.pid);
    session.column("select sum((select sum(id) from a where k between n and n + 2000)) from generate_series(1, 20) n");
    let waited_ns = schedstat(session.pid)[1] - before[1];
    let report = trace.finish().flawless();
    let parts = report.query("sum")["budget"]["run_queue_ns"]
        .as_object()
        .unwrap();
    assert_near(parts.values().map(number).sum(), waited_ns, 0.05);
}

#[test]
fn a_query_that_computes_ranks_first_for_people_and_not_in_json() {
    let _alone = run_alone();
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    session.column("select pg_sleep(0.02)");
    session.column(BURN);
    let report = trace.finish();
    assert!(report.texts()[0].contains("pg_sleep"));
    assert!(trace.text(&[]).contains("#1 select count(*)"));

    let mut trace = Trace::start(&server, &["--source", "strace"]);
    session.column(BURN);
    let report = trace.finish();
    assert_null(&report.query("count")["budget"], "outside_ns run_queue_ns");
    assert!(report["findings_unavailable"]["cpu-bound"].is_string());
}
