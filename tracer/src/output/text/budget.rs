//! A query's wall time by part, and its slowest round trips.

use super::{
    moment,
    page::{Align, Page, Table},
};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::{
            QuerySummary, Summary,
            budget::{Budget, Parts},
            timing::Timing,
        },
    },
    model::part::Part,
    units,
};

const LONGEST_BAR: usize = 40;

/// How many parts a one-line budget names.
const PARTS_IN_A_LINE: usize = 3;

/// Every trace of a busy server cuts some round trips. One that is shorter than this is no news.
const SHORTEST_CUT_TRIP_NS: u64 = 100_000_000;

pub fn write(page: &mut Page, summary: &Summary, query: &QuerySummary) {
    let Some(budget) = query
        .budget
        .as_ref()
        .ok()
        .filter(|budget| budget.wall_ns > 0)
    else {
        return;
    };
    write_parts(page, budget, query.round_trips().unwrap_or(0));
    if !summary.coverage.has(Need::ServerState)
        && budget.parts_ns.get(Part::Other) > Some(budget.wall_ns / 10)
    {
        page.fact(
            "",
            "without wait events, \"other calls\" holds waits for locks, WAL and standbys too",
        );
    }
    let mut beside = Vec::new();
    if let parallel_ns @ 1.. = budget.parallel_workers_ns.total_ns() {
        let (time, parts) = (
            units::duration(parallel_ns),
            in_a_line(&budget.parallel_workers_ns),
        );
        beside.push(format!("parallel workers ran for {time} ({parts})"));
    }
    if budget.io_workers_ns > 0 {
        beside.push(format!(
            "io workers spent {} in syscalls for this query",
            units::duration(budget.io_workers_ns)
        ));
    }
    if !beside.is_empty() {
        page.fact("Meanwhile", &beside.join("; "));
    }
    if let Some(unplaced_ns @ 1..) = budget.unplaced_before_ns {
        let time = units::duration(unplaced_ns);
        page.fact(
            "Pipeline",
            &format!(
                "{time} more passed just before it, and is in the row for pipelines; a round trip \
                 includes the statements before this one"
            ),
        );
    }
    if budget.round_trips.count > 1 {
        page.fact(
            "Trips",
            &format!("a round trip took {}", spread(&budget.round_trips)),
        );
        for (trip, name) in query.slowest_trips.iter().zip(["Slowest", "", ""]) {
            let time = moment::time(summary, trip.start_ns);
            let parts = in_a_line(&Parts::of_trip(&summary.coverage, trip));
            let duration = units::duration(trip.duration_ns);
            page.fact(
                name,
                &format!(
                    "{duration} at {time}, pid {}: {parts}",
                    moment::pid(trip.pid)
                ),
            );
        }
    }
    let longest_whole_ns = budget.round_trips.max_ns().unwrap_or(0);
    if let Some(cut) = query.cut_round_trips()
        && cut.max_ns > longest_whole_ns.max(SHORTEST_CUT_TRIP_NS)
    {
        page.fact(
            "Longest",
            &format!(
                "a round trip took more than {}, and was under way when the trace began or ended; \
                 only its time within the trace is in the budget",
                units::duration(cut.max_ns)
            ),
        );
    }
}

fn write_parts(page: &mut Page, budget: &Budget, round_trips: u64) {
    let mut table = Table::new(&[
        ("time budget", Align::Left),
        ("total", Align::Right),
        ("per trip", Align::Right),
        ("share", Align::Right),
        ("", Align::Left),
    ]);
    let longest_bar = page.scale(LONGEST_BAR) as f64;
    let mut row = |name: &str, time_ns: u64, with_bar: bool| {
        let share = ratio(time_ns, budget.wall_ns).unwrap_or(0.0);
        let per_trip = (round_trips > 1).then(|| units::duration(time_ns / round_trips));
        let length = if with_bar {
            (share * longest_bar).round()
        } else {
            0.0
        };
        table.row([
            name.into(),
            units::duration(time_ns),
            per_trip.unwrap_or_default(),
            units::percent(share),
            "#".repeat(length as usize),
        ]);
    };
    for (part, time_ns) in budget.parts_ns.by_time() {
        row(part.label(), time_ns, true);
        let pieces = match (&budget.outside_ns, part) {
            (Ok(outside), Part::OutsideSyscalls) => {
                outside.named().map(|(_, label, ns)| (label, ns)).to_vec()
            }
            _ => Vec::from_iter(
                (budget.run_queue_ns.as_ref())
                    .and_then(|parts| Some(("waiting for a CPU", parts.get(part)?))),
            ),
        };
        for (label, ns) in pieces
            .into_iter()
            .filter(|&(_, ns)| ns > budget.wall_ns / 100)
        {
            row(&format!("  of which {label}"), ns, false);
        }
    }
    row("wall time in the backend", budget.wall_ns, false);
    table.write(page);
}

fn in_a_line(parts: &Parts) -> String {
    let largest = parts.by_time().into_iter().take(PARTS_IN_A_LINE);
    let shares = largest.filter_map(|(part, time_ns)| {
        let share = ratio(time_ns, parts.total_ns()).filter(|&share| share >= 0.01)?;
        Some(format!("{} {}", part.label(), units::percent(share)))
    });
    shares.collect::<Vec<_>>().join(", ")
}

pub fn spread(timing: &Timing) -> String {
    let [p50, p99, max] = [timing.p50_ns(), timing.p99_ns(), timing.max_ns()]
        .map(|ns| units::or_none(ns, units::duration));
    format!("p50 {p50}, p99 {p99}, max {max}")
}
