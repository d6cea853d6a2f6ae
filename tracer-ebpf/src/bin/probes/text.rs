//! Hashes strings in the traced process, a chunk at a time.

use aya_ebpf::{btf_maps::PerCpuArray, macros::btf_map};
use pgstrace_ebpf::{
    abi::event::TEXT_LIMIT,
    mix,
    rules::{
        folding::{Command, Traits},
        scanner::{Scanned, Scanner},
        shape::Shape,
    },
};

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
    /// A hash of every byte fed so far.
    fed: u64,
    chunk: [u8; CHUNK + 8],
    /// A cache of the chunks hashed lately. Prepared statements repeat byte for byte, and a chunk
    /// can be recognised eight bytes at a time, which is faster than scanning it.
    recent: [Step; 128],
}

/// The result of feeding one chunk to a shape.
#[repr(C)]
struct Step {
    /// `Hasher::fed` after the chunk.
    input: u64,
    output: Shape,
}

/// A string in the traced process.
#[derive(Clone, Copy)]
pub struct Text {
    pub address: u64,
    pub len: u64,
    pub hash: u64,
    /// The hash of the name that a `Command` is about.
    name: u64,
    pub traits: Traits,
}

impl Text {
    #[inline(always)]
    pub fn command(&self) -> Command {
        Command::of(self.traits, self.name)
    }

    /// Whether the string went on beyond `len`.
    #[inline(always)]
    pub fn is_cut(&self) -> bool {
        self.traits.has(Traits::CUT)
    }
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
    hash(address, true, u64::MAX)
}

#[inline(always)]
pub fn hash_name(address: u64) -> Option<Text> {
    hash(address, false, u64::MAX)
}

/// A string of `capacity` bytes has filled its buffer, and so is taken to be cut.
#[inline(always)]
pub fn hash(address: u64, is_sql: bool, capacity: u64) -> Option<Text> {
    let hasher = hasher()?;
    start_text(is_sql.into());
    let len = hash_chunks(address);
    if len == UNREADABLE {
        return None;
    }
    let cut = len >= capacity || len == TEXT_LIMIT as u64 && user::<u8>(address + len) != Some(0);
    let hash = finish_text(cut.into());
    let folder = &hasher.shape.folder;
    // SAFETY: references are valid for reads. Volatile, as the calls above changed the values.
    let (name, traits) = unsafe {
        (
            core::ptr::read_volatile(&folder.name),
            core::ptr::read_volatile(&folder.traits),
        )
    };
    Some(Text {
        address,
        len,
        hash,
        name,
        traits,
    })
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn start_text(is_sql: u64) -> u64 {
    if let Some(hasher) = hasher() {
        // From 0, an empty name would hash to 0, and match an unused entry of the cache.
        (hasher.shape, hasher.fed) = (Shape::SQL, is_sql + 1);
        if is_sql == 0 {
            hasher.shape.scanner = Scanner::VERBATIM;
        }
    }
    opaque(0)
}

/// Returns the text's hash.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn finish_text(cut: u64) -> u64 {
    if let Some(last) = hasher().and_then(|hasher| hasher.shape.end_token()) {
        add_token(last.bits, last.exact, last.name);
    }
    hasher().map_or(0, |hasher| hasher.shape.finish(cut != 0))
}

/// The verifier checks this once, and not for each byte of a chunk.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn add_token(bits: u64, exact: u64, name: u64) -> u64 {
    if let Some(hasher) = hasher() {
        hasher.shape.add(Scanned { bits, exact, name });
    }
    opaque(0)
}

/// Feeds a string up to `TEXT_LIMIT`, and returns its length. The steps are called one after the
/// other and not nested, as Linux 6.1 allows a chain of calls only 512 bytes of stack.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_chunks(address: u64) -> u64 {
    for done in (0..TEXT_LIMIT as u64).step_by(CHUNK) {
        let len = read_chunk(address + done);
        if len == UNREADABLE {
            return UNREADABLE;
        }
        if recall_chunk() == 0 {
            scan_chunk();
        }
        if len < CHUNK as u64 {
            return done + len;
        }
    }
    TEXT_LIMIT as u64
}

/// Reads up to `CHUNK` bytes, and returns how many.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn read_chunk(address: u64) -> u64 {
    let Some(hasher) = hasher() else {
        return UNREADABLE;
    };
    let Some(len) = user_string(address, &mut hasher.chunk[..=CHUNK]) else {
        return UNREADABLE;
    };
    hasher.fed = hash_exactly(len);
    len
}

/// Returns 0 unless the chunk was scanned lately, and the shape has been taken from then.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn recall_chunk() -> u64 {
    let Some(hasher) = hasher() else {
        return 0;
    };
    let step = &hasher.recent[hasher.fed as usize % hasher.recent.len()];
    if step.input == hasher.fed {
        hasher.shape = step.output;
    }
    (step.input == hasher.fed).into()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn scan_chunk() -> u64 {
    let Some(hasher) = hasher() else {
        return 0;
    };
    let mut scanner = hasher.shape.scanner;
    for &byte in &hasher.chunk[..CHUNK] {
        if byte == 0 {
            break;
        }
        if let Some(token) = scanner.feed(byte) {
            add_token(token.bits, token.exact, token.name);
        }
    }
    hasher.shape.scanner = scanner;
    remember_chunk()
}

#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn remember_chunk() -> u64 {
    if let Some(hasher) = hasher() {
        let step = &mut hasher.recent[hasher.fed as usize % hasher.recent.len()];
        (step.input, step.output) = (hasher.fed, hasher.shape);
    }
    opaque(0)
}

/// A hash of every byte of the chunk, and of those before it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn hash_exactly(len: u64) -> u64 {
    let Some(hasher) = hasher() else {
        return 0;
    };
    let mut hash = mix(hasher.fed, len);
    let words = hasher.chunk.as_ptr().cast::<u64>();
    for index in 0..CHUNK / 8 {
        // SAFETY: the chunk follows a `u64`, so it is aligned, and the word lies inside it.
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
