//! Each kernel table and ring buffer, made too small. Either the totals still add up, or every
//! output reports the loss.

use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use serde_json::Value;

use crate::support::{Report, Server, Trace, assert_null, pgstrace, succeed};

/// Stops pgstrace while `work` runs, so that it cannot drain the kernel's tables.
fn trace_while_stopped(
    server: &Server,
    arguments: &[&str],
    work: impl FnOnce(),
) -> (Trace, Report) {
    let mut trace = Trace::start(server, arguments);
    trace.signal(SIGSTOP);
    work();
    trace.signal(SIGCONT);
    let report = trace.finish();
    (trace, report)
}

/// Checks that the report, `diff` and `check` all show the shortfall, and returns its count.
/// `unknowable` is an assertion that the loss leaves undecided.
#[track_caller]
fn reported_loss(trace: &Trace, report: &Report, shortfall: &str, unknowable: &str) -> u64 {
    let quality = &report["quality"];
    let lost = quality["shortfalls"][shortfall]
        .as_u64()
        .unwrap_or_else(|| panic!("{quality}"));
    assert!(
        lost > 0 && quality["lost_events"].as_u64() >= Some(lost) && quality["complete"] == false
    );
    let in_words = format!(": {lost}.");
    let unwrapped = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let diff = |format: &str| {
        succeed(
            pgstrace()
                .args(["diff", "--format", format])
                .args([trace.capture(), trace.capture()]),
        )
    };
    for text in [trace.text(&[]), diff("text")].map(unwrapped) {
        assert!(
            text.contains("INCOMPLETE") && text.contains(&in_words),
            "{text}"
        );
    }
    let side = &serde_json::from_str::<Value>(&diff("json")).unwrap()["captures"][0];
    assert!(
        side["complete"] == false && side.to_string().contains(&in_words),
        "{side}"
    );
    assert_eq!(trace.check(&[unknowable]), 3, "{unknowable}");
    lost
}

fn run_distinct_statements(session: &mut crate::support::Session) {
    (0..503).for_each(|n| drop(session.column(&format!("select 1 as c{n}"))));
}

#[test]
fn the_ring_buffer_for_texts() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let (trace, report) = trace_while_stopped(&server, &["--buffer", "4"], || {
        run_distinct_statements(&mut session)
    });
    reported_loss(&trace, &report, "events_dropped", "round_trips.count < 503");
    assert_eq!(report.totals().syscall("sendto").count(), 503);
    let unattributed = report.outside("unattributed").syscall("sendto").count();
    assert_eq!(unattributed + report.texts().len() as u64, 503);
    assert!(unattributed > 400);
}

#[test]
fn the_ring_buffer_for_slow_calls() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let arguments = ["--buffer", "16", "--slow", "1ns", "-e", "sendto"];
    let (trace, report) = trace_while_stopped(&server, &arguments, || {
        (0..503).for_each(|_| drop(session.column("select 1")))
    });
    let lost = reported_loss(&trace, &report, "slow_calls_dropped", "pread64.count == 0");
    assert_eq!(lost + report.list("slow_calls").len() as u64, 503);
    assert_eq!(trace.check(&["sendto.count == 503"]), 0);
}

#[test]
fn the_table_of_sums() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let (trace, report) = trace_while_stopped(&server, &["--cells", "4"], || {
        run_distinct_statements(&mut session)
    });
    let lost = reported_loss(&trace, &report, "cells_dropped", "sendto.count < 503");
    assert!(report.totals().syscall("sendto").count() + lost >= 503);
}

#[test]
fn the_table_of_processes() {
    let server = Server::new(&[]);
    let room = (crate::support::processes_of(&server).len() + 3).to_string();
    let mut sessions = Vec::new();
    let (trace, report) = trace_while_stopped(&server, &["--max-tasks", &room], || {
        sessions.extend((0..10).map(|_| server.connect()))
    });
    let lost = reported_loss(&trace, &report, "processes_dropped", "sendto.count < 9999");
    assert_eq!(report.query("pg_backend_pid")["round_trips"], 10 - lost);
}

#[test]
fn the_table_of_io_uring_requests() {
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["io_method=io_uring", "debug_io_direct=data"]);
    let (mut session, mut blocks) = (server.connect(), 0);
    session.warm_up("a");
    let (trace, report) = trace_while_stopped(&server, &["--max-ring-requests", "1"], || {
        blocks = session.blocks_read("select sum(id) from a where k between 1 and 900");
    });
    assert!(
        reported_loss(
            &trace,
            &report,
            "ring_requests_dropped",
            "reads.count < 9999"
        ) < blocks
    );
    assert_null(&report.query("from a")["io_uring"], "requests");
}
