//! Tables that a click on a heading sorts.

use maud::{Markup, html};

use crate::{
    model::calls::{Calls, Rows},
    output::escape,
    units,
};

/// The rest are summed in one row.
const MOST_ROWS: usize = 40;

/// The first `texts` columns hold text, and the rest figures.
pub fn table(titles: &[&str], texts: usize, rows: Markup) -> Markup {
    html! {
        div.scroll { table.sortable {
            thead { tr { @for (index, title) in titles.iter().enumerate() {
                th.figure[index >= texts] scope="col" { button { (title) } }
            } } }
            tbody { (rows) }
        } }
    }
}

pub fn figure(value: Option<u64>, show: fn(u64) -> String) -> Markup {
    html! { td.figure data-value=[value] { (units::or_none(value, show)) } }
}

pub fn calls(rows: &Rows) -> Markup {
    let figures = |calls: &Calls| {
        let percentiles = calls.latency.percentiles();
        let times = [
            calls.latency.total(),
            percentiles.map(|both| both.p50_ns),
            percentiles.map(|both| both.p99_ns),
            calls.latency.max(),
        ];
        html! {
            (figure(Some(calls.count), units::count))
            td data-value=(calls.errors) {
                (units::count(calls.errors))
                @for errno in calls.errnos.by_name().into_keys() { " " (errno) }
            }
            (figure(calls.bytes, units::bytes))
            @for time_ns in times { (figure(time_ns, units::duration)) }
        }
    };
    let all = rows.by_time();
    let (shown, minor) = all.split_at(all.len().min(MOST_ROWS));
    let rest = Calls::sum_of_unlike(minor.iter().map(|&(_, calls)| calls));
    let body = html! {
        @for (key, calls) in shown { tr {
            td { (escape::line(&key.role.0)) }
            td { (escape::line(&key.syscall.0)) }
            td { (escape::line(key.wait_event.as_ref().map_or(units::NONE, |event| &event.0))) }
            td { (key.file_class.map_or(units::NONE, |class| class.name())) }
            (figures(calls))
        } }
        @if !minor.is_empty() { tr { td {} td { (minor.len()) " others" } td {} td {} (figures(&rest)) } }
    };
    table(
        &[
            "role",
            "syscall",
            "wait event",
            "file",
            "calls",
            "errors",
            "bytes",
            "total",
            "p50",
            "p99",
            "max",
        ],
        4,
        body,
    )
}
