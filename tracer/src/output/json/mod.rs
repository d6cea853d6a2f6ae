//! `--format json`. Scripts rely on these keys (`docs/json.md`): add freely, never rename.

pub mod diff;
pub mod experiment;
mod groups;
mod locks;
mod query;
mod verdicts;

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

use self::query::QueryEntry;
use super::escape;
use crate::{
    aggregate::profile::{NamedOwner, WithOwner},
    analysis::{
        findings::{Finding, Severity},
        summary::{
            Summary, checkpoints::Checkpoints, commits::RoleCommits, groups::GroupBy,
            pg_stat_io::Comparison, process::ProcessSummary, wal::Wal,
        },
    },
    model::{
        calls::{Calls, FileClass, RowKey, Rows},
        cost::Cost,
        errno::Errnos,
        quality::Instrument,
        record::{NonQuery, PartialCall, Pid, QueryId, SlowCall, Source},
    },
    units,
};

const SCHEMA: u32 = 1;

const MOST_QUERIES_IN_A_FINDING: usize = 100;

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
    queries: Vec<QueryEntry<'a>>,
    applications: Option<Vec<Value>>,
    transactions: Option<Vec<Value>>,
    by: Option<GroupBy>,
    groups: Option<Vec<Value>>,
    activity: Option<Vec<Value>>,
    stalls: Option<Vec<Value>>,
    outside_queries: BTreeMap<NonQuery, Vec<Row>>,
    slow_calls: Option<Vec<SlowEntry>>,
    in_flight: Vec<PartialEntry>,
    begun_before_trace: Vec<PartialEntry>,
    findings: Vec<FindingEntry<'a>>,
    findings_verdict: Option<&'a str>,
    findings_loss: Option<&'a str>,
    findings_withheld: Option<String>,
    findings_unavailable: &'a BTreeMap<&'static str, String>,
    wal: Option<&'a Wal>,
    checkpoints: Option<Checkpoints>,
    lock_tree: Option<Value>,
    commits_by_role: Option<&'a [RoleCommits]>,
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
    errnos: Option<BTreeMap<&'static str, u64>>,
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
struct FindingEntry<'a> {
    id: &'static str,
    severity: Severity,
    query: Option<String>,
    query_id: Option<String>,
    database: Option<String>,
    summary: String,
    advice: String,
    experiment: Option<String>,
    stake_ns: u64,
    queries: Vec<Value>,
    evidence: &'a Value,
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

pub fn document(summary: &Summary) -> Document<'_> {
    let findings = &summary.findings;
    let unavailable = Instrument::ALL.map(|instrument| {
        Some((
            instrument,
            escape::line(summary.coverage.why_unusable(instrument)?),
        ))
    });
    let (header, quality) = (&summary.header, &summary.quality);
    let kind = |kind: NonQuery| {
        (
            kind,
            summary.non_query.get(&kind).map(rows).unwrap_or_default(),
        )
    };
    let partial = |at_end: bool| {
        let calls = summary.partial_calls.iter();
        let calls = calls.filter(|partial| partial.call.in_flight_at_end == at_end);
        calls
            .map(|partial| partial_call(summary, partial))
            .collect()
    };
    let slow_calls = summary
        .slow_calls
        .iter()
        .map(|slow| slow_call(summary, slow));
    let queries = summary
        .queries
        .iter()
        .take(summary.selection.top.unwrap_or(usize::MAX));
    Document {
        schema: SCHEMA,
        source: header.source,
        started_at: summary.header.unix_ns_at(0).map(units::timestamp),
        duration_ns: summary.duration_ns,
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
            "range_offset_ns": summary.range_offset_ns,
            "range_untraced_ns": summary.range_offset_ns.map(|_| summary.untraced_ns.unwrap_or(0)),
            "application": summary.selection.clients.application.as_deref().map(escape::line),
            "user": summary.selection.clients.user.as_deref().map(escape::line),
        }),
        quality: json!({
            "complete": quality.is_complete(),
            "lost_events": quality.lost_events(),
            "untraced_ns": (!quality.has_loss_of_unknown_size).then_some(quality.gap_ns),
            "unattributed_calls": quality.unattributed_calls,
            "latency_inflated": summary.header.is_inflated() && !summary.header.is_from_perf(),
            "shortfalls": quality.shortfalls,
            "unavailable": unavailable.into_iter().flatten().collect::<BTreeMap<_, _>>(),
            "notes": summary.notes.iter().map(|note| escape::lines(note)).collect::<Vec<_>>(),
        }),
        cost: summary.cost.as_ref(),
        totals: rows(&summary.totals()),
        processes: summary.processes.iter().map(process).collect(),
        queries: queries.map(|query| query::entry(summary, query)).collect(),
        applications: groups::applications(summary),
        transactions: groups::transactions(summary),
        by: summary.selection.by,
        groups: groups::chosen(summary),
        activity: groups::activity(summary),
        stalls: groups::stalls(summary),
        outside_queries: NonQuery::ALL.into_iter().map(kind).collect(),
        slow_calls: header.scope.slow_ns.map(|_| slow_calls.collect()),
        in_flight: partial(true),
        begun_before_trace: partial(false),
        findings: findings.found.iter().map(finding).collect(),
        findings_verdict: findings.verdict.as_deref(),
        findings_loss: findings.loss.as_deref(),
        findings_withheld: findings.withheld.as_deref().map(escape::line),
        findings_unavailable: &findings.unavailable,
        wal: summary.wal.as_ref().ok(),
        checkpoints: summary.checkpoints.clone().ok(),
        lock_tree: locks::tree(summary),
        commits_by_role: summary.commits_by_role.as_deref().ok(),
        pg_stat_io: Some(&summary.pg_stat_io[..]).filter(|counters| !counters.is_empty()),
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
        errnos: calls.known_errnos().map(Errnos::by_name),
        bytes: calls.bytes,
        device_bytes: calls.device_bytes,
        total_ns: calls.latency.total(),
        p50_ns: percentiles.map(|both| both.p50_ns),
        p99_ns: percentiles.map(|both| both.p99_ns),
        max_ns: calls.latency.max(),
        summary_ns: calls.summary_ns,
        histogram: percentiles.map(|_| calls.latency.histogram()),
    }
}

