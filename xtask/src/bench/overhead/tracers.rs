//! The tracers that are compared, and how each is attached to a running server.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::{Btf, Ebpf, programs::BtfTracePoint};
use nix::libc;
use pgstrace_sandbox::Cluster;
use procfs::process::Process;
use xshell::Shell;

use super::workloads::SCATTERED_TABLE;
use crate::bench::{output, pgbench_cluster, trace::Running};

const FIVE_SYSCALLS: &str = "pread64,fadvise64,epoll_wait,io_uring_enter,fdatasync";

#[cfg(target_arch = "x86_64")]
const WAITS_FOR_CLIENT: i64 = libc::SYS_epoll_wait;
#[cfg(not(target_arch = "x86_64"))]
const WAITS_FOR_CLIENT: i64 = libc::SYS_epoll_pwait;

/// A latency histogram for each query id and syscall. The words in capitals are filled in.
const BPFTRACE_SCRIPT: &str = r#"
uprobe:BINARY:pgstat_report_query_id { @query[pid] = arg0; }
tracepoint:raw_syscalls:sys_enter /uid == OWNER && comm == "postgres"/ { @entered[tid] = nsecs; }
tracepoint:raw_syscalls:sys_exit /@entered[tid]/ {
    @latency[@query[pid], args->id] = hist(nsecs - @entered[tid]);
    delete(@entered[tid]);
}
interval:ms:100 /!@said/ { @said = 1; printf("attached\n"); }
"#;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tracer {
    Nothing,
    EmptyHooks,
    /// The least that a histogram for each query can cost.
    OneRead,
    /// `record --when`, whose condition never holds.
    Waiting,
    Pgstrace,
    PgstraceFive,
    /// Another build of pgstrace.
    Baseline,
    Strace,
    Perf,
    Bpftrace,
}

impl Tracer {
    pub const ALL: [Self; 9] = [
        Self::Nothing,
        Self::Waiting,
        Self::EmptyHooks,
        Self::OneRead,
        Self::Pgstrace,
        Self::PgstraceFive,
        Self::Strace,
        Self::Perf,
        Self::Bpftrace,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nothing => "no tracer",
            Self::EmptyHooks => "empty hooks",
            Self::OneRead => "one read",
            Self::Waiting => "record, waiting",
            Self::Pgstrace => "pgstrace",
            Self::PgstraceFive => "pgstrace -e",
            Self::Baseline => "baseline",
            Self::Strace => "strace",
            Self::Perf => "perf trace",
            Self::Bpftrace => "bpftrace",
        }
    }

    pub fn is_heavy(self) -> bool {
        matches!(self, Self::Strace | Self::Perf | Self::Bpftrace)
    }
}

pub struct Bench {
    pub cluster: Cluster,
    program: PathBuf,
    baseline: Option<PathBuf>,
    object: PathBuf,
    btf: Btf,
}

