//! Capture files: a magic number, a format version, then checksummed records.
//! `docs/capture-format.md` describes them.

mod body;
mod columns;
pub mod directory;
pub mod folder;
mod frames;
pub mod index;
mod read;
mod seek;
mod write;

#[cfg(any(test, feature = "fuzzing", feature = "benchmark"))]
pub use read::read_from;
pub use read::{is_capture, read};
pub use write::CaptureFile;

/// As in PNG, the first byte marks the file as binary, and `\r\n` detects converted line endings.
const MAGIC: &[u8; 12] = b"\x89pgstrace\r\n\n";

/// Each version only adds to the one before, so one reader serves all.
const VERSION: u32 = 7;

/// Recomputes each record's length and checksum, so that fuzzed bytes reach the decoder.
#[cfg(any(test, feature = "fuzzing"))]
pub fn reframe(file: &[u8]) -> Vec<u8> {
    let mut framed = [&MAGIC[..], &VERSION.to_le_bytes()].concat();
    let mut rest = file.get(framed.len()..).unwrap_or_default();
    while let Some(body) = rest.get(8..) {
        rest = body;
        if rmp_serde::from_read::<_, serde::de::IgnoredAny>(&mut rest).is_err() {
            break;
        }
        let body = &body[..body.len() - rest.len()];
        let _ = body::append(&mut framed, body);
    }
    framed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{aggregate, model::record::Record};

    #[test]
    fn every_version_has_a_fixture_that_opens_whole_and_the_next_is_refused() {
        let path = |version: u32| {
            format!(
                "{}/tests/fixtures/format-{version}.pgstrace",
                env!("CARGO_MANIFEST_DIR")
            )
        };
        // The number of calls in each.
        let calls: [u64; VERSION as usize] = [4640, 15735, 348, 1278, 1092, 529, 15365];
        for (version, calls) in (1..).zip(calls) {
            let mut bytes = std::fs::read(path(version)).unwrap();
            let place = MAGIC.len()..MAGIC.len() + 4;
            assert_eq!(bytes[place.clone()], version.to_le_bytes());
            let profile = aggregate::read(&[path(version)]).unwrap();
            assert_eq!(profile.totals().sum().count, calls, "format {version}");
            let mut last = None;
            read_from(&bytes[..], "it", |record| {
                last = Some(record);
                Ok(())
            })
            .unwrap();
            assert_eq!(last, Some(Record::End), "format {version}");

            bytes[place].copy_from_slice(&(VERSION + 1).to_le_bytes());
            let error = read_from(&bytes[..], "newer", |_| Ok(()))
                .unwrap_err()
                .to_string();
            assert!(
                error.contains(&format!("format {}", VERSION + 1)) && error.contains("upgrade")
            );
        }
    }
}
