//! The server crashes, stops and starts, and its pool of io workers grows and shrinks.

use std::{fs, thread, time::Duration};

use nix::sys::signal::Signal::{SIGCONT, SIGINT, SIGKILL, SIGSTOP};

use crate::support::{Server, Trace, signal, wait_until};

const SCAN: &str = "select sum(id) from a where k between 1 and 900";

fn scan(server: &Server) -> u64 {
    let mut session = server.connect();
    session.warm_up("a");
    session.blocks_read(&SCAN.replace("sum(id)", "sum(id) as counted"))
}

#[test]
fn a_backend_is_killed_in_a_call_and_the_server_recovers() {
    for source in ["ebpf", "strace"] {
        let mut server = Server::with_tables(&["a"]);
        server.restart(&["fsync=off", "cluster_name=a: b"]);
        let (mut victim, mut observer) = (server.connect(), server.connect());
        let (mut trace, pid) = (Trace::start(&server, &["--source", source]), victim.pid);
        thread::scope(|scope| {
            scope.spawn(|| assert!(victim.client.simple_query("select pg_sleep(600)").is_err()));
            observer.wait_for_wait_event(pid, "PgSleep");
            thread::sleep(Duration::from_millis(300));
            signal(pid, SIGKILL);
        });
        trace.hear("The server crashed");
        wait_until("it has recovered", || server.sql(&["select"]).is_ok());
        let blocks = scan(&server);
        let report = trace.finish();

        assert_eq!(report.blocks("as counted"), blocks, "{source}");
        assert!(report.rows("as counted").role("io worker").count() > 0);
        assert!(report.totals().role("startup").count() > 0);
        assert_eq!(report["quality"]["complete"], true);
        assert!(report.notes().contains("The server crashed"));
        assert_eq!(report.query("pg_sleep")["round_trips"], 0);
        if source == "ebpf" {
            assert!(report.rows("pg_sleep").sum("total_ns") >= 300_000_000);
            let note = format!("Process {pid} (client backend) was killed by SIGKILL");
            assert!(report.notes().contains(&note), "{}", report.notes());
        }
    }
}

#[test]
fn a_restarted_server_is_traced_again_and_the_gap_is_named() {
    for source in ["ebpf", "strace"] {
        let mut server = Server::with_tables(&["a"]);
        server.restart(&["io_method=sync"]);
        let mut trace = Trace::start(&server, &["--source", source]);
        let mut blocks = scan(&server);
        for settings in [["io_method=worker"], ["max_connections=300"]] {
            server.restart(&settings);
            trace.hear("started again");
            blocks += scan(&server);
        }
        let report = trace.finish();
        assert_eq!(report.blocks("as counted"), blocks, "{source}");
        assert_eq!(report.query("as counted")["round_trips"], 3);
        assert_eq!(report["quality"]["complete"], false);
        for words in [
            "The server stopped at",
            "are missing",
            "settings were not the same",
        ] {
            assert!(report.notes().contains(words), "{}", report.notes());
        }
        assert!(trace.text(&[]).contains("INCOMPLETE"));
        assert_eq!(trace.check(&["fdatasync.count < 9999"]), 3);
    }
}

#[test]
fn a_restart_leaves_the_findings_that_its_gap_cannot_overturn() {
    let mut server = Server::with_tables(&["a"]);
    let settings = ["io_method=sync", "effective_io_concurrency=0"];
    server.restart(&settings);
    let mut trace = Trace::start(&server, &[]);
    server.restart(&settings);
    trace.hear("started again");
    scan(&server);
    let report = trace.finish();
    assert_eq!(report.evidence("fadvise-absent")["fadvise_calls"], 0);
    assert!(report["quality"]["untraced_ns"].as_u64() > Some(0));
    assert!(
        report["findings_loss"]
            .as_str()
            .unwrap()
            .contains("untraced")
    );
    assert_eq!(trace.check(&["findings.fadvise-absent > 0"]), 0);
    assert_eq!(trace.check(&["fadvise64.count == 0"]), 3);
}

