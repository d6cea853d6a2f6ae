//! `diff --format json`. Every list of values has one place for each capture.

use serde_json::{Map, Value, json};

use super::{SCHEMA, query_id};
use crate::{
    analysis::diff::{Compared, Diff, Line, Setting, Side},
    output::escape,
    units,
};

pub fn document(diff: &Diff, top: Option<usize>) -> Value {
    let queries = diff.queries.iter().take(top.unwrap_or(usize::MAX));
    json!({
        "schema": SCHEMA,
        "captures": diff.sides.iter().map(capture).collect::<Vec<_>>(),
        "settings": settings(&diff.settings),
        "totals": lines(&diff.totals),
        "queries": queries.map(query).collect::<Vec<_>>(),
    })
}

fn capture(Side { label, summary }: &Side) -> Value {
    let findings = &summary.findings;
    json!({
        "path": escape::line(label),
        "source": summary.header.source,
        "started_at": summary.header.unix_ns_at(0).map(units::timestamp),
        "duration_ns": summary.duration_ns,
        "latency_inflated": summary.header.is_inflated() && !summary.header.is_from_perf(),
        "complete": summary.quality.is_complete(),
        "notes": summary.notes.iter().map(|note| escape::lines(note)).collect::<Vec<_>>(),
        "findings": findings.found.iter().map(super::finding).collect::<Vec<_>>(),
        "findings_verdict": findings.verdict,
        "findings_loss": findings.loss,
        "findings_withheld": findings.withheld.as_deref().map(escape::line),
        "findings_unavailable": findings.unavailable,
        "wal": summary.wal.as_ref().ok(),
    })
}

fn settings(settings: &[Setting]) -> Map<String, Value> {
    settings
        .iter()
        .map(|setting| (setting.name.clone(), json!(setting.values)))
        .collect()
}

fn lines(lines: &[Line]) -> Map<String, Value> {
    let entries = lines.iter().map(|line| {
        let entry = json!({ "unit": line.quantity.unit(), "values": line.values });
        (escape::line(&line.quantity.to_string()), entry)
    });
    entries.collect()
}

fn query(query: &Compared) -> Value {
    json!({
        "query_id": query_id(query.name.query_id),
        "text": escape::lines(query.name.shown_text()),
        "database": query.name.database.as_deref().map(escape::line),
        "present": query.present,
        "round_trips": query.round_trips,
        "unfinished": query.unfinished,
        "change_ns": query.change_ns,
        "settings": settings(&query.settings),
        "per_round_trip": lines(&query.lines),
    })
}
