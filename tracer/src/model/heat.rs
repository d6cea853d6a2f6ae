//! How latencies were spread in one interval, coarsely, to be drawn over time.

use serde::{Deserialize, Serialize};

use super::{
    calls::{Calls, FileClass, RowKey},
    histogram::{Bucket, Histogram},
    measure::Measure,
    role::Role,
};

/// This many neighbouring buckets are one here: half of a power of two.
pub const JOINED: u16 = 4;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heat {
    pub wal_syncs: Histogram,
    pub reads: Histogram,
    pub round_trips: Histogram,
    /// The checkpointer wrote or synced tables and indexes.
    pub has_checkpoint: bool,
}

impl Heat {
    pub fn add_measure(&mut self, measure: &Measure, calls: &Calls) {
        let sum = match measure {
            Measure::WalSync(_) => &mut self.wal_syncs,
            Measure::Read(_) => &mut self.reads,
            Measure::RoundTrip => &mut self.round_trips,
            _ => return,
        };
        add(sum, &calls.latency.buckets);
    }

    pub fn add_row(&mut self, row: &RowKey) {
        self.has_checkpoint |=
            row.file_class == Some(FileClass::Relation) && row.role.0 == Role::CHECKPOINTER;
    }

    #[must_use]
    pub fn plus(mut self, other: &Self) -> Self {
        add(&mut self.wal_syncs, &other.wal_syncs);
        add(&mut self.reads, &other.reads);
        add(&mut self.round_trips, &other.round_trips);
        self.has_checkpoint |= other.has_checkpoint;
        self
    }
}

fn add(sum: &mut Histogram, more: &Histogram) {
    for (Bucket(number), count) in more.counts() {
        sum.add(Bucket(number - number % JOINED), count);
    }
}
