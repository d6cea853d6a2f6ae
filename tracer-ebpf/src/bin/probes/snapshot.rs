//! Copies a whole struct of the server's in one read, which costs less than two small ones.

use aya_ebpf::{btf_maps::PerCpuArray, helpers::generated::bpf_probe_read_user, macros::btf_map};
use bytemuck::Pod;
use pgstrace_ebpf::{abi::config::SNAPSHOT_BYTES, usually};

use crate::asm::{count_read, opaque};

#[btf_map]
static SNAPSHOT: PerCpuArray<[u64; SNAPSHOT_BYTES / 8], 1> = PerCpuArray::new();

/// This CPU's buffer, for a caller that holds no `Snapshot`.
#[inline(always)]
pub fn buffer() -> Option<&'static mut [u8; SNAPSHOT_BYTES]> {
    // SAFETY: only the entry program uses it, one run at a time: see `preemption`.
    SNAPSHOT
        .get_ptr_mut(0)
        .map(|words| unsafe { &mut *words.cast() })
}

/// Valid until the next snapshot is taken on this CPU.
#[derive(Clone, Copy)]
pub struct Snapshot(*const u8);

impl Snapshot {
    #[inline(always)]
    pub fn take(address: u64, len: u32) -> Option<Self> {
        count_read();
        let bytes = SNAPSHOT.get_ptr_mut(0)?;
        let len = (opaque(len.into()) % SNAPSHOT_BYTES as u64) as u32;
        // SAFETY: the helper checks the address, and writes fewer bytes than there is room for.
        let status = unsafe { bpf_probe_read_user(bytes.cast(), len, address as _) };
        usually(status == 0).then_some(Self(bytes.cast()))
    }

    #[inline(always)]
    pub fn member<T: Pod>(self, offset: u32) -> T {
        let at = offset as usize & (SNAPSHOT_BYTES - size_of::<T>());
        // SAFETY: the mask keeps a word's offset aligned and inside the buffer, and every bit
        // pattern is a `T`.
        unsafe { self.0.add(at).cast::<T>().read() }
    }
}
