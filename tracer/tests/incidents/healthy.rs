//! Loads with which nothing is wrong.

use crate::{Incident, Stage, support::succeed};

pub const ALL: &[Incident] = &[
    Incident::healthy("an idle server", |stage| {
        stage.measure(|_| std::thread::sleep(std::time::Duration::from_secs(1)))
    })
    .in_ci(),
    Incident::healthy("look-ups by key, 2 clients", |stage| {
        pgbench(stage, "-S -c2 -T3")
    }),
    Incident::healthy("look-ups by key, 4 clients, prepared", |stage| {
        pgbench(stage, "-S -Mprepared -c4 -T3")
    }),
    Incident::healthy("look-ups by key, 20 clients at 500 a second", |stage| {
        pgbench(stage, "-S -c20 -R500 -T3")
    }),
    Incident::healthy("TPC-B, 1 client", |stage| pgbench(stage, "-c1 -T3")),
    Incident::healthy("TPC-B, 4 clients at 200 a second", |stage| {
        pgbench(stage, "-c4 -R200 -T3")
    }),
    Incident::healthy("small updates, 4 clients", |stage| {
        pgbench(stage, "-N -c4 -T3")
    }),
    Incident::healthy("short reports on a table in shared buffers", |stage| {
        stage.create_table(4000);
        stage.measure_pgbench(
            "select k % 10, count(*) from a group by 1 order by 2",
            &["-T2"],
        );
    }),
    Incident::healthy("pg_dump", |stage| {
        succeed(stage.server.client("pgbench").args(["-iq", "-s5"]));
        stage.measure(|server| {
            drop(succeed(
                server
                    .client("pg_dump")
                    .arg("--file=/dev/null")
                    .arg("--no-sync"),
            ))
        });
    }),
];

fn pgbench(stage: &mut Stage, arguments: &str) {
    succeed(stage.server.client("pgbench").args(["-iq", "-s5"]));
    stage.server.run(&["checkpoint"]);
    stage.measure(|server| {
        drop(succeed(
            server
                .client("pgbench")
                .arg("-n")
                .args(arguments.split(' ')),
        ))
    });
}
