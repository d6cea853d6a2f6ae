//! `/metrics`. Dashboards rely on these names (`docs/serve.md`): add freely, never rename.
//! What is not measured has no series.

mod families;

use anyhow::Result;
use serde::Serialize;

use self::families::{Families, Grain, Labels, seconds};
use crate::{
    aggregate::{counters::Counters, top_queries::QuerySums},
    model::{
        cost::Cost,
        measure::{CommitKind, Measure},
        quality::{Instrument, lost_events},
        record::Header,
    },
};

pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

const LONGEST_TEXT: usize = 300;

pub struct Exposure {
    /// The server is running, and is traced.
    pub is_up: bool,
    pub shows_text: bool,
}

pub fn render(counters: &Counters, exposure: &Exposure) -> Result<String> {
    let mut out = Families::default();
    out.gauge(
        ("up", "1 while the server is running and is traced."),
        &[],
        u8::from(exposure.is_up).into(),
    );
    if let Some(header) = &counters.header {
        server(&mut out, header);
        syscalls(&mut out, counters, header);
        if header.has(Instrument::Budgets) {
            commits(&mut out, counters, header);
        }
        if header.has(Instrument::Queries) {
            queries(&mut out, counters, header, exposure.shows_text);
        }
    }
    losses(&mut out, counters);
    counters.cost().inspect(|it| cost(&mut out, it));
    out.encode()
}

/// As the JSON report spells it.
fn key(value: impl Serialize) -> String {
    let value = serde_json::to_value(value).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}

fn server(out: &mut Families, header: &Header) {
    let labels = [
        (
            "version",
            header.server.version.as_deref().unwrap_or_default(),
        ),
        (
            "io_method",
            header.server.setting("io_method").unwrap_or_default(),
        ),
        ("pgstrace_version", env!("CARGO_PKG_VERSION")),
    ];
    out.gauge(
        ("server_info", "What is traced, in its labels."),
        &labels,
        1.0,
    );
    for instrument in Instrument::ALL {
        let name = (
            "instrument_available",
            "1 if this kind of measurement is made.",
        );
        out.gauge(
            name,
            &[("instrument", &key(instrument))],
            u8::from(header.has(instrument)).into(),
        );
    }
}

fn syscalls(out: &mut Families, counters: &Counters, header: &Header) {
    for (row, calls) in &counters.rows {
        let wait_event = row.wait_event.as_ref().map_or("", |it| &it.0);
        let labels = [
            ("role", &*row.role.0),
            ("syscall", &row.syscall.0),
            ("wait_event", wait_event),
        ];
        let device_bytes = calls
            .device_bytes
            .filter(|_| header.has(Instrument::DeviceBytes));
        for (name, value) in [
            (
                ("syscalls_total", "Syscalls that returned."),
                Some(calls.count),
            ),
            (
                ("syscall_errors_total", "Syscalls that returned an error."),
                Some(calls.errors),
            ),
            (
                (
                    "syscall_bytes_total",
                    "Bytes that syscalls read, wrote or advised.",
                ),
                calls.bytes,
            ),
            (
                (
                    "syscall_device_bytes_total",
                    "Bytes that syscalls fetched from storage.",
                ),
                device_bytes,
            ),
        ] {
            value.inspect(|&it| out.counter(name, &labels, it as f64));
        }
        let name = (
            "syscall_duration_seconds",
            "From a syscall's entry to its return.",
        );
        out.histogram(name, &labels, calls, Grain::Coarse);
    }
}

fn commits(out: &mut Families, counters: &Counters, header: &Header) {
    let measures = &counters.measures;
    for (kind, label, waits) in [
        (CommitKind::Leader, "leader", true),
        (CommitKind::Follower, "follower", true),
        (CommitKind::WithoutWait, "without_wait", false),
        (CommitKind::Asynchronous, "asynchronous", false),
    ] {
        let (calls, labels) = (measures.get(Measure::Commit(kind)), [("kind", label)]);
        out.counter(
            ("commits_total", "Commits that wrote WAL."),
            &labels,
            calls.count as f64,
        );
        if waits {
            let name = (
                "commit_wait_seconds",
                "From a commit's first wait for WAL to its last.",
            );
            out.histogram(name, &labels, &calls, Grain::Fine);
        }
    }
    let name = (
        "wal_sync_duration_seconds",
        "Syncs of the WAL, by any method.",
    );
    out.histogram(name, &[], &measures.wal_syncs(), Grain::Fine);
    let written = measures.get(Measure::WalWritten).amount();
    out.counter(
        ("wal_written_bytes_total", "Bytes written to the WAL."),
        &[],
        written as f64,
    );
    for (measure, label) in [
        (Measure::SyncWrites, "write"),
        (Measure::SyncFlushes, "flush"),
    ] {
        // Some storage hands a sync's writes on out of sight.
        if header.has(Instrument::BlockLayer) && measures.get(Measure::SyncWrites).amount() > 0 {
            let name = (
                "wal_sync_device_operations_total",
                "Device operations inside WAL syncs.",
            );
            out.counter(
                name,
                &[("operation", label)],
                measures.get(measure).amount() as f64,
            );
        }
    }
}

