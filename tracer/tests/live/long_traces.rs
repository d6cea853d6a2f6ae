//! What bounds a long trace's memory, and what it must not lose for that.

use std::{collections::HashSet, path::Path, thread::sleep, time::Duration};

use nix::{libc, sys::wait::waitpid, unistd::Pid};

use crate::support::{Server, Trace, wait_until};

/// A process that has exited is retired within this many intervals.
const INTERVALS_TO_RETIRE: usize = 5;

/// An idle server's capture grows only when an interval ends.
fn wait_for_intervals(trace: &Trace, count: usize) {
    let size = || {
        trace
            .capture()
            .metadata()
            .map_or(0, |metadata| metadata.len())
    };
    for _ in 0..count {
        sleep(Duration::from_millis(300));
        let before = size();
        wait_until("an interval ends", || size() > before);
    }
}

#[test]
fn of_the_processes_that_have_exited_the_thousand_busiest_stay_listed() {
    let server = Server::new(&[]);
    let mut trace = Trace::start(&server, &["-e", "sendto"]);
    server.pgbench("select 1", &["-C", "-t1009"]);
    // Let pgbench's backends be counted first. In the same interval, they and the next sessions
    // would compete for places in the list.
    wait_for_intervals(&trace, 2);
    let mut leaving: Vec<_> = (0..31).map(|_| server.connect()).collect();
    for session in &mut leaving {
        (0..11).for_each(|_| drop(session.column("select 2")));
    }
    wait_for_intervals(&trace, 2);
    let gone: Vec<_> = leaving.into_iter().map(|session| session.pid).collect();
    wait_for_intervals(&trace, INTERVALS_TO_RETIRE);
    let mut later = server.connect();
    (0..13).for_each(|_| drop(later.column("select 3")));

    let report = trace.finish().flawless();
    let sends = report.process(later.pid).count();
    assert!((14..17).contains(&sends));
    assert!(
        gone.iter()
            .all(|&pid| report.process(pid).count() == sends - 2)
    );
    let clients = report.list("processes").iter();
    let listed =
        clients.filter(|process| process["role"] == "client backend" && !process["pid"].is_null());
    assert_eq!(listed.count(), 1000 + 1);
}

#[test]
fn a_listed_query_keeps_the_early_calls_of_a_spelling_that_found_no_room() {
    let server = Server::new(&["compute_query_id=on"]);
    server.run(&["create table t (a int)"]);
    let (mut session, mut holder) = (server.connect(), server.connect());
    let mut trace = Trace::start(&server, &["--max-queries", "1"]);
    session.column("select a from t");
    holder.column("begin; lock t");
    std::thread::scope(|scope| {
        scope.spawn(|| session.column("SELECT a FROM t"));
        let waiting = "select count(*) from pg_locks where not granted";
        wait_until("it waits for the lock", || holder.number(waiting) == 1);
        wait_for_intervals(&trace, 1);
        holder.column("commit");
    });
    let report = trace.finish();
    assert_eq!(report.query("select a")["round_trips"], 2);
    let waits = report.rows("select a").with("wait_event", "Lock:relation");
    assert!(waits.sum("total_ns") > 300_000_000);
}

#[test]
fn one_text_with_endless_ids_is_held_to_the_limit() {
    let server = Server::new(&["compute_query_id=on"]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &["--max-queries", "7"]);
    for _ in 0..23 {
        session.column("create function pg_temp.f() returns int return 1");
        session.column("select pg_temp.f()");
        session.column("drop function pg_temp.f");
    }
    let report = trace.finish();
    assert_eq!(report.list("queries").len(), 7);
    assert_eq!(report.totals().syscall("sendto").count(), 3 * 23);
}

#[test]
fn queries_past_the_limit_overflow_and_leave_the_others_whole() {
    for ids in ["compute_query_id=off", "compute_query_id=on"] {
        let server = Server::new(&[ids]);
        let mut session = server.connect();
        let mut trace = Trace::start(&server, &["--max-queries", "7"]);
        for _ in 0..3 {
            (1..=101).for_each(|n| drop(session.column(&format!("select 1{}", ", 1".repeat(n)))));
        }
        let report = trace.finish();
        assert_eq!(report["quality"]["complete"], true);
        assert_eq!(report.totals().syscall("sendto").count(), 3 * 101);
        assert_eq!(report.outside("overflow").syscall("sendto").count(), 3 * 94);
        assert_eq!(
            report["quality"]["shortfalls"]["round_trips_overflowed"],
            3 * 94
        );
        assert_eq!(report.list("queries").len(), 7);
        for query in report.list("queries") {
            assert_eq!(query["round_trips"], 3);
            assert!(query["budget"]["wall_ns"].as_u64().unwrap() > 0);
        }
        assert!(report.notes().contains("--max-queries") && !report.notes().contains("--cells"));
        assert_eq!(trace.check(&["sendto.count == 303"]), 0);
        assert_eq!(trace.check(&["--query", "$50", "sendto.count > 0"]), 3);
    }
}

/// Runs a process outside the server with this id, which calls getpgid and exits.
/// False if the id is taken.
fn run_outsider(pid: u32) -> bool {
    // A `struct clone_args`.
    let mut arguments = [0u64; 11];
    arguments[4] = libc::SIGCHLD as u64;
    (arguments[8], arguments[9]) = (&raw const pid as u64, 1);
    // SAFETY: it is a fork whose child only makes syscalls.
    let child = unsafe {
        let child = libc::syscall(libc::SYS_clone3, &arguments, size_of_val(&arguments));
        if child == 0 {
            libc::getpgid(0);
            libc::_exit(0);
        }
        child
    };
    child > 0 && waitpid(Pid::from_raw(child as i32), None).is_ok()
}

#[test]
fn a_pid_that_is_used_again_is_judged_afresh() {
    let server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    wait_until("an outsider has had a backend's pid", || {
        let pid = server.connect().pid;
        wait_until("it has exited", || {
            !Path::new(&format!("/proc/{pid}")).exists()
        });
        run_outsider(pid)
    });
    let mut reused = 0;
    wait_until("a backend has had an outsider's pid", || {
        let last = server.connect().pid;
        let outsiders: HashSet<_> = (last + 1..last + 100)
            .filter(|&pid| run_outsider(pid))
            .collect();
        let mut session = server.connect();
        reused = session.pid;
        outsiders.contains(&reused) && (0..17).all(|_| session.number("select 1 as again") == 1)
    });
    let report = trace.finish().flawless();
    assert_eq!(report.query("again")["round_trips"], 17);
    assert!(report.process(reused).count() > 17);
    assert_eq!(report.totals().syscall("getpgid").count(), 0);
}
