//! Capture files: a magic number, a format version, then checksummed records.
//! `docs/capture-format.md` describes them.

mod read;
mod write;

pub use read::read;
pub use write::CaptureFile;

/// As in PNG, the first byte is not text, and the line end shows a transfer that rewrote it.
const MAGIC: &[u8; 12] = b"\x89pgstrace\r\n\n";

/// Each version only adds to the one before, so one reader serves all.
const VERSION: u32 = 2;

/// Far above any real record. It stops a damaged length from exhausting memory.
const LARGEST_RECORD: u32 = 256 << 20;
