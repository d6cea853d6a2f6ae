//! Reads another process's memory, without stopping it.

use std::{fs::File, io, os::unix::fs::FileExt};

use bytemuck::Pod;

use super::process::HostPid;

/// No page is smaller.
const PAGE: u64 = 4096;

/// An address in another process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address(pub u64);

impl Address {
    #[must_use]
    pub fn plus(self, offset: impl Into<u64>) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    #[must_use]
    pub fn minus(self, offset: impl Into<u64>) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }
}

pub struct Memory(File);

impl Memory {
    pub fn of(pid: HostPid) -> io::Result<Self> {
        File::open(pid.path("mem")).map(Self)
    }

    pub fn read<T: Pod>(&self, address: Address) -> Option<T> {
        let mut value = T::zeroed();
        let bytes = bytemuck::bytes_of_mut(&mut value);
        self.0.read_exact_at(bytes, address.0).ok().map(|()| value)
    }

    pub fn bytes(&self, address: Address, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.0
            .read_exact_at(&mut bytes, address.0)
            .ok()
            .map(|()| bytes)
    }

    /// `None` also for a NULL pointer.
    pub fn pointer(&self, address: Address) -> Option<Address> {
        self.read(address)
            .filter(|&pointer| pointer != 0)
            .map(Address)
    }

    /// A C string, or its first `limit` bytes.
    pub fn string(&self, address: Address, limit: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        let mut page = [0; PAGE as usize];
        while text.len() < limit {
            // One page at a time, as the next may not be mapped.
            let at = address.plus(text.len() as u64);
            let wanted = ((PAGE - at.0 % PAGE) as usize).min(limit - text.len());
            self.0.read_exact_at(&mut page[..wanted], at.0).ok()?;
            let end = memchr::memchr(0, &page[..wanted]);
            text.extend(&page[..end.unwrap_or(wanted)]);
            if end.is_some() {
                break;
            }
        }
        Some(text)
    }

    /// Has the kernel map a range into the process, as if the process had read it.
    pub fn fault_in(&self, start: Address, length: u64) {
        for offset in (0..length + PAGE).step_by(PAGE as usize) {
            self.read::<u8>(start.plus(offset));
        }
    }
}
