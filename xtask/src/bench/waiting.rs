//! What `record --when` costs while it waits, and how soon it traces once it is set off.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::Result;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use xshell::Shell;

use super::{
    footprint::{Usage, allow_many_connections},
    median, pgbench, pgbench_cluster, select_only_in_shapes,
    trace::Running,
};

const TRIGGERS: usize = 7;

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let mut cluster = pgbench_cluster(shell)?;
    allow_many_connections(&mut cluster)?;
    println!(
        "| connections | CPU while waiting, of one core | from the trigger to tracing |\n|---|---|---|"
    );
    for connections in [10, 100, 1000] {
        let mut load = pgbench(&cluster, "script", &select_only_in_shapes(1))?;
        let mut load =
            Running::spawn(load.args([&format!("-c{connections}"), "-R5000", "-T86400", "-P1"]))?;
        load.wait_for("progress")?;
        let mut record = Running::waiting(program, &cluster)?;
        let before = Usage::of(&record)?;
        sleep(Duration::from_secs(8));
        let cpu = Usage::of(&record)?.cpu_since(&before);
        let trigger = |_| -> Result<f64> {
            let began = Instant::now();
            kill(Pid::from_raw(record.pid().try_into()?), Signal::SIGUSR1)?;
            record.wait_for("Set off")?;
            let milliseconds = began.elapsed().as_secs_f64() * 1e3;
            record.wait_for("Waiting").map(|()| milliseconds)
        };
        let delay = median((0..TRIGGERS).map(trigger).collect::<Result<_>>()?);
        println!("| {connections} | {cpu} | {delay:.0} ms |");
        record.stop()?;
    }
    Ok(())
}
