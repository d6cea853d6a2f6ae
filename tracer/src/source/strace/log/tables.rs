//! Imports the tables of `strace -c`, which give counts and a time that may be CPU or wall time.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::{Options, SummaryTime};
use crate::{
    model::{
        calls::{Calls, FileClass, RowKey},
        latency::{Latency, Timed},
        record::{NonQuery, Owner, Pid, Process},
        role::Role,
    },
    source::strace::{parse::SummaryRow, pipeline::Pipeline},
};

pub fn import(pipeline: &mut Pipeline, options: &Options) {
    let summary = std::mem::take(&mut pipeline.parser.summary);
    if summary.is_cut() {
        pipeline.note(
            "A table of strace -c stops before its total, so rows may be missing.".into(),
            !summary.rows.is_empty(),
        );
    }
    if let missing @ 1.. = summary.missing_calls {
        pipeline.note(
            format!("The table of -C counts {missing} more calls than the log has lines for."),
            true,
        );
    }
    if summary.rows.is_empty() {
        return;
    }
    pipeline.note(meaning(options.summary_time).into(), false);
    let pid = match pipeline.notices.attached[..] {
        [only] => Some(Pid(only)),
        _ => None,
    };
    let stated = options
        .roles
        .iter()
        .find(|&&(stated, _)| Some(stated) == pid);
    let role = stated.map_or_else(Role::unknown, |(_, role)| role.clone());
    let catalog = pipeline.catalog();
    let process = catalog.define_process(Process {
        pid,
        role: role.clone(),
    });
    for row in summary
        .rows
        .values()
        .filter(|row| options.scope.includes(&row.kind.syscall))
    {
        let has_file = row
            .kind
            .is(SyscallTraits::TAKES_FD.with(SyscallTraits::RETURNS_FD));
        let key = RowKey {
            role: role.clone(),
            syscall: row.kind.syscall.clone(),
            wait_event: None,
            file_class: has_file.then_some(FileClass::Unknown),
        };
        for series in [
            catalog.row_series(Owner::NonQuery(NonQuery::Unattributed), key),
            catalog.process_series(process, &row.kind.syscall),
        ] {
            catalog.add_calls(series, &calls(row, options.summary_time));
        }
    }
}

fn calls(row: &SummaryRow, time: Option<SummaryTime>) -> Calls {
    let (total_ns, timed) = match time {
        Some(SummaryTime::Wall) => (row.ns, Timed::OnlyInTotal),
        _ => (0, Timed::Not),
    };
    Calls {
        count: row.calls,
        errors: row.errors,
        latency: Latency {
            total_ns,
            timed,
            ..Latency::default()
        },
        summary_ns: Some(row.ns),
        ..Calls::default()
    }
}

fn meaning(time: Option<SummaryTime>) -> &'static str {
    match time {
        None => {
            "The seconds in a table of strace -c are CPU time, or wall time with -w, and the table \
             does not say which. They are shown as \"-c time\" and not as latency. If you know, \
             import with --summary-time cpu or wall."
        }
        Some(SummaryTime::Cpu) => {
            "The table's seconds, shown as \"-c time\", are CPU time. It has no latencies."
        }
        Some(SummaryTime::Wall) => {
            "The table's seconds are taken as wall time. It has no single call's latency."
        }
    }
}
