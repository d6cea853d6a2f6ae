//! Sums records: into a profile, a sliding window, or counters.

pub mod counters;
mod finish;
pub mod fold;
mod grouping;
mod ongoing;
pub mod profile;
#[cfg(any(test, feature = "benchmark"))]
pub mod prolong;
mod pruning;
pub mod recorder;
mod series_table;
mod sums;
pub mod top_queries;
pub mod window;

use std::path::Path;

use anyhow::Result;

use self::{fold::Fold, profile::Profile};
use crate::capture;

/// The sum of one or more captures.
pub fn read(paths: &[impl AsRef<Path>]) -> Result<Profile> {
    let mut fold = Fold::default();
    for path in paths {
        capture::read(path.as_ref(), |record| fold.push(record))?;
    }
    fold.finish()
}
