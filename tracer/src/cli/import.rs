//! `pgstrace import`

use std::{
    collections::BTreeSet,
    io::IsTerminal,
    path::PathBuf,
    process::ExitCode,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use pgstrace_user::UnixUser;
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

use super::{
    values,
    view::{Layout, View},
};
use crate::{
    aggregate::fold::Fold,
    capture::{self, CaptureFile},
    host::syscall_table,
    model::{
        record::{Pid, Record},
        role::Role,
    },
    output::{self, progress_bar},
    pg::layout,
    source::{
        ebpf::Limits,
        strace::log::{self, Import, Options, SummaryTime},
    },
};

const GUIDE: &str = "\
A log says most when it is recorded like this, with the postmaster's pid in PM:
  strace -f -ttt -T -y -s 8192 -o pg.log -p \"$PM $(pgrep -P $PM)\"
A line may be up to 16 MB long.";

#[derive(clap::Args)]
#[command(after_help = GUIDE)]
pub struct Arguments {
    /// The output of strace or perf trace: a file, gzipped or not, a directory from -ff, or - for standard input
    #[arg(value_name = "LOG", required = true)]
    logs: Vec<PathBuf>,
    /// Also save a capture, for `pgstrace report`, `diff` and `check`
    #[arg(short, long, value_name = "CAPTURE")]
    output: Option<PathBuf>,
    /// PID=ROLE says what a process is, such as '4242=io worker'. ROLE alone shows only its calls
    #[arg(long, value_name = "[PID=]ROLE")]
    role: Vec<String>,
    /// The syscalls that strace was told to trace, so that the others do not read as 0
    #[arg(short = 'e', long, value_name = "SYSCALL,...", value_delimiter = ',')]
    syscalls: Vec<String>,
    /// What the seconds in a table of -c are, which the table does not say
    #[arg(long, value_enum, value_name = "KIND")]
    summary_time: Option<SummaryTime>,
    /// List each call that took at least this long, such as 10ms
    #[arg(long, value_name = "THRESHOLD", value_parser = values::threshold)]
    slow: Option<Duration>,
    /// Keep one example of each query as it was sent, literals and comments included
    #[arg(long)]
    raw_text: bool,
    /// Tell this many queries of each log apart, at up to about 10kB each, and sum later ones as overflow
    #[arg(long, value_name = "N", default_value_t = Limits::DEFAULT.queries)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    max_queries: u32,
    #[command(flatten)]
    events: values::Events,
    #[command(flatten)]
    layout: Layout,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let (stated, mut shown): (Vec<_>, Vec<_>) = arguments
        .role
        .into_iter()
        .partition(|role| role.contains('='));
    ensure!(
        shown.len() <= 1,
        "--role can show only one role; to say what a process is, write --role PID=ROLE"
    );
    let view = View {
        layout: arguments.layout,
        role: shown.pop(),
    };
    let mut options = Options {
        scope: values::scope(
            &arguments.syscalls,
            syscall_table::parse_foreign,
            arguments.slow,
            arguments.raw_text,
        )?,
        roles: stated
            .iter()
            .map(|role| parse_role(role))
            .collect::<Result<_>>()?,
        summary_time: arguments.summary_time,
        most_queries: Some(arguments.max_queries as usize),
        batch_bytes: None,
    };
    options.scope.most_events = arguments.events.most(view.layout.format);
    let reads_input = arguments.logs.iter().any(|path| path.as_os_str() == "-");
    if reads_input && std::io::stdin().is_terminal() {
        output::progress("Paste strace's output, and end it with Ctrl-D.");
    }
    let saved = arguments.output.as_deref();
    let found = log::find(
        &arguments.logs,
        saved,
        saved.is_some_and(capture::is_capture),
    )?;
    let create = |path: &PathBuf| CaptureFile::create(path, UnixUser::behind_sudo().as_ref());
    let mut capture = arguments.output.as_ref().map(create).transpose()?;

    // The Ctrl-C that ends an strace in the same pipeline is no reason to lose its output.
    let is_piped = found.bytes.is_none();
    let interrupted = catch_first_signal()?;
    let (mut fold, mut seen_pids) = (Fold::default(), BTreeSet::new());
    let progress = progress_bar::for_bytes(found.bytes);
    for run in found.runs {
        let sink = |mut records: Vec<Record>| {
            if interrupted.load(Ordering::Relaxed) {
                ensure!(
                    is_piped,
                    "the import was interrupted, and nothing was saved"
                );
                if records.last() == Some(&Record::End) {
                    let text = "The input was ended by a signal, such as Ctrl-C.".into();
                    records.insert(0, Record::note(text));
                }
            }
            capture
                .iter_mut()
                .try_for_each(|file| file.write(&records))?;
            records.into_iter().try_for_each(|record| fold.push(record))
        };
        seen_pids.extend(Import::new(&options, sink).run(run, &progress)?);
    }
    drop(progress);
    if let Some((Pid(pid), _)) = options
        .roles
        .iter()
        .find(|(pid, _)| !seen_pids.contains(pid))
    {
        bail!(
            "--role names pid {pid}, which the log does not have; import with --format json to see those that it has"
        );
    }
    let profile = fold.finish_for(&view.selection().clients)?;
    view.selection().check_role(|| profile.roles())?;
    capture.iter_mut().try_for_each(CaptureFile::publish)?;
    view.print(profile)?;
    Ok(ExitCode::SUCCESS)
}

/// A second one has its usual effect.
fn catch_first_signal() -> Result<Arc<AtomicBool>> {
    let caught = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, caught.clone())?;
        flag::register(signal, caught.clone())?;
    }
    Ok(caught)
}

fn parse_role(text: &str) -> Result<(Pid, Role)> {
    let (pid, typed) = text.split_once('=').unwrap_or_default();
    let pid = pid.trim().parse().ok().with_context(|| {
        format!("--role {text:?} does not begin with a pid; write it as '4242=io worker'")
    })?;
    let roles = BTreeSet::from_iter(layout::Layout::all_roles());
    match roles.iter().find(|role| role.is_typed_as(typed.trim())) {
        Some(role) => Ok((Pid(pid), role.clone())),
        None => {
            let names: Vec<_> = roles.iter().map(|role| role.0.as_str()).collect();
            bail!(
                "unknown role {typed:?}; the roles are: {}",
                names.join(", ")
            )
        }
    }
}
