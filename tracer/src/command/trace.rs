//! `pgstrace trace`

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, anyhow, ensure};
use clap::value_parser;
use pgstrace_sandbox::Account;

use super::view::View;
use crate::{
    capture::CaptureFile,
    host::{privilege, process::HostPid, syscall_table},
    model::record::{Pid, Scope},
    output::Format,
    postgres::{activity, discovery, inquiry::Inquiry, server::Server},
    recording::{self, Ending, Plan, Workload},
    source::ebpf::{self, Options},
};

#[derive(clap::Args)]
pub struct Arguments {
    /// The server's data directory [default: $PGDATA, else the only server running]
    #[arg(short = 'D', long, value_name = "PGDATA")]
    pgdata: Option<PathBuf>,
    /// A backend, with what workers do for it; or a postmaster, for its cluster. Repeatable
    #[arg(short, long, value_delimiter = ',', value_parser = value_parser!(i32).range(1..))]
    pid: Vec<i32>,
    /// Stop after this long, such as 30s or 5m [default: when COMMAND ends, or at Ctrl-C]
    #[arg(short, long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Trace only these syscalls [default: all]
    #[arg(short = 'e', long, value_name = "SYSCALL,...", value_delimiter = ',')]
    syscalls: Vec<String>,
    /// How to trace
    #[arg(long, value_enum, default_value_t)]
    source: Source,
    /// List each call that takes at least this long, such as 10ms
    #[arg(long, value_name = "THRESHOLD", value_parser = parse_threshold)]
    slow: Option<Duration>,
    /// Keep one example of each query as it was sent, literals and comments included
    #[arg(long)]
    raw_text: bool,
    /// Connect, to name tables and to compare with pg_stat_io. '' uses the PG* variables alone
    #[arg(long, value_name = "CONNINFO")]
    dsn: Option<String>,
    /// Also save a capture, for `pgstrace report`
    #[arg(short, long, value_name = "CAPTURE")]
    output: Option<PathBuf>,
    /// The size of the kernel's tables. Raise it if the report shows overflow
    #[arg(long, value_name = "N", default_value_t = ebpf::DEFAULT_CELLS)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 24))]
    cells: u32,
    /// Run this once the probes are live. Under sudo it runs as you
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    view: View,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Source {
    /// The best that this machine allows
    #[default]
    Auto,
    /// Probes in the kernel
    Ebpf,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let plan = plan(&arguments)?;
    let (profile, ending) = recording::block_on(async |it| recording::record(plan, it).await)?;
    arguments.view.print(profile)?;
    match ending {
        Ending::Done | Ending::Interrupted => Ok(ExitCode::SUCCESS),
        Ending::Workload(status) => Ok(status.into()),
        Ending::CaptureFailed(error) => Err(anyhow!(
            "{error:#}. The trace was stopped there; make room, or give -o another path."
        )),
    }
}

fn plan(arguments: &Arguments) -> Result<Plan> {
    let names = arguments.syscalls.iter();
    let mut syscalls = names
        .map(|it| syscall_table::parse(it))
        .collect::<Result<Vec<_>>>()?;
    syscalls.sort();
    syscalls.dedup();
    match arguments.source {
        Source::Auto | Source::Ebpf => privilege::require_ebpf()?,
    }
    let pids: Vec<_> = arguments.pid.iter().map(|&pid| HostPid(pid)).collect();
    let target = discovery::choose(arguments.pgdata.as_deref(), &pids)?;
    let backends = target.backends.iter();
    let backends: Vec<_> = backends
        .filter_map(|it| it.in_own_namespace().map(Pid))
        .collect();
    let scope = Scope {
        syscalls: (!syscalls.is_empty()).then_some(syscalls),
        pids: (!backends.is_empty()).then_some(backends),
        slow_ns: (arguments.slow).map(|it| it.as_nanos().try_into().unwrap_or(u64::MAX)),
        raw_text: arguments.raw_text,
    };

    let mut workload = Workload::from_words(&arguments.command);
    if let Some(Workload(command)) = &mut workload
        && arguments.view.format != Format::Text
    {
        command.stdout(std::io::stderr());
    }
    let create = |path: &PathBuf| CaptureFile::create(path, Account::behind_sudo().as_ref());
    let server = Server::examine(target.cluster)?;
    let selection = arguments.view.selection();
    selection.check_role(|| activity::roles_now(&server))?;
    let inquiry = arguments.dsn.as_ref().map(|it| Inquiry::open(it, &server));
    let inquiry = inquiry.transpose()?;
    Ok(Plan {
        server,
        options: Options {
            scope,
            backends: target.backends,
            ignored: inquiry.as_ref().map(|it| it.backend),
            cells: arguments.cells,
        },
        inquiry,
        duration: arguments.duration,
        workload,
        capture: arguments.output.as_ref().map(create).transpose()?,
    })
}

/// A bare number is seconds, as for `sleep`.
fn parse_duration(text: &str) -> Result<Duration> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{text}{unit}"));
    let duration = duration.map_err(|_| anyhow!("write a duration such as 500ms, 30s or 5m"))?;
    ensure!(!duration.is_zero(), "a trace needs some time, such as 30s");
    Ok(duration)
}

/// A bare number is refused, as it could mean any of three units.
fn parse_threshold(text: &str) -> Result<Duration> {
    let threshold = humantime::parse_duration(text);
    threshold.map_err(|_| anyhow!("write a number and a unit, such as 500us, 10ms or 1s"))
}
