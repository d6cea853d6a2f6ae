//! The ranking of queries, and each one's calls.

use super::{
    histogram,
    page::{Align, BOLD, DIM, PLAIN, Page, Table},
    rows,
};
use crate::{
    analysis::selection::SortKey,
    model::{
        calls::{Calls, RowKey, Rows},
        profile::{Profile, Query, QueryName},
        syscall::{FIRST_CLASS, Syscall},
    },
    output::{Report, units},
};

const LISTED: usize = 10;
const DETAILED: usize = 5;
const LINES_OF_SQL: usize = 6;

/// A query gets histograms for its longest rows, if they have enough calls to have a shape.
const HISTOGRAMS: usize = 2;
const FEWEST_CALLS: u64 = 5;

pub fn write_details(page: &mut Page, report: &Report) {
    let profile = &report.profile;
    let detailed = profile.queries.iter().take(report.top.unwrap_or(DETAILED));
    for (query, rank) in detailed.zip(1..).filter(|it| !it.0.rows.0.is_empty()) {
        write_detail(page, report, query, rank);
    }
    if profile.queries.len() > 1 {
        let all = Rows::merged(profile.queries.iter().map(|query| &query.rows));
        if !all.0.is_empty() {
            page.heading("ALL QUERIES TOGETHER");
            rows::write_by_role(page, &all);
        }
    }
}

/// A query's text on one line.
pub fn label(name: &QueryName) -> String {
    let words: Vec<_> = name.shown_text().split_ascii_whitespace().collect();
    match (words.join(" "), name.cut) {
        (text, true) => format!("[cut] {text}"),
        (text, false) if text.is_empty() => "[empty statement]".into(),
        (text, false) => text,
    }
}

pub fn write_ranking(page: &mut Page, report: &Report) {
    let queries = &report.profile.queries;
    if queries.is_empty() {
        return;
    }
    page.heading(match report.selection.sort {
        SortKey::Time => "QUERIES by time in syscalls (the workers' overlaps the backend's)",
        SortKey::Calls => "QUERIES by number of calls",
        SortKey::Bytes => "QUERIES by bytes read and written",
        SortKey::Max => "QUERIES by their slowest call",
        SortKey::RoundTrips => "QUERIES by round trips",
    });
    let mut table = Table::new(&[
        ("#", Align::Right),
        ("trips", Align::Right),
        ("backend", Align::Right),
        ("workers", Align::Right),
        ("calls", Align::Right),
        ("read", Align::Right),
        ("written", Align::Right),
        ("query", Align::Shrink),
    ]);
    let listed = report.top.unwrap_or(LISTED);
    for (query, rank) in queries.iter().take(listed).zip(1u64..) {
        let time =
            |calls: Calls| (calls.count > 0).then(|| units::duration(calls.latency.total_ns));
        let cells = [
            Some(rank.to_string()),
            query.replies.map(|it| units::count(it.round_trips)),
            time(query.own_calls()),
            time(query.helper_calls()),
            Some(units::count(query.rows.sum().count)),
            bytes_read(&report.profile, query),
            query.storage_bytes(Syscall::writes).map(units::bytes),
            Some(label(&query.name)),
        ];
        table.row(cells.map(|cell| cell.unwrap_or_else(|| units::NONE.into())));
    }
    table.write(page);
    if let Some(more @ 1..) = queries.len().checked_sub(listed) {
        let more = units::count(more as u64);
        page.line(
            DIM,
            &format!("  and {more} more: see --top, --sort and --query"),
        );
    }
}

/// Reads through io_uring are not syscalls, so under it the sum is only a lower bound.
fn bytes_read(profile: &Profile, query: &Query) -> Option<String> {
    let bytes = query.storage_bytes(Syscall::reads).map(units::bytes);
    let uses_ring = profile.header.server.setting("io_method") == Some("io_uring")
        && query
            .rows
            .0
            .keys()
            .any(|key| key.syscall.0 == "io_uring_enter");
    if uses_ring {
        Some("unknown".into())
    } else {
        bytes
    }
}

fn write_detail(page: &mut Page, report: &Report, query: &Query, rank: u64) {
    page.blank();
    page.paragraph(
        BOLD,
        &format!("#{rank} "),
        &label(&query.name),
        LINES_OF_SQL,
    );
    page.paragraph(DIM, "   ", &facts(query), 2);
    rows::write_by_role(page, &query.rows);

    let scope = &report.profile.header.scope;
    let called = |name: &Syscall| query.rows.0.keys().any(|key| key.syscall == *name);
    let absent = FIRST_CLASS.into_iter().filter(|&name| {
        let syscall = Syscall(name.into());
        scope.includes(&syscall) && !called(&syscall)
    });
    let absent: Vec<_> = absent.collect();
    if !absent.is_empty() {
        page.line(PLAIN, &format!("  No calls to {}.", absent.join(", ")));
    }

    let worth_drawing = |row: &(&RowKey, &Calls)| row.1.count >= FEWEST_CALLS;
    let longest = query.rows.by_time().into_iter().filter(worth_drawing);
    for (key, calls) in longest.take(HISTOGRAMS) {
        histogram::write(page, key, calls);
    }
}

fn facts(query: &Query) -> String {
    let name = &query.name;
    let mut facts = vec![match &name.database {
        Some(database) => format!("database {database}"),
        None => format!("database with oid {}", name.database_oid.0),
    }];
    facts.extend(name.query_id.map(|id| format!("query id {}", id.0)));
    facts.push(match query.replies {
        Some(it) => units::counted(it.round_trips, "round trip", "round trips"),
        None => "round trips unavailable".into(),
    });
    let prepares = query.replies.map(|it| it.prepares).filter(|&it| it > 0);
    facts.extend(prepares.map(|it| format!("{} more to prepare it", units::count(it))));
    facts.join(", ")
}