pub enum Attached {
    Nothing,
    Waiting(Running),
    Probes(#[expect(dead_code, reason = "dropping them detaches them")] Vec<Ebpf>),
    Pgstrace(Running),
    /// With a word that its output holds if it saw any call.
    Other(Running, &'static str),
}

impl Bench {
    pub fn new(shell: &Shell, program: &Path, baseline: Option<PathBuf>) -> Result<Self> {
        let cluster = pgbench_cluster(shell)?;
        cluster.sql(&SCATTERED_TABLE)?;
        Ok(Self {
            cluster,
            program: program.into(),
            baseline,
            object: shell.current_dir().join(crate::probes::COMMITTED),
            btf: Btf::from_sys_fs()?,
        })
    }

    pub fn attach(&self, tracer: Tracer) -> Result<Attached> {
        let pgstrace = |flags| Running::pgstrace(&self.program, &self.cluster, flags);
        Ok(match tracer {
            Tracer::Nothing => {
                // About as long as the others take, so that the control sees as much drift.
                sleep(Duration::from_millis(200));
                Attached::Nothing
            }
            Tracer::EmptyHooks => Attached::Probes(self.empty_hooks()?),
            Tracer::OneRead => Attached::Probes(vec![self.one_read()?]),
            Tracer::Waiting => Attached::Waiting(Running::waiting(&self.program, &self.cluster)?),
            Tracer::Pgstrace => Attached::Pgstrace(pgstrace(&[])?),
            Tracer::PgstraceFive => Attached::Pgstrace(pgstrace(&["-e", FIVE_SYSCALLS])?),
            Tracer::Baseline => {
                let program = self.baseline.as_ref().context("no --baseline")?;
                Attached::Pgstrace(Running::pgstrace(program, &self.cluster, &[])?)
            }
            Tracer::Strace => Attached::Other(self.strace()?, "total"),
            Tracer::Perf => Attached::Other(self.perf()?, "syscall"),
            Tracer::Bpftrace => Attached::Other(self.bpftrace()?, "@latency["),
        })
    }

    fn empty_hooks(&self) -> Result<Vec<Ebpf>> {
        let object = std::fs::read(&self.object)?;
        let load = || aya::EbpfLoader::new().load(&object);
        let mut loaded = vec![load()?, load()?];
        for (ebpf, tracepoint) in loaded.iter_mut().zip(["sys_enter", "sys_exit"]) {
            let program = ebpf.program_mut("on_nothing").context("no empty program")?;
            let program: &mut BtfTracePoint = program.try_into()?;
            program.load(tracepoint, &self.btf)?;
            program.attach()?;
        }
        Ok(loaded)
    }

    fn one_read(&self) -> Result<Ebpf> {
        let installation = self.cluster.installation();
        let symbols = output(
            Command::new("nm")
                .arg("-D")
                .arg(installation.bindir.join("postgres")),
        )?;
        let symbol = symbols
            .lines()
            .find_map(|line| line.strip_suffix(" MyBEEntry")?.split(' ').next());
        let postmaster = Process::new(
            self.cluster
                .postmaster_pid()
                .context("no server")?
                .try_into()?,
        )?;
        let base = postmaster
            .maps()?
            .iter()
            .next()
            .context("no mapping")?
            .address
            .0;
        let layout = std::fs::read(format!("tracer/src/pg/layouts/{}.json", installation.major))?;
        let layout: serde_json::Value = serde_json::from_slice(&layout)?;
        let target: [u64; 5] = [
            base + u64::from_str_radix(symbol.context("no MyBEEntry")?, 16)?,
            layout["status"]["query_id"].as_u64().context("no offset")?,
            installation.owner().uid.as_raw().into(),
            libc::SYS_recvfrom.cast_unsigned(),
            WAITS_FOR_CLIENT.cast_unsigned(),
        ];
        let mut ebpf = aya::EbpfLoader::new()
            .override_global("BASELINE_TARGET", &target, true)
            .map_max_entries("BASELINE_THREADS", 1 << 16)
            .map_max_entries("BASELINE_BUCKETS", 1 << 16)
            .load(&std::fs::read(&self.object)?)?;
        for (name, tracepoint) in [
            ("on_least_return", "sys_exit"),
            ("on_least_enter", "sys_enter"),
        ] {
            let program: &mut BtfTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
            program.load(tracepoint, &self.btf)?;
            program.attach()?;
        }
        Ok(ebpf)
    }

    /// How often pgstrace reads the server's memory for each round trip.
    pub fn reads_per_round_trip(&self) -> Result<Option<f64>> {
        let mut command = Command::new(&self.program);
        command.args(["trace", "-v", "-d1", "--format=json", "-D"]);
        let traced = command.arg(self.cluster.data_directory()).output()?;
        let log = String::from_utf8_lossy(&traced.stderr);
        let reads = log
            .lines()
            .find_map(|line| line.split_once("reads of the server's memory: "));
        let report: serde_json::Value = serde_json::from_slice(&traced.stdout)?;
        let queries = report["queries"].as_array().context("no report")?.iter();
        let trips: f64 = queries
            .filter_map(|query| query["round_trips"].as_f64())
            .sum();
        Ok(reads
            .and_then(|(_, count)| count.parse::<f64>().ok())
            .filter(|_| trips > 0.0)
            .map(|reads| reads / trips))
    }

    /// The postmaster, whose new children the tracers follow, and the children that will last.
    fn pids(&self) -> Result<Vec<String>> {
        let postmaster = self.cluster.postmaster_pid().context("no server")?;
        let mut pids = vec![postmaster.to_string()];
        let lasting =
            "select pid from pg_stat_activity where backend_start < now() - interval '2s'";
        pids.extend(self.cluster.sql(&[lasting])?.lines().map(String::from));
        Ok(pids)
    }

    fn strace(&self) -> Result<Running> {
        let (mut strace, pids) = (Command::new("strace"), self.pids()?);
        let mut running = Running::spawn(strace.args(["-f", "-c", "-w", "-p", &pids.join(",")]))?;
        // strace prints the last pid when it attaches, or in an error if that process has exited.
        running.wait_for(&pids[pids.len() - 1])?;
        Ok(running)
    }

    fn perf(&self) -> Result<Running> {
        let pids = self.pids()?.join(",");
        let running = Running::spawn(with_tracefs("perf").args(["trace", "-s", "-p", &pids]))?;
        // perf prints nothing when it is ready, but maps its buffers last.
        let maps = format!("/proc/{}/maps", running.pid());
        wait_until(|| Ok(std::fs::read_to_string(&maps)?.contains("perf_event")))?;
        sleep(Duration::from_millis(200));
        Ok(running)
    }

    fn bpftrace(&self) -> Result<Running> {
        let installation = self.cluster.installation();
        let binary = installation.bindir.join("postgres").display().to_string();
        let script = BPFTRACE_SCRIPT.replace("OWNER", &installation.owner().uid.to_string());
        let script = script.replace("BINARY", &binary);
        let mut running = Running::spawn(with_tracefs("bpftrace").args(["-Bnone", "-e", &script]))?;
        wait_until(|| Ok(running.printed()?.contains("attached")))?;
        Ok(running)
    }
}

/// These tracers need tracefs, which is mounted for them alone.
fn with_tracefs(program: &str) -> Command {
    let mount =
        "mount -t tracefs none /sys/kernel/tracing; mount -t debugfs none /sys/kernel/debug";
    let mut command = Command::new("unshare");
    command.args([
        "--mount",
        "sh",
        "-c",
        &format!("{mount}; exec \"$@\""),
        "sh",
        program,
    ]);
    command
}

fn wait_until(mut is_ready: impl FnMut() -> Result<bool>) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !is_ready()? {
        ensure!(Instant::now() < deadline, "a tracer did not attach");
        sleep(Duration::from_millis(20));
    }
    Ok(())
}

impl Attached {
    /// The process that holds its BPF programs.
    pub fn pid(&self) -> u32 {
        match self {
            Self::Pgstrace(running) | Self::Other(running, _) => running.pid(),
            _ => std::process::id(),
        }
    }

    /// Fails if the tracer did not do its work, since it would then look cheap.
    pub fn detach(self, server_was_busy: bool) -> Result<()> {
        match self {
            Self::Nothing | Self::Probes(_) => {}
            Self::Waiting(running) => ensure!(
                !running.stop()?.1.contains("Set off"),
                "it did not only wait"
            ),
            Self::Pgstrace(running) => {
                let report = running.report()?;
                let quality = &report["quality"];
                ensure!(quality["complete"] == true, "pgstrace lost data: {quality}");
                let saw_queries = report["queries"].get(0).is_some();
                ensure!(saw_queries || !server_was_busy, "pgstrace saw no query");
            }
            Self::Other(running, word) => {
                let (output, errors) = running.stop()?;
                let saw_calls = output.contains(word) || errors.contains(word);
                ensure!(saw_calls || !server_was_busy, "no calls: {output}{errors}");
            }
        }
        Ok(())
    }
}
