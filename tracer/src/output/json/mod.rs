//! `--format json`. Scripts rely on these keys (`docs/json.md`): add freely, never rename.

pub mod diff;
mod explained;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use self::explained::{Explained, FindingEntry};
use super::{Report, escape};
use crate::{
    aggregate::profile::{NamedOwner, ProcessCalls, Profile, Query, WithOwner},
    analysis::explain::{statistics::Comparison, wal::Wal},
    model::{
        calls::{Calls, FileClass, RowKey, Rows},
        cost::Cost,
        quality::Instrument,
        record::{NonQuery, PartialCall, Pid, QueryId, SlowCall, Source},
    },
    units,
};

const SCHEMA: u32 = 1;

#[derive(Serialize)]
pub struct Document<'a> {
    schema: u32,
    source: Source,
    started_at: Option<String>,
    duration_ns: Option<u64>,
    server: Value,
    scope: Value,
    quality: Value,
    cost: Option<&'a Cost>,
    totals: Vec<Row>,
    processes: Vec<ProcessEntry>,
    queries: Vec<QueryEntry>,
    outside_queries: BTreeMap<NonQuery, Vec<Row>>,
    slow_calls: Option<Vec<SlowEntry>>,
    in_flight: Vec<PartialEntry>,
    begun_before_trace: Vec<PartialEntry>,
    findings: Vec<FindingEntry<'a>>,
    findings_withheld: Option<String>,
    findings_unavailable: &'a BTreeMap<&'static str, String>,
    wal: Option<&'a Wal>,
    pg_stat_io: Option<&'a [Comparison]>,
}

#[derive(Serialize)]
struct RowLabels {
    syscall: String,
    role: String,
    wait_event: Option<String>,
    file_class: Option<FileClass>,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    labels: RowLabels,
    count: u64,
    errors: u64,
    bytes: Option<u64>,
    device_bytes: Option<u64>,
    total_ns: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
    max_ns: Option<u64>,
    histogram: Option<Vec<(u64, u64)>>,
    summary_ns: Option<u64>,
}

#[derive(Serialize)]
struct ProcessEntry {
    pid: Option<Pid>,
    role: String,
    busy_fraction: Option<f64>,
    syscalls: Vec<Row>,
}

#[derive(Serialize)]
struct QueryEntry {
    query_id: Option<String>,
    text: String,
    text_cut: bool,
    database: Option<String>,
    database_oid: Option<u32>,
    round_trips: Option<u64>,
    prepares: Option<u64>,
    syscalls: Vec<Row>,
    #[serde(flatten)]
    explained: Explained,
}

/// Who made a single call, and for whom.
#[derive(Serialize)]
struct CallLabels {
    pid: Option<Pid>,
    #[serde(flatten)]
    row: RowLabels,
    query: Option<String>,
    query_id: Option<String>,
    outside_queries: Option<NonQuery>,
}

#[derive(Serialize)]
struct SlowEntry {
    time: Option<String>,
    duration_ns: u64,
    #[serde(flatten)]
    labels: CallLabels,
    file: Option<String>,
    relation: Option<String>,
    result: i64,
}

#[derive(Serialize)]
struct PartialEntry {
    #[serde(flatten)]
    labels: CallLabels,
    observed_ns: Option<u64>,
    began_before_trace: bool,
}

pub fn document(report: &Report) -> Document<'_> {
    let (profile, answers) = (&report.profile, &report.answers);
    let unavailable = Instrument::ALL.map(|it| Some((it, escape::line(profile.lacks(it)?))));
    let (header, quality) = (&profile.header, &profile.quality);
    let kind = |it: NonQuery| (it, profile.non_query.get(&it).map(rows).unwrap_or_default());
    let partial = |at_end: bool| {
        let calls = profile.partial_calls.iter();
        let calls = calls.filter(|it| it.call.in_flight_at_end == at_end);
        calls.map(|it| partial_call(profile, it)).collect()
    };
    let slow_calls = profile.slow_calls.iter().map(|it| slow_call(profile, it));
    let queries = profile
        .queries
        .iter()
        .take(report.top.unwrap_or(usize::MAX));
    Document {
        schema: SCHEMA,
        source: header.source,
        started_at: profile.unix_ns_at(0).map(units::timestamp),
        duration_ns: profile.duration(),
        server: json!({
            "version": header.server.version.as_deref().map(escape::line),
            "io_method": header.server.setting("io_method"),
            "data_directory": header.server.data_directory.as_deref().map(escape::line),
            "architecture": header.architecture,
            "port": header.server.port,
            "settings": header.server.settings.iter().cloned().collect::<BTreeMap<_, _>>(),
            "storage": header.storage,
        }),
        scope: json!({
            "syscalls": header.scope.syscalls,
            "pids": header.scope.pids,
            "slow_ns": header.scope.slow_ns,
            "max_events": header.scope.most_events,
            "raw_text": header.scope.raw_text,
            "imported": header.scope.imported,
        }),
        quality: json!({
            "complete": quality.is_complete(),
            "lost_events": quality.lost_events(),
            "unattributed_calls": quality.unattributed_calls,
            "latency_inflated": profile.is_inflated(),
            "shortfalls": quality.shortfalls,
            "unavailable": unavailable.into_iter().flatten().collect::<BTreeMap<_, _>>(),
            "notes": report.notes.iter().map(|note| escape::lines(note)).collect::<Vec<_>>(),
        }),
        cost: profile.cost.as_ref(),
        totals: rows(&profile.totals()),
        processes: profile
            .processes
            .iter()
            .map(|it| process(profile, it))
            .collect(),
        queries: queries.map(|it| query(profile, it)).collect(),
        outside_queries: NonQuery::ALL.into_iter().map(kind).collect(),
        slow_calls: header.scope.slow_ns.map(|_| slow_calls.collect()),
        in_flight: partial(true),
        begun_before_trace: partial(false),
        findings: answers.findings.iter().map(explained::finding).collect(),
        findings_withheld: answers.withheld.as_deref().map(escape::line),
        findings_unavailable: &answers.unavailable,
        wal: answers.wal.as_ref(),
        pg_stat_io: Some(&answers.statistics[..]).filter(|it| !it.is_empty()),
    }
}