fn queries(out: &mut Families, counters: &Counters, header: &Header, shows_text: bool) {
    for (leader, sums) in counters.queries.listed() {
        let labels = [
            ("query", &*leader.key.query),
            ("database", &leader.key.database),
        ];
        query(out, header, &labels, sums, leader.untracked);
        if shows_text {
            let text: String = leader.text.chars().take(LONGEST_TEXT).collect();
            let name = (
                "query_info",
                "A query's text, without literals or comments.",
            );
            out.gauge(name, &[&labels[..], &[("text", &text)]].concat(), 1.0);
        }
    }
    let untracked = header.server.setting("track_activities") == Some("off");
    query(
        out,
        header,
        &[("query", "other"), ("database", "")],
        &counters.queries.others,
        untracked,
    );
}

fn query(
    out: &mut Families,
    header: &Header,
    labels: Labels<'_>,
    sums: &QuerySums,
    untracked: bool,
) {
    let name = (
        "query_syscalls_total",
        "Syscalls by a query's backend and its workers.",
    );
    out.counter(name, labels, sums.calls as f64);
    if !untracked {
        let name = (
            "query_round_trips_total",
            "Replies that ended with the server idle.",
        );
        out.counter(name, labels, sums.round_trips as f64);
    }
    if !header.has(Instrument::Budgets) {
        return;
    }
    if header.has(Instrument::IoUring) || !header.server.uses_io_uring() {
        let name = (
            "query_reads_total",
            "Reads of tables and indexes, under any io_method.",
        );
        out.counter(name, labels, sums.reads as f64);
        out.counter(
            ("query_read_bytes_total", "The bytes of those reads."),
            labels,
            sums.read_bytes as f64,
        );
    }
    if !untracked {
        let name = (
            "query_duration_seconds",
            "A round trip's wall time in its backend.",
        );
        out.histogram(name, labels, &sums.timed_trips, Grain::Coarse);
        for (part, &time_ns) in &sums.parts_ns {
            let name = (
                "query_budget_seconds_total",
                "A query's wall time in its backend, by part.",
            );
            out.counter(
                name,
                &[labels, &[("part", part.key())]].concat(),
                seconds(time_ns),
            );
        }
    }
}

fn losses(out: &mut Families, counters: &Counters) {
    for (name, value) in [
        (
            (
                "lost_events_total",
                "Events that the tracer lost, so counts may be too low.",
            ),
            lost_events(&counters.shortfalls),
        ),
        (
            (
                "unattributed_syscalls_total",
                "Syscalls whose query is not known.",
            ),
            counters.unattributed_calls,
        ),
        (
            (
                "server_restarts_total",
                "Restarts of the server. Its first calls after each are missed.",
            ),
            counters.restarts,
        ),
    ] {
        out.counter(name, &[], value as f64);
    }
    for (shortfall, &count) in &counters.shortfalls {
        let name = (
            "shortfalls_total",
            "Each way in which the trace fell short, losses included.",
        );
        out.counter(name, &[("kind", &key(shortfall))], count as f64);
    }
}

fn cost(out: &mut Families, cost: &Cost) {
    for (name, time_ns) in [
        (
            ("cpu_seconds_total", "pgstrace's own CPU time."),
            cost.cpu_ns,
        ),
        (
            (
                "probe_run_seconds_total",
                "Time in the probes, while the kernel timed them.",
            ),
            cost.probes.map(|it| it.run_ns),
        ),
        (
            (
                "probe_timed_seconds_total",
                "How long the kernel has timed the probes.",
            ),
            cost.probes.map(|it| it.timed_ns),
        ),
    ] {
        time_ns.inspect(|&it| out.counter(name, &[], seconds(it)));
    }
    for (name, bytes) in [
        (
            ("peak_memory_bytes", "pgstrace's peak resident memory."),
            cost.peak_memory_bytes,
        ),
        (
            ("kernel_map_bytes", "The size of the probes' maps."),
            cost.kernel_map_bytes,
        ),
    ] {
        bytes.inspect(|&it| out.gauge(name, &[], it as f64));
    }
}
