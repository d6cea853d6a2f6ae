//! Hashes strings in the traced process, a chunk at a time.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use pgstrace_ebpf::{abi::event::TEXT_LIMIT, mix, rules::shape::Shape};

use crate::{
    asm::opaque,
    memory::{user, user_string},
};

const CHUNK: usize = 256;

/// What the hashing functions return for memory that cannot be read.
const UNREADABLE: u64 = u64::MAX;

/// State that global functions cannot pass to each other.
#[repr(C)]
struct Hasher {
    shape: Shape,
    chunk: [u8; CHUNK + 8],
    /// A cache of the chunks hashed lately. Prepared statements repeat byte for byte, and a chunk
    /// can be recognised eight bytes at a time, which is faster than `Shape::feed`.
    recent: [Step; 128],
}

/// The result of feeding one chunk to a shape.
#[repr(C)]
struct Step {
    /// A hash of the chunk and of the shape before it.
    input: u64,
    output: Shape,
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

#[btf_map]
static HASHER: PerCpuArray<Hasher, 1> = PerCpuArray::new();

#[inline(always)]
fn hasher() -> Option<&'static mut Hasher> {
    // SAFETY: only the entry program uses it, one run at a time: see `preemption`.
    HASHER.get_ptr_mut(0).map(|hasher| unsafe { &mut *hasher })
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
    let hasher = hasher()?;
    hasher.shape = start;
    let mut len = hash_chunk(address);
    if len == CHUNK as u64 {
        len = hash_later_chunks(address);
    }
    if len == UNREADABLE {
        return None;
    }
    // SAFETY: a reference is valid for a read. Volatile, as the call above changed it.
    let shape = unsafe { core::ptr::read_volatile(&hasher.shape) };
    Some(Text {
        address,
        len,
        hash: shape.hash(),
        cut: len == TEXT_LIMIT as u64 && user::<u8>(address + len) != Some(0),
        has_several_statements: shape.has_several_statements(),
    })
}

/// Feeds what follows the first chunk, up to `TEXT_LIMIT`, and returns the length in all.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_later_chunks(address: u64) -> u64 {
    for done in (CHUNK as u64..TEXT_LIMIT as u64).step_by(CHUNK) {
        match hash_chunk(address + done) {
            UNREADABLE => return UNREADABLE,
            len if len < CHUNK as u64 => return done + len,
            _ => {}
        }
    }
    TEXT_LIMIT as u64
}

/// Feeds up to `CHUNK` bytes to the hasher's shape, and returns how many.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_chunk(address: u64) -> u64 {
    let Some(hasher) = hasher() else {
        return UNREADABLE;
    };
    let Some(len) = user_string(address, &mut hasher.chunk[..=CHUNK]) else {
        return UNREADABLE;
    };
    let input = hash_exactly(len);
    let step = &mut hasher.recent[input as usize % hasher.recent.len()];
    if step.input != input {
        let mut shape = hasher.shape;
        for &byte in &hasher.chunk[..CHUNK] {
            if byte == 0 {
                break;
            }
            shape.feed(byte);
        }
        (step.input, step.output) = (input, shape);
    }
    hasher.shape = step.output;
    len
}

/// A hash of the hasher's shape and of every byte of the chunk.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_exactly(len: u64) -> u64 {
    let Some(hasher) = hasher() else {
        return 0;
    };
    let [before, mode, symbols]: [u64; 3] = bytemuck::must_cast(hasher.shape);
    let mut hash = mix(before, symbols << 32 | mode << 9 | len);
    let words = hasher.chunk.as_ptr().cast::<u64>();
    for index in 0..CHUNK / 8 {
        // SAFETY: the chunk follows a `Shape`, so it is aligned, and the word lies inside it.
        let word = unsafe { words.add(index).read() };
        let rest = opaque(len).wrapping_sub(index as u64 * 8);
        if rest < 8 {
            // What follows the NUL is left over from other texts.
            return mix(hash, word & !(u64::MAX << (rest * 8)));
        }
        hash = mix(hash, word);
    }
    hash
}
