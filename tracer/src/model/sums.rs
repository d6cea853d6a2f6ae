//! The sum of one stream's intervals.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{calls::Calls, quality::Shortfall, record::Replies, storage::IntervalTotals};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sums {
    pub duration_ns: u64,
    /// By `SeriesId`.
    pub calls: Vec<Calls>,
    /// By `StatementId`.
    pub replies: Vec<Replies>,
    pub shortfalls: BTreeMap<Shortfall, u64>,
    pub intervals: Vec<IntervalTotals>,
}