#[test]
fn a_server_that_stays_down_has_lost_nothing() {
    let mut server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    server.stop().unwrap();
    trace.hear("The server stopped");
    let report = trace.finish().flawless();
    assert!(
        report
            .totals()
            .role("checkpointer")
            .syscall("fsync")
            .count()
            > 0
    );
    assert!(report.notes().contains("The server stopped at"));
}

#[test]
fn a_restart_that_the_trace_did_not_catch_up_with_is_named() {
    let mut server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    trace.signal(SIGSTOP);
    server.restart(&[]);
    server.run(&["select 1 as missed"]);
    trace.signal(SIGINT);
    trace.signal(SIGCONT);
    let report = trace.wait();
    assert_eq!(report["quality"]["complete"], false);
    assert!(
        report.notes().contains("was started again") && !report.notes().contains("No query ran")
    );
}

#[test]
fn a_run_that_came_and_went_unseen_is_suspected() {
    let mut server = Server::new(&[]);
    let mut trace = Trace::start(&server, &[]);
    trace.signal(SIGSTOP);
    server.restart(&[]);
    server.stop().unwrap();
    trace.signal(SIGCONT);
    assert!(trace.finish().notes().contains("may have run again"));
    assert_eq!(trace.check(&["commits.count == 0"]), 3);
}

#[test]
fn a_backend_that_outlives_its_postmaster_is_still_traced() {
    let server = Server::new(&[]);
    let mut session = server.connect();
    let mut trace = Trace::start(&server, &[]);
    // The backend blocks in a read of the FIFO, and so does not notice the postmaster's death.
    let fifo = server.home().join("fifo");
    crate::support::succeed(server.as_owner("mkfifo").arg(&fifo));
    session.column("create table t (line text)");
    thread::scope(|scope| {
        scope.spawn(|| {
            drop(
                session
                    .client
                    .simple_query(&format!("copy t from '{}'", fifo.display())),
            )
        });
        let mut input = fs::File::options().write(true).open(&fifo).unwrap();
        signal(server.postmaster_pid().unwrap(), SIGKILL);
        trace.hear("The server stopped");
        std::io::Write::write_all(&mut input, "line\n".repeat(101).as_bytes()).unwrap();
    });
    let report = trace.finish();
    assert_eq!(report.rows("copy t").syscall("read").sum("bytes"), 505);
    assert!(
        report
            .notes()
            .contains("(postmaster) was killed by SIGKILL")
    );
}

#[test]
fn the_pool_of_io_workers_grows_and_shrinks() {
    let mut server = Server::with_tables(&["a"]);
    // From 19 the server sizes the pool by its load.
    let is_elastic = server.major() >= 19;
    let elastic = [
        "io_min_workers=1",
        "io_worker_idle_timeout=200ms",
        "io_worker_launch_interval=0",
    ];
    let pool = if is_elastic { &elastic[..] } else { &[] };
    server.restart(&[pool, &["shared_buffers=16MB", "debug_io_direct=data"]].concat());
    let (mut session, mut admin) = (server.connect(), server.connect());
    let resize = |admin: &mut crate::support::Session, size: u32| {
        if !is_elastic {
            admin.column(&format!("alter system set io_workers = {size}"));
            admin.column("select pg_reload_conf()");
        }
    };
    let workers = "select count(*) from pg_stat_activity where backend_type = 'io worker'";
    session.warm_up("a");
    let (mut blocks, wide) = (0, SCAN.replace("900", "3000"));
    let report = Trace::of(&server, &[], || {
        for _ in 0..2 {
            resize(&mut admin, 1);
            wait_until("it has shrunk", || admin.number(workers) == 1);
            resize(&mut admin, 4);
            wait_until("it has grown", || {
                blocks += session.blocks_read(&wide);
                admin.number(workers) > 1
            });
            blocks += session.blocks_read(&wide);
        }
    });
    assert_eq!(report.blocks("from a"), blocks);
    let processes = report
        .list("processes")
        .iter()
        .filter(|process| process["role"] == "io worker");
    let readers = processes.filter(|process| process["syscalls"].to_string().contains("pread"));
    assert!(readers.count() >= 3);
}
