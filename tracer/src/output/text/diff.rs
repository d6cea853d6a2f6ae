//! Captures side by side, one column to each.

use super::{
    findings, overview,
    page::{Align, BOLD, DIM, PLAIN, Page, Table, WARNING},
    queries::label,
    verdicts,
};
use crate::{
    analysis::{
        comparison::Verdicts,
        coverage::Need,
        diff::{Compared, Diff, Line, Setting, Side},
        quantity::{Events, Metric, Quantity},
    },
    units,
};

const QUERIES: usize = 5;
const SYSCALL_LINES: usize = 12;
const TOTAL_LINES: usize = 20;
const FINDINGS: usize = 3;

/// More do not fit the width, and go in further tables.
const COLUMNS: usize = 6;

pub fn render(verdicts: &Verdicts, diff: Option<&Diff>, top: Option<usize>) -> String {
    let mut page = Page::default();
    diff.inspect(|diff| write_sides(&mut page, diff));
    verdicts::write(&mut page, verdicts);
    if let Some(diff) = diff {
        // With single captures, the tables of each query say the same.
        if verdicts.has_repeats() {
            verdicts::write_reasons(&mut page, verdicts);
        }
        write_settings(&mut page, diff);
        write_details(&mut page, diff, top);
    }
    page.into_text()
}

fn write_sides(page: &mut Page, diff: &Diff) {
    for (index, side) in diff.sides.iter().enumerate() {
        let duration = side
            .summary
            .duration_ns
            .map_or_else(|| "duration unknown".into(), units::duration);
        let source = if side.summary.header.is_inflated() {
            ", by strace"
        } else {
            ""
        };
        let (style, state) = match side.summary.quality.is_complete() {
            true => (BOLD, ""),
            false => (WARNING, ", INCOMPLETE"),
        };
        let clients = overview::clients(&side.summary.selection);
        let only = if clients.is_empty() { "" } else { ", calls" };
        let title = format!("{} ({duration}{source}{state}{only}{clients})", side.label);
        page.paragraph(style, &format!("{}  ", letter(index)), &title, 3);
        let mut repeated = 0;
        for note in &side.summary.notes {
            match diff.sides[..index].iter().any(|earlier| {
                earlier.summary.header.scope.imported && earlier.summary.notes.contains(note)
            }) {
                true => repeated += 1,
                false => overview::write_note(page, "   Note  ", note),
            }
        }
        if repeated > 0 {
            let notes = units::counted(repeated, "note above applies", "notes above apply");
            page.line(WARNING, &format!("   Note  {notes} here too."));
        }
    }
}

fn write_settings(page: &mut Page, diff: &Diff) {
    let compared = &diff.compared_settings;
    if !diff.settings.is_empty() {
        page.heading("SETTINGS that differ");
        write_table(page, "", diff.settings.iter().map(setting_row).collect());
    } else if compared.names.is_empty() {
        return page.heading(&compared.describe());
    } else {
        page.heading("SETTINGS: none of those compared differs");
    }
    page.text(DIM, "  ", &compared.describe());
}

fn write_details(page: &mut Page, diff: &Diff, top: Option<usize>) {
    let summaries = || diff.sides.iter().map(|side| &side.summary);
    let shown = diff.queries.iter().take(top.unwrap_or(QUERIES));
    for (query, rank) in shown.clone().zip(1..) {
        write_query(page, diff, query, rank);
    }
    if let more @ 1.. = diff.queries.len() - shown.len() {
        let more = units::counted(more as u64, "more query", "more queries");
        page.blank();
        page.line(DIM, &format!("and {more}: see --top and --query"));
    }
    // Without this, calls whose query is unknown would be in no table.
    if summaries().any(|side| side.header.is_inflated() || side.quality.unattributed_calls > 0)
        && !diff.totals.is_empty()
    {
        write_totals(page, &diff.totals);
    }
    for (index, side) in diff.sides.iter().enumerate() {
        page.heading(&format!("FINDINGS in {}", letter(index)));
        findings::write_list(
            page,
            &side.summary,
            top.map_or(FINDINGS, |top| top.max(FINDINGS)),
        );
    }
}

fn write_totals(page: &mut Page, totals: &[Line]) {
    page.heading("ALL CALLS");
    let rows = totals.iter().take(TOTAL_LINES).map(line_row);
    write_table(page, "in the whole trace", rows.collect());
    if let more @ 1.. = totals.len().saturating_sub(TOTAL_LINES) {
        page.line(
            DIM,
            &format!("  and {more} that changed less: see --format json"),
        );
    }
}

pub fn letter(index: usize) -> String {
    ('A'..='Z')
        .nth(index)
        .map_or_else(|| (index + 1).to_string(), String::from)
}

