//! The top of the report: the server, its settings, and how far the numbers can be trusted.

use super::page::{BOLD, PLAIN, Page, WARNING};
use crate::{
    model::{record::ServerInfo, syscall::Syscall},
    output::Report,
    units,
};

const LINES: usize = 8;

const READ_SETTINGS: [&str; 6] = [
    "io_method",
    "io_workers",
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

pub fn write(page: &mut Page, report: &Report) {
    let profile = &report.profile;
    let (server, quality) = (&profile.header.server, &profile.quality);
    let port = server.port.map(|port| format!(", port {port}"));
    let (version, directory) = (&server.version, &server.data_directory);
    let title = format!(
        "PostgreSQL {version} in {directory}{}",
        port.unwrap_or_default()
    );
    page.paragraph(BOLD, "Server   ", &title, LINES);
    page.paragraph(PLAIN, "Reads    ", &settings(server, &READ_SETTINGS), LINES);
    page.paragraph(
        PLAIN,
        "Commits  ",
        &settings(server, &COMMIT_SETTINGS),
        LINES,
    );
    page.paragraph(PLAIN, "Traced   ", &scope(report), LINES);

    let lost = units::counted(quality.lost_events(), "event", "events");
    let unattributed = units::counted(quality.unattributed_calls, "call", "calls");
    let summary = match quality.lost_events() {
        _ if quality.is_complete() => format!("complete: {lost} lost, {unattributed} unattributed"),
        0 => format!("INCOMPLETE, as the note says; {unattributed} unattributed"),
        _ => format!("INCOMPLETE: {lost} lost, {unattributed} unattributed"),
    };
    let flawless = quality.is_complete() && quality.unattributed_calls == 0;
    page.paragraph(
        if flawless { PLAIN } else { WARNING },
        "Quality  ",
        &summary,
        LINES,
    );
    for note in &report.notes {
        page.paragraph(WARNING, "Note     ", note, LINES);
    }
}

fn settings(server: &ServerInfo, names: &[&str]) -> String {
    let matters = |name: &str, value: &str| match name {
        "io_workers" => server.setting("io_method") == Some("worker"),
        "debug_io_direct" => value != "off",
        _ => true,
    };
    let shown = names.iter().filter_map(|&name| {
        let value = server.setting(name).filter(|value| matters(name, value))?;
        Some(format!("{name}={value}"))
    });
    shown.collect::<Vec<_>>().join(" ")
}

fn scope(report: &Report) -> String {
    let (profile, selection) = (&report.profile, &report.selection);
    let scope = &profile.header.scope;
    let started = units::timestamp(profile.header.started_unix_ns);
    let mut text = format!(
        "{} in {} from {} {} UTC",
        units::counted(report.all_calls, "call", "calls"),
        units::duration(profile.duration_ns),
        &started[..10],
        &started[11..19],
    );
    if let Some(syscalls) = &scope.syscalls {
        let names: Vec<_> = syscalls.iter().map(|Syscall(name)| name.as_str()).collect();
        text += &format!("; only {}", names.join(", "));
    }
    if let Some(pids) = &scope.pids {
        let pids: Vec<_> = pids.iter().map(|pid| pid.0.to_string()).collect();
        text += &format!("; only for pid {}", pids.join(", "));
    }
    if selection.narrows() {
        text += &format!("; showing {}", units::count(profile.totals().sum().count));
        text.extend(selection.role.iter().map(|role| format!(" by {role}")));
        text.extend(selection.query.iter().map(|_| " for matching queries"));
    }
    text
}
