//! The page for one report.

use maud::{Markup, html};

use super::{
    DETAILED, LONGEST_LABEL, LONGEST_SQL, activity, budget, caveats,
    charts::{self, COLOURS},
    cut, document, excerpt, findings, flow,
    tables::{self, figure, table},
};
use crate::{
    analysis::{
        coverage::Need,
        summary::{QuerySummary, Summary, budget::Budget, latencies},
    },
    model::{heat::Heat, histogram::Histogram, part::Part},
    output::{
        escape,
        text::{self, excerpts},
    },
    units,
};

const LISTED: usize = 200;
const HISTOGRAMS: usize = 6;

pub fn render(summary: &Summary) -> String {
    let detailed = summary.selection.top.unwrap_or(DETAILED);
    let body = html! {
        (activity::render(summary))
        h2 { "Findings" }
        (findings(summary))
        (excerpt(|page| text::stalls::write(page, summary)))
        @if summary.lock_waits.worst.is_some() { (excerpt(|page| excerpts::locks(page, summary))) }
        h2 { "Data quality" }
        (caveats(summary))
        (excerpt(|page| text::overview::write_facts(page, summary)))
        @if !summary.queries.is_empty() {
            h2 { "Queries" }
            (ranking(summary, detailed))
        }
        (excerpt(|page| text::groups::write(page, summary)))
        (over_time(summary))
        @for (query, rank) in summary.queries.iter().take(detailed).zip(1..) {
            (detail(summary, query, rank))
        }
        h2 { "The rest of the server" }
        (excerpt(|page| excerpts::rest(page, summary)))
        @for (&kind, rows) in summary.non_query.iter().filter(|(_,rows)| !rows.0.is_empty()) {
            details {
                summary { (text::kind(kind)) ": " (units::counted(rows.sum().count, "call", "calls")) }
                (tables::calls(rows))
            }
        }
        @if !summary.processes.is_empty() {
            details { summary { "processes" } (processes(summary)) }
        }
    };
    let origin = if summary.header.scope.imported {
        ", from a log of strace"
    } else {
        ""
    };
    document(&(summary.header.server.title() + origin), body)
}

fn parts(budget: &Budget) -> Vec<(Part, f64)> {
    budget
        .parts_ns
        .by_time()
        .into_iter()
        .map(|(part, time_ns)| (part, time_ns as f64))
        .collect()
}

fn ranking(summary: &Summary, detailed: usize) -> Markup {
    let (listed, more) = summary
        .queries
        .split_at(LISTED.max(detailed).min(summary.queries.len()));
    let budgets = Vec::from_iter(listed.iter().map(|query| query.budget.as_ref().ok()));
    let rows = html! {
        @for (index, query) in listed.iter().enumerate() {
            @let (label, budget) = (cut(&text::label(&query.name), LONGEST_LABEL), budgets[index]);
            tr {
                td data-value=(index) { (index + 1) }
                td.sql title=(label) {
                    @if index < detailed { a href={ "#query-" (index + 1) } { (label) } } @else { (label) }
                }
                td.budget data-value=[budget.map(|budget| budget.wall_ns)] {
                    @if let Some(budget) = budget { (budget::bar(&parts(budget), budget.wall_ns as f64)) } @else { "unavailable" }
                }
                (figure(budget.map(|budget| budget.wall_ns), units::duration))
                (figure(query.round_trips(), units::count))
                (figure(budget.and_then(|budget| budget.round_trips.p99_ns()), units::duration))
                (figure(Some(query.rows.sum().count), units::count))
                @for time_ns in query.backend_and_workers_ns() { (figure(time_ns, units::duration)) }
                (figure(query.reads.as_ref().ok().map(|reads| reads.bytes), units::bytes))
            }
        }
    };
    html! {
        (budget::legend(&Vec::from_iter(budgets.iter().flatten().map(|budget| parts(budget))), |_| String::new()))
        (table(&["#", "query", "time budget", "wall time", "trips", "p99", "calls", "backend", "workers", "tables read"], 3, rows))
        p.quiet { "Backend and workers are their times in syscalls. Workers run while the backend waits." }
        @if !more.is_empty() { p.quiet { "And " (units::count(more.len() as u64)) " more: see --top, --sort and --query." } }
    }
}

