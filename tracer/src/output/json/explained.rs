//! The JSON of what is drawn from measures: findings, and each query's explanation.

use serde::Serialize;
use serde_json::Value;

use super::query_id;
use crate::{
    aggregate::profile::{Profile, Query},
    analysis::{
        explain::{
            Explanation,
            budget::{Budget, Parts},
            commits::Commits,
            files,
            files::File,
            prefetch::Prefetch,
            reads::Reads,
            workers::Workers,
        },
        findings::{Finding, Severity},
    },
    model::{measure::Reader, quality::Instrument, record::Pid},
    output::escape,
    units,
};

#[derive(Serialize)]
pub struct FindingEntry<'a> {
    id: &'static str,
    severity: Severity,
    query: Option<String>,
    query_id: Option<String>,
    database: Option<String>,
    summary: String,
    evidence: &'a Value,
}

#[derive(Default, Serialize)]
pub struct Explained {
    io_uring: IoUring,
    budget: Option<Budget>,
    slowest_round_trips: Option<Vec<Trip>>,
    reads: Option<Reads>,
    workers: Option<Workers>,
    fadvise: Option<Prefetch>,
    commits: Option<Commits>,
    files: Option<Vec<File>>,
}

#[derive(Default, Serialize)]
struct IoUring {
    requests: Option<u64>,
    bytes: Option<u64>,
    p50_ns: Option<u64>,
    p99_ns: Option<u64>,
}

#[derive(Serialize)]
struct Trip {
    time: Option<String>,
    pid: Option<Pid>,
    wall_ns: u64,
    parts_ns: Parts,
}

pub fn finding(finding: &Finding) -> FindingEntry<'_> {
    let name = finding.query.as_ref();
    FindingEntry {
        id: finding.id.name(),
        severity: finding.severity,
        query: name.map(|it| escape::lines(it.shown_text())),
        query_id: query_id(name.and_then(|it| it.query_id)),
        database: name.and_then(|it| it.database.as_deref()).map(escape::line),
        summary: escape::line(&format!("{} {}", finding.observation, finding.advice)),
        evidence: &finding.evidence,
    }
}

impl Explained {
    pub fn of(profile: &Profile, query: &Query) -> Self {
        let Some(measured) = Explanation::of(profile, query) else {
            return Self::default();
        };
        let trips = query.slowest_trips.iter().map(|trip| Trip {
            time: profile.unix_ns_at(trip.start_ns).map(units::timestamp),
            pid: trip.pid,
            wall_ns: trip.duration_ns,
            parts_ns: Parts::from_pairs(profile, &trip.parts_ns),
        });
        let files = files::of(profile, query).into_iter().map(|file| File {
            path: escape::line(&file.path),
            relation: file.relation.as_deref().map(escape::line),
            ..file
        });
        Self {
            io_uring: io_uring(profile, query).unwrap_or_default(),
            slowest_round_trips: measured.budget.is_some().then(|| trips.collect()),
            files: measured.reads.is_some().then(|| files.collect()),
            budget: measured.budget,
            reads: measured.reads,
            workers: measured.workers,
            fadvise: measured.prefetch,
            commits: measured.commits,
        }
    }
}

fn io_uring(profile: &Profile, query: &Query) -> Option<IoUring> {
    let reads = query
        .measures
        .reads_where(|it| it.reader == Reader::IoUring);
    let percentiles = reads.latency.percentiles();
    profile.has(Instrument::IoUring).then(|| IoUring {
        requests: Some(reads.count),
        bytes: Some(reads.amount()),
        p50_ns: percentiles.map(|it| it.p50_ns),
        p99_ns: percentiles.map(|it| it.p99_ns),
    })
}
