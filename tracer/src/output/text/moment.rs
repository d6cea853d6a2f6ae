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

/// As `--from` and `--to` take it. Tenths of a second are enough to tell which edge of an interval is
/// meant.
pub fn flag_value(summary: &Summary, offset_ns: i64) -> String {
    const HALF_A_DAY: u64 = 12 * 3_600_000_000_000;
    const HALF_A_TENTH: i64 = 50_000_000;
    let earlier_ns = summary.range_offset_ns.unwrap_or(0);
    let is_long = summary.duration_ns.unwrap_or(0).saturating_add(earlier_ns) > HALF_A_DAY;
    let time = units::timestamp(
        summary
            .header
            .clock_ns_at(offset_ns.saturating_add(HALF_A_TENTH)),
    );
    match summary.header.clock {
        Clock::Unix if is_long => format!("{}Z", &time[..21]),
        Clock::Unix | Clock::TimeOfDay if !is_long => time[11..21].into(),
        _ => format!(
            "{:.1}s",
            offset_ns.saturating_add_unsigned(earlier_ns) as f64 / 1e9
        ),
    }
}

pub fn range(summary: &Summary, start_ns: i64, duration_ns: u64) -> [String; 2] {
    [0, duration_ns].map(|ns| flag_value(summary, start_ns.saturating_add_unsigned(ns)))
}

/// To the second, for the axis of a chart.
pub fn second(summary: &Summary, offset_ns: i64) -> String {
    match summary.header.clock {
        Clock::Unix | Clock::TimeOfDay => time(summary, offset_ns)[..8].into(),
        Clock::Elapsed | Clock::Absent => flag_value(summary, offset_ns),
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
