//! Hashes strings in the traced process, a chunk at a time.

use pgstrace_ebpf::{event::TEXT_LIMIT, shape::Shape};

use crate::{
    maps::scratch,
    memory::{user, user_string},
};

const CHUNK: usize = 256;

/// What the hashing functions return for memory that cannot be read.
const UNREADABLE: u64 = u64::MAX;

/// State that global functions cannot pass to each other.
#[repr(C)]
pub struct Scratch {
    shape: Shape,
    chunk: [u8; CHUNK + 8],
}

/// A string in the traced process.
#[derive(Clone, Copy)]
pub struct Text {
    pub address: u64,
    pub len: u64,
    pub hash: u64,
    /// The string went on beyond `len`.
    pub cut: bool,
    pub has_several_statements: bool,
}

#[inline(always)]
pub fn hash_sql(address: u64) -> Option<Text> {
    hash(address, Shape::SQL)
}

#[inline(always)]
pub fn hash_name(address: u64) -> Option<Text> {
    hash(address, Shape::VERBATIM)
}

#[inline(always)]
pub fn hash(address: u64, start: Shape) -> Option<Text> {
    let scratch = scratch()?;
    scratch.shape = start;
    let len = hash_chunks(address);
    if len == UNREADABLE {
        return None;
    }
    // SAFETY: a reference is valid for a read. Volatile, as the call above changed it.
    let shape = unsafe { core::ptr::read_volatile(&scratch.shape) };
    Some(Text {
        address,
        len,
        hash: shape.hash(),
        cut: len == TEXT_LIMIT as u64 && user::<u8>(address + len) != Some(0),
        has_several_statements: shape.has_several_statements(),
    })
}

/// Feeds up to `TEXT_LIMIT` bytes to the scratch shape, and returns how many.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_chunks(address: u64) -> u64 {
    for done in (0..TEXT_LIMIT as u64).step_by(CHUNK) {
        match hash_chunk(address + done) {
            UNREADABLE => return UNREADABLE,
            len if len < CHUNK as u64 => return done + len,
            _ => {}
        }
    }
    TEXT_LIMIT as u64
}

/// Feeds up to `CHUNK` bytes to the scratch shape, and returns how many.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_chunk(address: u64) -> u64 {
    let Some(scratch) = scratch() else {
        return UNREADABLE;
    };
    let Some(len) = user_string(address, &mut scratch.chunk[..=CHUNK]) else {
        return UNREADABLE;
    };
    let mut shape = scratch.shape;
    for &byte in &scratch.chunk[..CHUNK] {
        if byte == 0 {
            break;
        }
        shape.feed(byte);
    }
    scratch.shape = shape;
    len
}
