//! The workloads, and how much work each did in a slice of time.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    sync::mpsc::{self, TryRecvError},
    thread::{self, JoinHandle},
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};
use pgstrace_sandbox::Cluster;

use crate::bench::{pgbench, select_only_in_shapes, trace::Running};

/// Each value of `k` lies in about 600 of its 15,000 blocks, which are far apart.
pub const SCATTERED_TABLE: [&str; 3] = [
    "create table scattered as select g as id, abs(hashint4(g)) % 1500 as k, \
     repeat('x', 90) as filler from generate_series(1, 900000) g",
    "create index on scattered (k)",
    "vacuum (freeze, analyze)",
];

#[derive(Clone)]
pub struct Workload {
    pub name: &'static str,
    /// How many times the usual number of slices it gets.
    pub weight: u32,
    settings: &'static [&'static str],
    driver: Driver,
}

#[derive(Clone)]
enum Driver {
    Builtin(&'static [&'static str]),
    Script(String, &'static [&'static str]),
    SyscallLoop,
}

const IDS: &str = "compute_query_id=on";
const SMALL: &str = "shared_buffers=16MB";
const SERIAL: &str = "max_parallel_workers_per_gather=0";

pub fn all() -> Vec<Workload> {
    let workload = |name: &'static str, settings, driver| Workload {
        name,
        // The select-only results are the headline figures, so they get more slices.
        weight: if name.starts_with("select-only") {
            3
        } else {
            1
        },
        settings,
        driver,
    };
    let scan = "\\set k random(0, 1499)\nselect sum(id) from scattered where k = :k;\n";
    let scan = || Driver::Script(scan.into(), &["-Mprepared"]);
    vec![
        workload(
            "select-only, prepared",
            &[IDS],
            Driver::Builtin(&["-S", "-Mprepared", "-c4"]),
        ),
        workload(
            "select-only, simple, 256 shapes, no ids",
            &["compute_query_id=off"],
            Driver::Script(select_only_in_shapes(256), &["-c4"]),
        ),
        workload("TPC-B", &[IDS], Driver::Builtin(&["-c4"])),
        workload("bitmap scan, cached", &[IDS, SMALL, SERIAL], scan()),
        // Direct I/O keeps the table cold for as long as the workload runs.
        workload(
            "bitmap scan, cold",
            &[IDS, SMALL, SERIAL, "debug_io_direct=data"],
            scan(),
        ),
        workload(
            "a connection per transaction",
            &[IDS],
            Driver::Builtin(&["-S", "-C", "-c4"]),
        ),
        workload("unrelated syscall loop", &[], Driver::SyscallLoop),
    ]
}

/// Nearly every syscall on the machine is then the server's, with its statement unchanged.
pub fn of_one_statement() -> Vec<Workload> {
    let workload = |name, statement: &str| Workload {
        name,
        weight: 1,
        settings: &[IDS, SMALL, SERIAL, "io_method=sync", "io_combine_limit=1"],
        driver: Driver::Script(statement.into(), &[]),
    };
    vec![
        workload(
            "one statement, calling stat",
            "select count(pg_relation_size('pgbench_tellers')) from generate_series(1, 20000)",
        ),
        workload(
            "one statement, reading blocks",
            "select from scattered offset 900000",
        ),
    ]
}

pub enum Load {
    Pgbench {
        running: Running,
        log: PathBuf,
    },
    /// The loop ends when the sender is dropped.
    SyscallLoop(mpsc::Sender<()>, JoinHandle<Work>),
}

impl Workload {
    pub fn keeps_server_busy(&self) -> bool {
        !matches!(self.driver, Driver::SyscallLoop)
    }

    pub fn start(&self, cluster: &mut Cluster) -> Result<Load> {
        self.start_with(cluster, &[])
    }

