//! Says what a log lacks, and how to record one that has it.

use crate::{
    model::{
        calls::FileClass,
        measure::{Measure, RelationPath},
        quality::Shortfall,
        record::{Clock, Record, Series},
    },
    source::strace::pipeline::Pipeline,
};

const COMMAND: &str = r#"strace -f -ttt -T -y -s 8192 -o pg.log -p "$PM $(pgrep -P $PM)""#;

/// What the records so far have shown.
#[derive(Default)]
pub struct MissingDetails {
    has_rows: bool,
    has_table: bool,
    has_socket_or_poll: bool,
    lacks_durations: bool,
    lacks_paths: bool,
    lacks_text: bool,
    lacks_workers: bool,
}

impl MissingDetails {
    pub fn notice(&mut self, record: &Record) {
        match record {
            Record::Statement(statement) => self.lacks_text |= statement.cut,
            Record::Series(Series::Row(_, row)) => {
                self.has_rows = true;
                self.has_socket_or_poll |=
                    row.syscall.polls() || row.syscall.is_among("recvfrom sendto");
                self.lacks_paths |=
                    row.file_class == Some(FileClass::Unknown) && row.syscall.is_notable();
            }
            Record::Series(Series::Measure(_, Measure::File(_, path))) => {
                self.lacks_paths |= *path == RelationPath::unknown()
            }
            Record::Interval(interval) => {
                self.has_table |= interval
                    .calls
                    .iter()
                    .any(|(_, calls)| calls.summary_ns.is_some());
                self.lacks_durations |= interval
                    .calls
                    .iter()
                    .any(|(_, calls)| calls.latency.max().is_none());
                self.lacks_workers |= interval
                    .shortfalls
                    .iter()
                    .any(|&(kind, _)| kind == Shortfall::WorkersUntraced);
            }
            _ => {}
        }
    }

    pub fn report(&self, pipeline: &mut Pipeline) {
        let header = &pipeline.header;
        if header.is_from_perf() {
            let text = "The log is from perf trace, which does not show the clients' messages, so its \
                        calls are by process and have no queries. `pgstrace trace` finds the queries.";
            return pipeline.note(text.into(), false);
        }
        let is_narrow =
            self.has_rows && !self.has_socket_or_poll && header.scope.syscalls.is_none();
        let missing = [
            (
                self.has_table,
                "single calls and their queries (leave out -c)",
            ),
            (self.lacks_durations, "latencies (-T)"),
            (
                header.clock != Clock::Unix,
                if header.clock == Clock::Absent {
                    "times (-ttt)"
                } else {
                    "dates (-ttt)"
                },
            ),
            (self.lacks_paths, "file names (-y)"),
            (self.lacks_text, "whole statements (-s)"),
            (
                self.lacks_workers,
                "the workers, which -f misses if they are running already (-p)",
            ),
        ];
        let missing: Vec<_> = missing
            .iter()
            .filter(|&&(is_lacking, _)| is_lacking)
            .map(|&(_, what)| what)
            .collect();
        if is_narrow {
            let text = "The log has no call on a socket and no wait. If strace ran with -e, import \
                        with the same -e, or the syscalls that it left out read as 0.";
            pipeline.note(text.into(), false);
        }
        if !missing.is_empty() {
            let text = format!(
                "The log lacks {}. With the postmaster's pid in PM, this records more, and slows \
                 the server while it runs:",
                missing.join(", ")
            );
            pipeline.note(format!("{text}\n{COMMAND}"), false);
        }
    }
}
