//! A query's entry in the JSON report.

use serde::Serialize;

use super::{Row, groups, query_id, rows};
use crate::{
    analysis::summary::{
        QuerySummary, Summary,
        budget::{Budget, Parts},
        commits::Commits,
        files::{self, File},
        prefetch::Prefetch,
        reads::Reads,
        workers::Workers,
    },
    model::record::Pid,
    output::escape,
    units,
};

#[derive(Serialize)]
pub struct QueryEntry<'a> {
    query_id: Option<String>,
    query_ids: Vec<String>,
    text: String,
    text_cut: bool,
    is_pipeline_row: bool,
    database: Option<String>,
    database_oid: Option<u32>,
    round_trips: Option<u64>,
    prepares: Option<u64>,
    temp_bytes: Option<u64>,
    syscalls: Vec<Row>,
    io_uring: IoUring,
    budget: Option<&'a Budget>,
    slowest_round_trips: Option<Vec<Trip>>,
    reads: Option<&'a Reads>,
    workers: Option<&'a Workers>,
    fadvise: Option<&'a Prefetch>,
    commits: Option<&'a Commits>,
    files: Option<Vec<File>>,
}

#[derive(Serialize)]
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

pub fn entry<'a>(summary: &Summary, query: &'a QuerySummary) -> QueryEntry<'a> {
    let trips = query.slowest_trips.iter().map(|trip| Trip {
        time: summary
            .header
            .unix_ns_at(trip.start_ns)
            .map(units::timestamp),
        pid: trip.pid,
        wall_ns: trip.duration_ns,
        parts_ns: Parts::of_trip(&summary.coverage, trip),
    });
    let files = files::of(summary, query).into_iter().map(groups::file);
    let io_uring = query.io_uring_reads.as_ref().ok();
    let percentiles = io_uring.and_then(|reads| reads.latency.percentiles());
    QueryEntry {
        query_id: query_id(query.name.query_id),
        query_ids: (query.name.query_ids.iter())
            .map(|id| id.0.to_string())
            .collect(),
        text: escape::lines(query.name.shown_text()),
        text_cut: query.name.cut,
        is_pipeline_row: query.name.is_pipeline_row(),
        database: query.name.database.as_deref().map(escape::line),
        database_oid: query.name.database_oid.map(|oid| oid.0),
        round_trips: query.round_trips(),
        prepares: query.replies.as_ref().ok().map(|replies| replies.prepares),
        temp_bytes: (query.temp_writes(&summary.coverage).ok()).map(|writes| writes.amount()),
        syscalls: rows(&query.rows),
        io_uring: IoUring {
            requests: io_uring.map(|reads| reads.count),
            bytes: io_uring.map(|reads| reads.amount()),
            p50_ns: percentiles.map(|both| both.p50_ns),
            p99_ns: percentiles.map(|both| both.p99_ns),
        },
        budget: query.budget.as_ref().ok(),
        slowest_round_trips: query.budget.is_ok().then(|| trips.collect()),
        reads: query.reads.as_ref().ok(),
        workers: query.workers.as_deref(),
        fadvise: query.prefetch.as_ref().ok(),
        commits: query.commits.as_ref().ok(),
        files: query.reads.is_ok().then(|| files.collect()),
    }
}
