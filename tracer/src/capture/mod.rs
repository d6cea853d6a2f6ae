//! Capture files: a magic number, a format version, then checksummed records.
//! `docs/capture-format.md` describes them.

#[cfg(any(test, feature = "benchmark"))]
pub mod prolong;
mod read;
mod shortcut;
mod write;

#[cfg(any(test, feature = "fuzzing"))]
pub use read::read_into;
pub use read::{is_capture, read};
pub use write::CaptureFile;

/// As in PNG, the first byte is not text, and the line end shows a transfer that rewrote it.
const MAGIC: &[u8; 12] = b"\x89pgstrace\r\n\n";

/// Each version only adds to the one before, so one reader serves all.
const VERSION: u32 = 4;

/// Far above any real record. It stops a damaged length from exhausting memory.
const LARGEST_RECORD: u32 = 256 << 20;

fn frame(body: &[u8], file: &mut Vec<u8>) -> anyhow::Result<()> {
    file.extend(u32::try_from(body.len())?.to_le_bytes());
    file.extend(crc32fast::hash(body).to_le_bytes());
    file.extend(body);
    Ok(())
}

/// Makes a file's framing fit its records again, wherever those now end.
#[cfg(any(test, feature = "fuzzing"))]
pub fn reframe(file: &[u8]) -> Vec<u8> {
    let mut framed = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let mut rest = file.get(framed.len()..).unwrap_or_default();
    while let Some(body) = rest.get(8..) {
        rest = body;
        if rmp_serde::from_read::<_, serde::de::IgnoredAny>(&mut rest).is_err() {
            break;
        }
        let _ = frame(&body[..body.len() - rest.len()], &mut framed);
    }
    framed
}
