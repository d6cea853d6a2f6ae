//! A running program's constant strings, and its constant arrays of pointers to them.

use memchr::memmem;

use super::{
    elf::Executable,
    memory::{Address, Memory},
};

/// Limits against a crafted binary. Each is many times what a real program needs.
const LONGEST_STRING: usize = 1024;
const MOST_COPIES: usize = 16;
const LARGEST_SECTION: u64 = 32 << 20;

/// The size of a pointer.
pub const WORD: u64 = 8;

/// A copy of a part of a process's memory.
#[derive(Default)]
pub struct Section {
    pub start: Address,
    pub bytes: Vec<u8>,
}

impl Section {
    /// The bytes from `address` to the section's end.
    fn rest(&self, address: Address) -> Option<&[u8]> {
        (self.bytes).get(address.0.checked_sub(self.start.0)? as usize..)
    }

    fn find(&self, bytes: &[u8]) -> Vec<Address> {
        let offsets = memmem::find_iter(&self.bytes, bytes).take(MOST_COPIES);
        offsets.map(|at| self.start.plus(at as u64)).collect()
    }
}

pub struct Constants<'a> {
    /// It has the strings, and the pointers too in a program with a fixed address.
    read_only: &'a Section,
    relocated: Section,
}

impl<'a> Constants<'a> {
    pub fn of(executable: &'a Executable, memory: &Memory) -> Self {
        let relocated = executable.relocated_data.and_then(|(start, size)| {
            let bytes = memory.bytes(start, size.min(LARGEST_SECTION) as usize)?;
            Some(Section { start, bytes })
        });
        Self {
            read_only: &executable.read_only_data,
            relocated: relocated.unwrap_or_default(),
        }
    }

    pub fn pointer(&self, address: Address) -> Option<Address> {
        let sections = [&self.relocated, self.read_only];
        let word = (sections.iter()).find_map(|section| section.rest(address)?.first_chunk());
        Some(Address(u64::from_ne_bytes(*word?)))
    }

    /// The string that the pointer at `address` points to.
    pub fn string_through(&self, address: Address) -> Option<&'a str> {
        let rest = self.read_only.rest(self.pointer(address)?)?;
        let end = memchr::memchr(0, &rest[..rest.len().min(LONGEST_STRING)])?;
        std::str::from_utf8(&rest[..end]).ok()
    }

    /// Where an array has a pointer to the string `first`, and then one to `second`.
    pub fn find_pair(&self, first: &str, second: &str) -> Option<Address> {
        let strings = self.read_only.find(format!("{second}\0").as_bytes());
        let pointers = strings.into_iter().flat_map(|string| {
            [&self.relocated, self.read_only].map(|section| section.find(&string.0.to_ne_bytes()))
        });
        let mut before = pointers.flatten().map(|address| address.minus(WORD));
        before.find(|&address| self.string_through(address) == Some(first))
    }
}
