//! The table that `strace -c` prints.

use super::{
    names,
    number::{decimal, seconds},
    perf_table,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Column {
    Seconds,
    Calls,
    Errors,
    Name,
    /// A column that is derived from the others, or that describes a single call.
    Ignored,
}

/// The columns of a table, which `-U` can choose and reorder.
#[derive(Debug)]
pub struct Heading(Vec<Column>);

#[derive(Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// `total` for the last.
    pub name: &'a [u8],
    pub calls: u64,
    pub errors: u64,
    pub ns: u64,
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty())
}

pub fn count(cell: &[u8]) -> Option<u64> {
    decimal(cell)
        .filter(|(_, rest)| rest.is_empty())
        .map(|(count, _)| count)
}

/// Whether a line is a syscall's row in the default columns, which needs no heading to be read.
pub fn is_usual_row(line: &[u8]) -> bool {
    let mut cells = words(line).map(|cell| seconds(cell).filter(|(_, rest)| rest.is_empty()));
    matches!((cells.next(), cells.next()), (Some(Some(_)), Some(Some((time, _)))) if time.is_precise)
        && Heading::usual()
            .row(line)
            .is_some_and(|row| names::is_known(row.name))
}

/// Whether a line is surely from a table of strace's or of perf's.
pub fn is_part_of_any(line: &[u8]) -> bool {
    const LONGEST: usize = 200;
    line.len() <= LONGEST
        && (is_usual_row(line)
            || is_total(line)
            || Heading::parse(line).is_some()
            || perf_table::parse(line).is_some())
}

fn is_total(line: &[u8]) -> bool {
    let (totals, numbers): (Vec<_>, Vec<_>) = words(line).partition(|word| *word == b"total");
    let is_number = |word: &&[u8]| {
        word.iter()
            .all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b','))
    };
    totals.len() == 1 && !numbers.is_empty() && numbers.iter().all(is_number)
}

pub fn is_rule(line: &[u8]) -> bool {
    line.starts_with(b"--") && line.iter().all(|byte| b"- \t".contains(byte))
}

impl Heading {
    pub fn usual() -> Self {
        use Column::{Calls, Errors, Ignored, Name, Seconds};
        Self(vec![Ignored, Seconds, Ignored, Calls, Errors, Name])
    }

    pub fn parse(line: &[u8]) -> Option<Self> {
        let columns = words(line)
            .filter(|word| *word != b"%")
            .map(|word| match word {
                b"seconds" => Some(Column::Seconds),
                b"calls" => Some(Column::Calls),
                b"errors" => Some(Column::Errors),
                b"syscall" => Some(Column::Name),
                b"time" | b"%time" | b"usecs/call" | b"shortest" | b"longest" | b"wall-total"
                | b"wall-min" | b"wall-max" | b"wall-avg" => Some(Column::Ignored),
                _ => None,
            });
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        (columns.len() > 1 && columns.contains(&Column::Name)).then_some(Self(columns))
    }

    /// Whether the table has every column that a report needs.
    pub fn is_sufficient(&self) -> bool {
        [Column::Calls, Column::Errors, Column::Seconds]
            .iter()
            .all(|column| self.0.contains(column))
    }

    /// Goes by the order of cells, since a paste often loses their alignment. The errors cell is
    /// blank when there were none.
    pub fn row<'a>(&self, line: &'a [u8]) -> Option<Row<'a>> {
        let cells: Vec<_> = words(line).collect();
        let mut columns = self.0.clone();
        if cells.len() < columns.len() {
            columns.retain(|&column| column != Column::Errors);
        }
        if cells.len() != columns.len() {
            return None;
        }
        let cell =
            |wanted: Column| Some(cells[columns.iter().position(|&column| column == wanted)?]);
        let time = |text: &[u8]| {
            seconds(text)
                .filter(|(_, rest)| rest.is_empty())
                .map(|(time, _)| time.ns)
        };
        Some(Row {
            name: cell(Column::Name)?,
            calls: count(cell(Column::Calls)?)?,
            errors: cell(Column::Errors).map_or(Some(0), count)?,
            ns: time(cell(Column::Seconds)?)?,
        })
    }
}

/// Whether the total row shows this many calls, or `None` for another row. Any cell may match,
/// since some versions leave more cells blank.
pub fn total_shows(line: &[u8], calls: u64) -> Option<bool> {
    let calls = calls.to_string();
    is_total(line).then(|| words(line).any(|word| word == calls.as_bytes()))
}
