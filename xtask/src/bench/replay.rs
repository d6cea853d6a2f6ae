//! Times `report` on long captures, which are real short ones with their intervals repeated.

use std::{fs::File, path::Path, process::Command, thread::sleep, time::Duration};

use anyhow::Result;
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
    // With many shapes, the first minutes hold mostly definitions and slowest trips, which do not repeat.
    for (shapes, traced_s, all_hours) in [(256, 20, &[1, 10][..]), (10_000, 100, &[1])] {
        let mut load = pgbench(&cluster, "script", &select_only_in_shapes(shapes))?;
        let load = Running::spawn(load.args(["-c4", "-T86400"]))?;
        let trace = Running::pgstrace(program, &cluster, &["-o", &short.display().to_string()])?;
        sleep(Duration::from_secs(traced_s));
        trace.stop()?;
        drop(load);
        for hours in all_hours {
            let seconds = (hours * 3600).to_string();
            cmd!(shell, "{prolong} {short} {long} {seconds}")
                .quiet()
                .run()?;
            println!(
                "| {shapes} shapes, {hours} h | {} |",
                measure(program, &long)?
            );
        }
    }
    Ok(())
}

fn measure(program: &Path, capture: &Path) -> Result<String> {
    // Otherwise the disk would still be taking what was just written.
    File::open(capture)?.sync_all()?;
    let report =
        |flags: &[&str]| time_report(Command::new(program).arg("report").arg(capture).args(flags));
    let mut runs = [report(&[])?, report(&[])?, report(&[])?];
    runs.sort();
    let [_, (time, peak_bytes), _] = runs;
    let [size, peak] = [capture.metadata()?.len(), peak_bytes].map(megabytes);
    let (in_range, _) = report(&["--from", "50m", "--to", "50m10s"])?;
    let [time, in_range] = [time, in_range].map(|time| time.as_secs_f64());
    Ok(format!("{size} | {time:.2} s | {peak} | {in_range:.2} s"))
}
