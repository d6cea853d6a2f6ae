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
use pgstrace_sandbox::Cluster;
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
        "| connections | CPU while waiting, of one core | from the trigger to tracing | if all are blocked |\n|---|---|---|---|"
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
        let delay = delay_ms(&mut record)?;
        let holder = block(&cluster, connections)?;
        let delay_if_blocked = delay_ms(&mut record)?;
        println!("| {connections} | {cpu} | {delay:.0} ms | {delay_if_blocked:.0} ms |");
        holder.stop()?;
        record.stop()?;
    }
    Ok(())
}

fn delay_ms(record: &mut Running) -> Result<f64> {
    let trigger = |_| -> Result<f64> {
        let began = Instant::now();
        kill(Pid::from_raw(record.pid().try_into()?), Signal::SIGUSR1)?;
        record.wait_for("Set off")?;
        let milliseconds = began.elapsed().as_secs_f64() * 1e3;
        record.wait_for("Waiting").map(|()| milliseconds)
    };
    Ok(median((0..TRIGGERS).map(trigger).collect::<Result<_>>()?))
}

/// Locks the table that the clients read, and returns once they all wait for it.
fn block(cluster: &Cluster, connections: u32) -> Result<Running> {
    let lock = "begin; lock pgbench_accounts; select pg_sleep(600)";
    let holder = Running::spawn(&mut cluster.psql(&[lock]))?;
    let waiting = "select count(*) from pg_locks where not granted";
    while cluster.sql(&[waiting])?.trim().parse::<u32>()? < connections {
        sleep(Duration::from_millis(100));
    }
    // Each waiter checks for a deadlock after a second.
    sleep(Duration::from_secs(2));
    Ok(holder)
}
