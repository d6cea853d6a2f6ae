//! Why commit is slow: leaders, followers, and each setting that changes the wait.

use std::process::Command;

use crate::{
    INSERT, insert, run_alone, server_for_inserts,
    support::{
        Report, Server, Trace, Volume, assert_near, assert_null, number, succeed, wait_until,
    },
    trace_session,
};

const SYNCS: &str =
    "select sum(fsyncs) from pg_stat_io where object = 'wal' and context = 'normal'";
const WAL_BYTES: &str =
    "select sum(write_bytes) from pg_stat_io where object = 'wal' and context = 'normal'";

fn inserts(server: &Server, clients: u32, each: u32) -> Report {
    Trace::of(server, &[], || insert(server, clients, each))
}

fn part(report: &Report, name: &str) -> f64 {
    number(&report.query("insert")["budget"]["parts_ns"][name])
}

#[test]
fn one_client_leads_every_commit_and_sixteen_share_syncs() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    // The walwriter reports its syncs to pg_stat_io late, so a long delay keeps it from syncing.
    server.restart(&["wal_writer_delay=10s"]);
    for clients in [1, 16] {
        let mut session = server.connect();
        let before = [SYNCS, WAL_BYTES].map(|sql| session.statistic(sql));
        let report = inserts(&server, clients, 800 / clients);
        let after = [SYNCS, WAL_BYTES].map(|sql| session.statistic(sql));
        let syncs = (after[0] - before[0]) as f64;
        let (commits, evidence) = (
            &report.query("insert")["commits"],
            report.evidence("commit-flush"),
        );
        assert_eq!(commits["count"], 800);
        assert_near(number(&evidence["syncs"]), syncs, 0.02);
        assert_near(number(&evidence["commits_per_sync"]), 800.0 / syncs, 0.02);
        assert_near(
            number(&report["wal"]["bytes_per_sync"]),
            (after[1] - before[1]) as f64 / syncs,
            0.02,
        );
        assert_near(number(&commits["leaders"]["count"]), syncs, 0.02);
        let flushing = ["wal_write", "wal_sync", "wal_wait"].map(|name| part(&report, name));
        assert!(number(&commits["waited"]["total_ns"]) >= flushing.iter().sum());
        if clients == 1 {
            assert!(number(&commits["followers"]["count"]) <= 2.0);
        } else {
            assert!(number(&commits["followers"]["count"]) > 200.0, "{commits}");
            let waits = report.rows("insert").with("wait_event", "LWLock:WALWrite");
            assert_eq!(evidence["follower_wait_ns"], waits.sum("total_ns"));
            assert_eq!(flushing[2], waits.sum("total_ns") as f64);
        }
    }
}

#[test]
fn every_sync_method_has_its_syncs_counted() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    for method in ["fsync", "fdatasync", "open_sync", "open_datasync"] {
        server.restart(&[&format!("wal_sync_method={method}")]);
        let report = inserts(&server, 1, 200);
        let evidence = report.evidence("commit-flush");
        assert_near(number(&evidence["syncs"]), 200.0, 0.03);
        assert_near(number(&report["wal"]["written_bytes"]), 200.0 * 8192.0, 0.1);
        assert_eq!(
            part(&report, "wal_write") == 0.0,
            method.starts_with("open"),
            "{method}"
        );
    }
}

#[test]
fn commits_that_do_not_sync_are_not_blamed_on_it() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    server.restart(&["synchronous_commit=off"]);
    let report = inserts(&server, 1, 300);
    report.assert_lacks("commit-flush");
    let commits = &report.query("insert")["commits"];
    assert_eq!(commits["asynchronous"], 300);
    assert_null(&commits["waited"], "p50_ns");

    server.restart(&["fsync=off"]);
    inserts(&server, 1, 300).assert_lacks("commit-flush");
}

#[test]
fn in_a_transaction_block_the_commit_statement_pays() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let script = format!("begin;\n{INSERT};\n{INSERT};\ncommit;");
    let report = Trace::of(&server, &[], || server.pgbench(&script, &["-t100"]));
    assert_eq!(report.query("insert")["commits"]["count"], 0);
    assert_eq!(report.query("commit")["commits"]["count"], 100);
    assert_eq!(report["findings"][0]["query"], "commit");
}

#[test]
fn commit_delay_and_new_segments_have_parts_of_their_own() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    server.restart(&["commit_delay=5000", "commit_siblings=0"]);
    let report = inserts(&server, 4, 60);
    assert!(part(&report, "commit_delay") >= 55.0 * 5e6);
    assert!(report.summary("commit-flush").contains("commit_delay=0"));

    server.restart(&["wal_recycle=off", "wal_writer_delay=10s"]);
    let mut session = server.connect();
    let made = "select sum(writes) from pg_stat_io where object = 'wal' and context = 'init'";
    let before = session.statistic(made);
    let large = "insert into events select generate_series(1, 600000)";
    let report = trace_session(&server, &[large]);
    assert!(session.statistic(made) > before);
    let in_rows = report
        .rows("insert")
        .with("wait_event", "IO:WalInitWrite|IO:WalInitSync");
    assert!(in_rows.count() > 0 && part(&report, "wal_segment") >= in_rows.sum("total_ns") as f64);
    assert_eq!(report.query("insert")["commits"]["count"], 1);
}

