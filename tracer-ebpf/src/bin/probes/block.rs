//! Counts and times the device operations of the WAL sync under way.
//!
//! A write counts if it is synchronous, and is queued by the syncing process or by a kernel thread.
//! Kernel threads write the journal, release throttled writes, and work for RAID and dm-crypt.
//!
//! Two layers are counted: the bios that the filesystem submits to its own device, and the requests
//! that the disks at the bottom are sent.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::LruHashMap,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use pgstrace_ebpf::abi::config::{Settings, WAL_DISKS};

use crate::{
    asm::{increment, step},
    memory::{kernel, now, running_task},
    settings::{offset, setting},
    wal_sync::{self, WalSync},
};

const OPERATION: u32 = 0xff;
const REQ_OP_WRITE: u32 = 1;
const REQ_OP_FLUSH: u32 = 2;
const PF_KTHREAD: u32 = 0x0020_0000;
const MINOR_BITS: u32 = 20;

/// The number of the sync that a bio or a request belongs to, or 0, by its address. Entries are
/// cleared, because removing them is slow and the kernel uses the same addresses again.
#[btf_map]
static SYNC_OPERATIONS: LruHashMap<u64, u64, 4096> = LruHashMap::new();

#[btf_tracepoint(function = "block_bio_queue")]
pub fn on_bio_queue(context: BtfTracePointContext) -> i32 {
    queue(context.arg(0));
    0
}

/// `block_bio_queue` fires once for a bio. It misses the pieces of a split one, and one that md
/// passes down without a copy. This fires for each bio that starts a request.
#[btf_tracepoint(function = "block_getrq")]
pub fn on_new_request(context: BtfTracePointContext) -> i32 {
    start_request(context.arg(0));
    0
}

#[btf_tracepoint(function = "block_rq_issue")]
pub fn on_request_issue(context: BtfTracePointContext) -> i32 {
    issue(context.arg(0));
    0
}

#[btf_tracepoint(function = "block_rq_complete")]
pub fn on_request_complete(context: BtfTracePointContext) -> i32 {
    complete(context.arg(0));
    0
}

#[inline(always)]
fn current_sync() -> Option<&'static mut WalSync> {
    wal_sync::state().filter(|sync| sync.task_struct != 0)
}

/// The `dev_t` of a `gendisk`.
#[inline(always)]
fn number_of(disk: u64) -> Option<u32> {
    let major: u32 = kernel(disk + offset(|kernel| &kernel.block.disk_major))?;
    let minor: u32 = kernel(disk + offset(|kernel| &kernel.block.disk_minor))?;
    Some(major << MINOR_BITS | minor)
}

#[inline(always)]
fn is_among(device: u32, list: impl Fn(&Settings) -> &[u32; WAL_DISKS]) -> bool {
    let listed = (0..WAL_DISKS).map(|index| setting(|settings| &list(settings)[index]));
    let mut listed = listed.take_while(|&number| number != 0);
    listed.any(|number| number == device)
}

#[inline(always)]
fn is_wal_disk(device: u32) -> bool {
    is_among(device, |settings| &settings.wal_disks)
}

#[inline(always)]
fn mark_at(address: u64) -> Option<&'static mut u64> {
    // SAFETY: a map value outlives the program run, and this one is a single aligned word.
    (SYNC_OPERATIONS.get_ptr_mut(address)).map(|number| unsafe { &mut *number })
}

#[inline(always)]
fn mark(sync: &WalSync, address: u64) -> Option<()> {
    match mark_at(address) {
        Some(number) => *number = sync.number,
        None => (SYNC_OPERATIONS.insert(address, sync.number, BPF_ANY.into())).ok()?,
    }
    Some(())
}

/// Clears the mark at `address`, and says whether the current sync had set it.
#[inline(always)]
fn unmark(sync: &WalSync, address: u64) -> bool {
    mark_at(address).is_some_and(|number| core::mem::take(number) == sync.number)
}

/// The device and the flags of a bio that counts as one of the sync's writes.
#[inline(always)]
fn write_for(sync: &WalSync, bio: u64) -> Option<(u32, u32)> {
    let flags: u32 = kernel(bio + offset(|kernel| &kernel.block.bio_opf))?;
    let awaited = flags & setting(|settings| &settings.kernel.block.awaited_flags) != 0;
    if flags & OPERATION != REQ_OP_WRITE || !awaited {
        return None;
    }
    let task = running_task();
    let in_kernel_thread =
        kernel::<u32>(task + offset(|kernel| &kernel.task_flags))? & PF_KTHREAD != 0;
    if task != sync.task_struct && !in_kernel_thread {
        // An earlier bio at this address may have been merged into another, and left its mark.
        unmark(sync, bio);
        return None;
    }
    let device: u64 = kernel(bio + offset(|kernel| &kernel.block.bio_bdev))?;
    let disk = kernel(device + offset(|kernel| &kernel.block.bdev_disk))?;
    Some((number_of(disk)?, flags))
}

#[inline(always)]
fn queue(bio: u64) -> Option<()> {
    let sync = current_sync()?;
    let (device, flags) = write_for(sync, bio)?;
    if is_among(device, |settings| &settings.wal_devices) {
        if kernel::<u32>(bio + offset(|kernel| &kernel.block.bio_size))? != 0 {
            increment(&mut sync.submitted);
        }
        if flags & setting(|settings| &settings.kernel.block.preflush_flag) != 0 {
            increment(&mut sync.submitted);
        }
    }
    // A bio that is merged at the front of a request starts none, but stands for it from then on.
    is_wal_disk(device).then(|| mark(sync, bio))?
}

#[inline(always)]
fn start_request(bio: u64) -> Option<()> {
    let sync = current_sync()?;
    let (device, _) = write_for(sync, bio)?;
    is_wal_disk(device).then(|| mark(sync, bio))?
}

#[inline(always)]
fn issue(request: u64) -> Option<()> {
    let sync = current_sync()?;
    let queue: u64 = kernel(request + offset(|kernel| &kernel.block.request_queue))?;
    let disk = kernel(queue + offset(|kernel| &kernel.block.queue_disk))?;
    if !is_wal_disk(number_of(disk)?) {
        return None;
    }
    let flags: u32 = kernel(request + offset(|kernel| &kernel.block.request_flags))?;
    // A request that the driver turned away is issued again.
    if unmark(sync, request) {
        return mark(sync, request);
    }
    // The block layer merges concurrent flushes, so any flush serves this sync too.
    if flags & OPERATION == REQ_OP_FLUSH {
        increment(&mut sync.flushes);
    } else if flags & OPERATION == REQ_OP_WRITE
        && unmark(
            sync,
            kernel(request + offset(|kernel| &kernel.block.request_bio))?,
        )
    {
        increment(&mut sync.writes);
    } else {
        return None;
    }
    mark(sync, request)?;
    step(&mut sync.device, now(), 1);
    Some(())
}

#[inline(always)]
fn complete(request: u64) -> Option<()> {
    let sync = current_sync()?;
    unmark(sync, request).then(|| step(&mut sync.device, now(), -1))
}
