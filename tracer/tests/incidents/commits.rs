//! The WAL: its syncs, its segments, checkpoints and standbys.

use std::{thread, time::Duration};

use crate::{
    Incident, Stage,
    support::{Volume, wait_until},
};

pub const ALL: &[Incident] = &[
    Incident::new(
        "a slow WAL disk, then a fast one",
        "commit-flush",
        slow_disk,
    )
    .advises("a faster device"),
    Incident::new(
        "a slow WAL disk, then larger transactions",
        "commit-flush",
        larger_transactions,
    )
    .advises("Larger transactions"),
    Incident::new(
        "a slow WAL disk, then asynchronous commits",
        "commit-flush",
        asynchronous_commits,
    )
    .advises("synchronous_commit=off"),
    Incident::new("commit_delay with one client", "commit-flush", commit_delay)
        .advises("commit_delay=0")
        .in_ci(),
    Incident::new(
        "a cap on the WAL's writes a second",
        "iops-ceiling",
        iops_cap,
    )
    .advises("Raise the cgroup's write IOPS limit"),
    Incident::new(
        "a cap on the WAL's bytes a second",
        "bandwidth-ceiling",
        bandwidth_cap,
    )
    .advises("Raise the cgroup's limit"),
    Incident::new(
        "a synchronous standby with a slow disk",
        "sync-replication-wait",
        slow_standby,
    )
    .advises("synchronous_commit=remote_write"),
    Incident::new(
        "a small max_wal_size",
        "forced-checkpoints",
        forced_checkpoints,
    )
    .advises("max_wal_size"),
    Incident::new(
        "zero-filling new WAL segments",
        "wal-segment-creation",
        new_segments,
    )
    .advises("min_wal_size"),
    Incident::new(
        "checkpoints that stall the WAL's disk",
        "checkpoint-sync-overlap",
        checkpoint_stalls,
    )
    .advises("fewer checkpoints"),
];

const EVENTS: &str = "create table events (value text)";
const INSERT: &str = "insert into events values ('x');";

/// About 110 kB of WAL.
const LARGE_INSERT: &str =
    "insert into events select repeat('x', 1000) from generate_series(1, 100);";

fn slow_volume() -> Volume {
    Volume::slow(&["wdelay=2ms"])
}

fn wal_on(stage: &mut Stage, volume: fn() -> Volume, settings: &[&str]) {
    stage.create(&[EVENTS]);
    stage.relocate("pg_wal", volume);
    stage.restart(settings);
}

fn slow_disk(stage: &mut Stage) {
    wal_on(stage, slow_volume, &[]);
    if stage.follows_advice {
        let mut fast = Stage::new();
        fast.create(&[EVENTS]);
        return stage.measure(|_| fast.server.pgbench(INSERT, &["-t300"]));
    }
    stage.measure_pgbench(INSERT, &["-t300"]);
}

fn larger_transactions(stage: &mut Stage) {
    wal_on(stage, slow_volume, &[]);
    let batch = format!("begin;\n{}commit;", format!("{INSERT}\n").repeat(10));
    let (script, count) = stage.either((INSERT, "-t300"), (&batch, "-t30"));
    stage.measure_pgbench(script, &[count]);
}

fn asynchronous_commits(stage: &mut Stage) {
    wal_on(
        stage,
        slow_volume,
        &[stage.either("synchronous_commit=on", "synchronous_commit=off")],
    );
    stage.measure_pgbench(INSERT, &["-t300"]);
}

fn commit_delay(stage: &mut Stage) {
    stage.create(&[EVENTS]);
    stage.restart(&[
        "commit_siblings=0",
        stage.either("commit_delay=20000", "commit_delay=0"),
    ]);
    stage.measure_pgbench(INSERT, &["-t50"]);
}

fn iops_cap(stage: &mut Stage) {
    wal_on(stage, Volume::ext4, &[]);
    stage.limit_io("iops", "write", 200);
    stage.measure_pgbench(INSERT, &["-t250"]);
}

