//! The benchmarks. Their figures mean something only on a machine that does nothing else.

mod endurance;
mod experiment;
mod footprint;
mod import;
mod kernel;
mod overhead;
mod replay;
mod slowdown;
mod trace;
mod waiting;

use std::{
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use nix::unistd::Uid;
use pgstrace_sandbox::Cluster;
use xshell::{Shell, cmd};

use crate::system;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Benchmark {
    /// The throughput that each workload keeps under each tracer
    Throughput,
    /// The latency that tracing adds at half load
    Latency,
    /// What `record --when` costs while it waits, and how soon it traces
    Waiting,
    /// The time in the probes, by the kernel's own statistics
    Probes,
    /// The time to start, and pgstrace's CPU and memory
    Footprint,
    /// Many connections, many statements and connection churn, for ten minutes
    Endurance,
    /// The speed and memory of `report`, on captures of one hour and of ten
    Report,
    /// The speed and memory of `import`, on 100 MB and 1 GB of log
    Import,
    /// The throughput that a server keeps under `trace --source strace`
    Strace,
    /// How often `experiment` claims an effect that is not there or misses one, and the walk-throughs
    Experiment,
}

#[derive(clap::Args)]
pub struct Arguments {
    /// [default: all, which takes about an hour]
    only: Vec<Benchmark>,
    /// For throughput and probes: only the workloads whose names hold this
    #[arg(long, default_value = "")]
    workload: String,
    /// For throughput: how many slices each light tracer gets, and thrice that on select-only
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(8..))]
    rounds: u32,
    /// For experiment: a few short runs, which show only that the benchmark works
    #[arg(long)]
    smoke: bool,
    /// Measure this program, in place of a new release build
    #[arg(long)]
    program: Option<std::path::PathBuf>,
    /// For throughput and probes: compare with this other build of pgstrace, in turns
    #[arg(long)]
    baseline: Option<std::path::PathBuf>,
}

pub fn run(shell: &Shell, arguments: &Arguments) -> Result<()> {
    let built = system::target_directory(shell).join("release/pgstrace");
    let program = arguments.program.as_ref().unwrap_or(&built);
    if arguments.program.is_none() {
        cmd!(shell, "cargo build --locked --release --package pgstrace").run()?;
        if !Uid::effective().is_root() {
            let sudo = shell.cmd("sudo").arg("--preserve-env");
            let again = sudo
                .arg(std::env::current_exe()?)
                .args(std::env::args().skip(1));
            return Ok(again.arg("--program").arg(program).run()?);
        }
    }
    let all = <Benchmark as clap::ValueEnum>::value_variants();
    let chosen = Some(&arguments.only[..]).filter(|only| !only.is_empty());
    for benchmark in chosen.unwrap_or(all) {
        match benchmark {
            Benchmark::Throughput => overhead::throughput(shell, program, arguments)?,
            Benchmark::Latency => overhead::latency(shell, program, arguments)?,
            Benchmark::Waiting => waiting::run(shell, program)?,
            Benchmark::Probes => overhead::probes(shell, program, arguments)?,
            Benchmark::Footprint => footprint::run(shell, program)?,
            Benchmark::Endurance => endurance::run(shell, program)?,
            Benchmark::Report => replay::run(shell, program)?,
            Benchmark::Import => import::run(shell, program)?,
            Benchmark::Experiment => experiment::run(shell, program, arguments.smoke)?,
            Benchmark::Strace => slowdown::run(shell, program)?,
        }
        println!();
    }
    Ok(())
}

fn pgbench_cluster(shell: &Shell) -> Result<Cluster> {
    system::install_packages(shell, &["strace", "time"])?;
    let mut cluster = Cluster::create(&crate::postgres::for_tests(shell)?)?;
    cluster.start(&[])?;
    output(cluster.client("pgbench").args(["-i", "-s5", "postgres"]))?;
    Ok(cluster)
}

/// pgbench, to run `script`.
fn pgbench(cluster: &Cluster, name: &str, script: &str) -> Result<Command> {
    let path = cluster.home().join(name);
    std::fs::write(&path, script)?;
    let mut pgbench = cluster.client("pgbench");
    pgbench.args(["--no-vacuum", "--file"]).arg(path);
    Ok(pgbench)
}

/// pgbench's select-only script, with one of `count` column names so that the statements differ.
fn select_only_in_shapes(count: u32) -> String {
    let name = if count > 1 { " AS c:shape" } else { "" };
    format!(
        "\\set aid random(1, 500000)\n\\set shape random(1, {count})\n\
         SELECT abalance{name} FROM pgbench_accounts WHERE aid = :aid;\n"
    )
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

/// Runs a command that prints a text report, and returns its time and its peak memory in bytes.
fn time_report(command: &Command) -> Result<(Duration, u64)> {
    let memory = tempfile::NamedTempFile::new()?;
    // A child's own count of its peak would start from this process's.
    let mut time = Command::new("/usr/bin/time");
    time.args(["--format=%M", "--output"]).arg(memory.path());
    let started = Instant::now();
    let report = output(time.arg(command.get_program()).args(command.get_args()))?;
    let elapsed = started.elapsed();
    let is_complete = report.contains("Quality  complete");
    ensure!(is_complete, "the report of {command:?} fell short");
    let kilobytes: u64 = std::fs::read_to_string(memory)?.trim().parse()?;
    Ok((elapsed, kilobytes * 1024))
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
