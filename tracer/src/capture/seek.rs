//! Opens a long capture quickly by seeking to its last running total.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    ops::Range,
    os::unix::fs::FileExt,
};

use super::{LARGEST_RECORD, MAGIC};

/// The first bytes of these records in MessagePack, by which they are recognised without decoding.
const INTERVAL: &[u8] = b"\x81\xa8Interval";
const SUMS: &[u8] = b"\x81\xa4Sums";
const END: &[u8] = b"\xa3End";

const FRAME_HEAD: u64 = 8;

/// Reads a file, skipping some ranges of it.
pub struct SkippingReader {
    file: File,
    position: u64,
    /// The ranges still to skip, in reverse order so that the next can be popped.
    gaps: Vec<Range<u64>>,
}

/// A pipe, or a capture with no running total, is read in full.
pub fn open(file: File) -> Box<dyn Read> {
    let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
    let mut gaps = if is_regular {
        skippable_ranges(&file)
    } else {
        Vec::new()
    };
    if gaps.is_empty() {
        return Box::new(BufReader::new(file));
    }
    gaps.reverse();
    let position = 0;
    Box::new(BufReader::new(SkippingReader {
        file,
        position,
        gaps,
    }))
}

struct Frame {
    range: Range<u64>,
    checksum: u32,
    body_start: [u8; INTERVAL.len()],
}

impl Frame {
    fn at(file: &File, at: u64) -> Option<Self> {
        let mut bytes = [0; FRAME_HEAD as usize + INTERVAL.len()];
        let read = file.read_at(&mut bytes, at).ok()?;
        let (length, rest) = bytes.split_first_chunk().filter(|_| read >= 8)?;
        let (checksum, start) = rest.split_first_chunk()?;
        let length = Some(u32::from_le_bytes(*length))
            .filter(|length| (1..=LARGEST_RECORD).contains(length))?;
        Some(Self {
            range: at..at + FRAME_HEAD + u64::from(length),
            checksum: u32::from_le_bytes(*checksum),
            body_start: start.try_into().ok()?,
        })
    }

    fn is_intact(&self, file: &File) -> bool {
        let body = self.range.start + FRAME_HEAD..self.range.end;
        let mut bytes = vec![0; (body.end - body.start) as usize];
        file.read_exact_at(&mut bytes, body.start).is_ok()
            && crc32fast::hash(&bytes) == self.checksum
    }
}

/// In each stream, the intervals and running totals that come before the last intact running total,
/// which includes them all. The search stops at damage, as the reader does.
fn skippable_ranges(file: &File) -> Vec<Range<u64>> {
    let (mut gaps, mut skippable) = (Vec::new(), Vec::new());
    let mut close_stream = |skippable: &mut Vec<Frame>| {
        let is_usable = |frame: &Frame| frame.body_start.starts_with(SUMS) && frame.is_intact(file);
        skippable.truncate(skippable.iter().rposition(is_usable).unwrap_or(0));
        gaps.extend(skippable.drain(..).map(|frame| frame.range));
    };
    let mut at = MAGIC.len() as u64 + 4;
    while let Some(frame) = Frame::at(file, at) {
        at = frame.range.end;
        if frame.body_start.starts_with(INTERVAL) || frame.body_start.starts_with(SUMS) {
            skippable.push(frame);
        } else if !frame.is_intact(file) {
            break;
        } else if frame.body_start.starts_with(END) {
            close_stream(&mut skippable);
        }
    }
    close_stream(&mut skippable);
    gaps
}

impl Read for SkippingReader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        while let Some(gap) = self.gaps.pop_if(|gap| gap.start == self.position) {
            self.position = gap.end;
        }
        let until_gap = self
            .gaps
            .last()
            .map_or(u64::MAX, |gap| gap.start - self.position);
        let most = until_gap.min(into.len() as u64) as usize;
        let read = self.file.read_at(&mut into[..most], self.position)?;
        self.position += read as u64;
        Ok(read)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        path::{Path, PathBuf},
        sync::OnceLock,
    };

    use super::*;
    use crate::{
        aggregate,
        aggregate::{fold::Fold, profile::Profile, prolong::prolong},
    };

    const FIXTURE: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/tests/fixtures/format-2.pgstrace"
    );

    /// Returns its path and its number of calls. Making it is slow, so the tests share one.
    fn long_capture(directory: &Path) -> (PathBuf, u64) {
        static MADE: OnceLock<(Vec<u8>, u64)> = OnceLock::new();
        let path = directory.join("long");
        let (bytes, calls) = MADE.get_or_init(|| {
            let short = aggregate::read(&[FIXTURE]).unwrap();
            let repeats = prolong(FIXTURE.as_ref(), &path, 1500 * short.duration_ns).unwrap();
            (
                std::fs::read(&path).unwrap(),
                repeats * short.totals().sum().count,
            )
        });
        std::fs::write(&path, bytes).unwrap();
        (path, *calls)
    }

    fn without_sums(path: &Path) -> Profile {
        let (file, bytes) = (File::open(path).unwrap(), std::fs::read(path).unwrap());
        let (mut kept, mut at) = (bytes[..16].to_vec(), 16);
        while let Some(frame) = Frame::at(&file, at) {
            at = frame.range.end;
            if !frame.body_start.starts_with(SUMS) {
                kept.extend(
                    bytes
                        .iter()
                        .take(at as usize)
                        .skip(frame.range.start as usize),
                );
            }
        }
        let mut fold = Fold::default();
        crate::capture::read_from(&kept[..], "long", |record| fold.push(record)).unwrap();
        fold.finish().unwrap()
    }

    #[test]
    fn a_long_capture_is_mostly_skipped_and_reads_the_same() {
        let directory = tempfile::tempdir().unwrap();
        let (path, calls) = long_capture(directory.path());
        let file = File::open(&path).unwrap();
        let skipped: u64 = skippable_ranges(&file)
            .iter()
            .map(|gap| gap.end - gap.start)
            .sum();
        assert!(skipped > file.metadata().unwrap().len() / 2);
        let (short_way, long_way) = (aggregate::read(&[&path]).unwrap(), without_sums(&path));
        assert_eq!(short_way.totals().sum().count, calls);
        assert_eq!(format!("{short_way:?}"), format!("{long_way:?}"));
    }

    #[test]
    fn each_run_of_a_restarted_server_is_skipped_by_its_own_sums() {
        let directory = tempfile::tempdir().unwrap();
        let (path, calls) = long_capture(directory.path());
        let gaps = |path: &Path| skippable_ranges(&File::open(path).unwrap()).len();
        let (once, gaps_once) = (std::fs::read(&path).unwrap(), gaps(&path));
        std::fs::write(&path, [&once[..], &once[16..]].concat()).unwrap();
        assert_eq!(gaps(&path), 2 * gaps_once);
        let twice = aggregate::read(&[&path]).unwrap();
        assert_eq!(twice.totals().sum().count, 2 * calls);
    }

    #[test]
    fn sums_that_are_cut_lose_no_interval() {
        let directory = tempfile::tempdir().unwrap();
        let (path, _) = long_capture(directory.path());
        let file = File::options().read(true).write(true).open(&path).unwrap();
        let last_sums = skippable_ranges(&file).last().unwrap().end;
        file.set_len(last_sums + 100).unwrap();
        let (cut, expected) = (aggregate::read(&[&path]).unwrap(), without_sums(&path));
        assert!(!cut.quality.is_complete() && cut.duration_ns > 0);
        assert_eq!(format!("{cut:?}"), format!("{expected:?}"));
    }
}
