//! Numbers as people read them. Units are ASCII, for any terminal.

use std::time::{Duration, SystemTime};

/// What stands in a table where there is no value.
pub const NONE: &str = "-";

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
    }
}
