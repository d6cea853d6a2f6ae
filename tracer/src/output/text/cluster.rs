//! What belongs to no one query: the WAL's syncs, the pool of io workers, and `pg_stat_io`.

use super::{
    budget::spread,
    page::{Align, DIM, Page, Table},
};
use crate::{
    aggregate::profile::Profile,
    analysis::explain::{commits::Commits, ratio, statistics::Comparison, wal::Wal},
    model::{quality::Instrument, record::Source},
    output::Report,
    units,
};

pub fn write(page: &mut Page, report: &Report) {
    let (profile, answers) = (&report.profile, &report.answers);
    let mut queries = profile.queries.iter();
    if let Some(wal) = answers.wal.as_ref().filter(|it| it.syncs.count > 0)
        && (!report.selection.narrows() || queries.any(|it| Commits::of(it).need_syncs()))
    {
        write_wal(page, profile, wal);
    }
    write_pool(page, profile);
    if !answers.statistics.is_empty() {
        write_statistics(page, &answers.statistics);
    }
}

pub fn write_wal(page: &mut Page, profile: &Profile, wal: &Wal) {
    page.heading(match profile.header.scope.pids {
        None if profile.header.scope.imported => "WAL SYNCS in the log",
        None => "WAL SYNCS of the whole cluster",
        Some(_) => "WAL SYNCS by the chosen backends",
    });
    let (count, total) = (
        units::count(wal.syncs.count),
        units::duration(wal.syncs.total_ns),
    );
    page.fact(
        "Syncs",
        &format!("{count} in {total}: {}", spread(&wal.syncs)),
    );
    let commits = wal.commits_per_sync.map(units::number);
    page.fact(
        "Per sync",
        &format!(
            "{} of WAL; waiting commits: {}",
            units::or_none(wal.bytes_per_sync, |it| units::bytes(it as u64)),
            commits.unwrap_or_else(|| match profile.header.scope.pids {
                Some(_) => "unavailable under -p".into(),
                None => "unavailable".into(),
            }),
        ),
    );
    let each = |all: Option<u64>| ratio(all?, wal.syncs.count).map(units::number);
    let operations = each(wal.device_writes).zip(each(wal.device_flushes));
    page.fact(
        "",
        &match operations {
            Some((writes, flushes)) => format!("device writes: {writes}; cache flushes: {flushes}"),
            None => format!(
                "device operations are unavailable: {}",
                wal.device_unavailable.as_deref().unwrap_or_default()
            ),
        },
    );

    let places = [
        ("at the device", wal.at_device_ns),
        ("held before it or in the kernel", wal.held_ns),
        ("runnable without a CPU", wal.runnable_ns),
    ];
    let places = places.map(|(place, time_ns)| match wal.share(time_ns) {
        Some(share) => format!("{place} {}", units::percent(share)),
        None => format!("{place} unavailable"),
    });
    if profile.header.source == Source::Strace {
        return;
    }
    page.fact("Time", &places.join(", "));
    if let Some(reason) = profile.lacks(Instrument::Scheduler) {
        page.fact("", &format!("waits for a CPU count as held: {reason}"));
    }
    if let Some(volume) = &profile.header.storage.wal {
        let device = volume.device.as_ref().map(|it| format!(" on {it}"));
        let limit = volume
            .write_iops_limit
            .map(|it| format!(", limited to {it} writes a second"));
        let details = device.into_iter().chain(limit).collect::<String>();
        page.fact("Storage", &format!("{}{details}", volume.file_system));
    }
    if let Some(during) = wal.during_checkpoint.as_ref().filter(|it| it.count > 0) {
        let (count, times) = (units::count(during.count), spread(during));
        page.fact(
            "Overlap",
            &format!("{count} coincided with the checkpointer's syncs: {times}"),
        );
    }
}

fn write_pool(page: &mut Page, profile: &Profile) {
    let workers = profile.processes.iter();
    let workers = workers.filter_map(|it| Some((it.process.pid?, profile.busy_fraction(it)?)));
    let workers: Vec<_> = workers.collect();
    if workers.iter().any(|it| it.1 > 0.0) {
        page.heading("IO WORKERS, by their busy share of the whole trace");
        let shares = workers
            .iter()
            .map(|(pid, busy)| format!("{}: {}", pid.0, units::percent(*busy)));
        page.fact("By pid", &shares.collect::<Vec<_>>().join(", "));
    }
}

fn write_statistics(page: &mut Page, comparisons: &[Comparison]) {
    page.heading("TRACED AGAINST pg_stat_io, for the whole cluster");
    let mut table = Table::new(&[
        ("", Align::Left),
        ("traced", Align::Right),
        ("pg_stat_io", Align::Right),
    ]);
    for it in comparisons {
        let traced = it.traced.map_or_else(|| "unavailable".into(), units::count);
        table.row([it.counter.into(), traced, units::count(it.pg_stat_io)]);
    }
    table.write(page);
    if comparisons
        .iter()
        .any(|it| it.traced.is_some_and(|traced| traced != it.pg_stat_io))
    {
        page.line(
            DIM,
            "  A session reports to pg_stat_io late and between transactions, so busy ones differ.",
        );
    }
}
