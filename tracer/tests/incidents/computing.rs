//! The CPUs, clients, and what has no rule.

use std::{
    io::{Read, Write},
    process::Command,
    thread,
    time::Duration,
};

use crate::{
    Incident, Stage,
    reads::SCAN,
    stage::BITMAP_SCANS,
    support::{Background, CpuCap, succeed},
};

pub const ALL: &[Incident] = &[
    Incident::new("a join that computes", "cpu-bound", |stage| {
        stage.measure_sql(&[BURN])
    })
    .in_ci(),
    Incident::new("look-ups without an index", "cpu-bound", no_index).advises("without an index"),
    Incident::new("a throttled VACUUM", "time-elsewhere", throttled_vacuum)
        .advises("vacuum_cost_delay"),
    Incident::new(
        "a deferred trigger in COMMIT",
        "cpu-bound",
        deferred_trigger,
    )
    .says("deferred trigger")
    .in_ci(),
    Incident::new("a 10% CPU quota", "cpu-starved", quota)
        .says("10% of one CPU")
        .advises("Raise the CPU limit")
        .in_ci(),
    Incident::new("other programs on every CPU", "cpu-starved", neighbours)
        .advises("move or limit that"),
    Incident::new("a storm of SCRAM logins", "connection-churn", logins)
        .advises("Keep connections open")
        .in_ci(),
    Incident::new(
        "a client that takes its rows slowly",
        "slow-client",
        slow_reader,
    )
    .says("take its rows")
    .advises("Return fewer rows")
    .in_ci(),
    Incident::new(
        "a client that sends COPY data slowly",
        "slow-client",
        slow_writer,
    )
    .says("send its data")
    .in_ci(),
    Incident::new("a function that sleeps", "time-elsewhere", |stage| {
        stage.measure_sql(&["select pg_sleep(0.5)"])
    })
    .says("PgSleep")
    .in_ci(),
];

const BURN: &str =
    "select count(*) from generate_series(1, 3000) a, generate_series(1, 4000) b where a + b > 0";

fn no_index(stage: &mut Stage) {
    stage.create(&[
        "create table users as select id, id as k from generate_series(1, 400000) id",
        "create index on users (id)",
    ]);
    let script = format!(
        "\\set n random(1, 400000)\nselect * from users where {} = :n;",
        stage.either("k", "id")
    );
    stage.measure_pgbench(&script, &["-c2", "-t60"]);
}

fn throttled_vacuum(stage: &mut Stage) {
    stage.create_table(20_000);
    let delay = stage.either("set vacuum_cost_delay = 20", "set vacuum_cost_delay = 0");
    stage.measure_sql(&[delay, "vacuum (disable_page_skipping) a"]);
}

fn deferred_trigger(stage: &mut Stage) {
    stage.create_table(40_000);
    stage.create(&[
        "create table orders (id int)",
        "create function audit() returns trigger language plpgsql as $$ begin perform count(md5(padding)) from a; return null; end $$",
        "create constraint trigger audit after insert on orders initially deferred for each row execute function audit()",
    ]);
    stage.restart(&["shared_buffers=16MB"]);
    stage.measure_pgbench("begin;\ninsert into orders values (1);\ncommit;", &["-t4"]);
}

fn quota(stage: &mut Stage) {
    stage.create_table(40_000);
    stage.restart(&["shared_buffers=16MB"]);
    let percent = stage.either(10, 100);
    let cap = stage.cpu_cap.get_or_insert_with(|| CpuCap::of(percent));
    cap.limit(percent);
    cap.0.admit(&stage.server);
    stage.measure_sql(&[&[BITMAP_SCANS][..], &[SCAN; 12]].concat());
}

fn neighbours(stage: &mut Stage) {
    let cpus = thread::available_parallelism().unwrap().get();
    let spin = |number: usize| {
        // The kernel may share the CPUs by session, and each backend is one.
        let mut taskset = Command::new("taskset");
        taskset.args([
            "-c",
            &(number % cpus).to_string(),
            "setsid",
            "sh",
            "-c",
            "while :; do :; done",
        ]);
        Background(taskset.spawn().unwrap())
    };
    let _neighbours = Vec::from_iter((0..stage.either(2 * cpus, 0)).map(spin));
    stage.measure_sql(&[BURN]);
}

fn logins(stage: &mut Stage) {
    stage.create(&["create role app login password 'app'"]);
    let rules = "local all app scram-sha-256\nlocal all all trust\n";
    std::fs::write(stage.server.data_directory().join("pg_hba.conf"), rules).unwrap();
    stage.restart(&[]);
    std::fs::write(stage.server.home().join("script"), "select 1").unwrap();
    let reconnects = stage.either(Some("-C"), None);
    stage.measure(|server| {
        let mut pgbench = server.client("pgbench");
        pgbench
            .env("PGPASSWORD", "app")
            .args(["-n", "-Uapp", "-t100", "-f"])
            .arg(server.home().join("script"));
        succeed(pgbench.args(reconnects).arg("postgres"));
    });
}

fn slow_reader(stage: &mut Stage) {
    let copy = format!(
        "copy (select repeat('x', 1000) from generate_series(1, {})) to stdout",
        stage.either(8000, 2000)
    );
    stage.measure(|server| {
        let mut session = server.connect();
        let mut rows = session.client.copy_out(&copy).unwrap();
        while rows.read_exact(&mut [0; 100_100]).is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
    });
}

fn slow_writer(stage: &mut Stage) {
    stage.create(&["create table lines (line text)"]);
    stage.measure(|server| {
        let mut session = server.connect();
        let mut rows = session.client.copy_in("copy lines from stdin").unwrap();
        for _ in 0..50 {
            rows.write_all("a line\n".repeat(1000).as_bytes()).unwrap();
            rows.flush().unwrap();
            thread::sleep(Duration::from_millis(10));
        }
        rows.finish().unwrap();
    });
}
