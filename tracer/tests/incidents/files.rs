//! Temporary files, many files, the server log, and calls that fail.

use std::{fs, io::Read, process::Command, thread, time::Duration};

use nix::sched::{CloneFlags, unshare};

use crate::{
    Incident, Stage,
    support::{Volume, succeed},
};

pub const ALL: &[Incident] = &[
    Incident::new("a hash join that spills", "temp-spill", spill)
        .advises("work_mem=")
        .in_ci(),
    Incident::new(
        "DROP SCHEMA with thousands of files",
        "file-churn",
        drop_schema,
    )
    .says("remove one"),
    Incident::new(
        "more partitions than max_files_per_process",
        "file-churn",
        partitions,
    )
    .advises("max_files_per_process"),
    Incident::new("a blocked log pipe", "log-writes", blocked_log)
        .says("does not keep up")
        .advises("Log less")
        .in_ci(),
    Incident::new("log_statement=all", "log-writes", log_everything).advises("log_statement"),
    Incident::new("a small /dev/shm", "syscall-errors", small_shm)
        .says("/dev/shm")
        .in_ci(),
    Incident::new("a full disk", "syscall-errors", full_disk)
        .says("ENOSPC")
        .in_ci(),
];

const JOIN: &str = "select count(a.text) from pairs a join pairs b using (id)";

fn create_pairs(stage: &mut Stage) {
    stage.create(&["create table pairs as select id, repeat('x', 200) as text from generate_series(1, 200000) id"]);
}

fn spill(stage: &mut Stage) {
    create_pairs(stage);
    stage.restart(&[
        "shared_buffers=256MB",
        "enable_mergejoin=off",
        stage.either("work_mem=256kB", "work_mem=256MB"),
    ]);
    stage.server.run(&[JOIN]);
    stage.measure_pgbench(JOIN, &["-t4"]);
}

fn drop_schema(stage: &mut Stage) {
    stage.restart(&["max_locks_per_transaction=512"]);
    stage.server.run(&[
        "create schema tenant",
        "do $$ begin for n in 1..1500 loop execute format('create table tenant.t%s as select 1 as id', n); end loop; end $$",
        "checkpoint",
    ]);
    stage.measure_sql(&[
        "set client_min_messages = warning",
        "drop schema tenant cascade",
    ]);
}

fn partitions(stage: &mut Stage) {
    stage.create(&[
        "create table readings (day int, value int) partition by list (day)",
        "do $$ begin for n in 1..600 loop execute format('create table readings_%s partition of readings for values in (%1$s)', n); end loop; end $$",
        "insert into readings select n, n from generate_series(1, 600) n",
    ]);
    stage.restart(&[stage.either("max_files_per_process=100", "max_files_per_process=1000")]);
    stage.measure_pgbench("select sum(value) from readings", &["-Mprepared", "-t200"]);
}

fn blocked_log(stage: &mut Stage) {
    // The logging collector writes to a pipe whose reader is slow.
    let pipe = stage.server.home().join("pipe");
    stage.once(|stage| {
        succeed(stage.server.as_owner("mkfifo").arg(&pipe));
        let mut reader = fs::OpenOptions::new()
            .read(true)
            .write(true)
            .open(&pipe)
            .unwrap();
        thread::spawn(move || {
            while reader.read(&mut [0; 4096]).is_ok() {
                thread::sleep(Duration::from_millis(5));
            }
        });
    });
    let directory = format!("log_directory={}", stage.server.home().display());
    stage.restart(&[
        "logging_collector=on",
        &directory,
        "log_filename=pipe",
        stage.either("log_statement=all", "log_statement=none"),
    ]);
    stage.measure_pgbench(&format!("select '{}'", "x".repeat(2000)), &["-t600"]);
}

fn log_everything(stage: &mut Stage) {
    let settings = stage.either(&["log_statement=all", "log_duration=on"][..], &[]);
    stage.restart(settings);
    stage.measure_pgbench("select 1", &["-t30000"]);
}

fn small_shm(stage: &mut Stage) {
    create_pairs(stage);
    // Only this thread, and what it starts, see the smaller one.
    unshare(CloneFlags::CLONE_NEWNS).unwrap();
    succeed(Command::new("mount").args(["--make-rprivate", "/"]));
    stage.server.stop().unwrap();
    succeed(Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs", "/dev/shm"]));
    stage.restart(&[
        "max_parallel_workers_per_gather=2",
        "work_mem=256MB",
        "enable_mergejoin=off",
    ]);
    let join = "select count(a.text || b.text) from pairs a join pairs b using (id)";
    stage.measure(|server| assert!(server.connect().client.simple_query(join).is_err()));
}

fn full_disk(stage: &mut Stage) {
    stage.relocate("base", Volume::ext4);
    stage.restart(&[]);
    let mut session = stage.server.connect();
    let filler = stage.volume.as_ref().unwrap().path().join("filler");
    // It takes what there is, and fails for the rest.
    Command::new("fallocate")
        .args(["-l", "1G"])
        .arg(filler)
        .output()
        .unwrap();
    let create = "create unlogged table large as select generate_series(1, 3000000)";
    stage.measure(|_| assert!(session.client.simple_query(create).is_err()));
}
