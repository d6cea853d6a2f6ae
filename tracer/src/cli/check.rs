//! `pgstrace check`

use std::{collections::BTreeSet, path::PathBuf, process::ExitCode};

use anyhow::{Context, Result, ensure};

use super::filters::{ClientFlags, RangeFlags};
use crate::{
    aggregate,
    analysis::{
        assertion::{Assertion, Term},
        check::{self, Verdict},
        quantity::{Events, Quantity},
        selection::Selection,
    },
    host::syscall_table,
    model::syscall::{Syscall, describe_stand_ins},
    output,
};

const FAILED: u8 = 1;
const CANNOT_TELL: u8 = 3;

const GUIDE: &str = "\
An assertion is SUBJECT.METRIC, one of < <= == != >= >, and a value with its unit:
  'fadvise64.count > 0'  'fdatasync.p99 < 2ms'  'pread64+preadv.bytes < 10MB'
Subjects: a syscall, several joined by +, reads, io_uring, temp, commits, round_trips
Metrics:  count, per_trip, errors, bytes, device_bytes, total, mean, max, p1 to p99
Also:     'budget.io_wait < 20%'  'budget.wall < 5s'  'findings.small-reads == 0'
Status:   0 all passed, 1 one failed, 2 wrong usage, 3 data is lost or unavailable";

#[derive(clap::Args)]
#[command(after_help = GUIDE)]
pub struct Arguments {
    /// A file that `trace -o` wrote, or the directory of `record -o`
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
    #[command(flatten)]
    clients: ClientFlags,
    #[command(flatten)]
    range: RangeFlags,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let selection = Selection {
        query: arguments.query.clone(),
        role: arguments.role.clone(),
        clients: arguments.clients.filter(),
        ..Selection::default()
    };
    let profile = aggregate::read_part(
        &[&arguments.capture],
        arguments.range.range(),
        &selection.clients,
    )?;
    selection.check_role(|| profile.roles())?;
    let (totals, architecture) = (profile.totals(), profile.header.architecture);
    let partial = profile
        .partial_calls
        .iter()
        .map(|partial| &partial.call.row);
    let held = BTreeSet::from_iter(
        totals
            .0
            .keys()
            .chain(partial)
            .map(|key| key.syscall.clone()),
    );
    let is_held = |syscall: &Syscall| held.contains(syscall);
    let syscall = |name: &str| match Syscall(name.into()) {
        typed if is_held(&typed) => Ok(typed),
        _ if architecture.is_some() => syscall_table::parse_on(architecture, name),
        _ => syscall_table::parse_foreign(name),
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
    let mut assertions: Vec<_> = arguments
        .assertions
        .iter()
        .map(parse)
        .collect::<Result<_>>()?;

    let widen = |assertion| count_stand_ins(assertion, is_held);
    let remarks = Vec::from_iter(assertions.iter_mut().map(widen));
    let mut outcomes = check::judge(profile, &selection, &assertions);
    for (outcome, remark) in outcomes.iter_mut().zip(remarks) {
        outcome.detail.extend(remark);
    }
    let worst = outcomes.iter().map(|outcome| outcome.verdict).max();
    let typed = arguments.assertions.iter().map(String::as_str);
    output::print_checks(&typed.zip(outcomes).collect::<Vec<_>>())?;
    Ok(match worst {
        Some(Verdict::Fail) => FAILED.into(),
        Some(Verdict::Unknown) => CANNOT_TELL.into(),
        _ => ExitCode::SUCCESS,
    })
}

/// Makes an assertion cover the syscalls that the server made in the place of those that it names,
/// and returns a remark if there are any.
fn count_stand_ins(
    assertion: &mut Assertion,
    is_held: impl Fn(&Syscall) -> bool,
) -> Option<String> {
    let Term::Quantity(Quantity::Of(Events::Syscalls(named), _)) = &mut assertion.term else {
        return None;
    };
    let is_more = |syscall: &Syscall| is_held(syscall) && !named.contains(syscall);
    let remark = describe_stand_ins(named, is_more)?;
    let more = Vec::from_iter(named.iter().flat_map(Syscall::stand_ins).filter(is_more));
    named.extend(more);
    Some(format!(" ({remark}, so it counts too)"))
}
