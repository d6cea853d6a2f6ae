//! Reads from storage, and io workers.

use crate::{Incident, Stage, stage::BITMAP_SCANS, support::Volume};

pub const ALL: &[Incident] = &[
    Incident::new(
        "a cap on read bytes a second",
        "bandwidth-ceiling",
        bandwidth_cap,
    )
    .advises("Raise the cgroup's limit")
    .in_ci(),
    Incident::new("a cap on reads a second", "iops-ceiling", iops_cap)
        .advises("Raise the cgroup's read IOPS limit"),
    Incident::new(
        "a large read-ahead under a cap on bytes",
        "bandwidth-ceiling",
        large_read_ahead,
    )
    .advises("try read_ahead_kb"),
    Incident::new(
        "effective_io_concurrency=1 under worker",
        "storage-reads",
        |stage| {
            slow_scan(
                stage,
                &[
                    "io_method=worker",
                    stage.either("effective_io_concurrency=1", "effective_io_concurrency=16"),
                ],
            );
        },
    )
    .says("Too few reads are in flight")
    .advises("effective_io_concurrency=16"),
    Incident::new(
        "effective_io_concurrency=0 under sync",
        "fadvise-absent",
        |stage| {
            slow_scan(
                stage,
                &[
                    "io_method=sync",
                    stage.either("effective_io_concurrency=0", "effective_io_concurrency=16"),
                ],
            );
        },
    )
    .advises("effective_io_concurrency=16"),
    Incident::new(
        "prefetching that does not look far enough",
        "storage-reads",
        |stage| {
            slow_scan(
                stage,
                &[
                    "io_method=sync",
                    stage.either("effective_io_concurrency=4", "effective_io_concurrency=16"),
                ],
            );
        },
    )
    .advises("look further ahead"),
    Incident::new("slow cold reads under io_uring", "storage-reads", |stage| {
        slow_scan(stage, &["io_method=io_uring"])
    })
    .says("in flight on average"),
    Incident::new("an index scan of a cold table", "storage-reads", index_scan)
        .says("index scan")
        .advises("enough memory to cache"),
    Incident::new(
        "read_ahead_kb=0 on a sequential scan",
        "storage-reads",
        no_read_ahead,
    )
    .says("read_ahead_kb=0")
    .advises("read_ahead_kb=1024"),
    Incident::new(
        "io_combine_limit=1 with direct I/O",
        "small-reads",
        small_reads,
    )
    .advises("io_combine_limit=128kB"),
    Incident::new(
        "too few io workers for slow storage",
        "worker-pool-saturated",
        |stage| {
            slow_scan(stage, &[stage.either("io_workers=2", "io_workers=8")]);
        },
    )
    .advises("io_workers=8"),
    Incident::new(
        "more reads than the workers' queue holds",
        "worker-pool-saturated",
        full_queue,
    )
    .says("queue is full")
    .advises("io_workers=8"),
    Incident::new(
        "cached reads handed to io workers",
        "worker-handoff",
        |stage| cached_scans(stage, "-c1", "-t60"),
    )
    .advises("io_method=sync"),
    Incident::new(
        "16 cached scans on a pool that is short of CPU",
        "cpu-starved",
        |stage| cached_scans(stage, "-c16", "-t6"),
    )
    .advises("io_method=sync"),
    Incident::new(
        "updates of more blocks than shared_buffers holds",
        "dirty-evictions",
        dirty_evictions,
    )
    .advises("more shared_buffers"),
];

/// About 2,000 scattered blocks of a table of 40,000 rows.
pub const SCAN: &str = "select sum(id) from a where k between 1 and 2000";
const SEQUENTIAL: &str = "select sum(id) from a";

fn table_on(stage: &mut Stage, volume: fn() -> Volume) {
    stage.create_table(40_000);
    stage.relocate("base", volume);
}

fn slow_disk() -> Volume {
    Volume::slow(&["rdelay=2ms"])
}

fn set_read_ahead(stage: &Stage, kb: &str) {
    stage.volume.as_ref().unwrap().set_read_ahead_kb(kb);
}