fn bandwidth_cap(stage: &mut Stage) {
    wal_on(stage, Volume::ext4, &[]);
    stage.limit_io("bps", "write", 1 << 30);
    recycle_segments(stage, 1);
    stage.limit_io("bps", "write", 4 << 20);
    stage.measure_pgbench(LARGE_INSERT, &["-t100"]);
}

/// Leaves the server at the start of a segment, with more ready for reuse.
fn recycle_segments(stage: &Stage, count: usize) {
    let switch = [
        "select pg_logical_emit_message(true, '', '')",
        "select pg_switch_wal()",
    ]
    .repeat(count + 1);
    stage
        .server
        .run(&[&switch[..], &["checkpoint", "checkpoint"]].concat());
}

fn slow_standby(stage: &mut Stage) {
    stage.create(&[EVENTS]);
    stage.once(|stage| {
        let (mut standby, volume) = (stage.server.standby(), slow_volume());
        Volume::relocate(&mut standby, "pg_wal", &volume.path());
        standby.restart(&[]);
        (stage.standby, stage.volume) = (Some(standby), Some(volume));
        stage.server.run(&[
            "alter system set synchronous_standby_names = '*'",
            "select pg_reload_conf()",
        ]);
        let state = "select sync_state from pg_stat_replication";
        wait_until("the standby is synchronous", || {
            stage.server.run(&[state]) == "sync"
        });
    });
    let level = stage.either("on", "remote_write");
    stage.measure_pgbench(
        &format!("set synchronous_commit = {level};\n{INSERT}\n\\sleep 3 ms"),
        &["-t200"],
    );
}

fn forced_checkpoints(stage: &mut Stage) {
    stage.create(&[
        "create table wide with (fillfactor = 80) as select id, 0 as n, repeat('x', 700) as padding from generate_series(1, 60000) id",
        "alter table wide add primary key (id)",
    ]);
    stage.restart(&[
        "min_wal_size=32MB",
        stage.either("max_wal_size=48MB", "max_wal_size=1GB"),
    ]);
    let update = "update wide set n = n + 1 where id = any(array(select (random() * 60000)::int from generate_series(1, 50)))";
    stage.server.pgbench(update, &["-t300"]);
    stage.measure_pgbench(update, &["-t1200"]);
}

fn new_segments(stage: &mut Stage) {
    stage.relocate("pg_wal", || Volume::slow(&["wdelay=1ms"]));
    let settings = [stage.either("min_wal_size=32MB", "min_wal_size=256MB")];
    stage.restart(&settings);
    recycle_segments(stage, 13);
    // A quiet time follows the burst. In it the server gives up the segments above min_wal_size.
    stage.restart(&settings);
    (0..20).for_each(|_| recycle_segments(stage, 0));
    let script = "select pg_logical_emit_message(true, '', repeat(repeat('x', 1000), 500)) is null";
    stage.measure_pgbench(script, &["-t400"]);
}

fn checkpoint_stalls(stage: &mut Stage) {
    stage.create_table(40_000);
    stage.create(&[EVENTS]);
    stage.relocate("pg_wal", || Volume::slow(&["wdelay=1ms"]));
    stage.relocate("base", Volume::ext4);
    stage.restart(&["checkpoint_flush_after=0", "full_page_writes=off"]);
    let (checkpoints, mut session) = (stage.either(5, 1), stage.server.connect());
    // It dirties blocks that are not adjacent, so that the writes cannot be merged.
    let update = "select count(*) from (select from a where id % 8 = 0 for update) locked";
    session.column(update);
    stage.measure(|server| {
        thread::scope(|scope| {
            scope.spawn(move || {
                for _ in 0..checkpoints {
                    session.column(update);
                    session.column("checkpoint");
                    thread::sleep(Duration::from_millis(50));
                }
            });
            server.pgbench(INSERT, &["-c8", "-t250"]);
        });
    });
}