#[test]
fn a_synchronous_standby_is_waited_for_and_an_asynchronous_one_is_not() {
    let _alone = run_alone();
    let server = server_for_inserts();
    let _standby = server.standby();
    let mut session = server.connect();
    let mut wait_for = |state: &str| {
        let sql = "select sync_state from pg_stat_replication where state = 'streaming'";
        wait_until(state, || session.column(sql) == [state]);
    };
    wait_for("async");
    let alone = inserts(&server, 1, 200);
    alone.assert_lacks("sync-replication-wait");
    assert_eq!(part(&alone, "sync_replication"), 0.0);

    server.run(&[
        "alter system set synchronous_standby_names = '*'",
        "select pg_reload_conf()",
    ]);
    wait_for("sync");
    let report = inserts(&server, 1, 200);
    let waits = report.rows("insert").with("wait_event", "IPC:SyncRep");
    let waited_ns = waits.syscall("epoll_wait|epoll_pwait").sum("total_ns");
    assert_eq!(
        report.evidence("sync-replication-wait")["wait_ns"],
        waited_ns
    );
    let commits = &report.query("insert")["commits"]["waited"];
    assert_eq!(commits["count"], 200);
    assert!(number(&commits["total_ns"]) >= waited_ns as f64 + part(&report, "wal_sync"));
}

#[test]
fn device_operations_include_the_journals_on_each_filesystem() {
    let _alone = run_alone();
    let makers: [fn() -> Volume; 3] = [
        Volume::ext4,
        || Volume::new(&["mkfs.xfs", "-q"]),
        || Volume::new(&["mkfs.btrfs", "-q"]),
    ];
    for make in makers {
        let volume = make();
        let mut server = server_for_inserts();
        Volume::relocate(&mut server, "pg_wal", &volume.path());
        // Unlike fdatasync, fsync commits the file's times to the journal.
        server.restart(&["wal_sync_method=fsync"]);
        succeed(Command::new("sync").arg("-f").arg(volume.path()));
        let (mut trace, flushes, sectors) =
            (Trace::start(&server, &[]), volume.stat(15), volume.stat(6));
        server.pgbench(INSERT, &["-t200", "-R100"]);
        let (flushes, sectors) = (volume.stat(15) - flushes, volume.stat(6) - sectors);
        let report = trace.finish().flawless();
        let wal = &report["wal"];
        assert_near(number(&wal["device_flushes"]), flushes, 0.05);
        // More was written than the WAL itself, and those writes are counted too.
        assert!(sectors * 512.0 > number(&wal["written_bytes"]));
        assert!(
            number(&wal["device_writes"]) > number(&wal["syncs"]["count"]) * 1.5,
            "{wal}"
        );
        assert!(number(&wal["device_writes"]) <= sectors);
        let places = ["at_device_ns", "held_ns", "runnable_ns"].map(|key| number(&wal[key]));
        // `held_ns` is what the other two leave of the syncs' time, so compare with the calls' own.
        let syncs = report
            .totals()
            .with("wait_event", "IO:WalSync")
            .syscall("fsync");
        assert_eq!(places.iter().sum::<f64>(), syncs.sum("total_ns") as f64);
        assert!(number(&wal["at_device_ns"]) > 0.0, "{wal}");
    }
}

#[test]
fn a_wal_without_a_device_says_so() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let mut server = server_for_inserts();
    Volume::relocate(&mut server, "pg_wal", volume.memory_path());
    server.restart(&[]);
    let mut trace = Trace::start(&server, &[]);
    insert(&server, 1, 100);
    let report = trace.finish().flawless();
    assert_null(
        &report["wal"],
        "device_writes device_ops_per_sync at_device_ns held_ns",
    );
    assert!(trace.text(&[]).contains("unavailable: the WAL is on tmpfs"));
    assert!(
        trace
            .text(&[])
            .contains("Could not look for bandwidth-ceiling, iops-ceiling")
    );
    assert_eq!(trace.check(&["findings.iops-ceiling == 0"]), 3);
}

#[test]
fn a_commit_that_hangs_on_a_missing_standby_is_found() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    server.restart(&["synchronous_standby_names=gone"]);
    let (mut stuck, mut other) = (server.connect(), server.connect());
    let pid = stuck.pid;
    let mut trace = Trace::start(&server, &["-d", "3s"]);
    let report = std::thread::scope(|scope| {
        scope.spawn(|| stuck.column(INSERT));
        other.column(&format!("set synchronous_commit = local; {INSERT}"));
        let report = trace.wait();
        other.column(&format!("select pg_cancel_backend({pid})"));
        report
    });
    assert!(number(&report.evidence("sync-replication-wait")["wait_ns"]) > 2e9);
    assert_eq!(trace.check(&["commits.max < 1s"]), 1);
}

#[test]
fn commits_with_no_syscall_between_them_are_a_lower_bound() {
    let _alone = run_alone();
    let mut server = server_for_inserts();
    server.restart(&["synchronous_commit=off"]);
    let mut trace = Trace::start(&server, &[]);
    let many = format!("do 'begin for i in 1..300 loop {INSERT}; commit; end loop; end'");
    server.run(&[&many, INSERT]);
    trace.finish();
    assert_eq!(trace.check(&["--query", "do ", "commits.count < 100"]), 3);
    assert_eq!(trace.check(&["--query", "insert", "commits.count == 1"]), 0);
}
