//! Parts of the report that stand alone, for a screen that shows one at a time.

pub use super::rows::write_by_role as rows;
use super::{
    cluster, commits, findings, histogram, overview,
    page::{BOLD, PLAIN, Page, WARNING},
    queries,
};
use crate::{
    aggregate::profile::Query,
    analysis::explain::Explanation,
    model::{
        calls::{Calls, RowKey},
        quality::Instrument,
    },
    output::Report,
    units,
};

const MOST_COMMITTERS: usize = 10;

pub fn query(page: &mut Page, report: &Report, query: &Query, rank: u64) {
    let uncounted = report.profile.partial_calls_by_query().remove(&query.name);
    let uncounted = uncounted.unwrap_or_default();
    for call in uncounted.iter().filter(|it| it.in_flight_at_end) {
        let event = call
            .row
            .wait_event
            .as_ref()
            .map(|it| format!(" [{}]", it.0));
        let what = match call.row.syscall.is_none() {
            true => "has computed".into(),
            false => format!(
                "has been in {}{}",
                call.row.syscall.0,
                event.unwrap_or_default()
            ),
        };
        let (pid, time) = (
            super::moment::pid(call.pid),
            units::duration(call.observed_ns),
        );
        let at_least = if call.began_before_trace {
            "at least "
        } else {
            ""
        };
        page.line(
            WARNING,
            &format!("Process {pid} {what} for {at_least}{time}."),
        );
    }
    queries::write_detail(page, report, query, &uncounted, rank);
}

pub fn row(page: &mut Page, key: &RowKey, calls: &Calls) {
    match calls.latency.max() {
        Some(_) => histogram::write_row(page, key, calls),
        None => page.line(PLAIN, "These calls' durations are unavailable."),
    }
}

pub fn commits(page: &mut Page, report: &Report) {
    let profile = &report.profile;
    let Some(wal) = &report.answers.wal else {
        let reason = profile.lacks(Instrument::Budgets).unwrap_or_default();
        return page.paragraph(WARNING, "", &format!("Unavailable: {reason}."), usize::MAX);
    };
    match wal.syncs.count {
        0 => page.line(PLAIN, "The WAL was not synced."),
        _ => {
            cluster::write_wal(page, profile, wal);
            histogram::write(page, "WAL syncs", &wal.syncs.latency);
        }
    }
    if let Some(reason) = profile.lacks(Instrument::ServerState) {
        page.paragraph(
            WARNING,
            "",
            &format!("Commits are unavailable: {reason}."),
            usize::MAX,
        );
    }
    let of_query = |query| Some((query, Explanation::of(profile, query)?.commits?));
    let committers = profile.queries.iter().filter_map(of_query);
    for (query, commits) in committers
        .filter(|it| it.1.need_syncs())
        .take(MOST_COMMITTERS)
    {
        page.blank();
        page.line(BOLD, &queries::label(&query.name));
        commits::write(page, &commits);
    }
}

/// With the settings and the notes, which they rest on.
pub fn findings(page: &mut Page, report: &Report) {
    findings::write_list(page, &report.profile, &report.answers, usize::MAX);
    page.blank();
    overview::write(page, report);
}

/// Without the notes.
pub fn overview(page: &mut Page, report: &Report) {
    overview::write_facts(page, report);
}

/// What a query read, and from where.
pub fn reads(page: &mut Page, report: &Report, query: &Query, measured: &Explanation) {
    super::reads::write(page, &report.profile, query, measured);
}

/// What belongs to no one query, and the calls that are listed one by one.
pub fn rest(page: &mut Page, report: &Report) {
    super::single_calls::write_partial(page, &report.profile);
    cluster::write(page, report);
    super::single_calls::write_slow(page, &report.profile);
}
