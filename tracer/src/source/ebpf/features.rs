//! Which of the optional measurements this kernel and this storage allow.

use anyhow::{Context, Result, bail, ensure};
use bytemuck::Zeroable;
use pgstrace_ebpf::abi::config::{BlockLayout, IoUringLayout, SchedulerLayout, WAL_DISKS};

use crate::{
    host::{btf::KernelTypes, disk::Disk},
    model::{
        quality::{Instrument, NEEDS_QUERIES},
        record::Scope,
    },
    server::{Server, volumes::Volumes},
};

/// Filesystems that charge what they fetch to the task that asked, or that never fetch.
const ACCOUNTED_FILE_SYSTEMS: &str =
    "ext2 ext3 ext4 xfs btrfs f2fs bcachefs overlay tmpfs nfs nfs4";

const MINOR_BITS: u32 = 20;

pub struct Features {
    pub unavailable: Vec<(Instrument, String)>,
    pub task_read_bytes: u32,
    pub task_run_delay: u32,
    pub scheduler: SchedulerLayout,
    pub block: BlockLayout,
    pub wal_disks: [u32; WAL_DISKS],
    pub wal_devices: [u32; WAL_DISKS],
    pub io_uring: IoUringLayout,
    pub io_uring_submit_tracepoint: &'static str,
}

impl Features {
    pub fn detect(types: &KernelTypes, server: &Server, volumes: &Volumes, scope: &Scope) -> Self {
        let mut found = Self {
            unavailable: Vec::new(),
            task_read_bytes: 0,
            task_run_delay: 0,
            scheduler: SchedulerLayout::zeroed(),
            block: BlockLayout::zeroed(),
            wal_disks: [0; _],
            wal_devices: [0; _],
            io_uring: IoUringLayout::zeroed(),
            // Linux 6.1 has the first name, and recent kernels the second.
            io_uring_submit_tracepoint: match types.tracepoint_arguments("io_uring_submit_sqe") {
                Ok(_) => "io_uring_submit_sqe",
                Err(_) => "io_uring_submit_req",
            },
        };
        found.task_read_bytes =
            found.or_disable(Instrument::DeviceBytes, read_bytes(types, volumes));
        if let Err(reason) = &server.internals {
            found.disable(Instrument::Queries, reason.clone());
        }
        if let Some(reason) = why_only_counts(server, scope) {
            for instrument in Instrument::ALL {
                if ![Instrument::DeviceBytes, Instrument::Queries].contains(&instrument) {
                    found.disable(instrument, reason.into());
                }
            }
            return found;
        }
        let scheduler = scheduler_layout(types)
            .ok()
            .context("this kernel is built without CONFIG_SCHED_INFO");
        (found.task_run_delay, found.scheduler) =
            found.or_disable(Instrument::Scheduler, scheduler);
        let block = wal_disks(volumes).and_then(|disks| Ok((disks, block_layout(types)?)));
        ([found.wal_disks, found.wal_devices], found.block) =
            found.or_disable(Instrument::BlockLayer, block);
        if server.info.uses_io_uring() {
            let io_uring = io_uring_layout(types, found.io_uring_submit_tracepoint);
            found.io_uring = found.or_disable(Instrument::IoUring, io_uring);
        }
        found
    }

    pub fn has(&self, instrument: Instrument) -> bool {
        self.why_not(instrument).is_none()
    }

    pub fn why_not(&self, instrument: Instrument) -> Option<&str> {
        let mut unavailable = self.unavailable.iter();
        Some(&unavailable.find(|(missing, _)| *missing == instrument)?.1)
    }

    pub fn disable(&mut self, instrument: Instrument, reason: String) {
        log::debug!("probes: {instrument:?} is off: {reason}");
        self.unavailable.push((instrument, reason));
    }

    /// The probes take zeros to mean that a feature is off.
    fn or_disable<T: Zeroable>(&mut self, instrument: Instrument, found: Result<T>) -> T {
        found.unwrap_or_else(|error| {
            self.disable(instrument, error.to_string());
            T::zeroed()
        })
    }
}

/// Why only single calls can be counted, with no budgets or other measures. `None` if all work.
fn why_only_counts(server: &Server, scope: &Scope) -> Option<&'static str> {
    match server.internals() {
        None => Some(NEEDS_QUERIES),
        Some(internals) if internals.why_events_are_unnamed.is_some() => {
            Some("this server's wait events are not known")
        }
        Some(_) => {
            (scope.syscalls.as_ref()).and(Some("it needs every syscall, so trace without -e"))
        }
    }
}

fn read_bytes(types: &KernelTypes, volumes: &Volumes) -> Result<u32> {
    let storage = &volumes.storage;
    ensure!(
        storage.data.is_some(),
        "the data directory's filesystem could not be examined"
    );
    for name in storage.of_relations().map(|volume| &volume.file_system) {
        ensure!(
            ACCOUNTED_FILE_SYSTEMS.split(' ').any(|known| known == name),
            "{name} is not known to charge its reads to the process that asked for them"
        );
    }
    let offset = types.offset("task_struct", "ioac.read_bytes").ok();
    offset.context("this kernel is built without CONFIG_TASK_IO_ACCOUNTING")
}

