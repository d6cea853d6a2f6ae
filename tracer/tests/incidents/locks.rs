//! Heavyweight and lightweight locks.

use std::{thread, time::Duration};

use crate::{Incident, Stage, support::Server};

pub const ALL: &[Incident] = &[
    Incident::new(
        "updates behind an idle transaction",
        "lock-wait",
        idle_holder,
    )
    .says("(idle in transaction;")
    .advises("pg_terminate_backend")
    .in_ci(),
    Incident::new("readers behind an ALTER TABLE", "lock-wait", alter_table)
        .says("select count(*) from accounts")
        .advises("lock_timeout")
        .in_ci(),
    Incident::new(
        "one row that every transaction updates",
        "lock-wait",
        hot_row,
    )
    .says("Short transactions")
    .advises("Spread the changes over more rows"),
    Incident::new(
        "subtransactions under an old transaction",
        "lwlock-contention",
        subtransactions,
    )
    .advises("subtransaction_buffers"),
];

const ACCOUNTS: [&str; 2] = [
    "create table accounts as select id, 0 as balance from generate_series(1, 1000) id",
    "alter table accounts add primary key (id)",
];

/// Runs `victims` while a session that ran `holding` stays idle, for two seconds unless it is ended.
fn hold(stage: &mut Stage, holding: &str, ends_it: bool, victims: impl FnOnce(&Server) + Send) {
    let mut holder = stage.server.connect();
    holder.column("begin");
    holder.column(holding);
    thread::sleep(Duration::from_millis(300));
    let pid = holder.pid;
    let release = thread::spawn(move || {
        thread::sleep(Duration::from_secs(2));
        drop(holder);
    });
    stage.measure(|server| {
        if ends_it {
            server.run(&[&format!("select pg_terminate_backend({pid})")]);
        }
        victims(server);
    });
    release.join().unwrap();
}

fn idle_holder(stage: &mut Stage) {
    stage.create(&ACCOUNTS);
    hold(
        stage,
        "update accounts set balance = 1 where id = 1",
        stage.follows_advice,
        |server| {
            server.pgbench(
                "update accounts set balance = balance + 1 where id = 1",
                &["-c5", "-t5"],
            );
        },
    );
}

fn alter_table(stage: &mut Stage) {
    stage.create(&ACCOUNTS);
    let timeout = stage.either("set lock_timeout = '1min'", "set lock_timeout = '200ms'");
    let mut migration = stage.server.connect();
    let pid = migration.pid;
    hold(stage, "select count(*) from accounts", false, |server| {
        migration.column(timeout);
        // It fails if it times out.
        thread::spawn(move || {
            migration
                .client
                .simple_query("alter table accounts alter balance set default 0")
                .is_ok()
        });
        server.connect().wait_for_wait_event(pid, "relation");
        server.pgbench(
            "select balance from accounts where id = 7",
            &["-c5", "-j5", "-t5"],
        );
    });
}

fn hot_row(stage: &mut Stage) {
    stage.create(&ACCOUNTS);
    let script = format!(
        "\\set id random(1, {})\nbegin;\nupdate accounts set balance = balance + 1 where id = :id;\n\\sleep 2 ms\ncommit;",
        stage.either(1, 1000)
    );
    stage.measure_pgbench(&script, &["-c8", "-t80"]);
}

fn subtransactions(stage: &mut Stage) {
    stage.restart(&[
        stage.either("subtransaction_buffers=16", "subtransaction_buffers=1024"),
        "synchronous_commit=off",
    ]);
    stage.server.run(&[
        "drop table if exists events",
        "create table events (id int, k int)",
        "create index on events (k)",
    ]);
    // The old transaction has too many subtransactions for a snapshot to list.
    let insert = |rows: u32| {
        format!(
            "do $$ begin for id in 1..{rows} loop begin insert into events values (id, hashint4(id)); exception when others then null; end; end loop; end $$"
        )
    };
    let mut old = stage.server.connect();
    old.column("begin");
    old.column(&insert(100));
    stage.server.run(&[&insert(150_000)]);
    let scan = "set enable_seqscan = off;\nset enable_bitmapscan = off;\nselect sum(id) from (select id from events order by k) sorted;";
    stage.measure_pgbench(scan, &["-c1", "-t4"]);
}
