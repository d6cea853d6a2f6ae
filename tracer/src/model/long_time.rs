//! Time that began in an earlier interval than the one that counts it.

use serde::{Deserialize, Serialize};

use super::record::{Pid, SeriesId};

/// A measure's time within one long call, or one long gap between calls.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LongTime {
    pub measure: SeriesId,
    pub start_ns: i64,
    pub length_ns: u64,
    /// Less than the length if the measure has only a part of it, such as the waits for a CPU.
    pub time_ns: u64,
    /// The row that counts the call. `None` for a gap, and for a call that an edge of the trace cut.
    pub call: Option<(SeriesId, Option<Pid>)>,
}

impl LongTime {
    /// How much of the time had passed by then. It is taken to be spread evenly.
    pub fn before(&self, moment_ns: u64) -> u64 {
        let passed_ns = (i128::from(moment_ns) - i128::from(self.start_ns))
            .clamp(0, self.length_ns.into())
            .cast_unsigned();
        (passed_ns * u128::from(self.time_ns))
            .checked_div(self.length_ns.into())
            .unwrap_or(0) as u64
    }

    pub fn end_ns(&self) -> i64 {
        self.start_ns.saturating_add_unsigned(self.length_ns)
    }
}
