//! Collects the tables of `perf trace -s`. Those of `-S` are only checked, as those of `-C` are.

use super::{
    LineStatus,
    kinds::Kinds,
    summary::{Summary, Tool},
};
use crate::{
    model::{errno::Errno, syscall::Syscall},
    source::strace::syntax::{
        line,
        perf_table::{self, PerfLine},
        table,
    },
};

/// The summary being read.
#[derive(Default)]
pub struct PerfSummary {
    thread: Option<Thread>,
    threads: u64,
    /// The threads' shares of all events, in tenths of a percent.
    share: u64,
    calls: u64,
    latest: Option<Syscall>,
}

struct Thread {
    pid: Option<u32>,
    events: u64,
    calls: u64,
}

impl Summary {
    /// `None` for a line that is no part of perf's summary.
    pub(super) fn perf_line(&mut self, text: &[u8], kinds: &mut Kinds) -> Option<LineStatus> {
        if self.perf.is_some() && (table::is_rule(text) || perf_table::is_wrapped_cell(text)) {
            return Some(LineStatus::Understood);
        }
        match perf_table::parse(text)? {
            PerfLine::Title => self.end_perf_summary(),
            PerfLine::Heading => drop(self.perf.get_or_insert_default()),
            PerfLine::Thread { pid, events, share } => {
                self.end_thread();
                let perf = self.perf.get_or_insert_default();
                (perf.threads, perf.share) = (perf.threads + 1, perf.share + share);
                let calls = 0;
                perf.thread = Some(Thread { pid, events, calls });
            }
            PerfLine::Row {
                name,
                calls,
                errors,
                ns,
            } => {
                let kind = kinds.of(name, true)?;
                let perf = self.perf.get_or_insert_default();
                perf.calls = perf.calls.saturating_add(calls);
                perf.latest = Some(kind.syscall.clone());
                let pid = perf.thread.as_mut().and_then(|thread| {
                    thread.calls = thread.calls.saturating_add(calls);
                    thread.pid
                });
                self.lacks_errors |= errors.is_none() && self.calls_in_lines == 0;
                self.add_row(Tool::Perf(pid), kind, (calls, errors.unwrap_or(0), ns));
            }
            PerfLine::Errno(name, count) => {
                let perf = self.perf.as_ref()?;
                let pid = perf.thread.as_ref().and_then(|thread| thread.pid);
                if let Some(row) = self.rows.get_mut(&(Tool::Perf(pid), perf.latest.clone()?))
                    && count <= row.errors.saturating_sub(row.errnos.total())
                {
                    row.errnos
                        .add(Errno(line::Errno(name).number() as u16), count);
                }
            }
        }
        Some(LineStatus::Understood)
    }

    fn end_thread(&mut self) {
        if let Some(thread) = self.perf.as_mut().and_then(|perf| perf.thread.take()) {
            // The calls at the edges of a trace have one event each, and exit_group has no row.
            let slack = 4 + thread.events / 100;
            self.is_partial |= thread.events.saturating_sub(slack) / 2 > thread.calls;
        }
    }

    pub(super) fn end_perf_summary(&mut self) {
        self.end_thread();
        if let Some(perf) = self.perf.take() {
            // Each share is rounded, and a few of perf's events are no thread's.
            self.is_partial |= perf.share + perf.threads < 950;
            self.compare_with_lines(perf.calls);
        }
    }
}
