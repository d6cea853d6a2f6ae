//! Calls that are no query's: background processes, idle time, and what could not be placed.

use super::{
    page::{Align, Page, Table},
    rows,
};
use crate::{
    analysis::summary::Summary,
    model::{
        calls::{Calls, Rows},
        record::NonQuery,
    },
    units,
};

pub fn name(kind: NonQuery) -> &'static str {
    match kind {
        NonQuery::Background => "background work",
        NonQuery::Connection => "connecting and disconnecting",
        NonQuery::Idle => "idle, waiting for the client",
        NonQuery::IdleInTransaction => "idle in transaction",
        NonQuery::Overflow => "overflow",
        NonQuery::Unattributed => "unattributed",
    }
}

pub fn write(page: &mut Page, summary: &Summary) {
    let mut lines: Vec<(&str, Calls)> = Vec::new();
    for (&kind, rows) in &summary.non_query {
        if kind != NonQuery::Background {
            lines.push((name(kind), rows.sum()));
            continue;
        }
        let (waiting, working) = rows
            .0
            .clone()
            .into_iter()
            .partition(|(key, _)| key.waits_for_work());
        let (waiting, working) = (Rows(waiting), Rows(working));
        lines.push((name(kind), working.sum()));
        lines.push(("background, waiting for work", waiting.sum()));
        write_rows(
            page,
            "BACKGROUND PROCESSES, their waits for work aside",
            &working,
        );
    }
    for (kind, title) in [
        (
            NonQuery::Overflow,
            "OVERFLOW: queries that there was no room to tell apart",
        ),
        (
            NonQuery::Unattributed,
            "UNATTRIBUTED: calls whose query is not known",
        ),
    ] {
        if let Some(rows) = summary.non_query.get(&kind) {
            write_rows(page, title, rows);
        }
    }

    lines.retain(|line| line.1.count > 0);
    if lines.is_empty() {
        return;
    }
    page.heading("OUTSIDE QUERIES, without waits that were under way at the start or the end");
    let columns = [
        ("", Align::Left),
        ("calls", Align::Right),
        ("total", Align::Right),
    ];
    let mut table = Table::new(&columns);
    for (what, calls) in lines {
        let time = units::or_none(calls.latency.total(), units::duration);
        table.row([what.into(), units::count(calls.count), time]);
    }
    table.write(page);
}

fn write_rows(page: &mut Page, title: &str, rows: &Rows) {
    if !rows.0.is_empty() {
        page.heading(title);
        rows::write_by_role(page, rows);
    }
}
