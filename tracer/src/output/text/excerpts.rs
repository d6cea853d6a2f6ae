//! Parts of the report that stand alone, for a screen that shows one at a time.

use super::{
    cluster, commits, findings, histogram, overview,
    page::{BOLD, PLAIN, Page, WARNING},
    queries,
};
pub use super::{locks::write as locks, rows::write_by_role as rows};
use crate::{
    analysis::{
        coverage::Need,
        summary::{QuerySummary, Summary},
    },
    model::calls::{Calls, RowKey},
    units,
};

const MOST_COMMITTERS: usize = 10;

pub fn query(page: &mut Page, summary: &Summary, query: &QuerySummary, rank: u64) {
    for call in query
        .partial_calls
        .iter()
        .filter(|call| call.in_flight_at_end)
    {
        let event = super::rows::wait_event_suffix(&call.row);
        let what = match call.row.syscall.is_none() {
            true => "has computed".into(),
            false => format!("has been in {}{}", call.row.syscall.0, event),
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
    queries::write_detail(page, summary, query, rank);
}

pub fn row(page: &mut Page, key: &RowKey, calls: &Calls) {
    match calls.latency.max() {
        Some(_) => histogram::write_row(page, key, calls),
        None => page.line(PLAIN, "These calls' durations are unavailable."),
    }
}

pub fn commits(page: &mut Page, summary: &Summary) {
    let wal = match &summary.wal {
        Ok(wal) => wal,
        Err(reason) => return page.text(WARNING, "", &format!("Unavailable: {reason}.")),
    };
    match wal.syncs.count {
        0 => page.line(PLAIN, "The WAL was not synced."),
        _ => {
            cluster::write_wal(page, summary, wal);
            histogram::write(page, "WAL syncs", &wal.syncs.latency);
        }
    }
    if let Some(reason) = summary.coverage.why_not(Need::ServerState) {
        page.text(WARNING, "", &format!("Commits are unavailable: {reason}."));
    }
    commits::write_by_role(page, summary);
    super::groups::write(page, summary);
    let committers =
        (summary.queries.iter()).filter_map(|query| Some((query, query.commits.as_ref().ok()?)));
    for (query, commits) in committers
        .filter(|(_, commits)| commits.need_syncs())
        .take(MOST_COMMITTERS)
    {
        page.blank();
        page.line(BOLD, &queries::label(&query.name));
        commits::write(page, commits);
    }
}

/// With the settings and the notes, which they rest on.
pub fn findings(page: &mut Page, summary: &Summary) {
    findings::write_list(page, summary, usize::MAX);
    locks(page, summary);
    page.blank();
    super::stalls::write(page, summary);
    overview::write(page, summary);
}

/// What belongs to no one query, and the calls that are listed one by one.
pub fn rest(page: &mut Page, summary: &Summary) {
    super::single_calls::write_partial(page, summary);
    cluster::write(page, summary);
    super::single_calls::write_slow(page, summary);
}