    /// With more flags for pgbench.
    pub fn start_with(&self, cluster: &mut Cluster, more: &[String]) -> Result<Load> {
        cluster.start(self.settings)?;
        let (mut command, flags) = match &self.driver {
            Driver::Builtin(flags) => (cluster.client("pgbench"), flags),
            Driver::Script(script, flags) => (pgbench(cluster, "script", script)?, flags),
            Driver::SyscallLoop => {
                let (sender, receiver) = mpsc::channel();
                let thread = thread::spawn(move || loop_on_syscall(&receiver));
                return Ok(Load::SyscallLoop(sender, thread));
            }
        };
        let prefix = cluster.home().join("transactions");
        command
            .args(*flags)
            .args(more)
            .args(["-n", "-T86400", "--log"]);
        let running = Running::spawn(command.arg("--log-prefix").arg(&prefix))?;
        let log = prefix.with_extension(running.pid().to_string());
        Ok(Load::Pgbench { running, log })
    }
}

fn loop_on_syscall(ender: &mpsc::Receiver<()>) -> Work {
    const BATCH: u32 = 10_000;
    let mut spans = Vec::new();
    while ender.try_recv() == Err(TryRecvError::Empty) {
        let start = now();
        for _ in 0..BATCH {
            std::hint::black_box(std::os::unix::process::parent_id());
        }
        spans.push(Slice { start, end: now() });
    }
    let each = BATCH.into();
    Work { spans, each }
}

impl Load {
    pub fn stop(self) -> Result<Work> {
        let (running, log) = match self {
            Self::Pgbench { running, log } => (running, log),
            Self::SyscallLoop(sender, thread) => {
                drop(sender);
                return thread.join().ok().context("the loop failed");
            }
        };
        let (_, errors) = running.end_pgbench()?;
        if errors.contains("error") {
            bail!("pgbench failed: {errors}");
        }
        let mut spans = Vec::new();
        for line in BufReader::new(File::open(&log)?).lines() {
            let line = line?;
            let fields = line.split(' ').map(str::parse::<u64>);
            let fields: Vec<_> = fields.collect::<Result<_, _>>()?;
            let [_, _, latency_us, _, seconds, microseconds, ref rest @ ..] = fields[..] else {
                bail!("pgbench logged {line:?}");
            };
            // Under --rate, that includes how late pgbench itself was.
            let latency_us = latency_us.saturating_sub(rest.iter().sum());
            let end = Duration::from_micros(seconds * 1_000_000 + microseconds);
            let start = end - Duration::from_micros(latency_us.max(1));
            spans.push(Slice { start, end });
        }
        fs::remove_file(log)?;
        Ok(Work { spans, each: 1.0 })
    }
}

/// Since the Unix epoch, which is pgbench's clock.
pub struct Slice {
    start: Duration,
    end: Duration,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Slice {
    /// Sleeps through a slice, after a pause for the previous tracer's load to end.
    pub fn lasting(length: Duration) -> Self {
        thread::sleep(Duration::from_millis(50));
        let start = now();
        thread::sleep(length);
        Self { start, end: now() }
    }

    fn seconds(&self) -> f64 {
        self.end.saturating_sub(self.start).as_secs_f64()
    }
}

pub struct Work {
    /// In the order of their ends.
    spans: Vec<Slice>,
    /// The units of work in a span.
    each: f64,
}

impl Work {
    pub fn latency_us(&self, slice: &Slice, rank: f64) -> f64 {
        let within = self
            .spans
            .iter()
            .filter(|span| (slice.start..slice.end).contains(&span.end));
        let mut all = Vec::from_iter(within.map(|span| span.seconds() * 1e6));
        all.sort_by(f64::total_cmp);
        all.get((all.len() as f64 * rank) as usize)
            .copied()
            .unwrap_or(f64::NAN)
    }

    /// Units a second. A span counts by the part of it that lies in the slice.
    pub fn rate(&self, slice: &Slice) -> f64 {
        const LONGEST_SPAN: Duration = Duration::from_secs(5);
        let first = self.spans.partition_point(|span| span.end < slice.start);
        let later = self.spans[first..].iter();
        let shares = later
            .take_while(|span| span.end < slice.end + LONGEST_SPAN)
            .map(|span| {
                let (start, end) = (span.start.max(slice.start), span.end.min(slice.end));
                Slice { start, end }.seconds() / span.seconds()
            });
        shares.sum::<f64>() * self.each / slice.seconds()
    }
}
