//! Times `report` on long captures, which are real short ones with their intervals repeated.

use std::{path::Path, process::Command, thread::sleep, time::Duration};

use anyhow::Result;
use pgstrace_sandbox::Cluster;
use xshell::{Shell, cmd};

use super::{
    footprint::megabytes, pgbench, pgbench_cluster, select_only_in_shapes, time_report,
    trace::Running,
};

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let example = [
        "--package=pgstrace",
        "--features=benchmark",
        "--example=prolong",
    ];
    cmd!(shell, "cargo build --locked --release {example...}").run()?;
    let prolong = crate::system::target_directory(shell).join("release/examples/prolong");
    let cluster = pgbench_cluster(shell)?;
    let [short, long] = ["short", "long"].map(|name| cluster.home().join(name));
    println!(
        "| select-only, saturated | capture | `report` | peak memory | ten seconds of it |\n|---|---|---|---|---|"
    );
    // With many more, intervals are joined at once, and those cannot be repeated.
    const SHAPES: u32 = 256;
    let mut load = pgbench(&cluster, "script", &select_only_in_shapes(SHAPES))?;
    let load = Running::spawn(load.args(["-c4", "-T86400"]))?;
    let trace = Running::pgstrace(program, &cluster, &["-o", &short.display().to_string()])?;
    sleep(Duration::from_secs(20));
    trace.stop()?;
    drop(load);
    for hours in [1, 10] {
        let seconds = (hours * 3600).to_string();
        cmd!(shell, "{prolong} {short} {long} {seconds}")
            .quiet()
            .run()?;
        // The first run waits for the disk, which is still taking what was just written.
        let report = || time_report(Command::new(program).arg("report").arg(&long));
        let mut runs = [report()?, report()?, report()?];
        runs.sort();
        let [_, (time, peak_bytes), _] = runs;
        let [size, peak] = [long.metadata()?.len(), peak_bytes].map(megabytes);
        let time = time.as_secs_f64();
        let range = ["--from", "50m", "--to", "50m10s"];
        let (in_range, _) =
            time_report(Command::new(program).arg("report").arg(&long).args(range))?;
        let in_range = in_range.as_secs_f64();
        println!(
            "| {SHAPES} shapes, {hours} h | {size} | {time:.2} s | {peak} | {in_range:.2} s |"
        );
    }
    growth(program, &cluster, 10_000)
}

/// How fast a real capture grows, once it holds each statement's text.
fn growth(program: &Path, cluster: &Cluster, shapes: u32) -> Result<()> {
    const SECONDS: u64 = 40;
    let path = cluster.home().join("growing");
    let mut load = pgbench(cluster, "script", &select_only_in_shapes(shapes))?;
    let _load = Running::spawn(load.args(["-c4", "-T86400"]))?;
    let trace = Running::pgstrace(program, cluster, &["-o", &path.display().to_string()])?;
    sleep(Duration::from_secs(22));
    let before = path.metadata()?.len();
    sleep(Duration::from_secs(SECONDS));
    let hourly = megabytes((path.metadata()?.len() - before) * 3600 / SECONDS);
    println!("\nA real capture of {shapes} shapes grew at {hourly} an hour, over {SECONDS} s.");
    trace.stop().map(drop)
}
