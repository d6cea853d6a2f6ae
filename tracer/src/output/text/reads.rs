//! How a query read: by whom, from where, with what prefetching, and in which files.

use super::{budget::spread, page::Page};
use crate::{
    aggregate::profile::{Profile, Query},
    analysis::explain::{
        Explanation, files,
        prefetch::Prefetch,
        reads::{Reads, blocks_as_size},
        timing::Timing,
        workers::Workers,
    },
    model::{measure::Measure, part::Part, quality::Instrument},
    units,
    units::{count, duration},
};

const FILES: usize = 3;

/// Nobody asks why fewer reads than this were not announced.
const WORTH_PREFETCHING: u64 = 20;

pub fn write(page: &mut Page, profile: &Profile, query: &Query, measured: &Explanation) {
    let (Some(reads), Some(prefetch)) = (&measured.reads, &measured.prefetch) else {
        let reason = profile.why_reads_are_unseen().unwrap_or_default();
        return page.fact("Reads", &format!("unavailable: {reason}"));
    };
    if reads.count > 0 {
        write_reads(page, profile, reads, prefetch);
    }
    if reads.by_io_uring.count > 0 {
        page.fact("io_uring", &ring_calls(query));
    }
    if let Some(workers) = measured
        .workers
        .as_ref()
        .filter(|_| reads.by_workers.count > 0)
    {
        write_workers(page, workers);
    }
    if reads.count >= WORTH_PREFETCHING || !prefetch.by_advice.is_empty() {
        write_prefetch(page, profile, prefetch);
    }
    write_files(page, profile, query);
}

fn write_reads(page: &mut Page, profile: &Profile, reads: &Reads, prefetch: &Prefetch) {
    let source = match reads.device_bytes {
        Some(bytes) => format!("storage supplied {}", units::bytes(bytes)),
        None => format!(
            "bytes from storage are unavailable: {}",
            profile.lacks(Instrument::DeviceBytes).unwrap_or_default()
        ),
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
            "in flight: mean {}, max {most};",
            units::number(mean)
        ));
    }
    let (setting, value) = prefetch.concurrency;
    facts.extend(value.map(|it| format!("{setting}={it}")));
    let limit = reads.highest(|it| it.io_combine_limit);
    facts.extend(limit.map(|it| format!("io_combine_limit={}", blocks_as_size(it))));
    if !facts.is_empty() {
        page.fact("", &facts.join(" "));
    }
}

fn ring_calls(query: &Query) -> String {
    let [submitting, waiting] = [Part::IoSubmit, Part::IoWait].map(|part| {
        let wanted = [Measure::Spent(part), Measure::Parallel(part)];
        let calls = query.measures.sum_where(|it| wanted.contains(it));
        let time = duration(calls.latency.total_ns);
        format!("{} in {time}", units::counted(calls.count, "call", "calls"))
    });
    format!("submitting: {submitting}; waiting: {waiting}")
}

fn write_workers(page: &mut Page, workers: &Workers) {
    let mut causes = format!(
        "{} for io workers: {} with a read of its own under way, {} queued behind others' reads, ",
        duration(workers.wait_ns),
        duration(workers.own_read_ns),
        duration(workers.queued_ns),
    );
    if let Some(shared_ns @ 1..) = workers.shared_read_ns {
        causes += &format!("{} for reads that others began, ", duration(shared_ns));
    }
    causes += &format!("{} hand-off", duration(workers.handoff_ns));
    causes.extend(
        workers
            .busy_fraction
            .map(|it| format!("; the pool was {} busy", units::percent(it))),
    );
    page.fact("Waited", &causes);

    let calls = |it: &Timing| format!("{} ({})", count(it.count), duration(it.total_ns));
    let wakes = |it: &Timing| {
        let [p50, p99] = [it.p50_ns, it.p99_ns].map(|it| units::or_none(it, duration));
        format!("p50 {p50}, p99 {p99}")
    };
    page.fact(
        "Wake-ups",
        &format!(
            "sent {}, received {}: {} per read",
            calls(&workers.wakeups_sent),
            calls(&workers.wakeups_received),
            units::or_none(workers.wakeups_per_read, units::number),
        ),
    );
    page.fact(
        "",
        &format!(
            "from kill to running: a worker {}; the backend {}",
            wakes(&workers.worker_wake_latency),
            wakes(&workers.backend_wake_latency),
        ),
    );
}

fn write_prefetch(page: &mut Page, profile: &Profile, prefetch: &Prefetch) {
    let by_advice = prefetch.by_advice.iter().map(|(advice, calls)| {
        let (bytes, errors) = (units::bytes(calls.bytes), count(calls.errors));
        let fetched = calls
            .device_bytes
            .map(|it| format!(", fetching {}", units::bytes(it)));
        format!(
            "{} {advice} for {bytes}{}; {errors} failed",
            count(calls.count),
            fetched.unwrap_or_default()
        )
    });
    let mut lines: Vec<_> = by_advice.collect();
    lines.extend(
        prefetch
            .why_absent(profile)
            .map(|reason| format!("not issued: {reason}")),
    );
    if let Some(share) = prefetch.advised_fraction.filter(|&it| it > 0.0) {
        let lead = spread(&prefetch.lead);
        lines.push(format!(
            "{} of the reads were advised, ahead by {lead}",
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

fn write_files(page: &mut Page, profile: &Profile, query: &Query) {
    let files = files::of(profile, query);
    for (index, file) in files.iter().take(FILES).enumerate() {
        let name = file.relation.as_ref().map(|it| format!("{it} in "));
        let uses = [
            ("read", file.reads, file.read_bytes),
            ("wrote", file.writes, file.written_bytes),
        ];
        let uses = uses
            .into_iter()
            .filter(|it| it.1 > 0)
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
