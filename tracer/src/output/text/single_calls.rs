//! Calls that are listed one by one: the slow ones, and those that the trace's edges cut.

use std::cmp::Reverse;

use super::{
    outside,
    page::{Align, DIM, PLAIN, Page, Table},
    queries, rows,
};
use crate::{
    model::profile::{Profile, Subject},
    output::units,
};

const MOST_LISTED: usize = 20;

pub fn write_slow(page: &mut Page, profile: &Profile) {
    let Some(threshold) = profile.header.scope.slow_ns else {
        return;
    };
    let threshold = units::duration(threshold);
    page.heading(&format!(
        "SLOW CALLS of {threshold} or more, idle waits aside (times in UTC)"
    ));
    let mut calls: Vec<_> = profile.slow_calls.iter().collect();
    if calls.is_empty() {
        return page.line(PLAIN, "  None.");
    }
    calls.sort_by_key(|it| Reverse(it.call.duration_ns));
    calls.truncate(MOST_LISTED);
    calls.sort_by_key(|it| it.call.start_ns);
    for slow in calls {
        let (call, row) = (&slow.call, &slow.call.row);
        let time = units::timestamp(profile.unix_ns_at(call.start_ns));
        let class = row.file_class.map(|class| class.name());
        let file = call.file.as_deref().or(class).map(|it| format!(" on {it}"));
        let wait_event = row.wait_event.as_ref().map(|it| format!(" [{}]", it.0));
        let what = format!(
            "{}{}{}",
            row.syscall.0,
            wait_event.unwrap_or_default(),
            file.unwrap_or_default()
        );
        let when = format!(
            "  {} {:>7}  ",
            &time[11..23],
            units::duration(call.duration_ns)
        );
        page.paragraph(PLAIN, &when, &what, 2);
        let who = format!("{} {}: {}", row.role.0, call.pid.0, label(&slow.subject));
        page.paragraph(DIM, &" ".repeat(when.len()), &who, 1);
    }
    write_rest(page, profile.slow_calls.len(), "faster ones");
}

pub fn write_partial(page: &mut Page, profile: &Profile) {
    let calls = profile.partial_calls.iter();
    let mut calls: Vec<_> = calls.filter(|it| !it.call.is_resting()).collect();
    if calls.is_empty() {
        return;
    }
    calls.sort_by_key(|it| Reverse(it.call.observed_ns));
    page.heading("IN FLIGHT at an edge of the trace, and so not counted");
    let mut table = Table::new(&[
        ("at", Align::Left),
        ("at least", Align::Right),
        ("pid", Align::Right),
        ("syscall", Align::Left),
        ("wait event", Align::Shrink),
        ("for", Align::Shrink),
    ]);
    for partial in calls.iter().take(MOST_LISTED) {
        let call = &partial.call;
        let edge = match (call.began_before_trace, call.in_flight_at_end) {
            (true, true) => "both",
            (true, false) => "start",
            (false, _) => "end",
        };
        let subject = match partial.subject {
            Subject::Query(_) => label(&partial.subject),
            Subject::Account(_) => format!("{} {}", call.row.role.0, label(&partial.subject)),
        };
        table.row([
            edge.into(),
            units::duration(call.observed_ns),
            call.pid.0.to_string(),
            call.row.syscall.0.clone(),
            rows::wait_event(&call.row),
            subject,
        ]);
    }
    table.write(page);
    write_rest(page, calls.len(), "shorter ones");
}

fn write_rest(page: &mut Page, all: usize, what: &str) {
    if let Some(more @ 1..) = all.checked_sub(MOST_LISTED) {
        let more = units::count(more as u64);
        page.line(DIM, &format!("  and {more} {what}: see --format json"));
    }
}

fn label(subject: &Subject) -> String {
    match subject {
        Subject::Query(name) => queries::label(name),
        Subject::Account(account) => format!("({})", outside::name(*account)),
    }
}
