//! How a query read: by whom, from where, with what prefetching, and in which files.

use super::{budget::spread, page::Page};
use crate::{
    analysis::{
        coverage::Need,
        summary::{
            QuerySummary, Summary, files,
            prefetch::Prefetch,
            reads::{Reads, blocks_as_size},
            workers::Workers,
        },
    },
    units::{self, count, duration},
};

const FILES: usize = 3;

/// Nobody asks why fewer reads than this were not announced.
const WORTH_PREFETCHING: u64 = 20;

pub fn write(page: &mut Page, summary: &Summary, query: &QuerySummary) {
    let (reads, prefetch) = match (&query.reads, &query.prefetch) {
        (Ok(reads), Ok(prefetch)) => (reads, prefetch),
        // The findings have said why nothing was measured, once for all queries.
        _ if !summary.coverage.has(Need::Measures) => return,
        (Err(reason), _) | (_, Err(reason)) => {
            return page.fact("Reads", &format!("unavailable: {reason}"));
        }
    };
    if reads.count > 0 {
        write_reads(page, reads, prefetch);
    }
    if reads.by_io_uring.count > 0 {
        let [submitting, waiting] = reads.submits_and_waits.each_ref().map(|calls| {
            format!(
                "{} in {}",
                units::counted(calls.count, "call", "calls"),
                duration(calls.total_ns())
            )
        });
        page.fact(
            "io_uring",
            &format!("submitting: {submitting}; waiting: {waiting}"),
        );
    }
    if let Some(workers) = query
        .workers
        .as_ref()
        .filter(|_| reads.by_workers.count > 0)
    {
        write_workers(page, workers);
    }
    if reads.count >= WORTH_PREFETCHING || !prefetch.by_advice.is_empty() {
        write_prefetch(page, summary, prefetch);
    }
    write_files(page, summary, query);
}

fn write_reads(page: &mut Page, reads: &Reads, prefetch: &Prefetch) {
    let source = match &reads.device_bytes {
        Ok(bytes) => format!("{} came from storage", units::bytes(*bytes)),
        Err(reason) => format!("bytes from storage are unavailable: {reason}"),
    };
    page.fact(
        "Reads",
        &format!(
            "{} for {}, blocks per read {}, {} sequential; {source}",
            count(reads.count),
            units::bytes(reads.bytes),
            units::or_none(reads.blocks_per_read, units::number),
            units::or_none(reads.sequential_fraction, units::percent),
        ),
    );
    for (reader, timing) in [
        ("by the backend", &reads.by_backend),
        ("by io workers", &reads.by_workers),
        (
            "through io_uring, from submission to completion",
            &reads.by_io_uring,
        ),
    ] {
        if timing.count > 0 {
            page.fact(
                "",
                &format!("{} {reader}: {}", count(timing.count), spread(timing)),
            );
        }
    }
    let mut facts = Vec::new();
    if let (Some(mean), Some(most)) = (reads.in_flight_mean, reads.in_flight_max) {
        facts.push(format!(
            "reads in progress at once: mean {}, max {most};",
            units::number(mean)
        ));
    }
    let concurrency = &prefetch.concurrency;
    facts.extend(
        concurrency
            .value
            .map(|value| format!("{}={value}", concurrency.name)),
    );
    let limit = reads.highest(|settings| settings.io_combine_limit);
    facts.extend(limit.map(|blocks| format!("io_combine_limit={}", blocks_as_size(blocks))));
    if !facts.is_empty() {
        page.fact("", &facts.join(" "));
    }
}

