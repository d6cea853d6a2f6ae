//! `pgstrace trace`

use std::{ffi::OsString, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Result, anyhow};
use clap::value_parser;
use pgstrace_user::UnixUser;

use super::{
    limits::LimitFlags,
    source::{self, SourceFlag},
    values,
    view::View,
};
use crate::{
    capture::CaptureFile,
    host::{process::HostPid, syscall_table},
    model::record::Pid,
    output::Format,
    run::{
        block_on,
        trace::{self, Ending, Plan, Workload},
    },
    server::{
        activity,
        discovery::{self, Target},
        dsn::DsnSession,
    },
    source::{Method, Options, Prepared, ebpf::CannotLoad},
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
    #[arg(short, long, value_parser = values::duration)]
    duration: Option<Duration>,
    /// Trace only these syscalls [default: all]
    #[arg(short = 'e', long, value_name = "SYSCALL,...", value_delimiter = ',')]
    syscalls: Vec<String>,
    /// How to trace
    #[arg(long, value_enum, default_value_t)]
    source: SourceFlag,
    /// With strace: do not read the server's memory. Faster, but blind to TLS and wait events
    #[arg(long)]
    protocol_only: bool,
    /// List each call that takes at least this long, such as 10ms
    #[arg(long, value_name = "THRESHOLD", value_parser = values::threshold)]
    slow: Option<Duration>,
    /// Keep one example of each query as it was sent, literals and comments included
    #[arg(long)]
    raw_text: bool,
    #[command(flatten)]
    events: values::Events,
    /// Connect, to name tables and to compare with pg_stat_io. '' uses the PG* variables alone
    #[arg(long, value_name = "CONNINFO")]
    dsn: Option<String>,
    /// Also save a capture, for `pgstrace report`
    #[arg(short, long, value_name = "CAPTURE")]
    output: Option<PathBuf>,
    /// Run this once tracing has begun. Under sudo it runs as you
    #[arg(last = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    view: View,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let plan = plan(&arguments)?;
    let is_ebpf_by_default =
        arguments.source == SourceFlag::Auto && matches!(plan.prepared, Prepared::Ebpf { .. });
    let recorded = block_on(async |signals| trace::record(plan, signals).await);
    let (profile, ending) =
        recorded.map_err(
            |error| match error.is::<CannotLoad>() && is_ebpf_by_default {
                true => source::with_strace_advice(&error),
                false => error,
            },
        )?;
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
    let mut scope = values::scope(
        &arguments.syscalls,
        syscall_table::parse,
        arguments.slow,
        arguments.raw_text,
    )?;
    scope
        .syscalls
        .iter_mut()
        .for_each(syscall_table::add_stand_ins);
    scope.most_events = arguments.events.most(arguments.view.layout.format);
    let pids: Vec<_> = arguments.pid.iter().map(|&pid| HostPid(pid)).collect();
    let find = || discovery::choose(arguments.pgdata.as_deref(), &pids);
    let (choice, Target { cluster, backends }) = source::resolve(arguments.source, find)?;
    let own_pids = backends
        .iter()
        .filter_map(|backend| backend.in_own_namespace().map(Pid));
    scope.pids = Some(own_pids.collect::<Vec<_>>()).filter(|pids| !pids.is_empty());

    let mut workload = Workload::from_words(&arguments.command);
    if let Some(Workload(command)) = &mut workload
        && arguments.view.layout.format != Format::Text
    {
        command.stdout(std::io::stderr());
    }
    let method = match choice {
        SourceFlag::Strace => Method::Strace {
            protocol_only: arguments.protocol_only,
        },
        _ => Method::Ebpf(arguments.limits.limits()),
    };
    let prepared = method.prepare(cluster.clone())?;
    let roles = || {
        prepared
            .server()
            .map(activity::roles_now)
            .unwrap_or_default()
    };
    arguments.view.selection().check_role(roles)?;
    let dsn = arguments
        .dsn
        .as_ref()
        .map(|conninfo| DsnSession::open(conninfo, &cluster));
    let dsn = dsn.transpose()?;
    let create = |path: &PathBuf| CaptureFile::create(path, UnixUser::behind_sudo().as_ref());
    Ok(Plan {
        method,
        prepared,
        options: Options {
            scope,
            backends,
            ignored: dsn.as_ref().map(|session| session.backend),
            ..Options::default()
        },
        dsn,
        clients: arguments.view.selection().clients,
        duration: arguments.duration,
        workload,
        capture: arguments.output.as_ref().map(create).transpose()?,
    })
}
