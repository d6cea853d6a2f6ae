//! Sums measures into the figures that findings, reports, diffs and checks share.
//!
//! The fields of what is `Serialize` here are JSON keys (`docs/json.md`): add freely, never rename.

pub mod budget;
pub mod commits;
pub mod files;
pub mod latencies;
pub mod prefetch;
pub mod reads;
pub mod statistics;
pub mod timing;
pub mod wal;
pub mod workers;

use self::{budget::Budget, commits::Commits, prefetch::Prefetch, reads::Reads, workers::Workers};
use crate::{
    aggregate::profile::{Profile, Query},
    model::quality::Instrument,
};

/// What was measured of one query.
pub struct Explanation {
    /// `None` where the query's beginning and end cannot be seen.
    pub budget: Option<Budget>,
    /// These two are `None` where some reads cannot be seen.
    pub reads: Option<Reads>,
    pub prefetch: Option<Prefetch>,
    /// `None` unless it used an io worker or waited for one.
    pub workers: Option<Workers>,
    /// `None` without the server's state.
    pub commits: Option<Commits>,
}

impl Explanation {
    /// `None` where the trace has no measures to trust.
    pub fn of(profile: &Profile, query: &Query) -> Option<Self> {
        profile.has(Instrument::Budgets).then(|| {
            let reads = Reads::of(profile, &query.measures);
            Self {
                budget: query.replies.map(|_| Budget::of(profile, &query.measures)),
                prefetch: reads.as_ref().map(|it| Prefetch::of(profile, query, it)),
                reads,
                workers: Workers::of(profile, &query.measures),
                commits: profile
                    .has(Instrument::ServerState)
                    .then(|| Commits::of(query)),
            }
        })
    }
}

/// `None` where there is nothing to divide by.
pub fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

pub fn total(values: impl IntoIterator<Item = u64>) -> u64 {
    values.into_iter().fold(0, u64::saturating_add)
}