fn scheduler_layout(types: &KernelTypes) -> Result<(u32, SchedulerLayout)> {
    let member = |name: &str| types.offset("task_struct", name);
    let layout = SchedulerLayout {
        last_arrival: member("sched_info.last_arrival")?,
        previous_runtime: member("se.prev_sum_exec_runtime")?,
        voluntary_switches: member("nvcsw")?,
        padding: 0,
    };
    Ok((member("sched_info.run_delay")?, layout))
}

/// The numbers of the disks at the bottom, and of the filesystem's own devices.
fn wal_disks(volumes: &Volumes) -> Result<[[u32; WAL_DISKS]; 2]> {
    let volume = volumes.storage.wal.as_ref();
    let volume = volume.context("the WAL's filesystem could not be examined")?;
    let disks = &volumes.wal_disks;
    ensure!(
        !disks.is_empty(),
        "the WAL is on {}, which has no block device of its own on this machine",
        volume.file_system
    );
    if let Some(disk) = disks.iter().find(|disk| !disk.has_request_queue()) {
        bail!(
            "the WAL is on {}, which has no request queue to watch",
            disk.name()
        );
    }
    Ok([
        device_numbers(disks)?,
        device_numbers(&volumes.wal_devices)?,
    ])
}

fn device_numbers(disks: &[Disk]) -> Result<[u32; WAL_DISKS]> {
    ensure!(
        disks.len() <= WAL_DISKS,
        "the WAL is spread over more than {WAL_DISKS} disks"
    );
    let mut numbers = [0; WAL_DISKS];
    for (number, disk) in numbers.iter_mut().zip(disks) {
        let parsed = disk.number().and_then(|text| {
            let (major, minor) = text.split_once(':')?;
            Some(major.parse::<u32>().ok()? << MINOR_BITS | minor.parse::<u32>().ok()?)
        });
        *number = parsed.with_context(|| format!("{} has no device number", disk.name()))?;
    }
    Ok(numbers)
}

/// Checks the type of an argument. Tracepoints change between kernels, and the probes cannot check.
fn expect_argument(types: &KernelTypes, tracepoint: &str, at: usize, to: &str) -> Result<()> {
    let arguments = types.tracepoint_arguments(tracepoint)?;
    ensure!(
        arguments.get(at).and_then(Option::as_deref) == Some(to),
        "this kernel's tracepoint {tracepoint} has a form that pgstrace does not know"
    );
    Ok(())
}

fn block_layout(types: &KernelTypes) -> Result<BlockLayout> {
    expect_argument(types, "block_bio_queue", 0, "bio")?;
    expect_argument(types, "block_getrq", 0, "bio")?;
    expect_argument(types, "block_rq_issue", 0, "request")?;
    expect_argument(types, "block_rq_complete", 0, "request")?;
    let flag = |name: &str| anyhow::Ok(1 << types.enumerator("req_flag_bits", name)?);
    Ok(BlockLayout {
        bio_bdev: types.offset("bio", "bi_bdev")?,
        bio_opf: types.offset("bio", "bi_opf")?,
        bdev_disk: types.offset("block_device", "bd_disk")?,
        request_queue: types.offset("request", "q")?,
        request_flags: types.offset("request", "cmd_flags")?,
        request_bio: types.offset("request", "bio")?,
        queue_disk: types.offset("request_queue", "disk")?,
        disk_major: types.offset("gendisk", "major")?,
        disk_minor: types.offset("gendisk", "first_minor")?,
        awaited_flags: flag("__REQ_SYNC")? | flag("__REQ_FUA")? | flag("__REQ_PREFLUSH")?,
        bio_size: types.offset("bio", "bi_iter.bi_size")?,
        preflush_flag: flag("__REQ_PREFLUSH")?,
    })
}

fn io_uring_layout(types: &KernelTypes, submit_tracepoint: &str) -> Result<IoUringLayout> {
    expect_argument(types, submit_tracepoint, 0, "io_kiocb")?;
    // This one's request is a `void *`. Every kernel that passes the check above passes it second.
    types.tracepoint_arguments("io_uring_complete")?;
    expect_argument(types, "sched_switch", 1, "task_struct")?;
    // A read's `kiocb` lies at the start of its request.
    ensure!(
        types.offset("io_kiocb", "cmd")? == 0 && types.offset("io_rw", "kiocb")? == 0,
        "this kernel lays out io_uring's requests in an unknown way"
    );
    Ok(IoUringLayout {
        request_opcode: types.offset("io_kiocb", "opcode")?,
        request_fd: types.offset("io_kiocb", "cqe.fd")?,
        request_result: types.offset("io_kiocb", "cqe.res")?,
        request_position: types.offset("kiocb", "ki_pos")?,
    })
}