fn write_workers(page: &mut Page, workers: &Workers) {
    let busy =
        (workers.busy_fraction).map(|busy| format!(", which were {} busy", units::percent(busy)));
    let waited = duration(workers.wait_ns);
    page.fact(
        "Waited",
        &format!("{waited} for io workers{}:", busy.unwrap_or_default()),
    );
    for (time_ns, cause) in [
        (
            Some(workers.own_read_ns),
            "while a worker was reading its blocks",
        ),
        (
            Some(workers.queued_ns),
            "while its reads were queued behind other processes' reads",
        ),
        (
            workers.shared_read_ns.filter(|&ns| ns > 0),
            "for blocks that another process had asked for first",
        ),
        (
            Some(workers.handoff_ns),
            "of hand-off: no read was under way, and a process had yet to wake up",
        ),
    ] {
        time_ns.inspect(|&ns| page.fact("", &format!("{} {cause}", duration(ns))));
    }

    let per_read = units::or_none(workers.wakeups_per_read, units::number);
    page.fact(
        "Wake-ups",
        &format!("{per_read} for each read by a worker, each sent with kill:"),
    );
    for (woken, signals, latency) in [
        (
            "a worker",
            &workers.wakeups_sent,
            &workers.worker_wake_latency,
        ),
        (
            "the backend",
            &workers.wakeups_received,
            &workers.backend_wake_latency,
        ),
    ] {
        let (times, sending) = (count(signals.count), duration(signals.total_ns()));
        let [p50, p99] =
            [latency.p50_ns(), latency.p99_ns()].map(|ns| units::or_none(ns, duration));
        page.fact(
            "",
            &format!(
                "{times} to {woken} ({sending} to send), which took p50 {p50}, p99 {p99} to wake up"
            ),
        );
    }
}

fn write_prefetch(page: &mut Page, summary: &Summary, prefetch: &Prefetch) {
    let by_advice = prefetch.by_advice.iter().map(|(advice, calls)| {
        let (bytes, errors) = (units::bytes(calls.bytes), count(calls.errors));
        let fetched = calls
            .device_bytes
            .map(|bytes| format!(", fetching {}", units::bytes(bytes)));
        format!(
            "{} {advice} for {bytes}{}; {errors} failed",
            count(calls.count),
            fetched.unwrap_or_default()
        )
    });
    let mut lines: Vec<_> = by_advice.collect();
    lines.extend(
        prefetch
            .why_absent(&summary.header.server)
            .map(|reason| format!("not issued: {reason}")),
    );
    if let Some(share) = prefetch.advised_fraction.filter(|&share| share > 0.0) {
        let lead = spread(&prefetch.lead);
        lines.push(format!(
            "{} of the reads were advised; from fadvise to its read: {lead}",
            units::percent(share)
        ));
        for (name, reads) in [
            ("advised", &prefetch.advised_reads),
            ("other", &prefetch.other_reads),
        ] {
            if reads.count > 0 {
                lines.push(format!(
                    "{} {name} reads: {}",
                    count(reads.count),
                    spread(reads)
                ));
            }
        }
    }
    for (index, line) in lines.iter().enumerate() {
        page.fact(if index == 0 { "fadvise" } else { "" }, line);
    }
}

fn write_files(page: &mut Page, summary: &Summary, query: &QuerySummary) {
    let files = files::of(summary, query);
    for (index, file) in files.iter().take(FILES).enumerate() {
        let name = file.relation.as_ref().map(|name| format!("{name} in "));
        let uses = [
            ("read", file.reads, file.read_bytes),
            ("wrote", file.writes, file.written_bytes),
        ];
        let uses =
            uses.into_iter()
                .filter(|&(_, calls, _)| calls > 0)
                .map(|(verb, calls, bytes)| {
                    format!(
                        "{verb} {} in {}",
                        units::bytes(bytes),
                        units::counted(calls, "call", "calls")
                    )
                });
        let text = format!(
            "{}{}: {} ({})",
            name.unwrap_or_default(),
            file.path,
            uses.collect::<Vec<_>>().join(", "),
            duration(file.total_ns)
        );
        page.fact(if index == 0 { "Files" } else { "" }, &text);
    }
    if let more @ 1.. = files.len().saturating_sub(FILES) {
        page.fact(
            "",
            &format!("and {} more, which --format json lists", count(more as u64)),
        );
    }
}
