//! Makes a long capture by repeating a short one's intervals, for benchmarks and tests.

use std::path::Path;

use anyhow::{Context, Result};

use super::recorder::Recorder;
use crate::{
    capture::{self, CaptureFile},
    model::record::Record,
};

/// Writes the long capture, and returns how many times it repeats the intervals.
pub fn prolong(short: &Path, long: &Path, duration_ns: u64) -> Result<u64> {
    let mut recorder = Recorder::new(Some(CaptureFile::create(long, None)?));
    let repeats = repeat_intervals(short, duration_ns, |record| recorder.push(vec![record]))?;
    recorder.capture.map(|_| repeats)
}

/// Passes the long capture's records to `append`, without its running totals.
pub(crate) fn repeat_intervals(
    short: &Path,
    duration_ns: u64,
    mut append: impl FnMut(Record) -> Result<()>,
) -> Result<u64> {
    let mut intervals = Vec::new();
    capture::read_from(std::fs::File::open(short)?, "it", |record| {
        match record {
            Record::Interval(interval) => intervals.push(interval),
            Record::End | Record::Sums(_) | Record::LongTimes(..) => {}
            other => append(other)?,
        }
        Ok(())
    })?;
    let period_ns = intervals.last().context("no interval")?.end_ns;
    let repeats = duration_ns.div_ceil(period_ns);
    for repeat in 0..repeats {
        for mut interval in intervals.iter().cloned() {
            interval.end_ns += repeat * period_ns;
            append(Record::Interval(interval))?;
        }
    }
    append(Record::End)?;
    Ok(repeats)
}
