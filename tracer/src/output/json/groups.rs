//! Applications, transactions, activity and stalls in the JSON report.

use serde_json::{Value, json};

use crate::{
    analysis::coverage::Need,
    analysis::summary::{
        Summary, activity,
        files::{self, File},
        groups::{self, Group, GroupBy, GroupName},
        stalls::Stall,
        transactions::{Step, Transactions},
    },
    output::{escape, text::moment},
    units,
};

fn line(text: Option<&str>) -> Option<String> {
    text.map(escape::line)
}

fn group(group: &Group) -> Value {
    let mut entry = json!({
        "name": line(group.name.known()),
        "has_client": group.name != GroupName::NoClient,
        "wall_ns": group.wall_ns(),
        "parts_ns": group.parts_ns,
        "round_trips": group.round_trips,
        "commits": group.commits,
        "calls": group.calls,
        "read_bytes": group.read_bytes,
        "written_bytes": group.written_bytes,
        "top_query": escape::lines(group.top_query.shown_text()),
    });
    if let Some(user) = &group.user {
        entry["user"] = json!(line(user.known()));
    }
    entry
}

pub fn applications(summary: &Summary) -> Option<Vec<Value>> {
    let all = groups::by_application_and_user(summary).ok()?;
    Some(all.iter().map(group).collect())
}

pub fn transactions(summary: &Summary) -> Option<Vec<Value>> {
    let entry = |sum: &Transactions| {
        let text = |step: &Step| escape::lines(step.text());
        json!({
            "statements": Vec::from_iter(sum.shape.statements.iter().map(text)),
            "application": line(sum.shape.application.as_deref()),
            "user": line(sum.shape.user.as_deref()),
            "database": line(sum.shape.database.as_deref()),
            "outcome": sum.shape.outcome,
            "began_before_trace": sum.shape.began_before_trace,
            "count": sum.count,
            "round_trips": sum.round_trips,
            "wall_ns": sum.wall_ns,
            "max_ns": sum.max_ns,
            "idle_ns": sum.idle_ns,
            "commit_wait_ns": sum.commit_wait_ns,
            "wal_bytes": sum.wal_bytes,
        })
    };
    Some(
        summary
            .transactions
            .as_ref()
            .ok()?
            .iter()
            .map(entry)
            .collect(),
    )
}

pub fn file(file: File) -> File {
    File {
        path: escape::line(&file.path),
        relation: line(file.relation.as_deref()),
        ..file
    }
}

/// What `--by` asked for.
pub fn chosen(summary: &Summary) -> Option<Vec<Value>> {
    match summary.selection.by? {
        GroupBy::Transaction => transactions(summary),
        GroupBy::Table => Some(
            files::by_table(summary)
                .ok()?
                .into_iter()
                .map(|table| json!(file(table)))
                .collect(),
        ),
        by => Some(groups::by(summary, by)?.ok()?.iter().map(group).collect()),
    }
}

pub fn activity(summary: &Summary) -> Option<Vec<Value>> {
    let knows_trips = summary.coverage.has(Need::EveryRoundTrip);
    let periods = activity::periods(summary, 0).ok()?;
    let entries = periods.iter().map(|period| {
        json!({
            "time": summary.header.unix_ns_at(period.start_ns).map(units::timestamp),
            "offset_ns": period.start_ns,
            "duration_ns": period.duration_ns,
            "parts_ns": period.parts_ns,
            "round_trips": knows_trips.then_some(period.round_trips),
            "checkpoint": period.has_checkpoint,
        })
    });
    Some(entries.collect())
}

pub fn stalls(summary: &Summary) -> Option<Vec<Value>> {
    let entry = |stall: &Stall| {
        let [from, to] = moment::range(summary, stall.start_ns, stall.duration_ns);
        json!({
            "from": from,
            "to": to,
            "duration_ns": stall.duration_ns,
            "sessions": stall.load.sessions,
            "usual_sessions": stall.usual.sessions,
            "round_trips_per_second": stall.load.trips_per_second,
            "usual_round_trips_per_second": stall.usual.trips_per_second,
            "part": stall.part.key(),
            "query": stall.query.as_ref().map(|name| escape::lines(name.shown_text())),
            "checkpoint": stall.has_checkpoint,
        })
    };
    Some(summary.stalls.as_ref()?.iter().map(entry).collect())
}
