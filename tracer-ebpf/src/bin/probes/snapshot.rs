//! Copies a whole struct of the server's in one read, which costs less than two small ones.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use bytemuck::Pod;
use pgstrace_ebpf::abi::config::SNAPSHOT_BYTES;

use crate::maps::{opaque, scratch};

pub type Bytes = [u64; SNAPSHOT_BYTES / 8];

/// Good until the next one is taken.
#[derive(Clone, Copy)]
pub struct Snapshot(*const u8);

impl Snapshot {
    #[inline(always)]
    pub fn take(address: u64, len: u32) -> Option<Self> {
        let bytes = &raw mut scratch()?.snapshot;
        let len = (opaque(len.into()) % SNAPSHOT_BYTES as u64) as u32;
        // SAFETY: the helper checks the address, and writes fewer bytes than there is room for.
        let status = unsafe { bpf_probe_read_user(bytes.cast(), len, address as _) };
        (status == 0).then_some(Self(bytes.cast()))
    }

    #[inline(always)]
    pub fn member<T: Pod>(self, offset: u32) -> T {
        let at = offset as usize & (SNAPSHOT_BYTES - size_of::<T>());
        // SAFETY: the mask keeps a word's offset aligned and inside the buffer, and every bit
        // pattern is a `T`.
        unsafe { self.0.add(at).cast::<T>().read() }
    }
}
