//! Counts and times the device operations of the WAL sync under way.
//!
//! A write counts if it is synchronous, goes to one of the WAL's disks, and is queued by the
//! syncing process or by a kernel thread. Kernel threads write the journal and release throttled
//! writes.

use aya_ebpf::{
    bindings::BPF_ANY,
    btf_maps::LruHashMap,
    macros::{btf_map, btf_tracepoint},
    programs::BtfTracePointContext,
};
use pgstrace_ebpf::abi::config::WAL_DISKS;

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

/// The number of the sync that a bio or a request belongs to, by its address.
#[btf_map]
static SYNC_OPERATIONS: LruHashMap<u64, u64, 4096> = LruHashMap::new();

#[btf_tracepoint(function = "block_bio_queue")]
pub fn on_bio_queue(context: BtfTracePointContext) -> i32 {
    queue(context.arg(0));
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

#[inline(always)]
fn holds_wal(disk: u64) -> Option<()> {
    let major: u32 = kernel(disk + offset(|kernel| &kernel.block.disk_major))?;
    let minor: u32 = kernel(disk + offset(|kernel| &kernel.block.disk_minor))?;
    let device = major << MINOR_BITS | minor;
    let mut disks = (0..WAL_DISKS).map(|index| setting(|settings| &settings.wal_disks[index]));
    disks.any(|disk| disk == device).then_some(())
}

#[inline(always)]
fn mark(sync: &WalSync, address: u64) -> Option<()> {
    let marked = SYNC_OPERATIONS.insert(address, sync.number, BPF_ANY.into());
    marked.ok()
}

/// Removes the mark at `address` if the current sync set it, and says whether it did.
#[inline(always)]
fn unmark(sync: &WalSync, address: u64) -> bool {
    // SAFETY: entries are replaced whole and never changed in place.
    let number = unsafe { SYNC_OPERATIONS.get(address) }.map_or(0, |number| *number);
    number == sync.number && SYNC_OPERATIONS.remove(address).is_ok()
}

#[inline(always)]
fn queue(bio: u64) -> Option<()> {
    let sync = current_sync()?;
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
        return SYNC_OPERATIONS.remove(bio).ok();
    }
    let device: u64 = kernel(bio + offset(|kernel| &kernel.block.bio_bdev))?;
    holds_wal(kernel(device + offset(|kernel| &kernel.block.bdev_disk))?)?;
    mark(sync, bio)
}

#[inline(always)]
fn issue(request: u64) -> Option<()> {
    let sync = current_sync()?;
    let queue: u64 = kernel(request + offset(|kernel| &kernel.block.request_queue))?;
    holds_wal(kernel(queue + offset(|kernel| &kernel.block.queue_disk))?)?;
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
