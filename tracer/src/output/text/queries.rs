//! The ranking of queries, and each one's calls.

use super::{
    budget, commits,
    histogram::{self, FEWEST_CALLS},
    moment,
    page::{Align, BOLD, DIM, PLAIN, Page, Table},
    reads, rows,
};
use crate::{
    aggregate::profile::QueryName,
    analysis::{
        coverage::Need,
        selection::SortKey,
        summary::{QuerySummary, Summary},
    },
    model::calls::{Calls, RowKey, Rows},
    units,
};

const LISTED: usize = 10;
const DETAILED: usize = 3;
const LINES_OF_SQL: usize = 6;

/// A query gets histograms for its longest rows, if they have enough calls to have a shape.
const HISTOGRAMS: usize = 2;
/// In percent of the query's time, for any but the first.
const SMALLEST_SHARE: u64 = 10;

pub fn write_details(page: &mut Page, summary: &Summary) {
    let detailed = summary
        .queries
        .iter()
        .take(summary.selection.top.unwrap_or(DETAILED));
    for (query, rank) in detailed
        .zip(1..)
        .filter(|(query, _)| !query.rows.0.is_empty() || query.ran_without_calls())
    {
        write_detail(page, summary, query, rank);
    }
    if summary.queries.len() > 1 {
        let all = Rows::merged(summary.queries.iter().map(|query| &query.rows));
        if !all.0.is_empty() {
            page.heading("ALL QUERIES TOGETHER");
            rows::write_by_role(page, &all);
        }
    }
}

/// A query's text on one line.
pub fn label(name: &QueryName) -> String {
    let text = name.shown_text().trim();
    let words: Vec<_> = text.split_ascii_whitespace().collect();
    // A line end closes a comment, so there it stays, to be escaped.
    let text = if text.contains("--") {
        text.to_owned()
    } else {
        words.join(" ")
    };
    match name.cut {
        true => format!("[cut] {text}"),
        false if text.is_empty() => "[empty statement]".into(),
        false => text,
    }
}

/// The label, after whatever tells the query from another with the same text.
fn distinct_label(name: &QueryName, listed: &[QuerySummary]) -> String {
    let others = listed.iter().map(|query| &*query.name);
    let twins: Vec<_> = others
        .filter(|other| other.text == name.text && *other != name)
        .collect();
    let mark = if twins.is_empty() {
        None
    } else if twins.iter().all(|twin| twin.database != name.database) {
        name.database.clone()
    } else {
        name.query_id.map(|id| format!("id {}", id.0))
    };
    mark.map(|mark| format!("[{mark}] ")).unwrap_or_default() + &label(name)
}

pub fn write_ranking(page: &mut Page, summary: &Summary) {
    let queries = &summary.queries;
    if queries.is_empty() {
        return;
    }
    let is_timed = queries
        .iter()
        .any(|query| query.rows.sum().latency.total().is_some());
    page.heading(match summary.selection.sort {
        SortKey::Time | SortKey::Wall | SortKey::Max if !is_timed => "QUERIES by number of calls",
        SortKey::Time => "QUERIES by time in syscalls",
        SortKey::Wall => "QUERIES by wall time",
        SortKey::Calls => "QUERIES by number of calls",
        SortKey::Bytes => "QUERIES by bytes read and written",
        SortKey::Max => "QUERIES by their slowest call",
        SortKey::RoundTrips => "QUERIES by round trips",
    });
    let mut table = Table::new(&[
        ("#", Align::Right),
        ("trips", Align::Right),
        ("wall", Align::Right),
        ("backend", Align::Right),
        ("workers", Align::Right),
        ("in flight", Align::Right),
        ("calls", Align::Right),
        ("read", Align::Right),
        ("written", Align::Right),
        ("query", Align::Shrink),
    ]);
    let (listed, more) =
        queries.split_at(summary.selection.top.unwrap_or(LISTED).min(queries.len()));
    for (query, rank) in listed.iter().zip(1u64..) {
        let [backend, workers] = query
            .backend_and_workers_ns()
            .map(|ns| ns.map(units::duration));
        let in_flight = query.partial_ns().map(|ns| moment::observed(summary, ns));
        let cells = [
            Some(rank.to_string()),
            query.round_trips().map(units::count),
            query
                .budget
                .as_ref()
                .ok()
                .map(|budget| units::duration(budget.wall_ns)),
            backend,
            workers,
            Some(in_flight.unwrap_or_default()),
            Some(units::count(query.rows.sum().count)),
            Some(read_bytes(summary, query)),
            query.written_bytes().map(units::bytes),
            Some(distinct_label(&query.name, listed)),
        ];
        table.row(cells.map(|cell| cell.unwrap_or_else(|| units::NONE.into())));
    }
    table.write(page);
    if !more.is_empty() {
        let more = units::count(more.len() as u64);
        page.line(
            DIM,
            &format!("  and {more} more: see --top, --sort and --query"),
        );
    }
    if listed
        .iter()
        .any(|query| query.rows.0.keys().any(|key| key.role.serves_a_backend()))
    {
        page.line(
            DIM,
            "  Backend and workers are times in syscalls. Workers run while the backend waits, so they overlap.",
        );
    }
}