fn over_time(summary: &Summary) -> Markup {
    type Pick = fn(&Heat) -> &Histogram;
    let maps: [(&str, Pick, bool); 3] = [
        ("WAL syncs", |heat| &heat.wal_syncs, true),
        (
            "Reads of tables and indexes",
            |heat| &heat.reads,
            summary.coverage.has(Need::EveryRead),
        ),
        ("Round trips", |heat| &heat.round_trips, true),
    ];
    let columns = charts::columns(&summary.intervals);
    let drawn = maps
        .into_iter()
        .filter(|&(_, _, is_known)| is_known)
        .filter_map(|(title, pick, _)| Some((title, charts::heat_map(&columns, pick)?)));
    let drawn = Vec::from_iter(drawn);
    html! {
        h2 { "Latency over time" }
        @if let Some(reason) = summary.coverage.why_not(Need::Measures) {
            p.warning { "Unavailable: " (escape::line(reason)) "." }
        } @else if drawn.is_empty() {
            p { "No sync, read or round trip was timed." }
        } @else {
            @if !summary.quality.has_every_call() {
                p.warning { "The trace is incomplete, so a blank may be time that was not seen." }
            }
            p.legend {
                span { (charts::swatch(COLOURS[0])) "stronger where more of the time went, in all that was traced" } " "
                span { (charts::swatch(COLOURS[1])) "the checkpointer is writing" } " "
                @if columns.iter().any(|(_,heat)| heat.is_none()) { span { (charts::swatch(COLOURS[5])) "not in a capture of this format" } }
            }
            @for (title, map) in drawn {
                figure.wide { figcaption { (title) } (map) }
            }
        }
    }
}

fn detail(summary: &Summary, query: &QuerySummary, rank: usize) -> Markup {
    let budget = query.budget.as_ref().ok();
    html! {
        h2 id={ "query-" (rank) } { "Query " (rank) }
        pre.sql { (cut(&text::label(&query.name), LONGEST_SQL)) }
        p.quiet { (escape::line(&text::facts(query))) }
        @if let Some(budget) = budget.filter(|budget| budget.wall_ns > 0) {
            (budget::bar(&parts(budget), budget.wall_ns as f64))
            (budget::legend(&[parts(budget)], |part| format!(" {}", units::or_none(budget.parts_ns.get(part), units::duration))))
        }
        @if let (Ok(reads), Some(workers)) = (&query.reads, &query.workers) {
            (flow::draw(reads, workers, budget.is_some_and(Budget::is_parallel)))
        }
        (excerpt(|page| text::reads::write(page, summary, query)))
        div.charts { @for (title, latency) in latencies::of(query).into_iter().take(HISTOGRAMS) {
            figure {
                figcaption { (escape::line(&title)) @if let Some(both) = latency.percentiles() {
                    span.quiet { ", p50 " (units::duration(both.p50_ns)) ", p99 " (units::duration(both.p99_ns)) }
                } }
                (charts::histograms(&[(COLOURS[0], &latency.buckets)]))
            }
        } }
        @if !query.rows.0.is_empty() {
            details open[rank == 1] { summary { "syscalls" } (tables::calls(&query.rows)) }
        }
    }
}

fn processes(summary: &Summary) -> Markup {
    let mut all = Vec::from_iter(
        summary
            .processes
            .iter()
            .map(|entry| (entry, entry.rows.sum())),
    );
    all.sort_by_key(|(_, calls)| std::cmp::Reverse(calls.count));
    let rows = html! {
        @for (entry, calls) in all.iter().take(LISTED) {
            @let busy = entry.busy_fraction;
            tr {
                td { (escape::line(&entry.process.role.0)) }
                (figure(entry.process.pid.map(|pid| pid.0.into()), |pid| pid.to_string()))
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
