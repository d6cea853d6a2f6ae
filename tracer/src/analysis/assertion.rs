//! Parses `check`'s assertions, such as `fdatasync.p99 < 2ms`.

use anyhow::{Context, Result, anyhow, bail, ensure};

use super::{
    findings,
    quantity::{Events, Metric, Quantity, Unit},
};
use crate::model::{part::Part, syscall::Syscall};

#[derive(Debug, PartialEq)]
pub struct Assertion {
    pub term: Term,
    pub operator: Operator,
    pub value: f64,
}

#[derive(Debug, PartialEq)]
pub enum Term {
    Quantity(Quantity),
    /// How many findings have this id.
    Findings(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Below,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Above,
}

const OPERATORS: [(&str, Operator); 7] = [
    ("<", Operator::Below),
    ("<=", Operator::AtMost),
    ("==", Operator::Equal),
    ("=", Operator::Equal),
    ("!=", Operator::Unequal),
    (">=", Operator::AtLeast),
    (">", Operator::Above),
];

const TIME_UNITS: [(&str, f64); 6] = [
    ("ns", 1.0),
    ("us", 1e3),
    ("µs", 1e3),
    ("ms", 1e6),
    ("s", 1e9),
    ("min", 60e9),
];
const SIZE_UNITS: [&str; 5] = ["b", "kb", "mb", "gb", "tb"];

impl Operator {
    pub fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Below => left < right,
            Self::AtMost => left <= right,
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::AtLeast => left >= right,
            Self::Above => left > right,
        }
    }
}

impl Term {
    pub fn unit(&self) -> Unit {
        match self {
            Self::Quantity(quantity) => quantity.unit(),
            Self::Findings(_) => Unit::Count,
        }
    }
}

impl Assertion {
    /// `syscall` turns a name into a syscall, or refuses it.
    pub fn parse(text: &str, syscall: impl Fn(&str) -> Result<Syscall>) -> Result<Self> {
        let is_operator = |c: char| "<>=!".contains(c);
        let start = text.find(is_operator).context(
            "it has no comparison; write one such as 'fdatasync.p99 < 2ms', in quotes so that \
             the shell leaves < and > alone",
        )?;
        let (name, rest) = text.split_at(start);
        let (operator, value) = rest.split_at(rest.find(|c| !is_operator(c)).unwrap_or(rest.len()));
        let operator = find(&OPERATORS, operator, "comparison")?;
        let (subject, metric) = name
            .trim()
            .split_once('.')
            .context("it names no metric; write a subject and a metric, such as fadvise64.count")?;
        let value = value.trim();
        match (subject, metric) {
            ("round_trips" | "commits", "errors" | "bytes" | "device_bytes") => {
                bail!(
                    "{subject} have no {metric} that syscalls could show; check a count or a time"
                )
            }
            ("temp", "device_bytes") => bail!("temp stands for writes; use temp.bytes"),
            ("io_uring", "device_bytes") => bail!("that is not kept apart; use reads.device_bytes"),
            _ => {}
        }
        let term = match subject {
            "findings" => Term::Findings(find(
                &Vec::from_iter(findings::RULES.iter().map(|rule| (rule.id, rule.id))),
                metric,
                "finding",
            )?),
            "budget" => Term::Quantity(budget(metric, value.ends_with('%'))?),
            _ => Term::Quantity(Quantity::Of(
                events(subject, syscall)?,
                parse_metric(metric)?,
            )),
        };
        Ok(Self {
            value: parse_value(value, term.unit())?,
            term,
            operator,
        })
    }
}

fn find<T: Clone>(names: &[(&str, T)], typed: &str, what: &str) -> Result<T> {
    let found = names
        .iter()
        .find(|(name, _)| *name == typed)
        .map(|(_, value)| value.clone());
    let names: Vec<_> = names.iter().map(|&(name, _)| name).collect();
    found.with_context(|| format!("unknown {what} {typed:?}; use one of {}", names.join(", ")))
}

