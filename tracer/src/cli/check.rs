//! `pgstrace check`

use std::{path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use crate::{
    aggregate,
    analysis::{
        assertion::{Assertion, Term},
        check::{self, Verdict},
        quantity::{Events, Quantity},
        selection::Selection,
    },
    host::syscall_table,
    model::syscall::{Architecture, Syscall},
    output,
};

const FAILED: u8 = 1;
const CANNOT_TELL: u8 = 3;

const GUIDE: &str = "\
An assertion is SUBJECT.METRIC, one of < <= == != >= >, and a value with its unit:
  'fadvise64.count > 0'  'fdatasync.p99 < 2ms'  'pread64+preadv.bytes < 10MB'
Subjects: a syscall, several joined by +, reads, io_uring, commits, round_trips
Metrics:  count, per_trip, errors, bytes, device_bytes, total, mean, max, p1 to p99
Also:     'budget.io_wait < 20%'  'budget.wall < 5s'  'findings.small-reads == 0'
Status:   0 all passed, 1 one failed, 2 wrong usage, 3 data is lost or unavailable";

#[derive(clap::Args)]
#[command(after_help = GUIDE)]
pub struct Arguments {
    /// A file that `trace -o` wrote
    capture: PathBuf,
    /// Such as 'fdatasync.p99 < 2ms', in quotes
    #[arg(value_name = "ASSERTION", required = true)]
    assertions: Vec<String>,
    /// Count only the query with this id, or those that contain this text
    #[arg(long, value_name = "TEXT_OR_ID", allow_hyphen_values = true)]
    query: Option<String>,
    /// Count only this role's calls, such as "io worker"
    #[arg(long)]
    role: Option<String>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let profile = aggregate::read(&[&arguments.capture])?;
    let selection = Selection {
        query: arguments.query.clone(),
        role: arguments.role.clone(),
        ..Selection::default()
    };
    selection.check_role(|| profile.roles())?;
    let (totals, architecture) = (profile.totals(), profile.header.architecture);
    let is_held = |syscall: &Syscall| totals.0.keys().any(|key| key.syscall == *syscall);
    let syscall = |name: &str| {
        let typed = Syscall(name.into());
        // Where the capture does not name its architecture, its calls may show that it is arm64.
        let on_arm64 = architecture
            .is_none()
            .then(|| typed.on(Architecture::Aarch64));
        match [typed].into_iter().chain(on_arm64).find(is_held) {
            Some(held) => Ok(held),
            None if architecture.is_some() => syscall_table::parse_on(architecture, name),
            None => syscall_table::parse_foreign(name),
        }
    };
    let parse = |text: &String| {
        let assertion = Assertion::parse(text, syscall);
        let assertion = assertion.with_context(|| format!("cannot check {text:?}"))?;
        ensure!(
            selection.role.is_none()
                || matches!(
                    assertion.term,
                    Term::Quantity(Quantity::Of(Events::Syscalls(_), _))
                ),
            "cannot check {text:?} for one role, as only syscalls have one; leave out --role"
        );
        Ok(assertion)
    };
    let assertions: Vec<_> = arguments
        .assertions
        .iter()
        .map(parse)
        .collect::<Result<_>>()?;

    let outcomes = check::judge(profile, &selection, &assertions);
    let worst = outcomes.iter().map(|outcome| outcome.verdict).max();
    let typed = arguments.assertions.iter().map(String::as_str);
    output::print_checks(&typed.zip(outcomes).collect::<Vec<_>>())?;
    Ok(match worst {
        Some(Verdict::Fail) => FAILED.into(),
        Some(Verdict::Unknown) => CANNOT_TELL.into(),
        _ => ExitCode::SUCCESS,
    })
}
