//! The page for one report.

use maud::{Markup, html};

use super::{
    DETAILED, LONGEST_LABEL, LONGEST_SQL, budget, caveats,
    charts::{self, COLOURS},
    cut, document, excerpt, findings, flow,
    tables::{self, figure, table},
};
use crate::{
    aggregate::profile::{Profile, Query},
    analysis::explain::{Explanation, budget::Budget, latencies::Latencies},
    model::{calls::Calls, heat::Heat, histogram::Histogram, part::Part, quality::Instrument},
    output::{Report, escape, text, text::excerpts},
    units,
};

const LISTED: usize = 200;
const HISTOGRAMS: usize = 6;

pub fn render(report: &Report) -> String {
    let profile = &report.profile;
    let detailed = report.top.unwrap_or(DETAILED);
    let body = html! {
        h2 { "Findings" }
        (findings(profile, &report.answers))
        h2 { "Data quality" }
        (caveats(profile, &report.notes))
        (excerpt(|page| excerpts::overview(page, report)))
        @if !profile.queries.is_empty() {
            h2 { "Queries" }
            (ranking(profile, detailed))
        }
        (over_time(report))
        @for (query, rank) in profile.queries.iter().take(detailed).zip(1..) {
            (detail(report, query, rank))
        }
        h2 { "The rest of the server" }
        (excerpt(|page| excerpts::rest(page, report)))
        @for (&kind, rows) in profile.non_query.iter().filter(|it| !it.1.0.is_empty()) {
            details {
                summary { (text::kind(kind)) ": " (units::counted(rows.sum().count, "call", "calls")) }
                (tables::calls(rows))
            }
        }
        @if !profile.processes.is_empty() {
            details { summary { "processes" } (processes(profile)) }
        }
    };
    let origin = if profile.header.scope.imported {
        ", from a log of strace"
    } else {
        ""
    };
    document(&(profile.header.server.title() + origin), body)
}

fn parts(budget: &Budget) -> Vec<(Part, f64)> {
    budget
        .parts_ns
        .by_time()
        .into_iter()
        .map(|it| (it.0, it.1 as f64))
        .collect()
}

fn ranking(profile: &Profile, detailed: usize) -> Markup {
    let (listed, more) = profile
        .queries
        .split_at(LISTED.max(detailed).min(profile.queries.len()));
    let measured = Vec::from_iter(listed.iter().map(|it| Explanation::of(profile, it)));
    let budgets = Vec::from_iter(measured.iter().map(|it| it.as_ref()?.budget.as_ref()));
    let rows = html! {
        @for (index, query) in listed.iter().enumerate() {
            @let (label, budget) = (cut(&text::label(&query.name), LONGEST_LABEL), budgets[index]);
            tr {
                td data-value=(index) { (index + 1) }
                td.sql title=(label) {
                    @if index < detailed { a href={ "#query-" (index + 1) } { (label) } } @else { (label) }
                }
                td.budget data-value=[budget.map(|it| it.wall_ns)] {
                    @if let Some(it) = budget { (budget::bar(&parts(it), it.wall_ns as f64)) } @else { "unavailable" }
                }
                (figure(budget.map(|it| it.wall_ns), units::duration))
                (figure(query.replies.map(|it| it.round_trips), units::count))
                (figure(budget.and_then(|it| it.round_trips.p99_ns), units::duration))
                (figure(Some(query.rows.sum().count), units::count))
                @for calls in [query.own_calls(), query.worker_calls()] {
                    (figure(calls.latency.total().filter(|_| calls.count > 0), units::duration))
                }
                (figure(measured[index].as_ref().and_then(|it| Some(it.reads.as_ref()?.bytes)), units::bytes))
            }
        }
    };
    html! {
        (budget::legend(&Vec::from_iter(budgets.iter().flatten().map(|it| parts(it))), |_| String::new()))
        (table(&["#", "query", "time budget", "wall time", "trips", "p99", "calls", "backend", "workers", "tables read"], 3, rows))
        p.quiet { "Backend and workers are their times in syscalls. Workers run while the backend waits." }
        @if !more.is_empty() { p.quiet { "And " (units::count(more.len() as u64)) " more: see --top, --sort and --query." } }
    }
}

