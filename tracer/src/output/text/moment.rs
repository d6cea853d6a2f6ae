//! When something happened and in which process, as far as a trace knows.

use crate::{
    analysis::summary::Summary,
    model::record::{Clock, Pid},
    units,
};

pub fn time(summary: &Summary, offset_ns: i64) -> String {
    match summary.header.clock {
        Clock::Unix | Clock::TimeOfDay => {
            units::timestamp(summary.header.clock_ns_at(offset_ns))[11..23].into()
        }
        Clock::Elapsed => format!("{:+.3} s", offset_ns as f64 / 1e9),
        Clock::Absent => units::NONE.into(),
    }
}

/// How long a call in flight was seen.
pub fn observed(summary: &Summary, ns: u64) -> String {
    summary
        .observed_ns(ns)
        .map_or_else(|| "unknown".into(), units::duration)
}

pub fn pid(pid: Option<Pid>) -> String {
    pid.map_or_else(|| "unknown".into(), |pid| pid.0.to_string())
}
