//! What `--when` takes, such as `blocked >= 5`.

use std::{fmt, str::FromStr};

use anyhow::{Context, Result, anyhow, ensure};

use crate::{
    host::clock,
    server::status_array::{OldestStatement, Running, StatusArray},
    units,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Active,
    Blocked,
    Longest,
}

#[derive(Clone, Debug)]
pub struct Condition {
    typed: String,
    subject: Subject,
    /// The least value for which it holds: a count, or nanoseconds.
    least: u64,
}

impl FromStr for Condition {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        const FORM: &str = "write a condition in quotes, such as 'active >= 20', 'blocked >= 5' or 'longest > 30s'";
        let (name, rest) = text.split_once('>').context(FORM)?;
        let subject = match name.trim() {
            "active" => Subject::Active,
            "blocked" => Subject::Blocked,
            "longest" => Subject::Longest,
            _ => return Err(anyhow!(FORM)),
        };
        let typed_value = rest.strip_prefix('=').unwrap_or(rest).trim();
        let value = match subject {
            Subject::Longest => humantime::parse_duration(typed_value)
                .ok()
                .and_then(|time| time.as_nanos().try_into().ok()),
            _ => typed_value.parse::<u64>().ok(),
        };
        let least = value
            .context("after > or >= write a number of sessions, or for longest a time with its unit, such as 30s")?
            .saturating_add((!rest.starts_with('=')).into());
        ensure!(
            least > 0,
            "that always holds; leave out --when to record all the time"
        );
        let typed = Vec::from_iter(text.split_whitespace()).join(" ");
        Ok(Self {
            typed,
            subject,
            least,
        })
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.typed)
    }
}

impl Condition {
    /// What was seen, if it holds.
    fn check(&self, running: &Running, blocked: impl FnOnce() -> Option<u64>) -> Option<String> {
        let value = match self.subject {
            Subject::Active => running.count,
            // The lock tables cost more to read, so they wait until that many sessions are active.
            Subject::Blocked => (running.count >= self.least).then(blocked)??,
            Subject::Longest => {
                clock::unix_ns().saturating_sub(running.oldest.as_ref()?.since_unix_ns)
            }
        };
        if value < self.least {
            return None;
        }
        let seen = match (self.subject, &running.oldest) {
            (
                Subject::Longest,
                Some(OldestStatement {
                    pid, application, ..
                }),
            ) => {
                let of = application
                    .as_ref()
                    .map(|name| format!(" of application \"{name}\""));
                format!(
                    "{}, in pid {pid}{}",
                    units::duration(value),
                    of.unwrap_or_default()
                )
            }
            _ => units::count(value),
        };
        Some(format!("{self} (it was {seen})"))
    }
}

/// Describes the first that holds now.
pub fn first_to_hold(all: &[Condition], statuses: &StatusArray) -> Option<String> {
    let running = statuses.running()?;
    all.iter()
        .find_map(|condition| condition.check(&running, || statuses.blocked()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_holds_from_its_threshold_on() {
        let running = Running {
            count: 20,
            oldest: Some(OldestStatement {
                since_unix_ns: clock::unix_ns() - 60_000_000_000,
                pid: 7,
                application: None,
            }),
        };
        for (text, holds) in [
            ("active >= 20", true),
            ("active>20", false),
            (" blocked > 4 ", true),
            ("blocked >= 6", false),
            ("longest > 59s", true),
            ("longest >= 1h", false),
        ] {
            let found = text
                .parse::<Condition>()
                .unwrap()
                .check(&running, || Some(5));
            assert_eq!(found.is_some(), holds, "{text}");
        }
    }

    #[test]
    fn anything_else_is_refused() {
        for text in [
            "active",
            "active < 3",
            "idle > 3",
            "longest > 30",
            "blocked >= 1s",
            "active >= 0",
        ] {
            assert!(text.parse::<Condition>().is_err(), "{text}");
        }
    }
}
