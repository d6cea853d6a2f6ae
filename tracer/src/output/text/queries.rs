//! The ranking of queries, and each one's calls.

use super::{
    budget, commits,
    histogram::{self, FEWEST_CALLS},
    moment,
    page::{Align, BOLD, DIM, PLAIN, Page, Table},
    reads, rows,
};
use crate::{
    aggregate::profile::{Profile, Query, QueryName},
    analysis::{explain::Explanation, selection::SortKey},
    model::{
        calls::{Calls, FileClass, RowKey, Rows, add_known},
        measure::Reader,
        record::PartialCall,
        syscall::{FIRST_CLASS, Syscall},
    },
    output::Report,
    units,
};

const LISTED: usize = 10;
const DETAILED: usize = 3;
const LINES_OF_SQL: usize = 6;

/// A query gets histograms for its longest rows, if they have enough calls to have a shape.
const HISTOGRAMS: usize = 2;
/// In percent of the query's time, for any but the first.
const SMALLEST_SHARE: u64 = 10;

pub fn write_details(page: &mut Page, report: &Report) {
    let profile = &report.profile;
    let uncounted = profile.partial_calls_by_query();
    let detailed = profile.queries.iter().take(report.top.unwrap_or(DETAILED));
    for (query, rank) in detailed.zip(1..).filter(|it| !it.0.rows.0.is_empty()) {
        let uncounted = uncounted.get(&query.name).map_or(&[][..], Vec::as_slice);
        write_detail(page, report, query, uncounted, rank);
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
fn distinct_label(name: &QueryName, listed: &[Query]) -> String {
    let others = listed.iter().map(|query| &*query.name);
    let twins: Vec<_> = others
        .filter(|it| it.text == name.text && *it != name)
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

pub fn write_ranking(page: &mut Page, report: &Report) {
    let queries = &report.profile.queries;
    if queries.is_empty() {
        return;
    }
    let is_timed = queries
        .iter()
        .any(|it| it.rows.sum().latency.total().is_some());
    page.heading(match report.selection.sort {
        SortKey::Time | SortKey::Max if !is_timed => "QUERIES by number of calls",
        SortKey::Time => "QUERIES by time in syscalls",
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
        ("in flight", Align::Right),
        ("calls", Align::Right),
        ("read", Align::Right),
        ("written", Align::Right),
        ("query", Align::Shrink),
    ]);
    let (listed, more) = queries.split_at(report.top.unwrap_or(LISTED).min(queries.len()));
    let uncounted = report.profile.partial_calls_by_query();
    for (query, rank) in listed.iter().zip(1u64..) {
        let time = |calls: Calls| {
            calls
                .latency
                .total()
                .filter(|_| calls.count > 0)
                .map(units::duration)
        };
        let in_flight = uncounted.get(&query.name).map(|calls| {
            let observed = calls.iter().map(|call| call.observed_ns);
            moment::observed(&report.profile, observed.fold(0, u64::saturating_add))
        });
        let cells = [
            Some(rank.to_string()),
            query.replies.map(|it| units::count(it.round_trips)),
            time(query.own_calls()),
            time(query.worker_calls()),
            Some(in_flight.unwrap_or_default()),
            Some(units::count(query.rows.sum().count)),
            bytes_read(&report.profile, query),
            query.storage_bytes(Syscall::writes).map(units::bytes),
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
    if listed.iter().any(|query| query.worker_calls().count > 0) {
        page.line(
            DIM,
            "  Workers run while the backend waits, so the two times overlap.",
        );
    }
}

/// Reads through io_uring are not syscalls, so they are added, or else the sum is unknown.
pub fn bytes_read(profile: &Profile, query: &Query) -> Option<String> {
    let by_ring = query
        .measures
        .reads_where(|it| it.reader == Reader::IoUring);
    let bytes = add_known(query.storage_bytes(Syscall::reads), by_ring.bytes).map(units::bytes);
    let may_hide_reads = |key: &RowKey| {
        key.syscall.is_among("io_uring_enter kill")
            || key.syscall.reads() && key.file_class == Some(FileClass::Unknown)
    };
    if query.rows.0.keys().any(may_hide_reads) && !profile.sees_every_read() {
        Some("unknown".into())
    } else {
        bytes
    }
}

pub fn write_detail(
    page: &mut Page,
    report: &Report,
    query: &Query,
    uncounted: &[PartialCall],
    rank: u64,
) {
    page.blank();
    page.paragraph(
        BOLD,
        &format!("#{rank} "),
        &label(&query.name),
        LINES_OF_SQL,
    );
    page.paragraph(DIM, "   ", &facts(query), 2);
    if let Some(measured) = Explanation::of(&report.profile, query) {
        budget::write(page, &report.profile, query, &measured);
        reads::write(page, &report.profile, query, &measured);
        if let Some(commits) = &measured.commits {
            commits::write(page, commits);
        }
        page.blank();
    }
    rows::write_by_role(page, &query.rows);

    let header = &report.profile.header;
    let keys = query
        .rows
        .0
        .keys()
        .chain(uncounted.iter().map(|it| &it.row));
    let called: Vec<_> = keys.map(|key| &key.syscall).collect();
    let absent = FIRST_CLASS.into_iter().filter_map(|name| {
        let mut syscall = Syscall(name.into());
        if let Some(architecture) = header.architecture {
            syscall = syscall.on(architecture);
        }
        let possible = name != "io_uring_enter" || report.profile.uses_io_uring;
        // Some C libraries have epoll_wait make another call.
        let is_replaced = syscall.polls() && called.iter().any(|it| it.polls());
        let is_absent = header.scope.includes(&syscall) && !called.contains(&&syscall);
        (possible && !is_replaced && is_absent).then_some(syscall.0)
    });
    let absent: Vec<_> = absent.collect();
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

pub fn facts(query: &Query) -> String {
    let name = &query.name;
    let mut facts = vec![match (&name.database, name.database_oid) {
        (Some(database), _) => format!("database {database}"),
        (None, Some(oid)) => format!("database with oid {}", oid.0),
        (None, None) => "database unknown".into(),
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
