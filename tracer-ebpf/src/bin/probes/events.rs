//! Sends events to user space through ring buffers.

use aya_ebpf::{bindings::BPF_RB_NO_WAKEUP, macros::map, maps::RingBuf};
use bytemuck::Pod;
use pgstrace_ebpf::abi::counter::Counter;

use crate::failures::count;

#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(1, 0);

/// User space polls the ring buffers, so a backend never pays for waking it.
pub const NO_WAKEUP: u64 = BPF_RB_NO_WAKEUP as u64;

/// Sends an event that is small enough for the stack.
#[inline(always)]
pub fn emit<T: Pod>(event: &T) {
    core::hint::cold_path();
    if EVENTS.output::<T>(event, NO_WAKEUP).is_err() {
        count(Counter::EventDropped);
    }
}

/// Sends an event that `fill` writes straight into the buffer, over the bytes of older events.
/// `None` if the buffer is full, which the caller must count.
#[inline(always)]
pub fn try_emit_in_place<T: Pod>(buffer: &RingBuf, fill: impl FnOnce(&mut T)) -> Option<()> {
    let mut entry = buffer.reserve::<T>(0)?;
    // SAFETY: the buffer's memory is initialised, and every bit pattern is a `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(NO_WAKEUP);
    Some(())
}

/// The same, but it counts `dropped` if the buffer is full.
#[inline(always)]
pub fn emit_in_place<T: Pod>(
    buffer: &RingBuf,
    dropped: Counter,
    fill: impl FnOnce(&mut T),
) -> Option<()> {
    let sent = try_emit_in_place(buffer, fill);
    if sent.is_none() {
        count(dropped);
    }
    sent
}
