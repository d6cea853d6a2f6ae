//! Sums records: into a profile, a sliding window, or counters.

pub mod applications;
mod clients;
pub mod counters;
mod finish;
pub mod fold;
mod grouping;
mod joining;
mod ongoing;
pub mod profile;
#[cfg(any(test, feature = "benchmark"))]
pub mod prolong;
mod pruning;
mod range;
pub mod recorder;
pub mod rotation;
mod series_table;
mod sums;
pub mod top_queries;
pub mod window;

use std::path::Path;

use anyhow::Result;

use self::{fold::Fold, profile::Profile};
use crate::{
    capture,
    model::{client::ClientFilter, time_range::TimeRange},
};

/// The sum of one or more captures, or directories of them.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Profile> {
    read_part(paths, TimeRange::default(), &ClientFilter::default())
}

/// The same for a range of time, and with other clients' queries set apart.
pub fn read_part(
    paths: &[impl AsRef<Path>],
    range: TimeRange,
    filter: &ClientFilter,
) -> Result<Profile> {
    let (paths, mut fold) = (capture::directory::expand(paths)?, Fold::default());
    if range.narrows() {
        range::read(&paths, range, &mut fold)?;
    } else {
        for path in paths {
            capture::read(&path, |record| fold.push(record))?;
        }
    }
    fold.finish_for(filter)
}

/// The sum of several runs of one workload. The range is taken from each run by itself.
pub fn read_runs(
    paths: &[impl AsRef<Path>],
    range: TimeRange,
    filter: &ClientFilter,
) -> Result<Profile> {
    if !range.narrows() {
        return read_part(paths, range, filter);
    }
    let mut fold = Fold::default();
    for path in paths {
        range::read(&[path], range, &mut fold)?;
    }
    fold.finish_for(filter)
}