fn rows(rows: &Rows) -> Vec<Row> {
    let rows = rows.by_time().into_iter();
    rows.map(|(key, calls)| row(key, calls)).collect()
}

fn row(key: &RowKey, calls: &Calls) -> Row {
    let percentiles = calls.latency.percentiles();
    Row {
        labels: row_labels(key),
        count: calls.count,
        errors: calls.errors,
        bytes: calls.bytes,
        device_bytes: calls.device_bytes,
        total_ns: calls.latency.total(),
        p50_ns: percentiles.map(|it| it.p50_ns),
        p99_ns: percentiles.map(|it| it.p99_ns),
        max_ns: calls.latency.max(),
        summary_ns: calls.summary_ns,
        histogram: percentiles.map(|_| calls.latency.histogram()),
    }
}

fn row_labels(key: &RowKey) -> RowLabels {
    RowLabels {
        syscall: escape::line(&key.syscall.0),
        role: escape::line(&key.role.0),
        wait_event: key.wait_event.as_ref().map(|it| escape::line(&it.0)),
        file_class: key.file_class,
    }
}

fn process(profile: &Profile, entry: &ProcessCalls) -> ProcessEntry {
    let syscalls = entry.calls.iter().map(|(syscall, calls)| {
        let key = RowKey {
            role: entry.process.role.clone(),
            syscall: syscall.clone(),
            wait_event: None,
            file_class: None,
        };
        row(&key, calls)
    });
    ProcessEntry {
        pid: entry.process.pid,
        role: escape::line(&entry.process.role.0),
        busy_fraction: profile.busy_fraction(entry),
        syscalls: syscalls.collect(),
    }
}

/// As a string, since many readers hold JSON numbers in a double.
fn query_id(id: Option<QueryId>) -> Option<String> {
    id.map(|id| id.0.to_string())
}

fn query(profile: &Profile, query: &Query) -> QueryEntry {
    QueryEntry {
        query_id: query_id(query.name.query_id),
        text: escape::lines(query.name.shown_text()),
        text_cut: query.name.cut,
        database: query.name.database.as_deref().map(escape::line),
        database_oid: query.name.database_oid.map(|it| it.0),
        round_trips: query.replies.map(|it| it.round_trips),
        prepares: query.replies.map(|it| it.prepares),
        syscalls: rows(&query.rows),
        explained: Explained::of(profile, query),
    }
}

fn call_labels(pid: Option<Pid>, row: &RowKey, owner: &NamedOwner) -> CallLabels {
    let (name, kind) = match owner {
        NamedOwner::Query(name) => (Some(name), None),
        NamedOwner::NonQuery(kind) => (None, Some(*kind)),
    };
    CallLabels {
        pid,
        row: row_labels(row),
        query: name.map(|name| escape::lines(name.shown_text())),
        query_id: query_id(name.and_then(|name| name.query_id)),
        outside_queries: kind,
    }
}

fn slow_call(profile: &Profile, WithOwner { owner, call }: &WithOwner<SlowCall>) -> SlowEntry {
    SlowEntry {
        time: profile.unix_ns_at(call.start_ns).map(units::timestamp),
        duration_ns: call.duration_ns,
        labels: call_labels(call.pid, &call.row, owner),
        file: call.file.as_deref().map(escape::line),
        relation: profile.relation_at(call.file.as_deref()).map(escape::line),
        result: call.result,
    }
}

fn partial_call(
    profile: &Profile,
    WithOwner { owner, call }: &WithOwner<PartialCall>,
) -> PartialEntry {
    PartialEntry {
        labels: call_labels(call.pid, &call.row, owner),
        observed_ns: profile.observed_ns(call.observed_ns),
        began_before_trace: call.began_before_trace,
    }
}
