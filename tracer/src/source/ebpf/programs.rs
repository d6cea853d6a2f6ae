//! Attaches the programs to their tracepoints, and asks the kernel how they are doing.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use aya::{
    Btf, Ebpf,
    maps::Map,
    programs::{BtfTracePoint, Program, ProgramError},
};
use log::debug;

use super::{features::Features, load_error};
use crate::{
    model::{
        cost::ProbeTime,
        quality::{Instrument, Shortfall},
    },
    units,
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
const BLOCK_PROGRAMS: [Hook; 4] = [
    ("on_request_complete", "block_rq_complete"),
    ("on_request_issue", "block_rq_issue"),
    ("on_new_request", "block_getrq"),
    ("on_bio_queue", "block_bio_queue"),
];

fn io_uring_programs(features: &Features) -> [Hook; 3] {
    [
        ("on_switch", "sched_switch"),
        ("on_io_uring_complete", "io_uring_complete"),
        ("on_io_uring_submit", features.io_uring_submit_tracepoint),
    ]
}

/// Has the kernel verify the programs, which is most of the time that it takes to start.
pub fn load_all(ebpf: &mut Ebpf, features: &mut Features, uses_io_uring: bool) -> Result<()> {
    let btf = Btf::from_sys_fs()?;
    for_each(
        ebpf,
        features,
        uses_io_uring,
        &|program, (_, tracepoint)| program.load(tracepoint, &btf),
    )
}

pub fn attach_all(ebpf: &mut Ebpf, features: &mut Features, uses_io_uring: bool) -> Result<()> {
    for_each(
        ebpf,
        features,
        uses_io_uring,
        &|program, (name, tracepoint)| {
            program.attach()?;
            debug!("probes: attached {name} at {tracepoint}");
            Ok(())
        },
    )
}

type Step<'a> = &'a dyn Fn(&mut BtfTracePoint, Hook) -> Result<(), ProgramError>;

/// If the kernel refuses an optional feature's programs, that feature is disabled.
fn for_each(
    ebpf: &mut Ebpf,
    features: &mut Features,
    uses_io_uring: bool,
    step: Step<'_>,
) -> Result<()> {
    let is_loading = ebpf.programs().all(|(_, program)| program.fd().is_err());
    apply(ebpf, &PROGRAMS, step)?;
    let optional = [
        (&BLOCK_PROGRAMS[..], Instrument::BlockLayer),
        (&io_uring_programs(features), Instrument::IoUring),
    ];
    for (programs, instrument) in optional {
        let is_unused = instrument == Instrument::IoUring && !uses_io_uring;
        let why_not = is_unused.then_some("the server's io_method is not io_uring");
        if let Some(reason) = why_not.or(features.why_not(instrument)) {
            // It is said once, while loading.
            for (name, tracepoint) in programs.iter().filter(|_| is_loading) {
                debug!("probes: skipped {name} at {tracepoint}: {reason}");
            }
        } else if let Err(tracepoint) = apply(ebpf, programs, step) {
            let reason = format!("the kernel refused the probe for {tracepoint}");
            features.disable(instrument, reason);
        }
    }
    Ok(())
}

/// Stops at the first program that fails. The error's outermost context is its tracepoint.
fn apply(ebpf: &mut Ebpf, programs: &[Hook], step: Step<'_>) -> Result<()> {
    for (index, &(name, tracepoint)) in programs.iter().enumerate() {
        let program: &mut BtfTracePoint = ebpf.program_mut(name).context(name)?.try_into()?;
        step(program, (name, tracepoint))
            .context(tracepoint)
            .inspect_err(|error| {
                load_error::log(error);
                for (skipped, at) in &programs[index..] {
                    debug!("probes: skipped {skipped} at {at}: the kernel refused {name}");
                }
            })?;
    }
    Ok(())
}

/// The kernel skips a program that was interrupted or preempted on the same CPU, and counts those
/// runs.
pub fn missed_runs(ebpf: &Ebpf, features: &Features) -> [(Shortfall, u64); 2] {
    let missed = |program: &Program| fdinfo(program.fd().ok()?.as_fd(), "recursion_misses");
    let sum = |hooks: &[Hook]| {
        hooks
            .iter()
            .filter_map(|(name, _)| missed(ebpf.program(name)?))
            .sum()
    };
    let [_, complete, submit] = io_uring_programs(features);
    let counting = [&PROGRAMS[..], &[complete, submit]].concat();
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

/// The kernel memory of all maps. Call it before any map is taken out of `ebpf`.
pub fn map_bytes(ebpf: &Ebpf) -> Option<u64> {
    let bytes = |map| fdinfo(descriptor(map)?, "memlock");
    // Linux 6.1 leaves out the ring buffers, and much of each hash table.
    let buffer = ebpf.map("EVENTS")?;
    let is_counted = bytes(buffer)? >= fdinfo(descriptor(buffer)?, "max_entries")?;
    is_counted.then(|| ebpf.maps().map(|(_, map)| bytes(map)).sum())?
}

pub fn log_maps(ebpf: &Ebpf) {
    if !log::log_enabled!(log::Level::Debug) {
        return;
    }
    for (name, map) in std::collections::BTreeMap::from_iter(ebpf.maps()) {
        let field = |field| fdinfo(descriptor(map)?, field);
        if let (Some(entries), Some(bytes)) = (field("max_entries"), field("memlock")) {
            debug!(
                "probes: map {name}: max_entries {entries}, memlock {}",
                units::bytes(bytes)
            );
        }
    }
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
        .filter_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    values.next()?.trim().parse().ok()
}
