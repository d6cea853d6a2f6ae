//! A real cap on a loop device, with the cgroup's own counter as the truth.

use std::process::Command;

use crate::{
    INSERT, SCAN, run_alone, server_for_inserts,
    support::{IoCap, Server, Trace, Volume, assert_near, assert_null, number, succeed},
    trace_session,
};

fn server_with_wal_on(volume: &Volume, cap: &IoCap) -> Server {
    let mut server = server_for_inserts();
    Volume::relocate(&mut server, "pg_wal", &volume.path());
    server.restart(&[]);
    cap.admit(&server);
    server
}

#[test]
fn a_cgroups_write_limit_is_named_with_the_tps_that_it_allows() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let cap = IoCap::on(&volume);
    let server = server_with_wal_on(&volume, &cap);

    // A limit that is never reached is no ceiling.
    cap.limit("write", 1_000_000);
    let free = Trace::of(&server, &[], || server.pgbench(INSERT, &["-T3"]));
    free.assert_lacks("iops-ceiling");

    cap.limit("write", 100);
    for clients in ["-c1", "-c16"] {
        let mut trace = Trace::start(&server, &[]);
        let before = cap.writes();
        server.pgbench(INSERT, &["-T4", clients]);
        let operations = cap.writes() - before;
        let report = trace.finish().flawless();
        let (wal, evidence) = (&report["wal"], report.evidence("iops-ceiling"));
        assert_near(
            number(&wal["device_writes"]) + number(&wal["device_flushes"]),
            operations,
            0.05,
        );
        assert!(
            number(&wal["held_ns"]) > number(&wal["syncs"]["total_ns"]) * 0.8,
            "{wal}"
        );
        assert_eq!(
            (number(&evidence["ops_per_second"]), &evidence["source"]),
            (100.0, &"cgroup".into())
        );
        let tps = number(&report.query("insert")["round_trips"]) / 4.0;
        assert_near(number(&evidence["tps_allowed"]), tps, 0.15);
        assert_eq!(report.finding_ids()[0], "iops-ceiling");
    }

    // With -p, other backends' commits may share the disk, so the allowed rate is unknown.
    let mut session = server.connect();
    let one = Trace::of(&server, &["-p", &session.pid.to_string()], || {
        (0..150).for_each(|_| drop(session.column(INSERT)));
    });
    assert_null(one.evidence("iops-ceiling"), "tps_allowed");
}

#[test]
fn a_limit_that_cannot_be_read_shows_as_a_plateau() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let cap = IoCap::on(&volume);
    let server = server_with_wal_on(&volume, &cap);
    let trace_without_cgroups = |load: &[&str]| {
        let hide = "mount -t tmpfs tmpfs /sys/fs/cgroup && exec \"$0\" \"$@\"";
        let (plain, mut hidden) = (server.trace_command(), Command::new("unshare"));
        hidden
            .args(["-m", "sh", "-c", hide])
            .arg(plain.get_program())
            .args(plain.get_args());
        let mut trace = Trace::spawn(&mut hidden);
        server.pgbench(INSERT, load);
        trace.finish().flawless()
    };
    cap.limit("write", 200);
    let capped = trace_without_cgroups(&["-T7"]);
    let evidence = capped.evidence("iops-ceiling");
    assert_eq!(evidence["source"], "plateau");
    assert_near(number(&evidence["ops_per_second"]), 200.0, 0.05);

    // A client that asks for a steady rate makes a plateau too.
    trace_without_cgroups(&["-T6", "-R20"]).assert_lacks("iops-ceiling");
}

#[test]
fn a_tablespaces_read_limit_is_not_taken_for_too_little_concurrency() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let cap = IoCap::on(&volume);
    let mut server = Server::with_tables(&["a"]);
    let place = volume.path().join("space");
    let mut mkdir = Command::new("mkdir");
    server.installation().owner().impersonate(&mut mkdir);
    succeed(mkdir.arg(&place));
    let create = format!("create tablespace capped location '{}'", place.display());
    server.run(&[&create, "alter table a set tablespace capped"]);
    let file = server
        .data_directory()
        .join(server.run(&["select pg_relation_filepath('a')"]));
    cap.limit("read", 300);
    for method in ["io_method=worker", "io_method=sync"] {
        server.restart(&[method]);
        succeed(Command::new("sync").arg(&file));
        let input = format!("if={}", file.display());
        succeed(Command::new("dd").args([&input, "iflag=nocache", "count=0"]));
        cap.admit(&server);
        let report = trace_session(&server, &[SCAN]);
        let evidence = report.evidence("iops-ceiling");
        assert_eq!(number(&evidence["ops_per_second"]), 300.0);
        assert_eq!(evidence["device"], volume.name);
        report.assert_lacks("worker-pool-saturated");
        assert!(!report["findings"].to_string().contains("further ahead"));
    }
}

#[test]
fn syncs_that_a_checkpoint_slows_are_pointed_out() {
    let _alone = run_alone();
    let volume = Volume::ext4();
    let cap = IoCap::on(&volume);
    let mut server = server_for_inserts();
    server.run(&["create table wide with (fillfactor = 10) as select generate_series(1, 8000) id"]);
    Volume::relocate(&mut server, "pg_wal", &volume.path());
    Volume::relocate(&mut server, "base", &volume.path());
    server.restart(&[
        "checkpoint_flush_after=0",
        "full_page_writes=off",
        "enable_seqscan=on",
    ]);
    cap.admit(&server);
    cap.limit("write", 300);
    for checkpoints in [8, 0] {
        let mut session = server.connect();
        let report = Trace::of(&server, &[], || {
            std::thread::scope(|scope| {
                scope.spawn(|| server.pgbench(INSERT, &["-T8", "-R40"]));
                for _ in 0..checkpoints {
                    // It dirties blocks that are not adjacent, so that the writes cannot be merged.
                    session.column("update wide set id = id where id % 60 = 0");
                    session.column("checkpoint");
                    std::thread::sleep(std::time::Duration::from_millis(300));
                }
            });
        });
        let [during, outside] = ["during_checkpoint", "outside_checkpoint"]
            .map(|when| report["wal"][when]["count"].as_u64().unwrap());
        let syncs = report.totals().with("wait_event", "IO:WalSync");
        assert_eq!(during + outside, syncs.syscall("fdatasync").count());
        if checkpoints > 0 {
            let evidence = report.evidence("checkpoint-sync-overlap");
            assert_eq!(evidence["syncs"], during);
            assert!(during > 0 && outside > 0);
        } else {
            report.assert_lacks("checkpoint-sync-overlap");
            assert_eq!(during, 0);
        }
    }
}
