//! The top of the report: the server, its settings, and how far the numbers can be trusted.

use super::page::{BOLD, PLAIN, Page, WARNING};
use crate::analysis::selection::Selection;
use crate::{
    analysis::{ratio, summary::Summary},
    model::{
        cost::Cost,
        record::{Clock, ServerInfo, Source},
        syscall::Syscall,
    },
    units,
};

const LINES: usize = 8;

const READ_SETTINGS: [&str; 8] = [
    "io_method",
    "io_workers",
    "io_min_workers",
    "io_max_workers",
    "effective_io_concurrency",
    "io_combine_limit",
    "shared_buffers",
    "debug_io_direct",
];

const COMMIT_SETTINGS: [&str; 4] = [
    "wal_sync_method",
    "fsync",
    "synchronous_commit",
    "commit_delay",
];

pub fn write(page: &mut Page, summary: &Summary) {
    write_facts(page, summary);
    for note in &summary.notes {
        write_note(page, "Note     ", note);
    }
}

pub fn write_facts(page: &mut Page, summary: &Summary) {
    let (server, quality) = (&summary.header.server, &summary.quality);
    let port = server.port.map(|port| format!(", port {port}"));
    let title = match server.version {
        Some(_) => server.title() + &port.unwrap_or_default(),
        None => "unknown: a log holds no version and no settings".into(),
    };
    page.paragraph(BOLD, "Server   ", &title, LINES);
    if !server.settings.is_empty() {
        page.paragraph(PLAIN, "Reads    ", &settings(server, &READ_SETTINGS), LINES);
        page.paragraph(
            PLAIN,
            "Commits  ",
            &settings(server, &COMMIT_SETTINGS),
            LINES,
        );
    }
    page.paragraph(PLAIN, "Traced   ", &scope(summary), LINES);
    if let Some(spent) = &summary.cost {
        page.paragraph(
            PLAIN,
            "Cost     ",
            &cost(spent, summary.header.source),
            LINES,
        );
    }

    let lost = units::counted(quality.lost_events(), "event", "events");
    let unattributed = units::counted(quality.unattributed_calls, "call", "calls");
    let text = match quality.lost_events() {
        _ if quality.is_complete() => format!("complete: {lost} lost, {unattributed} unattributed"),
        0 => format!("INCOMPLETE, as the note says; {unattributed} unattributed"),
        _ => format!("INCOMPLETE: {lost} lost, {unattributed} unattributed"),
    };
    let flawless = quality.is_complete() && quality.unattributed_calls == 0;
    page.paragraph(
        if flawless { PLAIN } else { WARNING },
        "Quality  ",
        &text,
        LINES,
    );
}

/// A note's later lines, such as a command to paste, stand alone.
pub fn write_note(page: &mut Page, label: &str, note: &str) {
    let indent = " ".repeat(label.len());
    for (index, line) in note.split('\n').take(LINES).enumerate() {
        page.paragraph(
            WARNING,
            if index == 0 { label } else { &indent },
            line,
            LINES,
        );
    }
}

fn settings(server: &ServerInfo, names: &[&str]) -> String {
    let matters = |name: &str, value: &str| match name {
        "io_workers" | "io_min_workers" | "io_max_workers" => {
            server.setting("io_method") == Some("worker")
        }
        "debug_io_direct" => value != "off",
        _ => true,
    };
    let shown = names.iter().filter_map(|&name| {
        let value = server.setting(name).filter(|value| matters(name, value))?;
        Some(format!("{name}={value}"))
    });
    shown.collect::<Vec<_>>().join(" ")
}

fn cost(cost: &Cost, source: Source) -> String {
    let share = |ns: u64, of_ns: u64| {
        let percent = units::number(100.0 * ratio(ns, of_ns)?);
        Some(format!("{percent}% of a CPU"))
    };
    let known = |text: Option<String>| text.unwrap_or_else(|| "unavailable".into());
    let cpu = known(cost.cpu_ns.and_then(|ns| share(ns, cost.elapsed_ns)));
    let memory = known(cost.peak_memory_bytes.map(units::bytes));
    if source == Source::Strace {
        return format!(
            "pgstrace and strace {cpu}, and the server stops for them; memory {memory}"
        );
    }
    let probes = cost
        .probes
        .and_then(|probes| share(probes.run_ns, probes.timed_ns));
    let probes = known(probes.map(|share| format!("about {share}")));
    let maps = known(cost.kernel_map_bytes.map(units::bytes));
    format!("probes {probes}, pgstrace {cpu}; memory {memory}, kernel maps {maps}")
}

fn scope(summary: &Summary) -> String {
    let selection = &summary.selection;
    let scope = &summary.header.scope;
    let mut text = units::counted(summary.all_calls, "call", "calls");
    text.extend(
        summary
            .duration_ns
            .map(|ns| format!(" in {}", units::duration(ns))),
    );
    let started = units::timestamp(summary.header.started_ns);
    match summary.header.clock {
        Clock::Unix => text += &format!(" from {} {} UTC", &started[..10], &started[11..19]),
        Clock::TimeOfDay => text += &format!(" from {}", &started[11..19]),
        Clock::Elapsed | Clock::Absent => {}
    }
    if summary.range_offset_ns.is_some() {
        text += ", a range of the capture";
    }
    if summary.header.is_from_perf() {
        text += ", by perf trace";
    } else if summary.header.source == Source::Strace {
        text += ", by strace";
    }
    if let Some(syscalls) = &scope.syscalls {
        let names: Vec<_> = syscalls.iter().map(|Syscall(name)| name.as_str()).collect();
        text += &format!("; only {}", names.join(", "));
    }
    if let Some(pids) = &scope.pids {
        let pids: Vec<_> = pids.iter().map(|pid| pid.0.to_string()).collect();
        text += &format!("; only for pid {}", pids.join(", "));
    }
    if selection.narrows() {
        text += &format!("; showing {}", units::count(summary.totals().sum().count));
        text.extend(selection.role.iter().map(|role| format!(" by {role}")));
        text.extend(selection.query.iter().map(|_| " for matching queries"));
        text += &clients(selection);
    }
    text
}

/// Such as " of application web". Empty if all clients are shown.
pub fn clients(selection: &Selection) -> String {
    let clients = &selection.clients;
    let named = [
        ("application", &clients.application),
        ("user", &clients.user),
    ];
    let named = named
        .into_iter()
        .filter_map(|(kind, name)| Some(format!(" of {kind} {}", name.as_ref()?)));
    named.collect()
}