fn row_labels(key: &RowKey) -> RowLabels {
    RowLabels {
        syscall: escape::line(&key.syscall.0),
        role: escape::line(&key.role.0),
        wait_event: key.wait_event.as_ref().map(|event| escape::line(&event.0)),
        file_class: key.file_class,
    }
}

fn process(entry: &ProcessSummary) -> ProcessEntry {
    ProcessEntry {
        pid: entry.process.pid,
        role: escape::line(&entry.process.role.0),
        busy_fraction: entry.busy_fraction,
        syscalls: Vec::from_iter(entry.rows.0.iter().map(|(key, calls)| row(key, calls))),
    }
}

/// As a string, since many readers hold JSON numbers in a double.
fn query_id(id: Option<QueryId>) -> Option<String> {
    id.map(|id| id.0.to_string())
}

fn finding(finding: &Finding) -> FindingEntry<'_> {
    let (name, conclusion) = (finding.query(), &finding.conclusion);
    FindingEntry {
        id: finding.id,
        severity: conclusion.severity,
        query: name.map(|name| escape::lines(name.shown_text())),
        query_id: query_id(name.and_then(|name| name.query_id)),
        database: name
            .and_then(|name| name.database.as_deref())
            .map(escape::line),
        summary: escape::line(&format!("{} {}", conclusion.observation, conclusion.advice)),
        advice: escape::line(&conclusion.advice),
        experiment: (finding.experiment.as_ref())
            .map(|found| escape::line(&found.command.join(" "))),
        stake_ns: conclusion.stake_ns,
        queries: Vec::from_iter(finding.queries.iter().take(MOST_QUERIES_IN_A_FINDING).map(
            |(name, stake_ns)| {
                json!({
                    "query": escape::lines(name.shown_text()),
                    "query_id": query_id(name.query_id),
                    "database": name.database.as_deref().map(escape::line),
                    "stake_ns": stake_ns,
                })
            },
        )),
        evidence: &conclusion.evidence,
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

fn slow_call(summary: &Summary, WithOwner { owner, call }: &WithOwner<SlowCall>) -> SlowEntry {
    SlowEntry {
        time: summary
            .header
            .unix_ns_at(call.start_ns)
            .map(units::timestamp),
        duration_ns: call.duration_ns,
        labels: call_labels(call.pid, &call.row, owner),
        file: call.file.as_deref().map(escape::line),
        relation: summary.relation_at(call.file.as_deref()).map(escape::line),
        result: call.result,
    }
}

fn partial_call(
    summary: &Summary,
    WithOwner { owner, call }: &WithOwner<PartialCall>,
) -> PartialEntry {
    PartialEntry {
        labels: call_labels(call.pid, &call.row, owner),
        observed_ns: summary.observed_ns(call.observed_ns),
        began_before_trace: call.began_before_trace,
    }
}
