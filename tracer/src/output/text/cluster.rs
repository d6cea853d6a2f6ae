//! What belongs to no one query: the WAL's syncs, the pool of io workers, and `pg_stat_io`.

use super::{
    budget::spread,
    page::{Align, DIM, Page, Table},
};
use crate::{
    analysis::{
        coverage::Need,
        ratio,
        summary::{Summary, checkpoints::Checkpoints, pg_stat_io::Comparison, wal::Wal},
    },
    model::storage::{Direction, Volume},
    units,
};

pub fn write(page: &mut Page, summary: &Summary) {
    let mut commits = summary.queries.iter().flat_map(|query| &query.commits);
    if let Some(wal) = summary.wal.as_ref().ok().filter(|wal| wal.syncs.count > 0)
        && (!summary.selection.narrows() || commits.any(|commits| commits.need_syncs()))
    {
        write_wal(page, summary, wal);
    }
    if !summary.selection.narrows() {
        super::commits::write_by_role(page, summary);
    }
    if let Ok(Checkpoints { timed, forced }) = summary.checkpoints
        && timed + forced > 0
    {
        page.heading("CHECKPOINTS");
        page.fact(
            "Begun",
            &format!("{timed} timed, and {forced} forced by the amount of WAL or by a command"),
        );
    }
    write_pool(page, summary);
    if !summary.pg_stat_io.is_empty() {
        write_statistics(page, &summary.pg_stat_io);
    }
}

pub fn write_wal(page: &mut Page, summary: &Summary, wal: &Wal) {
    page.heading(match summary.header.scope.pids {
        None if summary.header.scope.imported => "WAL SYNCS in the log",
        None => "WAL SYNCS of the whole cluster",
        Some(_) => "WAL SYNCS by the chosen backends",
    });
    let (count, total) = (
        units::count(wal.syncs.count),
        units::duration(wal.syncs.total_ns()),
    );
    page.fact(
        "Syncs",
        &format!("{count} in {total}: {}", spread(&wal.syncs)),
    );
    let commits = match (wal.commits_per_sync, &summary.header.scope.pids) {
        (Some(commits), _) => format!("commits made durable: {}", units::number(commits)),
        (None, Some(_)) => "commits are unavailable under -p".into(),
        (None, None) => "commits are unavailable".into(),
    };
    let written = units::or_none(wal.bytes_per_sync, |bytes| units::bytes(bytes as u64));
    page.fact("Per sync", &format!("{written} of WAL; {commits}"));
    let each = |all: Option<u64>| ratio(all?, wal.syncs.count).map(units::number);
    let operations = each(wal.device_writes).zip(each(wal.device_flushes));
    let volume = summary.header.storage.wal.as_ref();
    let stack = volume.and_then(|volume| volume.stack.as_ref());
    if let (Some(volume), Some(_), Some(each)) = (volume, stack, wal.file_system_ops_per_sync) {
        let (each, name) = (units::number(each), &volume.file_system);
        page.fact(
            "",
            &format!("writes and flushes that {name} asked for: {each}"),
        );
    }
    let disks = stack.map_or(String::new(), |stack| match &stack.disks[..] {
        [disk] => format!(", on {disk}"),
        disks => format!(", summed over {}", disks.join(", ")),
    });
    page.fact(
        "",
        &match operations {
            Some((writes, flushes)) => {
                format!("device writes: {writes}; cache flushes: {flushes}{disks}")
            }
            None => format!(
                "device operations are unavailable: {}",
                wal.device_unavailable.as_deref().unwrap_or_default()
            ),
        },
    );
    if !summary.coverage.has(Need::Ebpf) {
        return;
    }
    let (below, above) = match volume.map_or(&[][..], Volume::layers) {
        [] => (
            "at the device",
            "in the filesystem, a queue or an I/O limit",
        ),
        _ => (
            "at the disks",
            "in the filesystem, the layers under it, a queue or an I/O limit",
        ),
    };
    let places = [
        (below, wal.at_device_ns),
        (above, wal.held_ns),
        ("waiting for a CPU", wal.runnable_ns.clone().ok()),
    ];
    let places = places.map(|(place, time_ns)| match wal.share(time_ns) {
        Some(share) => format!("{place} {}", units::percent(share)),
        None => format!("{place} unavailable"),
    });
    page.fact("Time", &places.join("; "));
    if let Err(reason) = &wal.runnable_ns {
        page.fact(
            "",
            &format!("waits for a CPU count as time in the filesystem: {reason}"),
        );
    }
    if let Some(volume) = volume {
        page.fact("Storage", &storage(volume));
    }
    if let Some(during) = wal
        .during_checkpoint
        .as_ref()
        .filter(|syncs| syncs.count > 0)
    {
        let (count, times) = (units::count(during.count), spread(during));
        page.fact(
            "Overlap",
            &format!("{count} coincided with the checkpointer's syncs: {times}"),
        );
    }
}

/// Such as `ext4 on md0 (md raid1), over sda, sdb; md0 is limited to 100 writes a second`.
fn storage(volume: &Volume) -> String {
    let name = &volume.file_system;
    let writes = volume
        .write_iops_limit
        .map(|limit| format!("{limit} writes"));
    let limits = Vec::from_iter(
        writes
            .into_iter()
            .chain(volume.write_bps_limit.map(units::bytes)),
    );
    let limit =
        (!limits.is_empty()).then(|| format!("limited to {} a second", limits.join(" and ")));
    let Some(stack) = &volume.stack else {
        let device = volume.device.iter().map(|device| format!(" on {device}"));
        let details = device.chain(limit.map(|limit| format!(", {limit}")));
        return format!("{name}{}", String::from_iter(details));
    };
    let layers = stack.layers.iter().map(|layer| format!("{layer}, over "));
    let limit = limit.map(|limit| match volume.counted_on(Direction::Write) {
        [device] => format!("; {device} is {limit}"),
        devices => format!("; each of {} is {limit}", devices.join(", ")),
    });
    let (layers, disks) = (String::from_iter(layers), stack.disks.join(", "));
    format!("{name} on {layers}{disks}{}", limit.unwrap_or_default())
}

fn write_pool(page: &mut Page, summary: &Summary) {
    let workers = summary.processes.iter();
    let workers = workers.filter_map(|entry| Some((entry.process.pid?, entry.busy_fraction?)));
    let workers: Vec<_> = workers.collect();
    if workers.iter().any(|&(_, busy)| busy > 0.0) {
        page.heading("IO WORKERS, and how much of the trace each was busy");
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
    for row in comparisons {
        let traced = row
            .traced
            .map_or_else(|| "unavailable".into(), units::count);
        table.row([row.counter.into(), traced, units::count(row.pg_stat_io)]);
    }
    table.write(page);
    if comparisons
        .iter()
        .any(|row| row.traced.is_some_and(|traced| traced != row.pg_stat_io))
    {
        page.line(
            DIM,
            "  A session reports to pg_stat_io late and between transactions, so busy ones differ.",
        );
    }
}