fn over_time(report: &Report) -> Markup {
    type Pick = fn(&Heat) -> &Histogram;
    let profile = &report.profile;
    let maps: [(&str, Pick, bool); 3] = [
        ("WAL syncs", |it| &it.wal_syncs, true),
        (
            "Reads of tables and indexes",
            |it| &it.reads,
            profile.sees_every_read(),
        ),
        ("Round trips", |it| &it.round_trips, true),
    ];
    let columns = charts::columns(&profile.intervals);
    let drawn = maps
        .into_iter()
        .filter(|it| it.2)
        .filter_map(|it| Some((it.0, charts::heat_map(&columns, it.1)?)));
    let drawn = Vec::from_iter(drawn);
    html! {
        h2 { "Latency over time" }
        @if let Some(reason) = profile.lacks(Instrument::Budgets) {
            p.warning { "Unavailable: " (escape::line(reason)) "." }
        } @else if drawn.is_empty() {
            p { "No sync, read or round trip was timed." }
        } @else {
            @if !profile.quality.has_every_call() {
                p.warning { "The trace is incomplete, so a blank may be time that was not seen." }
            }
            p.legend {
                span { (charts::swatch(COLOURS[0])) "stronger where more of the time went, in all that was traced" } " "
                span { (charts::swatch(COLOURS[1])) "the checkpointer is writing" } " "
                @if columns.iter().any(|it| it.1.is_none()) { span { (charts::swatch(COLOURS[5])) "not in a capture of this format" } }
            }
            @for (title, map) in drawn {
                figure.wide { figcaption { (title) } (map) }
            }
        }
    }
}

fn detail(report: &Report, query: &Query, rank: usize) -> Markup {
    let (profile, name) = (&report.profile, &query.name);
    let measured = Explanation::of(profile, query);
    html! {
        h2 id={ "query-" (rank) } { "Query " (rank) }
        pre.sql { (cut(&text::label(name), LONGEST_SQL)) }
        p.quiet { (escape::line(&text::facts(query))) }
        @if let Some(measured) = &measured {
            @if let Some(it) = measured.budget.as_ref().filter(|it| it.wall_ns > 0) {
                (budget::bar(&parts(it), it.wall_ns as f64))
                (budget::legend(&[parts(it)], |part| format!(" {}", units::or_none(it.parts_ns.get(part), units::duration))))
            }
            @if let Some((reads, workers)) = measured.reads.as_ref().zip(measured.workers.as_ref()) {
                (flow::draw(reads, workers, measured.budget.as_ref().is_some_and(|it| it.parallel_workers_ns.total_ns() > 0)))
            }
            (excerpt(|page| excerpts::reads(page, report, query, measured)))
        }
        div.charts { @for (title, latency) in Latencies::of(profile, query).0.into_iter().take(HISTOGRAMS) {
            figure {
                figcaption { (escape::line(&title)) @if let Some(it) = latency.percentiles() {
                    span.quiet { ", p50 " (units::duration(it.p50_ns)) ", p99 " (units::duration(it.p99_ns)) }
                } }
                (charts::histograms(&[(COLOURS[0], &latency.buckets)]))
            }
        } }
        @if !query.rows.0.is_empty() {
            details open[rank == 1] { summary { "syscalls" } (tables::calls(&query.rows)) }
        }
    }
}

fn processes(profile: &Profile) -> Markup {
    let mut all = Vec::from_iter(
        profile
            .processes
            .iter()
            .map(|it| (it, Calls::sum(it.calls.values()))),
    );
    all.sort_by_key(|it| std::cmp::Reverse(it.1.count));
    let rows = html! {
        @for (entry, calls) in all.iter().take(LISTED) {
            @let busy = profile.busy_fraction(entry);
            tr {
                td { (escape::line(&entry.process.role.0)) }
                (figure(entry.process.pid.map(|it| it.0.into()), |it| it.to_string()))
                (figure(Some(calls.count), units::count))
                (figure(calls.latency.total(), units::duration))
                td.figure data-value=[busy] { (units::or_none(busy, units::percent)) }
            }
        }
    };
    html! {
        (table(&["role", "pid", "calls", "in syscalls, waits included", "busy"], 1, rows))
        @if all.len() > LISTED { p.quiet { "And " (units::count((all.len() - LISTED) as u64)) " with fewer calls." } }
    }
}
