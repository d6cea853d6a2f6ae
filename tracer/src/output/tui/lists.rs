//! The tabs that are tables: their columns, and a row for each query, process or kind of call.

use std::{cmp::Reverse, rc::Rc};

use super::{Tab, bar};
use crate::{
    aggregate::profile::{ProcessCalls, Profile, Query, QueryName},
    analysis::explain::budget::Budget,
    model::{
        calls::{Calls, RowKey, Rows},
        part::PartGroup,
        quality::Instrument,
        record::{PartialCall, Process},
        syscall::Syscall,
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

const QUERIES: [Column; 7] = [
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
    pub fn of(tab: Tab, profile: &Profile) -> Option<Self> {
        let (columns, rows): (&[_], Vec<_>) = match tab {
            Tab::Queries => (&QUERIES, queries(profile)),
            Tab::Processes => (
                &PROCESSES,
                profile
                    .processes
                    .iter()
                    .filter_map(|it| process(profile, it))
                    .collect(),
            ),
            Tab::Syscalls => (
                &SYSCALLS,
                working_calls(profile).0.into_iter().map(calls).collect(),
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
            |cell: &Cell| matches!(cell, Cell::Text(it) if it.to_lowercase().contains(&filter));
        self.rows.retain(|row| row.cells.iter().any(matches));
        let figures = self
            .columns
            .iter()
            .filter(|it| matches!(it, Column::Figure(_)));
        self.sorted_by = sort % figures.count();
        // Where a column is unknown throughout, as times are in some logs, the others decide.
        self.rows.sort_by_cached_key(|row| {
            let value = |cell: &Cell| match cell {
                Cell::Figure(_, value) => *value,
                _ => None,
            };
            Reverse((
                value(&row.cells[self.sorted_by]),
                Vec::from_iter(row.cells.iter().map(value)),
            ))
        });
    }
}

fn figure(value: Option<u64>, show: fn(u64) -> String) -> Cell {
    Cell::Figure(units::or_none(value, show), value)
}

fn queries(profile: &Profile) -> Vec<Row> {
    let partial = profile.partial_calls_by_query();
    let row = |query: &Query| {
        let calls = partial.get(&query.name).map_or(&[][..], Vec::as_slice);
        self::query(profile, query, calls)
    };
    profile.queries.iter().map(row).collect()
}

fn query(profile: &Profile, query: &Query, partial: &[PartialCall]) -> Row {
    let ongoing = partial
        .iter()
        .filter(|it| it.in_flight_at_end && !it.row.role.serves_a_backend());
    let has_budget = profile.has(Instrument::Budgets) && query.replies.is_some();
    let budget = has_budget.then(|| Budget::of(profile, &query.measures));
    let parts = budget.iter().flat_map(|it| it.parts_ns.by_time());
    let times_ns: Vec<_> = parts.map(|it| (it.0.group(), it.1)).collect();
    let time_ns = match &budget {
        Some(budget) => Some(budget.wall_ns),
        None => query.own_calls().latency.total(),
    };
    let longest = ongoing.max_by_key(|it| it.observed_ns);
    let in_flight = longest.map(|it| {
        let at_least = if it.began_before_trace { ">" } else { "" };
        format!("{at_least}{}", units::duration(it.observed_ns))
    });
    let read = text::bytes_read(profile, query).unwrap_or(units::NONE.into());
    let read_bytes = query
        .storage_bytes(Syscall::reads)
        .max(query.measures.reads_where(|_| true).bytes);
    Row {
        key: Key::Query(query.name.clone()),
        cells: vec![
            figure(time_ns, units::duration),
            Cell::Figure(
                in_flight.unwrap_or_default(),
                longest.map(|it| it.observed_ns),
            ),
            figure(query.replies.map(|it| it.round_trips), units::count),
            figure(
                budget.as_ref().and_then(|it| it.round_trips.p99_ns),
                units::duration,
            ),
            Cell::Figure(read, read_bytes),
            Cell::Bar(budget.map_or(Vec::new(), |_| bar::cells(&times_ns))),
            Cell::Text(text::label(&query.name)),
        ],
    }
}

fn process(profile: &Profile, entry: &ProcessCalls) -> Option<Row> {
    let (busy, calls) = (
        profile.busy_fraction(entry),
        Calls::sum(entry.calls.values()),
    );
    let working = entry.calls.iter().filter(|it| !it.0.polls()).map(|it| it.1);
    let filled = (busy.unwrap_or(0.0) * bar::WIDTH as f64).round() as usize;
    (calls.count > 0 || busy.is_some()).then(|| Row {
        key: Key::Process(entry.process.clone()),
        cells: vec![
            figure(Some(calls.count), units::count),
            figure(Calls::sum(working).latency.total(), units::duration),
            Cell::Figure(
                busy.map(units::percent).unwrap_or_default(),
                busy.map(|it| (it * 1e6) as u64),
            ),
            Cell::Bar(vec![PartGroup::Reads; filled]),
            Cell::Text(
                entry
                    .process
                    .pid
                    .map_or("others".into(), |it| it.0.to_string()),
            ),
            Cell::Text(entry.process.role.0.clone()),
        ],
    })
}

/// Without waits for work or for a client, which would top every ranking, and without file classes.
pub fn working_calls(profile: &Profile) -> Rows {
    let of_queries = profile.queries.iter().map(|it| &it.rows);
    let outside = profile
        .non_query
        .iter()
        .filter(|it| !it.0.is_idle())
        .map(|it| it.1);
    let mut rows = Rows::default();
    for (key, calls) in of_queries.chain(outside).flat_map(|it| &it.0) {
        if !key.waits_for_work() {
            rows.add(
                &RowKey {
                    file_class: None,
                    ..key.clone()
                },
                calls,
            );
        }
    }
    rows
}

fn calls((key, calls): (RowKey, Calls)) -> Row {
    let percentiles = calls.latency.percentiles();
    let event = key.wait_event.as_ref().map_or("", |it| &it.0);
    let cells = vec![
        figure(calls.latency.total(), units::duration),
        figure(Some(calls.count), units::count),
        figure(percentiles.map(|it| it.p50_ns), units::duration),
        figure(percentiles.map(|it| it.p99_ns), units::duration),
        Cell::Text(key.role.0.clone()),
        Cell::Text(format!("{} {event}", key.syscall.0)),
    ];
    Row {
        key: Key::Calls(key),
        cells,
    }
}
