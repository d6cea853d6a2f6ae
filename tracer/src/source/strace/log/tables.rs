//! Imports the tables of `strace -c`, which give counts and a time that may be CPU or wall time,
//! and those of `perf trace -s`, whose time is wall time.

use pgstrace_ebpf::abi::config::SyscallTraits;

use super::{Options, SummaryTime};
use crate::{
    model::{
        calls::{Calls, FileClass, RowKey},
        latency::{Latency, Timed},
        record::{NonQuery, Owner, Pid, Process},
        role::Role,
    },
    source::{
        catalog::Catalog,
        strace::{
            parse::{SummaryRow, Tool, tracees::Tracee},
            pipeline::Pipeline,
        },
    },
};

pub fn import(pipeline: &mut Pipeline, options: &Options) {
    let mut summary = std::mem::take(&mut pipeline.parser.summary);
    summary.finish();
    let is_perf = pipeline.header.is_from_perf();
    if summary.is_partial {
        let cause = match is_perf {
            true => "A summary of perf trace is partial: its rows do not make up all of its events",
            false => {
                "A table of strace -c is partial: it has no total, or its rows do not add up to the total"
            }
        };
        pipeline.note(
            format!("{cause}. Syscalls that it does not show may have been called too."),
            !summary.rows.is_empty(),
        );
    }
    if let missing @ 1.. = summary.missing_calls {
        let table = if is_perf {
            "perf's summary"
        } else {
            "The table of -C"
        };
        pipeline.note(
            format!("{table} counts {missing} more calls than the log has lines for."),
            true,
        );
    }
    if summary.lacks_errors {
        pipeline.note(
            "This summary of perf trace does not count errors, so they read as 0.".into(),
            true,
        );
    }
    if summary.rows.keys().any(|(tool, _)| *tool == Tool::Strace) {
        pipeline.note(meaning(options.summary_time).into(), false);
    }
    let only_attached = match pipeline.notices.attached[..] {
        [only] => Some(only),
        _ => None,
    };
    let rows: Vec<_> = summary.rows.iter().collect();
    for table in rows.chunk_by(|one, next| one.0.0 == next.0.0) {
        let tool = table[0].0.0;
        let pid = match tool {
            Tool::Strace => only_attached,
            Tool::Perf(pid) => pid,
        };
        if let Some(pid) = pid {
            // So that --role finds the pid.
            pipeline.inference.process(Tracee::Pid(pid));
        }
        let rows = table.iter().map(|&(_, row)| row);
        add_process(pipeline.catalog(), (tool, pid.map(Pid)), rows, options);
    }
}

fn add_process<'a>(
    catalog: &mut Catalog,
    (tool, pid): (Tool, Option<Pid>),
    rows: impl Iterator<Item = &'a SummaryRow>,
    options: &Options,
) {
    let stated = options
        .roles
        .iter()
        .find(|&&(stated, _)| Some(stated) == pid);
    let role = stated.map_or_else(Role::unknown, |(_, role)| role.clone());
    let process = catalog.define_process(Process {
        pid,
        role: role.clone(),
    });
    for row in rows.filter(|row| options.scope.includes(&row.kind.syscall)) {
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
            catalog.add_calls(series, &calls(row, tool, options.summary_time));
        }
    }
}

fn calls(row: &SummaryRow, tool: Tool, time: Option<SummaryTime>) -> Calls {
    let (total_ns, timed) = match (tool, time) {
        (Tool::Perf(_), _) | (_, Some(SummaryTime::Wall)) => (row.ns, Timed::OnlyInTotal),
        _ => (0, Timed::Not),
    };
    Calls {
        count: row.calls,
        errors: row.errors,
        errnos: row.errnos.clone(),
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
