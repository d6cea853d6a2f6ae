//! The tracers that are compared, and how each is attached to a running server.

use std::{
    path::{Path, PathBuf},
    process::Command,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use aya::{Btf, Ebpf, programs::BtfTracePoint};
use pgstrace_sandbox::Cluster;
use xshell::Shell;

use super::workloads::SCATTERED_TABLE;
use crate::bench::{pgbench_cluster, trace::Running};

const FIVE_SYSCALLS: &str = "pread64,fadvise64,epoll_wait,io_uring_enter,fdatasync";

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
    Pgstrace,
    PgstraceFive,
    /// Another build of pgstrace.
    Baseline,
    Strace,
    Perf,
    Bpftrace,
}

impl Tracer {
    pub const ALL: [Self; 7] = [
        Self::Nothing,
        Self::EmptyHooks,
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
    EmptyHooks(#[expect(dead_code, reason = "dropping them detaches them")] Vec<Ebpf>),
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
            Tracer::EmptyHooks => Attached::EmptyHooks(self.empty_hooks()?),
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
            Self::Nothing | Self::EmptyHooks(_) => {}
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
