//! Collects the tables of `-c`. A table of `-C` is only checked, since its calls have lines too.

use std::{collections::BTreeMap, rc::Rc};

use super::{
    LineStatus,
    kinds::{Kind, Kinds},
};
use crate::{
    model::syscall::Syscall,
    source::strace::syntax::table::{self, Heading},
};

pub struct SummaryRow {
    pub kind: Rc<Kind>,
    pub calls: u64,
    pub errors: u64,
    pub ns: u64,
}

#[derive(Default)]
pub struct Summary {
    /// The heading of the table being read.
    heading: Option<Heading>,
    calls_in_table: u64,
    /// How many calls have had their own lines since the previous table.
    calls_in_lines: u64,
    pub rows: BTreeMap<Syscall, SummaryRow>,
    /// Calls that a table of `-C` has and the lines lack.
    pub missing_calls: u64,
    pub lacks_columns: bool,
    /// Tables that lack their last row.
    cut_tables: u64,
}

impl Summary {
    pub(super) fn saw_call(&mut self) {
        self.calls_in_lines += 1;
    }

    pub fn is_cut(&self) -> bool {
        self.heading.is_some() || self.cut_tables > 0
    }

    /// `None` for a line that is no part of a table.
    pub(super) fn line(&mut self, text: &[u8], kinds: &mut Kinds) -> Option<LineStatus> {
        if let Some(heading) = Heading::parse(text) {
            self.lacks_columns |= !heading.is_sufficient() && self.calls_in_lines == 0;
            self.cut_tables += u64::from(self.heading.replace(heading).is_some());
            self.calls_in_table = 0;
            return Some(LineStatus::Understood);
        }
        let heading = self.heading.as_ref()?;
        if table::is_rule(text) || text.is_empty() {
            return Some(LineStatus::Understood);
        }
        if let Some(adds_up) = table::total_shows(text, self.calls_in_table) {
            let in_lines = std::mem::take(&mut self.calls_in_lines);
            if in_lines > 0 {
                let missing = self.calls_in_table.saturating_sub(in_lines);
                self.missing_calls = self.missing_calls.saturating_add(missing);
            }
            self.heading = None;
            return Some(if adds_up {
                LineStatus::Understood
            } else {
                LineStatus::Damaged
            });
        }
        let Some((row, kind)) = heading.row(text).and_then(|row| {
            let kind = kinds.of(row.name, row.name.iter().all(u8::is_ascii_graphic))?;
            Some((row, kind))
        }) else {
            // If it was a row, the total will not add up.
            return Some(LineStatus::Foreign);
        };
        self.calls_in_table = self.calls_in_table.saturating_add(row.calls);
        if self.calls_in_lines == 0 {
            let empty = SummaryRow {
                kind: kind.clone(),
                calls: 0,
                errors: 0,
                ns: 0,
            };
            let sum = self.rows.entry(kind.syscall.clone()).or_insert(empty);
            sum.calls = sum.calls.saturating_add(row.calls);
            sum.errors = sum.errors.saturating_add(row.errors);
            sum.ns = sum.ns.saturating_add(row.ns);
        }
        Some(LineStatus::Understood)
    }
}
