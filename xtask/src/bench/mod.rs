//! The benchmarks. Their figures mean something only on a machine that does nothing else.

mod import;
mod slowdown;

use std::process::Command;

use anyhow::{Result, ensure};
use pgstrace_sandbox::Cluster;
use xshell::{Shell, cmd};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Benchmark {
    /// The speed and memory of `import`, on 100 MB and 1 GB of log
    Import,
    /// The throughput that a server keeps under `trace --source strace`
    Strace,
}

pub fn run(shell: &Shell, only: Option<Benchmark>) -> Result<()> {
    cmd!(shell, "cargo build --locked --release --package pgstrace").run()?;
    let program = crate::system::target_directory(shell).join("release/pgstrace");
    if only != Some(Benchmark::Strace) {
        import::run(shell, &program)?;
    }
    if only != Some(Benchmark::Import) {
        slowdown::run(shell, &program)?;
    }
    Ok(())
}

fn pgbench_cluster(shell: &Shell) -> Result<Cluster> {
    crate::system::install_packages(shell, &["strace"])?;
    let mut cluster = Cluster::create(&crate::postgres::for_tests(shell)?)?;
    cluster.start(&[])?;
    output(cluster.client("pgbench").args(["-i", "-s2", "postgres"]))?;
    Ok(cluster)
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
