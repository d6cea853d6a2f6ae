//! Calls that are listed one by one: the slow ones, and those that the trace's edges cut.

use std::{cmp::Reverse, collections::HashMap};

use super::{
    moment, outside,
    page::{Align, DIM, PLAIN, Page, Table, WARNING},
    queries, rows,
};
use crate::{
    aggregate::profile::{NamedOwner, WithOwner},
    analysis::{coverage::Need, summary::Summary},
    model::{calls::FileClass, record::PartialCall},
    units,
};

const MOST_LISTED: usize = 20;

pub fn write_slow(page: &mut Page, summary: &Summary) {
    let Some(threshold) = summary.header.scope.slow_ns else {
        return;
    };
    let shown = units::duration(threshold);
    let zone = summary
        .header
        .unix_ns_at(0)
        .map_or("", |_| " (times in UTC)");
    let idle = match summary.coverage.has(Need::Queries) {
        true => "idle waits aside",
        false => "idle clients' waits among them",
    };
    page.heading(&format!("SLOW CALLS of {shown} or more, {idle}{zone}"));
    let mut partial = summary.partial_calls.iter().map(|partial| &partial.call);
    if partial.any(|call| call.observed_ns >= threshold && !call.is_idle()) {
        page.line(
            WARNING,
            "  Calls under IN FLIGHT, above, took that long too.",
        );
    } else if summary.totals().sum().latency.max().is_none() {
        page.line(
            WARNING,
            "  Some calls have no duration, so they cannot be listed.",
        );
    } else if summary.slow_calls.is_empty() {
        page.line(PLAIN, "  None.");
    }
    let mut calls: Vec<_> = summary.slow_calls.iter().collect();
    calls.sort_by_key(|slow| Reverse(slow.call.duration_ns));
    calls.truncate(MOST_LISTED);
    calls.sort_by_key(|slow| slow.call.start_ns);
    for slow in calls {
        let (call, row) = (&slow.call, &slow.call.row);
        let time = moment::time(summary, call.start_ns);
        let class = row
            .file_class
            .filter(|&class| !matches!(class, FileClass::Other | FileClass::Unknown))
            .map(FileClass::name);
        let path = call.file.as_deref();
        let file = summary
            .relation_at(path)
            .or(path)
            .or(class)
            .map(|name| format!(" on {name}"));
        let wait_event = super::rows::wait_event_suffix(row);
        let what = format!(
            "{}{}{}",
            row.syscall.0,
            wait_event,
            file.unwrap_or_default()
        );
        let when = format!("  {time} {:>7}  ", units::duration(call.duration_ns));
        page.paragraph(PLAIN, &when, &what, 2);
        let who = format!(
            "{} {}: {}",
            row.role.0,
            moment::pid(call.pid),
            label(&slow.owner)
        );
        page.paragraph(DIM, &" ".repeat(when.len()), &who, 1);
    }
    write_rest(page, summary.slow_calls.len(), "faster ones");
}

/// Sessions that wait alike, as for one lock, share a line.
pub fn write_partial(page: &mut Page, summary: &Summary) {
    let mut groups: HashMap<_, Vec<&PartialCall>> = HashMap::new();
    for WithOwner { owner, call } in &summary.partial_calls {
        if !call.is_idle() {
            let alike = (owner, &call.row, call.in_flight_at_end);
            groups.entry(alike).or_default().push(call);
        }
    }
    let mut lines: Vec<_> = (groups.into_iter())
        .filter_map(|((owner, ..), calls)| {
            let longest = *calls
                .iter()
                .max_by_key(|call| (call.observed_ns, Reverse(call.pid)))?;
            Some((owner, longest, calls.len()))
        })
        .collect();
    if lines.is_empty() {
        return;
    }
    lines.sort_by_key(|(_, call, _)| (Reverse(call.observed_ns), call.pid));

    page.heading("IN FLIGHT when the trace began or ended, and so in no count or histogram");
    let mut table = Table::new(&[
        ("blocked", Align::Left),
        ("seen for", Align::Right),
        ("pid", Align::Left),
        ("syscall", Align::Left),
        ("wait event", Align::Shrink),
        ("query", Align::Shrink),
    ]);
    for &(owner, call, count) in lines.iter().take(MOST_LISTED) {
        let when = match (call.began_before_trace, call.in_flight_at_end) {
            (true, true) => "throughout",
            (true, false) => "at start",
            (false, _) => "at end",
        };
        table.row([
            when.into(),
            moment::observed(summary, call.observed_ns),
            match count {
                1 => moment::pid(call.pid),
                _ => format!("{} +{}", moment::pid(call.pid), count - 1),
            },
            call.row.syscall.0.clone(),
            rows::wait_event(&call.row),
            match owner {
                NamedOwner::Query(_) => label(owner),
                NamedOwner::NonQuery(_) => format!("{} {}", call.row.role.0, label(owner)),
            },
        ]);
    }
    table.write(page);
    write_rest(page, lines.len(), "shorter ones");
}

fn write_rest(page: &mut Page, all: usize, what: &str) {
    if let Some(more @ 1..) = all.checked_sub(MOST_LISTED) {
        let more = units::count(more as u64);
        page.line(DIM, &format!("  and {more} {what}: see --format json"));
    }
}

pub fn label(owner: &NamedOwner) -> String {
    match owner {
        NamedOwner::Query(name) => queries::label(name),
        NamedOwner::NonQuery(kind) => format!("({})", outside::name(*kind)),
    }
}