pub struct Row {
    pub name: String,
    pub cells: Vec<String>,
    /// What the cells show, where that is a number.
    pub values: Vec<Option<f64>>,
    pub change: String,
}

pub fn setting_row(setting: &Setting) -> Row {
    Row {
        name: setting.name.clone(),
        values: Vec::new(),
        cells: setting
            .values
            .iter()
            .map(|value| units::or_none(value.clone(), |text| text))
            .collect(),
        change: String::new(),
    }
}

pub fn line_row(line: &Line) -> Row {
    let unit = line.quantity.unit();
    let name = match &line.quantity {
        Quantity::Budget(None) => "wall time".into(),
        Quantity::Budget(Some(part)) => format!("  {}", part.label()),
        other => other.to_string(),
    };
    let is_calls = matches!(
        line.quantity,
        Quantity::Of(Events::Syscalls(_), Metric::Count)
    );
    let change = match line.values[..] {
        [Some(first), .., Some(0.0)] if is_calls && first > 0.0 => "gone".into(),
        [Some(first), .., Some(last)] if first != last => {
            let sign = if last > first { '+' } else { '-' };
            format!("{sign}{}", unit.show((last - first).abs()))
        }
        _ => String::new(),
    };
    let cells = line
        .values
        .iter()
        .map(|value| units::or_none(*value, |value| unit.show(value)));
    Row {
        name,
        cells: cells.collect(),
        values: line.values.clone(),
        change,
    }
}

fn write_query(page: &mut Page, diff: &Diff, query: &Compared, rank: u64) {
    page.blank();
    page.paragraph(BOLD, &format!("#{rank} "), &label(&query.name), 3);
    for remark in remarks(diff, query) {
        page.paragraph(PLAIN, "  ", &remark, 2);
    }
    write_table(page, "per round trip", query_rows(diff, query));
}

/// Why some captures have no figures for it.
pub fn remarks(diff: &Diff, query: &Compared) -> Vec<String> {
    let mut remarks = Vec::new();
    let mut sides = diff.sides.iter().zip(&query.present);
    let may_be_unlisted = sides.any(|(Side { summary, .. }, &is_in)| {
        !is_in && (summary.quality.overflowed || !summary.coverage.has(Need::Queries))
    });
    let absence = match may_be_unlisted {
        true => "Not listed in",
        false => "Not in",
    };
    for (flags, wanted, remark) in [
        (&query.present, false, absence),
        (
            &query.unfinished,
            true,
            "Too much of its time is in round trips that outlasted",
        ),
    ] {
        let sides = flags
            .iter()
            .enumerate()
            .filter(|&(_, flag)| *flag == wanted);
        let sides: Vec<_> = sides.map(|(side, _)| letter(side)).collect();
        if !sides.is_empty() {
            remarks.push(format!("{remark} {}.", sides.join(", ")));
        }
    }
    remarks
}

pub fn query_rows(diff: &Diff, query: &Compared) -> Vec<Row> {
    let mut rows = vec![Row {
        name: "(round trips)".into(),
        values: query
            .round_trips
            .iter()
            .map(|trips| Some((*trips)? as f64))
            .collect(),
        cells: query
            .round_trips
            .iter()
            .map(|trips| units::or_none(*trips, units::count))
            .collect(),
        change: String::new(),
    }];
    let is_news = |setting: &&Setting| {
        let same = |other: &Setting| other.name == setting.name && other.values == setting.values;
        !diff.settings.iter().any(same)
    };
    rows.extend(query.settings.iter().filter(is_news).map(setting_row));
    let is_syscall = |line: &&Line| matches!(line.quantity, Quantity::Of(Events::Syscalls(_), _));
    let (syscalls, others): (Vec<_>, Vec<_>) = query.lines.iter().partition(is_syscall);
    rows.extend(
        others
            .into_iter()
            .chain(syscalls.into_iter().take(SYSCALL_LINES))
            .map(line_row),
    );
    rows
}

fn write_table(page: &mut Page, corner: &str, rows: Vec<Row>) {
    let sides: Vec<_> = (0..rows.first().map_or(0, |row| row.cells.len())).collect();
    for chunk in sides.chunks(COLUMNS) {
        let letters: Vec<_> = chunk.iter().map(|&side| letter(side)).collect();
        let is_last = chunk.last() == sides.last();
        let change = format!("{} - A", letter(sides.len() - 1));
        let mut columns = vec![(corner, Align::Shrink)];
        columns.extend(letters.iter().map(|letter| (letter.as_str(), Align::Right)));
        columns.push((&change, Align::Right));
        let mut table = Table::new(&columns);
        for row in &rows {
            let cells = chunk.iter().map(|&side| row.cells[side].clone());
            let change = if is_last {
                row.change.clone()
            } else {
                String::new()
            };
            table.row([row.name.clone()].into_iter().chain(cells).chain([change]));
        }
        table.write(page);
    }
}
