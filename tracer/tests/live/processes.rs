//! Every process of the cluster is followed under its role, and no other process is.

use std::{
    collections::BTreeMap,
    fs,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use nix::sys::signal::Signal;

use crate::support::{Report, Server, Trace, pgstrace, signal, wait_until};

/// Calls, errors and bytes read, by syscall, in one process's strace log.
fn count_log(log: &str) -> BTreeMap<String, [u64; 3]> {
    let mut counts: BTreeMap<String, [u64; 3]> = BTreeMap::new();
    for line in log
        .lines()
        .filter(|line| line.starts_with(|c: char| c.is_ascii_lowercase()))
    {
        let (name, _) = line.split_once('(').unwrap();
        // The call in which a process ends, or strace leaves it, has no result.
        let Some((_, result)) = line.rsplit_once(" = ").filter(|&(_, result)| result != "?") else {
            continue;
        };
        let entry = counts.entry(name.to_owned()).or_default();
        entry[0] += 1;
        entry[1] += u64::from(result.starts_with("-1 E") || result.starts_with("? E"));
        if name.starts_with("pread") {
            entry[2] += result.parse::<u64>().unwrap();
        }
    }
    counts
}

fn count_process(report: &Report, pid: u32) -> BTreeMap<String, [u64; 3]> {
    let rows = report.process(pid);
    let figures = |name: String| {
        let rows = rows.syscall(&name);
        let bytes = if name.starts_with("pread") {
            rows.sum("bytes")
        } else {
            0
        };
        (name, [rows.count(), rows.sum("errors"), bytes])
    };
    rows.counts().into_keys().map(figures).collect()
}

#[test]
fn counts_equal_straces_beside_a_busy_second_cluster() {
    let neighbour = Server::new(&[]);
    let mut server = Server::with_tables(&["a"]);
    server.restart(&["work_mem=64kB"]);
    let workers =
        server.run(&["select pid from pg_stat_activity where backend_type = 'io worker'"]);
    let postmaster = server.postmaster_pid().unwrap().to_string();
    let existing: Vec<_> = workers.lines().chain([postmaster.as_str()]).collect();

    let logs = tempfile::tempdir().unwrap();
    let mut strace = Command::new("strace");
    strace
        .args(["-ff", "-q", "-o"])
        .arg(logs.path().join("log"));
    let mut strace = strace.args(["-p", &existing.join(",")]).spawn().unwrap();
    for pid in &existing {
        let status = || fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        wait_until("strace is attached", || !status().contains("TracerPid:\t0"));
    }

    let (done, mut backend) = (AtomicBool::new(false), 0);
    let mut rival = neighbour.connect();
    rival.column("create table neighbours_table (n int)");
    let mut trace = Trace::start(&server, &[]);
    let report = thread::scope(|scope| {
        scope.spawn(|| {
            for _ in (0..100_000).take_while(|_| !done.load(Ordering::Relaxed)) {
                rival.column("insert into neighbours_table values (1)");
            }
        });
        let output = server.run(&[
            "select pg_backend_pid()",
            "select sum(id) from a where k between 1 and 500",
            "create table sorted as select id from a order by k",
        ]);
        backend = output.lines().next().unwrap().parse().unwrap();
        done.store(true, Ordering::Relaxed);
        trace.finish().flawless()
    });
    signal(strace.id(), Signal::SIGINT);
    strace.wait().unwrap();

    let log =
        |pid: &str| count_log(&fs::read_to_string(logs.path().join(format!("log.{pid}"))).unwrap());
    let expected = log(&backend.to_string());
    assert!(expected.len() > 25);
    assert_eq!(
        count_process(&report, backend),
        expected,
        "from fork to exit"
    );
    assert!(
        workers
            .lines()
            .any(|worker| log(worker).contains_key("pread64"))
    );
    for worker in workers.lines() {
        let (ours, theirs) = (count_process(&report, worker.parse().unwrap()), log(worker));
        for name in ["pread64", "preadv", "openat", "kill"] {
            assert_eq!(ours.get(name), theirs.get(name), "{name}");
        }
    }

    assert!(rival.number("select count(*) from neighbours_table") > 0);
    assert!(!report.to_string().contains("neighbours_table"));
    let theirs = rival.column("select pid from pg_stat_activity");
    for process in report.list("processes") {
        assert!(!theirs.contains(&process["pid"].to_string()), "{process}");
    }
}

#[test]
fn roles_are_those_of_pg_stat_activity() {
    let server = Server::new(&["autovacuum=on", "max_logical_replication_workers=1"]);
    let mut trace = Trace::start(&server, &[]);
    let mut session = server.connect();
    let mut receiver = server.client("pg_receivewal");
    let receiver = receiver.arg("-D").arg(server.home()).stderr(Stdio::null());
    let mut receiver = receiver.spawn().unwrap();
    wait_until("WAL is streaming", || {
        session.number("select count(*) from pg_stat_replication where state = 'streaming'") == 1
    });
    session.column("create table t as select 1");
    session.column("checkpoint");
    let expected = session.column("select pid || ' ' || backend_type from pg_stat_activity");
    let report = trace.finish().flawless();
    receiver.kill().unwrap();
    receiver.wait().unwrap();

    let listed = report.process_names();
    assert!(expected.len() >= 9);
    let postmaster = format!("{} postmaster", server.postmaster_pid().unwrap());
    for process in expected.iter().chain([&postmaster]) {
        assert!(listed.contains(process), "{process} is not in {listed:?}");
    }
    assert_eq!(report.totals().role("unknown").count(), 0);
    let checkpointer = report.outside("background").role("checkpointer");
    assert!(
        checkpointer
            .syscall("fsync")
            .with("file_class", "relation")
            .count()
            > 0
    );
    assert!(trace.text(&[]).contains("\n checkpointer\n"));
}

#[test]
fn a_program_that_the_server_runs_is_not_recorded() {
    let server = Server::new(&[]);
    let report = Trace::of(&server, &[], || {
        server.run(&["copy (select 1) to program 'cat > /dev/null; uname > /dev/null'"]);
    });
    assert!(report.rows("copy").syscall("wait4").count() > 0);
    assert_eq!(report.totals().syscall("execve|uname").count(), 0);
}

#[test]
fn thousands_of_short_connections_add_up() {
    let server = Server::new(&[]);
    let report = Trace::of(&server, &[], || {
        server.pgbench("select 1;", &["--connect", "-c2", "-t", "757"]);
    });
    assert_eq!(report.query("select $1")["round_trips"], 2 * 757);
    // pgbench connects once more, before it starts.
    assert_eq!(
        report.outside("connection").syscall("setsid").count(),
        2 * 757 + 1
    );
    assert!(
        report
            .list("processes")
            .iter()
            .any(|process| process["pid"].is_null())
    );
    assert!(report.list("processes").len() < 1200);
}

#[test]
fn a_trace_of_a_backend_ends_with_it() {
    let server = Server::new(&[]);
    let session = server.connect();
    let mut trace = Trace::spawn(pgstrace().args(["trace", "-p", &session.pid.to_string()]));
    drop(session);
    assert!(trace.wait().flawless().outside("connection").count() > 0);
}
