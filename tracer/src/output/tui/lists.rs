//! The tabs that are tables: their columns, and a row for each query, process or kind of call.

use std::{cmp::Reverse, rc::Rc};

use super::{Tab, bar};
use crate::{
    aggregate::profile::QueryName,
    analysis::{
        selection::SortKey,
        summary::{QuerySummary, Summary, process::ProcessSummary},
    },
    model::{
        calls::{Calls, RowKey},
        part::PartGroup,
        record::Process,
    },
    output::text,
    units,
};

/// What a row stands for, by which the cursor keeps to it as the rows move.
#[derive(Clone, PartialEq)]
pub enum Key {
    Query(Rc<QueryName>),
    Process(Process),
    Calls(RowKey),
}

pub enum Cell {
    Text(String),
    /// As it is shown, and what ranks it.
    Figure(String, Option<u64>),
    Bar(Vec<PartGroup>),
}

pub struct Row {
    pub key: Key,
    pub cells: Vec<Cell>,
}

pub enum Column {
    /// The first of these is what ranks the rows at first.
    Figure(&'static str),
    /// With its width, or with 0 to share what is left.
    Text(&'static str, u16),
}

pub struct List {
    pub columns: &'static [Column],
    pub rows: Vec<Row>,
    pub sorted_by: usize,
    /// How many there are without the filter.
    pub all: usize,
}

const QUERIES: [Column; 8] = [
    Column::Figure("wall"),
    Column::Figure("time"),
    Column::Figure("in flight"),
    Column::Figure("trips"),
    Column::Figure("p99"),
    Column::Figure("read"),
    Column::Text("budget", bar::WIDTH as u16),
    Column::Text("query", 0),
];

const PROCESSES: [Column; 6] = [
    Column::Figure("calls"),
    Column::Figure("in calls"),
    Column::Figure("busy"),
    Column::Text("", bar::WIDTH as u16),
    Column::Text("pid", 7),
    Column::Text("role", 0),
];

const SYSCALLS: [Column; 6] = [
    Column::Figure("time"),
    Column::Figure("calls"),
    Column::Figure("p50"),
    Column::Figure("p99"),
    Column::Text("role", 17),
    Column::Text("syscall and wait event", 0),
];

impl List {
    pub fn of(tab: Tab, summary: &Summary) -> Option<Self> {
        let (columns, rows): (&[_], Vec<_>) = match tab {
            Tab::Queries => (
                &QUERIES,
                summary
                    .queries
                    .iter()
                    .map(|entry| query(summary, entry))
                    .collect(),
            ),
            Tab::Processes => (
                &PROCESSES,
                summary.processes.iter().filter_map(process).collect(),
            ),
            Tab::Syscalls => (
                &SYSCALLS,
                summary
                    .working_calls()
                    .by_time()
                    .into_iter()
                    .map(calls)
                    .collect(),
            ),
            Tab::Commits | Tab::Findings => return None,
        };
        Some(Self {
            columns,
            all: rows.len(),
            rows,
            sorted_by: 0,
        })
    }

    /// `sort` counts round and round through the columns of figures.
    pub fn arrange(&mut self, sort: usize, filter: &str) {
        let filter = filter.to_lowercase();
        let matches =
            |cell: &Cell| matches!(cell, Cell::Text(text) if text.to_lowercase().contains(&filter));
        self.rows.retain(|row| row.cells.iter().any(matches));
        let figures = self
            .columns
            .iter()
            .filter(|column| matches!(column, Column::Figure(_)));
        self.sorted_by = sort % figures.count();
        // Ties keep the report's order, as do times where a log has none.
        self.rows
            .sort_by_key(|row| match row.cells[self.sorted_by] {
                Cell::Figure(_, value) => Reverse(value),
                _ => Reverse(None),
            });
    }
}

fn figure(value: Option<u64>, show: fn(u64) -> String) -> Cell {
    Cell::Figure(units::or_none(value, show), value)
}

fn query(summary: &Summary, query: &QuerySummary) -> Row {
    let budget = query.budget.as_ref().ok();
    let parts = budget.iter().flat_map(|budget| budget.parts_ns.by_time());
    let times_ns = Vec::from_iter(parts.map(|(part, time_ns)| (part.group(), time_ns)));
    let longest = query.longest_call_in_flight();
    let in_flight = longest.map(|call| {
        let at_least = if call.began_before_trace { ">" } else { "" };
        format!("{at_least}{}", units::duration(call.observed_ns))
    });
    let is_timed = query.rows.sum().latency.total().is_some();
    let read_bytes = query.read_bytes(&summary.coverage).unwrap_or_default();
    Row {
        key: Key::Query(query.name.clone()),
        cells: vec![
            figure(query.sort_value(SortKey::Wall), units::duration),
            figure(
                query.sort_value(SortKey::Time).filter(|_| is_timed),
                units::duration,
            ),
            Cell::Figure(
                in_flight.unwrap_or_default(),
                longest.map(|call| call.observed_ns),
            ),
            figure(query.round_trips(), units::count),
            figure(
                budget.and_then(|budget| budget.round_trips.p99_ns()),
                units::duration,
            ),
            Cell::Figure(text::read_bytes(summary, query), read_bytes),
            Cell::Bar(bar::cells(&times_ns, bar::WIDTH)),
            Cell::Text(text::label(&query.name)),
        ],
    }
}

fn process(entry: &ProcessSummary) -> Option<Row> {
    let (busy, calls) = (entry.busy_fraction, entry.rows.sum());
    let working = entry.rows.sum_where(|key| !key.syscall.polls());
    let filled = (busy.unwrap_or(0.0) * bar::WIDTH as f64).round() as usize;
    (calls.count > 0 || busy.is_some()).then(|| Row {
        key: Key::Process(entry.process.clone()),
        cells: vec![
            figure(Some(calls.count), units::count),
            figure(working.latency.total(), units::duration),
            Cell::Figure(
                busy.map(units::percent).unwrap_or_default(),
                busy.map(|share| (share * 1e6) as u64),
            ),
            Cell::Bar(vec![PartGroup::Reads; filled]),
            Cell::Text(
                entry
                    .process
                    .pid
                    .map_or("others".into(), |pid| pid.0.to_string()),
            ),
            Cell::Text(entry.process.role.0.clone()),
        ],
    })
}

fn calls((key, calls): (&RowKey, &Calls)) -> Row {
    let percentiles = calls.latency.percentiles();
    let event = key.wait_event.as_ref().map_or("", |event| &event.0);
    let cells = vec![
        figure(calls.latency.total(), units::duration),
        figure(Some(calls.count), units::count),
        figure(percentiles.map(|both| both.p50_ns), units::duration),
        figure(percentiles.map(|both| both.p99_ns), units::duration),
        Cell::Text(key.role.0.clone()),
        Cell::Text(format!("{} {event}", key.syscall.0)),
    ];
    Row {
        key: Key::Calls(key.clone()),
        cells,
    }
}
