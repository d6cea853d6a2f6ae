//! The flags that choose clients and a range of time.

use anyhow::{Result, anyhow};

use crate::model::{
    client::ClientFilter,
    time_range::{Time, TimeRange},
};

#[derive(clap::Args, Default)]
pub struct ClientFlags {
    /// Keep only the queries of sessions with this application_name
    #[arg(long, value_name = "NAME")]
    application: Option<String>,
    /// Keep only the queries of sessions that logged in as this user
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
}

impl ClientFlags {
    pub fn filter(&self) -> ClientFilter {
        ClientFilter {
            application: self.application.clone(),
            user: self.user.clone(),
        }
    }
}

#[derive(clap::Args)]
pub struct RangeFlags {
    /// Begin here: a time of day in UTC (14:03:20), an RFC 3339 time, or an offset from the start (90s)
    #[arg(long, value_name = "TIME", value_parser = time)]
    from: Option<Time>,
    /// End here
    #[arg(long, value_name = "TIME", value_parser = time)]
    to: Option<Time>,
}

impl RangeFlags {
    pub fn range(&self) -> TimeRange {
        TimeRange {
            from: self.from,
            to: self.to,
        }
    }
}

fn time(text: &str) -> Result<Time> {
    // The report, and PostgreSQL's log, put this after a time.
    let utc = text.trim().strip_suffix(" UTC");
    let text = utc.unwrap_or(text.trim());
    let unix = || {
        let zoned = utc.map_or(text.into(), |text| format!("{text}Z"));
        Some(Time::Unix(
            zoned
                .parse::<jiff::Timestamp>()
                .ok()?
                .as_nanosecond()
                .try_into()
                .ok()?,
        ))
    };
    let of_day = || {
        // A date, or an offset from UTC, would be parsed and then ignored.
        let is_bare = text.contains(':') && !text.contains(['-', '+']);
        let padded = if text.find(':') == Some(1) {
            format!("0{text}")
        } else {
            text.into()
        };
        let time = padded
            .parse::<jiff::civil::Time>()
            .ok()
            .filter(|_| is_bare)?;
        Some(Time::OfDay(
            time.duration_since(jiff::civil::Time::midnight())
                .as_nanos() as u64,
        ))
    };
    let offset = || {
        let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
        let offset = humantime::parse_duration(&format!("{text}{unit}")).ok()?;
        Some(Time::Offset(offset.as_nanos().try_into().ok()?))
    };
    unix().or_else(of_day).or_else(offset).ok_or_else(|| {
        anyhow!("write a time of day in UTC (14:03:20), a time with its date and zone (2027-01-31T15:03:20+01:00), or an offset from the start (90s)")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_time_is_told_from_the_others() {
        const S: u64 = 1_000_000_000;
        for (text, expected) in [
            ("90s", Some(Time::Offset(90 * S))),
            ("0", Some(Time::Offset(0))),
            ("14", Some(Time::Offset(14 * S))),
            ("1m 1.5s", Some(Time::Offset(61 * S + S / 2))),
            ("3:10", Some(Time::OfDay(11_400 * S))),
            ("00:01:02.5 UTC", Some(Time::OfDay(62 * S + S / 2))),
            ("1970-01-02T01:00:00+01:00", Some(Time::Unix(86_400 * S))),
            ("1970-01-02 00:00:00.000 UTC", Some(Time::Unix(86_400 * S))),
            ("1970-01-02 00:00:00", None),
            ("14:03:20+01:00", None),
            ("25:00", None),
            ("-5s", None),
        ] {
            assert_eq!(time(text).ok(), expected, "{text}");
        }
    }
}
