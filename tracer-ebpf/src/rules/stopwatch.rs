//! A stopwatch that runs while at least one of several things is in progress.

use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Stopwatch {
    pub in_progress: u64,
    /// When `in_progress` last changed.
    pub changed_ns: u64,
    /// Up to `changed_ns`.
    pub elapsed_ns: u64,
}

impl Stopwatch {
    /// How long it has run since the last change.
    #[inline(always)]
    pub const fn running_ns(&self, now_ns: u64) -> u64 {
        if self.in_progress.cast_signed() > 0 {
            now_ns.saturating_sub(self.changed_ns)
        } else {
            0
        }
    }

    #[inline(always)]
    pub const fn read(&self, now_ns: u64) -> u64 {
        self.elapsed_ns + self.running_ns(now_ns)
    }
}
