//! Attaches the programs to their tracepoints, and asks the kernel how they are doing.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf,
    maps::Map,
    programs::{BtfTracePoint, Program},
};

use super::instruments::Instruments;
use crate::model::{
    cost::ProbeTime,
    quality::{Instrument, Shortfall},
};

/// A program and its tracepoint.
type Hook = (&'static str, &'static str);

/// Exits are watched before forks, so no dead task lingers.
const PROGRAMS: [Hook; 5] = [
    ("on_exit", "sched_process_exit"),
    ("on_exec", "sched_process_exec"),
    ("on_fork", "sched_process_fork"),
    ("on_return", "sys_exit"),
    ("on_enter", "sys_enter"),
];

/// Each request's end is watched before its beginning, so none is left open.
const BLOCK_PROGRAMS: [Hook; 3] = [
    ("on_request_complete", "block_rq_complete"),
    ("on_request_issue", "block_rq_issue"),
    ("on_bio_queue", "block_bio_queue"),
];

fn ring_programs(instruments: &Instruments) -> [Hook; 3] {
    [
        ("on_switch", "sched_switch"),
        ("on_ring_complete", "io_uring_complete"),
        ("on_ring_submit", instruments.ring_submit_tracepoint),
    ]
}

/// An instrument whose programs the kernel refuses is given up.
pub fn attach_all(
    ebpf: &mut Ebpf,
    instruments: &mut Instruments,
    follows_ring: bool,
) -> Result<()> {
    let btf = Btf::from_sys_fs()?;
    attach(ebpf, &btf, &PROGRAMS)?;
    for (programs, instrument, is_wanted) in [
        (BLOCK_PROGRAMS, Instrument::BlockLayer, true),
        (
            ring_programs(instruments),
            Instrument::IoUring,
            follows_ring,
        ),
    ] {
        if is_wanted
            && instruments.has(instrument)
            && let Err(tracepoint) = attach(ebpf, &btf, &programs)
        {
            let reason = format!("the kernel refused the probe for {tracepoint}");
            instruments.give_up(instrument, reason);
        }
    }
    Ok(())
}

fn attach(ebpf: &mut Ebpf, btf: &Btf, programs: &[Hook]) -> Result<()> {
    for &(name, tracepoint) in programs {
        let program: &mut BtfTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
        program.load(tracepoint, btf).context(tracepoint)?;
        program.attach().context(tracepoint)?;
    }
    Ok(())
}

/// The kernel skips a program that is preempted on the same CPU, and counts that.
pub fn missed_runs(ebpf: &Ebpf, instruments: &Instruments) -> [(Shortfall, u64); 2] {
    let missed = |it: &Program| fdinfo(it.fd().ok()?.as_fd(), "recursion_misses");
    let sum = |hooks: &[Hook]| {
        hooks
            .iter()
            .filter_map(|it| missed(ebpf.program(it.0)?))
            .sum()
    };
    let [_, ring_complete, ring_submit] = ring_programs(instruments);
    let counting = [&PROGRAMS[..], &[ring_complete, ring_submit]].concat();
    [
        (Shortfall::ProbeRunsMissed, sum(&counting)),
        (Shortfall::BlockRunsMissed, sum(&BLOCK_PROGRAMS)),
    ]
}

/// What the kernel has counted while its statistics were on.
pub fn time_so_far(ebpf: &Ebpf) -> ProbeTime {
    let mut time = ProbeTime::default();
    for (name, program) in ebpf.programs() {
        let Ok(info) = program.info() else { continue };
        time.run_ns += info.run_time().as_nanos() as u64;
        if name == "on_enter" {
            time.syscalls = info.run_count();
        }
    }
    time
}

/// Ask before any map is taken out.
pub fn map_bytes(ebpf: &Ebpf) -> Option<u64> {
    let bytes = |map| fdinfo(descriptor(map)?, "memlock");
    // Linux 6.1 leaves out the rings, and much of each hash table.
    let ring = ebpf.map("EVENTS")?;
    let is_counted = bytes(ring)? >= fdinfo(descriptor(ring)?, "max_entries")?;
    is_counted.then(|| ebpf.maps().map(|it| bytes(it.1)).sum())?
}

/// `None` for a kind of map that the probes do not have.
fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    match map {
        Map::Array(data)
        | Map::ArrayOfMaps(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::RingBuf(data)
        | Map::Stack(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

/// A number that the kernel gives for a program or a map, and that aya does not.
fn fdinfo(fd: BorrowedFd<'_>, field: &str) -> Option<u64> {
    let info = std::fs::read_to_string(format!("/proc/self/fdinfo/{}", fd.as_raw_fd())).ok()?;
    let mut values = info
        .lines()
        .filter_map(|it| it.strip_prefix(field)?.strip_prefix(':'));
    values.next()?.trim().parse().ok()
}
