//! `/metrics`. What is not measured has no series.

mod families;

use anyhow::Result;
use serde::Serialize;

use self::families::{BucketWidth, Families, seconds};
use crate::{
    aggregate::counters::Counters,
    analysis::{
        coverage::{Coverage, Need},
        summary::{
            budget::Parts,
            commits::Commits,
            metrics::{ApplicationMetrics, Metrics, QueryMetrics, Recent},
            wal::Wal,
        },
    },
    model::{cost::Cost, quality::Instrument, record::Header},
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const LONGEST_TEXT: usize = 300;

/// `is_up` says that the server is running, and is traced.
pub fn render(
    counters: &Counters,
    recent: &Recent,
    is_up: bool,
    shows_text: bool,
) -> Result<String> {
    let mut out = Families::default();
    out.gauge("up", &[], is_up.into());
    if let Some(header) = &counters.header {
        let metrics = Metrics::of(counters, header);
        server(&mut out, header, &metrics.coverage);
        syscalls(&mut out, counters, &metrics.coverage);
        if let Ok(known) = &metrics.commits {
            commits(&mut out, known);
        }
        if let Ok(known) = &metrics.wal {
            wal(&mut out, known);
        }
        if metrics.coverage.has(Need::Samples) {
            for (kind, count) in [
                ("timed", counters.timed_checkpoints),
                ("forced", counters.forced_checkpoints),
            ] {
                out.count("checkpoints_total", &[("kind", kind)], count);
            }
        }
        for (event, sessions) in recent.in_calls.iter().filter(|_| is_up) {
            let labels = [("wait_event", event.as_str())];
            out.gauge("sessions_in_call", &labels, sessions.count);
            out.real_gauge("oldest_call_seconds", &labels, seconds(sessions.oldest_ns));
        }
        for finding in &recent.findings {
            let labels = [("id", finding.id), ("severity", &key(finding.severity))];
            out.real_gauge("finding_seconds", &labels, seconds(finding.stake_ns));
        }
        for figures in &metrics.queries {
            query(&mut out, figures, shows_text);
        }
        (metrics.applications.iter()).for_each(|figures| application(&mut out, figures));
    }
    let quality = &counters.quality;
    out.count("lost_events_total", &[], quality.lost_events());
    out.count(
        "unattributed_syscalls_total",
        &[],
        quality.unattributed_calls,
    );
    out.count("server_restarts_total", &[], counters.restarts);
    for (shortfall, &count) in &quality.shortfalls {
        out.count("shortfalls_total", &[("kind", &key(shortfall))], count);
    }
    cost(&mut out, &counters.cost().unwrap_or_default());
    out.encode()
}

/// As the JSON report spells it.
fn key(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}

fn server(out: &mut Families, Header { server, .. }: &Header, coverage: &Coverage) {
    let labels = [
        ("version", server.version.as_deref().unwrap_or_default()),
        ("io_method", server.setting("io_method").unwrap_or_default()),
        ("pgstrace_version", env!("CARGO_PKG_VERSION")),
    ];
    out.gauge("server_info", &labels, 1);
    for instrument in Instrument::ALL {
        let is_available = match instrument {
            // Queries keep their counts of calls and round trips when measures are lost.
            Instrument::Queries => coverage.has(Need::Queries),
            _ => coverage.why_unusable(instrument).is_none(),
        };
        out.gauge(
            "instrument_available",
            &[("instrument", &key(instrument))],
            is_available.into(),
        );
    }
}

fn syscalls(out: &mut Families, counters: &Counters, coverage: &Coverage) {
    for (row, calls) in &counters.rows {
        let wait_event = row.wait_event.as_ref().map_or("", |event| &event.0);
        let labels = [
            ("role", &*row.role.0),
            ("syscall", &row.syscall.0),
            ("wait_event", wait_event),
        ];
        let device_bytes = (calls.device_bytes).filter(|_| coverage.has(Need::DeviceBytes));
        out.count("syscalls_total", &labels, calls.count);
        out.count("syscall_errors_total", &labels, calls.errors);
        for (errno, count) in calls.errnos.by_name() {
            out.count(
                "syscall_errnos_total",
                &[labels[0], labels[1], labels[2], ("errno", errno)],
                count,
            );
        }
        out.count("syscall_bytes_total", &labels, calls.bytes);
        out.count("syscall_device_bytes_total", &labels, device_bytes);
        out.histogram(
            "syscall_duration_seconds",
            &labels,
            &calls.clone().into(),
            BucketWidth::Fourfold,
        );
    }
}

fn commits(out: &mut Families, commits: &Commits) {
    for (kind, waits) in [
        ("leader", &commits.leaders),
        ("follower", &commits.followers),
    ] {
        let labels = [("kind", kind)];
        out.count("commits_total", &labels, waits.count);
        out.histogram("commit_wait_seconds", &labels, waits, BucketWidth::Twofold);
    }
    for (kind, count) in [
        ("without_wait", commits.without_wait),
        ("asynchronous", commits.asynchronous),
    ] {
        out.count("commits_total", &[("kind", kind)], count);
    }
    if let Some(count) = commits.without_xid {
        out.count("commits_without_xid_total", &[], count);
    }
}

fn wal(out: &mut Families, wal: &Wal) {
    out.histogram(
        "wal_sync_duration_seconds",
        &[],
        &wal.syncs,
        BucketWidth::Twofold,
    );
    out.count("wal_written_bytes_total", &[], wal.written_bytes);
    for (operation, count) in [("write", wal.device_writes), ("flush", wal.device_flushes)] {
        out.count(
            "wal_sync_device_operations_total",
            &[("operation", operation)],
            count,
        );
    }
}

fn query(out: &mut Families, figures: &QueryMetrics<'_>, shows_text: bool) {
    let key = figures.query.map(|query| &query.key);
    let labels = [
        ("query", key.map_or("other", |key| &key.query)),
        ("database", key.map_or("", |key| &key.database)),
    ];
    out.count("query_syscalls_total", &labels, figures.calls);
    out.count(
        "query_round_trips_total",
        &labels,
        figures.round_trips.clone().ok(),
    );
    if let Ok(reads) = &figures.reads {
        out.count("query_reads_total", &labels, reads.count);
        out.count("query_read_bytes_total", &labels, reads.bytes);
    }
    if let Ok(budget) = &figures.budget {
        out.histogram(
            "query_duration_seconds",
            &labels,
            &budget.round_trips,
            BucketWidth::Fourfold,
        );
        for (part, time_ns) in budget.parts_ns.by_time() {
            let labels = [labels[0], labels[1], ("part", part.key())];
            out.counter(
                "query_budget_seconds_total",
                &labels,
                Some(seconds(time_ns)),
            );
        }
        for (state, _, time_ns) in budget.outside_ns.iter().flat_map(|outside| outside.named()) {
            let labels = [labels[0], labels[1], ("state", state)];
            out.counter(
                "query_outside_seconds_total",
                &labels,
                Some(seconds(time_ns)),
            );
        }
        let run_queue_ns = budget.run_queue_ns.as_ref().map(Parts::total_ns);
        out.counter(
            "query_run_queue_seconds_total",
            &labels,
            run_queue_ns.map(seconds),
        );
    }
    if let Some(query) = figures.query.filter(|_| shows_text) {
        let text: String = query.text.chars().take(LONGEST_TEXT).collect();
        out.gauge("query_info", &[labels[0], labels[1], ("text", &text)], 1);
    }
}

fn application(out: &mut Families, figures: &ApplicationMetrics<'_>) {
    let label = ("application", figures.name);
    out.count(
        "application_round_trips_total",
        &[label],
        figures.round_trips.clone().ok(),
    );
    let commits = figures.commits.as_ref().ok();
    out.count(
        "application_commits_total",
        &[label],
        commits.map(|commits| commits.count),
    );
    for (part, time_ns) in figures
        .budget
        .iter()
        .flat_map(|budget| budget.parts_ns.by_time())
    {
        let labels = [label, ("part", part.key())];
        out.counter(
            "application_budget_seconds_total",
            &labels,
            Some(seconds(time_ns)),
        );
    }
}

fn cost(out: &mut Families, cost: &Cost) {
    for (name, time_ns) in [
        ("cpu_seconds_total", cost.cpu_ns),
        (
            "probe_run_seconds_total",
            cost.probes.map(|probes| probes.run_ns),
        ),
        (
            "probe_timed_seconds_total",
            cost.probes.map(|probes| probes.timed_ns),
        ),
    ] {
        out.counter(name, &[], time_ns.map(seconds));
    }
    for (name, bytes) in [
        ("peak_memory_bytes", cost.peak_memory_bytes),
        ("kernel_map_bytes", cost.kernel_map_bytes),
    ] {
        bytes.inspect(|&bytes| out.gauge(name, &[], bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        analysis::findings::example::{MS, header, timed},
        model::{
            calls::RowKey,
            measure::Measure,
            part::Part,
            quality::Shortfall,
            record::{Interval, Owner, Record, Series, SeriesId, Statement, StatementId},
            role::Role,
            syscall::Syscall,
        },
    };

    /// One query computes for 100 ms. The other sleeps in a syscall for 60 ms.
    fn scrape(shortfalls: Vec<(Shortfall, u64)>) -> String {
        let [computes, sleeps] = [0, 1].map(|number| Owner::Statement(StatementId(number)));
        let row = RowKey {
            role: Role::unknown(),
            syscall: Syscall("poll".into()),
            wait_event: None,
            file_class: None,
        };
        let series = [
            Series::Measure(computes, Measure::Spent(Part::OutsideSyscalls)),
            Series::Measure(sleeps, Measure::Spent(Part::Other)),
            Series::Row(sleeps, row),
        ];
        let calls = (0..)
            .zip([100, 60, 60])
            .map(|(id, ms)| (SeriesId(id), timed(1, ms * MS)));
        let mut counters = Counters::new(1);
        counters.push(Record::Header(header()));
        for text in ["computes", "sleeps"] {
            counters.push(Record::Statement(Statement {
                text: text.into(),
                ..Statement::default()
            }));
        }
        for series in series {
            counters.push(Record::Series(series));
        }
        counters.push(Record::Interval(Interval {
            calls: calls.collect(),
            shortfalls,
            ..Interval::default()
        }));
        counters.queries.publish();
        render(&counters, &Recent::default(), true, true).unwrap()
    }

    #[test]
    fn the_top_query_is_the_one_with_the_most_wall_time() {
        let text = scrape(Vec::new());
        assert!(
            text.contains("text=\"computes\"") && !text.contains("sleeps"),
            "{text}"
        );
    }

    #[test]
    fn what_a_report_withholds_after_an_overflow_has_no_series() {
        let whole = scrape(Vec::new());
        for shortfall in [Shortfall::MeasuresDropped, Shortfall::CellsDropped] {
            let short = scrape(vec![(shortfall, 1)]);
            for name in [
                "query_budget",
                "query_reads",
                "query_duration",
                "commit",
                "wal_",
            ] {
                let name = format!("pgstrace_{name}");
                assert!(whole.contains(&name) && !short.contains(&name), "{name}");
            }
            assert!(
                short.contains("instrument=\"budgets\"} 0")
                    && short.contains("pgstrace_query_syscalls_total")
            );
        }
    }
}
