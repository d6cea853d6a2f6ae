//! `--from` and `--to`, as they were typed.

/// Each is in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Time {
    /// Since the capture began.
    Offset(u64),
    /// Since midnight, by the clock that the report shows.
    OfDay(u64),
    Unix(u64),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct TimeRange {
    pub from: Option<Time>,
    pub to: Option<Time>,
}

impl TimeRange {
    pub fn narrows(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }
}
