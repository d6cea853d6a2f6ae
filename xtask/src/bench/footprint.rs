//! What pgstrace itself needs: time to start, CPU and memory.

use std::{
    path::Path,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use pgstrace_sandbox::Cluster;
use procfs::process::Process;
use xshell::Shell;

use super::{kernel, median, pgbench, pgbench_cluster, select_only_in_shapes, trace::Running};

const STARTS: usize = 9;
const STEADY: Duration = Duration::from_secs(20);

pub fn run(shell: &Shell, program: &Path) -> Result<()> {
    let mut cluster = pgbench_cluster(shell)?;
    allow_many_connections(&mut cluster)?;
    println!(
        "| server | start to tracing | CPU, of one core | peak memory | of it private \
         | kernel maps | with 128 CPUs |\n|---|---|---|---|---|---|---|"
    );
    for (name, shapes, flags) in [
        ("nearly idle", 1, ["-c1", "-R1"]),
        ("select-only, saturated", 1, ["-c4", "-Mprepared"]),
        ("256 shapes, saturated", 256, ["-c4", "-Msimple"]),
        (
            "1,000 connections, 5,000 trips a second",
            1,
            ["-c1000", "-R5000"],
        ),
    ] {
        let mut load = pgbench(&cluster, "script", &select_only_in_shapes(shapes))?;
        let mut load = Running::spawn(load.args(flags).args(["-T86400", "-P1"]))?;
        load.wait_for("progress")?;
        let start = |_| -> Result<f64> {
            let began = Instant::now();
            let trace = Running::pgstrace(program, &cluster, &[])?;
            let seconds = began.elapsed().as_secs_f64();
            trace.stop().map(|_| seconds)
        };
        let seconds = median((0..STARTS).map(start).collect::<Result<_>>()?);

        let capture = cluster.home().join("capture").display().to_string();
        let trace = Running::pgstrace(program, &cluster, &["-o", &capture])?;
        let before = Usage::of(&trace)?;
        sleep(STEADY);
        let after = Usage::of(&trace)?;
        let (maps, with_128) = kernel::map_bytes(trace.pid(), 128)?;
        let [peak, private, maps, with_128] =
            [after.peak_bytes, after.private_bytes, maps, with_128].map(megabytes);
        let cpu = after.cpu_since(&before);
        println!("| {name} | {seconds:.2} s | {cpu} | {peak} | {private} | {maps} | {with_128} |");
        trace.stop()?;
    }
    Ok(())
}

pub fn allow_many_connections(cluster: &mut Cluster) -> Result<()> {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    cluster.start(&["max_connections=1100"])
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.0} MB", bytes as f64 / f64::from(1 << 20))
}

pub struct Usage {
    at: Instant,
    cpu_ns: u64,
    /// Resident, with the kernel's buffers that it maps.
    pub peak_bytes: u64,
    pub private_bytes: u64,
}

impl Usage {
    pub fn of(running: &Running) -> Result<Self> {
        let process = Process::new(running.pid().try_into()?)?;
        let status = process.status()?;
        let threads = process
            .tasks()?
            .map(|task| Ok(task?.schedstat()?.sum_exec_runtime));
        Ok(Self {
            at: Instant::now(),
            cpu_ns: threads.sum::<Result<_>>()?,
            peak_bytes: status.vmhwm.context("it has exited")? * 1024,
            private_bytes: status.rssanon.context("it has exited")? * 1024,
        })
    }

    pub fn cpu_since(&self, before: &Self) -> String {
        let cpu = Duration::from_nanos(self.cpu_ns - before.cpu_ns);
        format!("{:.1}%", 100.0 * cpu.div_duration_f64(self.at - before.at))
    }
}
