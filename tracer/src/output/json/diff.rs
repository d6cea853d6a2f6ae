//! `diff --format json`. Every list of values has one place for each capture.

use serde_json::{Map, Value, json};

use super::{SCHEMA, query_id, verdicts};
use crate::{
    analysis::{
        comparison::Verdicts,
        diff::{Compared, Diff, Line, Setting, Side},
    },
    output::escape,
    units,
};

pub fn document(found: &Verdicts, diff: Option<&Diff>, top: Option<usize>) -> Value {
    let queries = |diff: &Diff| {
        Vec::from_iter(
            diff.queries
                .iter()
                .take(top.unwrap_or(usize::MAX))
                .map(query),
        )
    };
    let compared = diff.map(|diff| &diff.compared_settings);
    json!({
        "schema": SCHEMA,
        "measure": found.basis,
        "margin": found.margin,
        "variants": verdicts::variants(found),
        "comparisons": verdicts::comparisons(found),
        "notes": Vec::from_iter(found.notes.iter().map(|note| escape::line(note))),
        "captures": diff.map(|diff| Vec::from_iter(diff.sides.iter().map(capture))),
        "settings": diff.map(|diff| settings(&diff.settings)),
        "settings_compared": compared.map(|compared| Vec::from_iter(compared.names.iter().map(|name| escape::line(name)))),
        "settings_are_pg_settings": compared.map(|compared| compared.is_pg_settings),
        "totals": diff.map(|diff| lines(&diff.totals)),
        "queries": diff.map(queries),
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
        "application": summary.selection.clients.application.as_deref().map(escape::line),
        "user": summary.selection.clients.user.as_deref().map(escape::line),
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
        .map(|setting| {
            let values = setting
                .values
                .iter()
                .map(|value| value.as_deref().map(escape::line));
            (escape::line(&setting.name), values.collect())
        })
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
        "total_ns": query.total_ns,
        "change_ns": query.change_ns,
        "settings": settings(&query.settings),
        "per_round_trip": lines(&query.lines),
    })
}
