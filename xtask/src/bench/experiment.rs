//! Whether `experiment` can be believed: its false claims, its misses, and the walk-throughs.

use std::{
    path::Path,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use pgstrace_sandbox::Cluster;
use serde_json::Value;
use xshell::Shell;

/// The planted slowdown is a tenth more of these rows. The series is not stored, so time is linear.
const ROWS: u32 = 100_000;

const FILES: [(&str, &str); 4] = [
    (
        "count.sql",
        "select count(*) from (select generate_series(1, current_setting('bench.rows')::int)) as rows",
    ),
    (
        "scan.sql",
        "\\set part random(0, 3)\nselect count(*) from p where part = :part",
    ),
    (
        "bitmap.sql",
        "set enable_seqscan = off;\nset enable_indexscan = off;\nselect sum(id) from p where k < 2500",
    ),
    ("insert.sql", "insert into events values (42)"),
];

/// Four partitions of 43 MB, each too large for a scan to keep in shared buffers.
const SCHEMA: [&str; 5] = [
    "create table p (id int, part int, k int, padding text) partition by list (part)",
    "do $$ begin for n in 0..3 loop execute format('create table p%s partition of p for values in (%s)', n, n); end loop; end $$",
    "insert into p select id, id % 4, id * 7919::bigint % 400000, repeat('x', 400) from generate_series(1, 400000) as id",
    "create index on p (k); create table events (value int)",
    "vacuum (freeze, analyze) p",
];

/// The commands of the docs, with one second in place of five. Words are separated by spaces, and
/// `+` stands for a space within one.
const WALK_THROUGHS: [(&str, &str); 3] = [
    (
        "worker",
        "--restart --variant io_method=sync --variant io_method=worker+io_workers=3 \
         --variant io_method=worker+io_workers=16 --variant io_method=io_uring -- pgbench -n -c32 -T1 -f scan.sql",
    ),
    (
        "fadvise",
        "--set effective_io_concurrency=0,16 --set io_method=sync --restart --cold -- psql -f bitmap.sql",
    ),
    (
        "commit",
        "--set synchronous_commit=on,off -- pgbench -n -c16 -T1 -f insert.sql",
    ),
];

pub fn run(shell: &Shell, program: &Path, is_smoke_test: bool) -> Result<()> {
    let mut cluster = Cluster::create(&crate::postgres::for_tests(shell)?)?;
    cluster.start(&[
        "autovacuum=off",
        "jit=off",
        "max_parallel_workers_per_gather=0",
    ])?;
    cluster.sql(&SCHEMA)?;
    cluster.sql(&["checkpoint"])?;
    for (name, text) in FILES {
        // Without the semicolon, pgbench 18 misreads a variable at the very end of a script.
        std::fs::write(cluster.home().join(name), format!("{text};\n"))?;
    }
    let (identical, planted, rounds) = if is_smoke_test {
        (1, 1, 2)
    } else {
        (40, 10, 6)
    };
    let program = program.canonicalize()?;
    let experiment = |flags: &str| -> Result<(Vec<Value>, Duration)> {
        let mut command = Command::new(&program);
        let path = format!("{}:/usr/bin:/bin", cluster.installation().bindir.display());
        command
            .env("PATH", path)
            .env("PGHOST", cluster.home())
            .env("PGPORT", "5432");
        command
            .env("PGUSER", "postgres")
            .env("PGDATABASE", "postgres")
            .current_dir(cluster.home());
        command.args([
            "experiment",
            "-D",
            "data",
            "--format=json",
            &format!("--rounds={rounds}"),
        ]);
        command.args(flags.split(' ').map(|word| word.replace('+', " ")));
        let began = Instant::now();
        let report: Value = serde_json::from_str(&super::output(&mut command)?)?;
        let comparisons = report["comparisons"].as_array().context("no comparisons")?;
        Ok((comparisons.clone(), began.elapsed()))
    };

    println!(
        "| variants | experiments | faster | slower | no difference | cannot tell | median ratio | took | target |"
    );
    println!("|---|---|---|---|---|---|---|---|---|");
    // Short runs are the noisier, which makes a false claim no less likely, and saves minutes.
    for (name, count, rows, queries, target) in [
        (
            "identical",
            identical,
            ROWS,
            1,
            "at most 4 faster or slower",
        ),
        (
            "10% more work",
            planted,
            ROWS + ROWS / 10,
            8,
            "at least 8 slower",
        ),
    ] {
        // A verdict rests on the untraced runs alone, so the traced ones are left out for time.
        let flags = format!(
            "--no-trace --set bench.rows={ROWS},{rows} -- pgbench -n -t{queries} -f count.sql"
        );
        let began = Instant::now();
        let found: Vec<_> = (0..count)
            .map(|_| Ok(experiment(&flags)?.0.remove(0)))
            .collect::<Result<_>>()?;
        let [faster, slower, same, unsure] = ["faster", "slower", "no_difference", "cannot_tell"]
            .map(|verdict| found.iter().filter(|one| one["verdict"] == verdict).count());
        let ratio = super::median(
            found
                .iter()
                .filter_map(|one| one["ratio"].as_f64())
                .collect(),
        );
        println!(
            "| {name} | {count} | {faster} | {slower} | {same} | {unsure} | {ratio:.3} | {:.0} s | {target} |",
            began.elapsed().as_secs_f64()
        );
    }

    println!("\n| walk-through | took | result |\n|---|---|---|");
    for (name, flags) in WALK_THROUGHS {
        let (comparisons, took) = experiment(flags)?;
        for comparison in comparisons {
            let summary = comparison["summary"].as_str().unwrap_or_default();
            println!("| {name} | {} s | {summary} |", took.as_secs());
        }
    }
    Ok(())
}
