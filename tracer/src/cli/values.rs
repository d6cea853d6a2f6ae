//! Parses the values of flags that several commands share.

use std::time::Duration;

use anyhow::{Result, anyhow, ensure};

use crate::{
    model::{record::Scope, syscall::Syscall},
    output::Format,
};

#[derive(clap::Args)]
pub struct Events {
    /// Also keep every call, for `report --events` and --format perfetto
    #[arg(long)]
    events: bool,
    /// Keep only the first N, to bound the memory and the capture
    #[arg(
        long,
        value_name = "N",
        default_value_t = 1_000_000,
        requires = "events"
    )]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    max_events: u64,
}

impl Events {
    /// How many calls to keep, if any. `--format perfetto` implies `--events`.
    pub fn most(&self, format: Format) -> Option<u64> {
        (self.events || format == Format::Perfetto).then_some(self.max_events)
    }
}

/// What to record, according to `-e`, `--slow` and `--raw-text`.
pub fn scope(
    names: &[String],
    parse: fn(&str) -> Result<Syscall>,
    slow: Option<Duration>,
    raw_text: bool,
) -> Result<Scope> {
    let mut syscalls = names
        .iter()
        .map(|name| parse(name))
        .collect::<Result<Vec<_>>>()?;
    syscalls.sort();
    syscalls.dedup();
    Ok(Scope {
        syscalls: (!syscalls.is_empty()).then_some(syscalls),
        slow_ns: slow.map(|threshold| threshold.as_nanos().try_into().unwrap_or(u64::MAX)),
        raw_text,
        ..Scope::default()
    })
}

/// A bare number is seconds, as for `sleep`.
pub fn duration(text: &str) -> Result<Duration> {
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration = humantime::parse_duration(&format!("{text}{unit}"));
    let duration = duration.map_err(|_| anyhow!("write a duration such as 500ms, 30s or 5m"))?;
    ensure!(!duration.is_zero(), "a trace needs some time, such as 30s");
    Ok(duration)
}

/// A bare number is refused, because it could mean us, ms or s.
pub fn threshold(text: &str) -> Result<Duration> {
    let threshold = humantime::parse_duration(text);
    threshold.map_err(|_| anyhow!("write a number and a unit, such as 500us, 10ms or 1s"))
}
