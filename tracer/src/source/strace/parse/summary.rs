//! Collects the tables of `-c`. A table of `-C` is only checked, since its calls have lines too.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    LineStatus,
    kinds::{Kind, Kinds},
    perf_summary::PerfSummary,
};
use crate::{
    model::{errno::Errnos, syscall::Syscall},
    source::strace::syntax::table::{self, Heading},
};

/// What printed a row.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    Strace,
    /// With the pid that its table is for.
    Perf(Option<u32>),
}

pub struct SummaryRow {
    pub kind: Rc<Kind>,
    pub calls: u64,
    pub errors: u64,
    pub errnos: Errnos,
    pub ns: u64,
}

#[derive(Default)]
pub struct Summary {
    /// The heading of the table being read.
    heading: Option<Heading>,
    calls_in_table: u64,
    pub(super) perf: Option<PerfSummary>,
    /// How many calls have had their own lines since the previous table.
    pub(super) calls_in_lines: u64,
    pub rows: BTreeMap<(Tool, Syscall), SummaryRow>,
    /// Calls that a table of `-C` has and the lines lack.
    pub missing_calls: u64,
    pub lacks_columns: bool,
    /// A table of perf's has no column for errors.
    pub lacks_errors: bool,
    /// A table lacks its total, or some of the rows that make up its total.
    pub is_partial: bool,
}

impl Summary {
    pub(super) fn saw_call(&mut self) {
        self.calls_in_lines += 1;
    }

    pub fn is_perfs(&self) -> bool {
        self.rows.keys().any(|(tool, _)| *tool != Tool::Strace)
    }

    /// No more lines will come.
    pub fn finish(&mut self) {
        self.end_perf_summary();
        if self.heading.take().is_some() {
            self.is_partial = true;
            self.compare_with_lines(self.calls_in_table);
        }
    }

    /// `None` for a line that is no part of a table.
    pub(super) fn line(&mut self, text: &[u8], kinds: &mut Kinds) -> Option<LineStatus> {
        if let Some(heading) = Heading::parse(text) {
            self.lacks_columns |= !heading.is_sufficient() && self.calls_in_lines == 0;
            self.is_partial |= self.heading.replace(heading).is_some();
            self.calls_in_table = 0;
            return Some(LineStatus::Understood);
        }
        if let Some(status) = self.perf_line(text, kinds) {
            return Some(status);
        }
        if self.heading.is_none() && table::is_usual_row(text) {
            (self.heading, self.calls_in_table) = (Some(Heading::usual()), 0);
        }
        let heading = self.heading.as_ref()?;
        if table::is_rule(text) || text.is_empty() {
            return Some(LineStatus::Understood);
        }
        if let Some(adds_up) = table::total_shows(text, self.calls_in_table) {
            self.compare_with_lines(self.calls_in_table);
            self.heading = None;
            self.is_partial |= !adds_up;
            return Some(LineStatus::Understood);
        }
        let Some((row, kind)) = heading.row(text).and_then(|row| {
            let kind = kinds.of(row.name, row.name.iter().all(u8::is_ascii_graphic))?;
            Some((row, kind))
        }) else {
            // If it was a row, the total will not add up.
            return Some(LineStatus::Foreign);
        };
        self.calls_in_table = self.calls_in_table.saturating_add(row.calls);
        self.add_row(Tool::Strace, kind, (row.calls, row.errors, row.ns));
        Some(LineStatus::Understood)
    }

    pub(super) fn add_row(
        &mut self,
        tool: Tool,
        kind: Rc<Kind>,
        (calls, errors, ns): (u64, u64, u64),
    ) {
        if self.calls_in_lines > 0 {
            return;
        }
        let sum = (self.rows.entry((tool, kind.syscall.clone()))).or_insert(SummaryRow {
            kind,
            calls: 0,
            errors: 0,
            errnos: Errnos::default(),
            ns: 0,
        });
        sum.calls = sum.calls.saturating_add(calls);
        sum.errors = sum.errors.saturating_add(errors);
        sum.ns = sum.ns.saturating_add(ns);
    }

    pub(super) fn compare_with_lines(&mut self, in_table: u64) {
        if let in_lines @ 1.. = std::mem::take(&mut self.calls_in_lines) {
            let missing = in_table.saturating_sub(in_lines);
            self.missing_calls = self.missing_calls.saturating_add(missing);
        }
    }
}