pub fn read_bytes(summary: &Summary, query: &QuerySummary) -> String {
    let bytes = query.read_bytes(&summary.coverage);
    bytes.map_or("unknown".into(), |bytes| {
        units::or_none(bytes, units::bytes)
    })
}

pub fn write_detail(page: &mut Page, summary: &Summary, query: &QuerySummary, rank: u64) {
    page.blank();
    page.paragraph(
        BOLD,
        &format!("#{rank} "),
        &label(&query.name),
        LINES_OF_SQL,
    );
    page.paragraph(DIM, "   ", &facts(query), 2);
    if summary.coverage.has(Need::Measures) {
        budget::write(page, summary, query);
        reads::write(page, summary, query);
        if let Some(bytes) = query
            .temp_writes(&summary.coverage)
            .ok()
            .and_then(|writes| writes.bytes)
        {
            page.fact(
                "Spilled",
                &format!("{} to temporary files", units::bytes(bytes)),
            );
        }
        if let Ok(commits) = &query.commits {
            commits::write(page, commits);
        }
        page.blank();
    }
    if query.ran_without_calls() {
        return;
    }
    rows::write_by_role(page, &query.rows);

    let absent = query.syscalls_not_made(&summary.coverage).into_iter();
    let absent = Vec::from_iter(absent.map(|syscall| syscall.0));
    if !absent.is_empty() {
        page.line(PLAIN, &format!("  No calls to {}.", absent.join(", ")));
    }

    let worth_drawing =
        |row: &(&RowKey, &Calls)| row.1.count >= FEWEST_CALLS && row.1.latency.max().is_some();
    let longest = query.rows.by_time().into_iter().filter(worth_drawing);
    let threshold = query.rows.sum().latency.total_ns / 100 * SMALLEST_SHARE;
    for (index, (key, calls)) in longest.take(HISTOGRAMS).enumerate() {
        if index == 0 || calls.latency.total_ns >= threshold {
            histogram::write_row(page, key, calls);
        }
    }
}

pub fn facts(query: &QuerySummary) -> String {
    let name = &query.name;
    let mut facts = vec![match (&name.database, name.database_oid) {
        (Some(database), _) => format!("database {database}"),
        (None, Some(oid)) => format!("database with oid {}", oid.0),
        (None, None) => "database unknown".into(),
    }];
    facts.extend(name.query_id.map(|id| match name.query_ids.len() {
        0 | 1 => format!("query id {}", id.0),
        count => format!("query id {} and {} more", id.0, count - 1),
    }));
    facts.push(match query.round_trips() {
        Some(count) => units::counted(count, "round trip", "round trips"),
        None => "round trips unavailable".into(),
    });
    let prepares = query
        .replies
        .iter()
        .map(|replies| replies.prepares)
        .filter(|&count| count > 0);
    facts.extend(prepares.map(|count| format!("{} more to prepare it", units::count(count))));
    facts.join(", ")
}
