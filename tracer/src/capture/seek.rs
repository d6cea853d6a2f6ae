//! Opens a long capture quickly by seeking to its last running total.

use std::{
    fs::File,
    io::{BufReader, Read},
    ops::Range,
};

use super::frames::{self, Frame};

/// A pipe, or a capture with no running total, is read in full.
pub fn open(file: File) -> Box<dyn Read> {
    let is_regular = file.metadata().is_ok_and(|metadata| metadata.is_file());
    match is_regular.then(|| skippable_ranges(&file)) {
        Some(gaps) => Box::new(frames::read_without(file, gaps)),
        None => Box::new(BufReader::new(file)),
    }
}

/// In each stream, the intervals and running totals that come before the last intact running total,
/// which includes them all. The search stops at damage, as the reader does.
fn skippable_ranges(file: &File) -> Vec<Range<u64>> {
    let (mut gaps, mut skippable) = (Vec::new(), Vec::new());
    let mut close_stream = |skippable: &mut Vec<Frame>| {
        let is_usable = |frame: &Frame| frame.name() == b"Sums" && frame.is_intact(file);
        skippable.truncate(skippable.iter().rposition(is_usable).unwrap_or(0));
        gaps.extend(skippable.drain(..).map(|frame| frame.range));
    };
    for frame in Frame::all(file) {
        match frame.name() {
            b"Interval" | b"LongTimes" | b"Sums" => skippable.push(frame),
            _ if !frame.is_intact(file) => break,
            b"End" => close_stream(&mut skippable),
            _ => {}
        }
    }
    close_stream(&mut skippable);
    gaps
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
        let mut kept = bytes[..16].to_vec();
        for frame in Frame::all(&file).filter(|frame| frame.name() != b"Sums") {
            kept.extend(&bytes[frame.range.start as usize..frame.range.end as usize]);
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
    fn a_finished_capture_ends_with_its_sums() {
        let directory = tempfile::tempdir().unwrap();
        let file = File::open(long_capture(directory.path()).0).unwrap();
        let names = Vec::from_iter(Frame::all(&file).map(|frame| frame.name().to_vec()));
        assert_eq!(names[names.len() - 2..], [&b"Sums"[..], b"End"]);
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