fn budget(name: &str, as_share: bool) -> Result<Quantity> {
    let mut names = vec![("wall", None)];
    names.extend(Part::ALL.map(|part| (part.key(), Some(part))));
    Ok(match find(&names, name, "part of the budget")? {
        Some(part) if as_share => Quantity::BudgetShare(part),
        part => Quantity::Budget(part),
    })
}

fn events(subject: &str, syscall: impl Fn(&str) -> Result<Syscall>) -> Result<Events> {
    find(&Events::NAMED, subject, "subject").or_else(|_| {
        let syscalls = subject.split('+').map(|name| syscall(name.trim()));
        Ok(Events::Syscalls(syscalls.collect::<Result<_>>()?))
    })
}

fn parse_metric(name: &str) -> Result<Metric> {
    match name.strip_prefix('p').and_then(|rank| rank.parse().ok()) {
        Some(rank @ 1..=99) => Ok(Metric::Percentile(rank)),
        _ => find(&Metric::NAMED, name, "metric").map_err(|error| anyhow!("{error}, or p1 to p99")),
    }
}

fn parse_value(text: &str, unit: Unit) -> Result<f64> {
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let suffix = suffix.trim().to_lowercase();
    let (scale, example) = match unit {
        Unit::Count => (suffix.is_empty().then_some(1.0), "a plain number"),
        Unit::Fraction => ((suffix == "%").then_some(0.01), "a share such as 20%"),
        Unit::Ns => (
            find(&TIME_UNITS, &suffix, "unit").ok(),
            "a time with its unit, such as 2ms",
        ),
        Unit::Bytes => {
            let power = SIZE_UNITS.iter().position(|unit| *unit == suffix);
            let power = power.or(suffix.is_empty().then_some(0));
            (
                power.map(|power| 1024f64.powi(power as i32)),
                "a size such as 8192 or 10MB",
            )
        }
    };
    let value = match (number.parse::<f64>(), scale) {
        (Ok(number), Some(scale)) => number * scale,
        (Ok(0.0), None) if suffix.is_empty() => 0.0,
        _ => bail!("{text:?} is not {example}"),
    };
    ensure!(value.is_finite(), "{text:?} is too large");
    Ok(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Assertion> {
        Assertion::parse(text, |name| Ok(Syscall(name.into())))
    }

    #[test]
    fn reads_each_unit() {
        for (text, name, value) in [
            ("fdatasync.p99<2ms", "fdatasync.p99", 2e6),
            (
                " pread64 + preadv.bytes >= 1.5 MB",
                "pread64+preadv.bytes",
                1_572_864.0,
            ),
            ("budget.wal_sync < 50%", "budget.wal_sync", 0.5),
            ("budget.wall = 0", "budget.wall", 0.0),
            ("commits.per_trip != 0.25", "commits.per_trip", 0.25),
        ] {
            let parsed = parse(text).unwrap();
            assert!(
                matches!(&parsed.term, Term::Quantity(quantity) if quantity.to_string() == name),
                "{text}"
            );
            assert_eq!(parsed.value, value, "{text}");
        }
    }

    #[test]
    fn says_what_is_wrong() {
        for (text, complaint) in [
            ("fdatasync.p99", "no comparison"),
            ("fdatasync > 1", "no metric"),
            ("fdatasync.p99 < 2", "with its unit"),
            ("fdatasync.count < 2ms", "plain number"),
            ("fdatasync.count <", "plain number"),
            ("fdatasync.count => 1", "unknown comparison"),
            ("fdatasync.p100 < 1s", "p1 to p99"),
            ("budget.wall < 5%", "with its unit"),
            ("budget.disk < 5%", "wal_sync"),
            ("round_trips.errors = 0", "have no errors"),
            ("findings.slow = 0", "commit-flush"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(complaint), "{text}: {error}");
        }
    }

    proptest::proptest! {
        #[test]
        fn never_panics(text in "[a-zµé0-9.+<>=! %]{0,24}") {
            let _ = parse(&text);
        }
    }
}