fn slow_scan(stage: &mut Stage, settings: &[&str]) {
    table_on(stage, slow_disk);
    stage.restart_cold(settings);
    stage.measure_sql(&[
        BITMAP_SCANS,
        "select sum(id) from a where k between 1 and 800",
    ]);
}

fn bandwidth_cap(stage: &mut Stage) {
    table_on(stage, Volume::ext4);
    stage.restart_cold(&[]);
    stage.limit_io("bps", "read", 30 << 20);
    stage.measure_sql(&[SEQUENTIAL]);
}

fn iops_cap(stage: &mut Stage) {
    table_on(stage, Volume::ext4);
    stage.restart_cold(&[]);
    stage.limit_io("iops", "read", 700);
    stage.measure_sql(&[BITMAP_SCANS, SCAN]);
}

fn large_read_ahead(stage: &mut Stage) {
    table_on(stage, Volume::ext4);
    set_read_ahead(stage, stage.either("4096", "256"));
    stage.restart_cold(&["io_method=sync", "effective_io_concurrency=0"]);
    stage
        .io_cap
        .as_ref()
        .unwrap()
        .limit_in("bps", "read", 30 << 20);
    // Short runs of neighbouring blocks set off the kernel's read-ahead.
    let runs = (0..10).map(|run| {
        format!(
            "select sum(id) from a where ctid between '({0},0)' and '({1},0)'",
            run * 1000,
            run * 1000 + 200
        )
    });
    let runs = Vec::from_iter(runs);
    stage.measure_sql(&Vec::from_iter(runs.iter().map(String::as_str)));
}

fn index_scan(stage: &mut Stage) {
    table_on(stage, slow_disk);
    stage.restart_cold(&[]);
    let scan = [
        "set enable_bitmapscan = off",
        "set enable_seqscan = off",
        "select sum(id) from a where k between 1 and 500",
    ];
    if stage.follows_advice {
        stage.server.run(&scan);
        stage.restart(&[]);
    }
    stage.measure_sql(&scan);
}

fn no_read_ahead(stage: &mut Stage) {
    table_on(stage, slow_disk);
    set_read_ahead(stage, stage.either("0", "1024"));
    stage.restart_cold(&["io_method=sync"]);
    stage.measure_sql(&["select sum(id) from a where ctid < '(1700,0)'"]);
}

fn small_reads(stage: &mut Stage) {
    stage.create_table(80_000);
    stage.restart(&[
        "io_method=sync",
        "debug_io_direct=data",
        stage.either("io_combine_limit=1", "io_combine_limit=16"),
    ]);
    stage.measure_sql(&[SEQUENTIAL]);
}

fn full_queue(stage: &mut Stage) {
    table_on(stage, slow_disk);
    stage.restart_cold(&[
        "effective_io_concurrency=64",
        stage.either("io_workers=2", "io_workers=8"),
    ]);
    let script = format!(
        "{BITMAP_SCANS};\nselect sum(id) from a where k between :client_id * 600 and :client_id * 600 + 599;"
    );
    stage.measure_pgbench(&script, &["-c3", "-t1"]);
}

fn cached_scans(stage: &mut Stage, clients: &str, each: &str) {
    stage.create_table(40_000);
    stage.restart(&[
        "shared_buffers=16MB",
        "enable_seqscan=off",
        "enable_indexscan=off",
        stage.either("io_method=worker", "io_method=sync"),
    ]);
    stage.measure_pgbench(
        "\\set k random(1, 37000)\nselect sum(id) from a where k between :k and :k + 3000;",
        &[clients, each],
    );
}

fn dirty_evictions(stage: &mut Stage) {
    stage.create(&[
        "create table wide with (fillfactor = 50) as select id, 0 as n, repeat('x', 900) as padding from generate_series(1, 40000) id",
        "alter table wide add primary key (id)",
    ]);
    stage.restart(&[
        "synchronous_commit=off",
        stage.either("shared_buffers=4MB", "shared_buffers=256MB"),
    ]);
    let update = "update wide set n = n + 1 where id = any(array(select (random() * 40000)::int from generate_series(1, 200)))";
    stage.server.pgbench(update, &["-t150"]);
    stage.measure_pgbench(update, &["-t200"]);
}
