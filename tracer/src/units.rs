//! Numbers as people read them. Units are ASCII, for any terminal.

use std::time::{Duration, SystemTime};

/// What stands in a table where there is no value.
pub const NONE: &str = "-";

pub const SECOND_NS: u64 = 1_000_000_000;

/// With thousands separators.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev();
    let groups: Vec<_> = groups.map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 call`, `2 calls`.
pub fn counted(number: u64, singular: &str, plural: &str) -> String {
    let noun = if number == 1 { singular } else { plural };
    format!("{} {noun}", count(number))
}

pub fn duration(ns: u64) -> String {
    scaled(ns, 1000.0, &["ns", "us", "ms", "s"])
}

/// In powers of 1024, as PostgreSQL's own units are.
pub fn bytes(bytes: u64) -> String {
    scaled(bytes, 1024.0, &["B", "kB", "MB", "GB", "TB"])
}

/// A fraction. Only 0 and 1 themselves read as 0% and 100%.
pub fn percent(fraction: f64) -> String {
    match fraction * 100.0 {
        share if share > 0.0 && share < 0.5 => "<1%".into(),
        share if (99.5..100.0).contains(&share) => ">99%".into(),
        share => format!("{share:.0}%"),
    }
}

/// A rate or a mean, with no more decimals than its size calls for.
pub fn number(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 => count(value as u64),
        ..0.0095 => "<0.01".into(),
        ..0.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => count(value.round() as u64),
    }
}

pub fn or_none<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| NONE.into(), show)
}

/// To three significant digits.
fn scaled(number: u64, step: f64, units: &[&str]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let decimals = match value {
        _ if unit == 0 => 0,
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{}", units[unit])
}

/// RFC 3339 in UTC, to the microsecond.
pub fn timestamp(unix_ns: u64) -> String {
    let time = SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns);
    humantime::format_rfc3339_micros(time).to_string()
}

/// As in `14:03:59 UTC`, to look up in a server's log.
pub fn time_of_day(unix_ns: u64) -> String {
    format!("{} UTC", &timestamp(unix_ns)[11..19])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_into_the_next_unit() {
        let durations = [0, 999, 1_000, 9_996, 999_600, 61_500_000_000].map(duration);
        assert_eq!(
            durations,
            ["0ns", "999ns", "1.00us", "10.0us", "1.00ms", "61.5s"]
        );
        assert_eq!(
            [1023, 8192, 42_352_640].map(bytes),
            ["1023B", "8.00kB", "40.4MB"]
        );
        assert_eq!([0, 999, 1_234_567].map(count), ["0", "999", "1,234,567"]);
        assert_eq!(
            [0.0, 0.001, 0.5, 0.999, 1.0].map(percent),
            ["0%", "<1%", "50%", ">99%", "100%"]
        );
        assert_eq!(
            [2.0, 0.001, 0.25, 7.06, 1234.5].map(number),
            ["2", "<0.01", "0.25", "7.1", "1,235"]
        );
    }
}
