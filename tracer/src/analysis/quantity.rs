//! The named numbers that `check` asserts on and `diff` compares.

use std::fmt;

use serde::Serialize;

use super::{
    coverage::{Known, Need},
    ratio,
    summary::{QuerySummary, Summary, timing::Timing},
};
use crate::{
    model::{
        calls::{Calls, RowKey},
        latency::{Latency, Timed},
        measure::Measure,
        part::Part,
        role::Role,
        syscall::Syscall,
    },
    pg::waits,
    units,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Quantity {
    Of(Events, Metric),
    /// `None` for the whole wall time.
    Budget(Option<Part>),
    BudgetShare(Part),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Events {
    Syscalls(Vec<Syscall>),
    RoundTrips,
    Commits,
    /// Of tables and indexes, under any `io_method`.
    Reads,
    IoUring,
    /// Writes to temporary files.
    Temp,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric {
    Count,
    PerTrip,
    Errors,
    Bytes,
    DeviceBytes,
    Total,
    Mean,
    Max,
    Percentile(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Count,
    Bytes,
    Ns,
    Fraction,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Count => units::number(value),
            Self::Bytes => units::bytes(value.round() as u64),
            Self::Ns => units::duration(value.round() as u64),
            Self::Fraction => units::percent(value),
        }
    }
}

impl Events {
    pub const NAMED: [(&str, Self); 5] = [
        ("round_trips", Self::RoundTrips),
        ("commits", Self::Commits),
        ("reads", Self::Reads),
        ("io_uring", Self::IoUring),
        ("temp", Self::Temp),
    ];
}

impl Metric {
    pub const NAMED: [(&str, Self); 8] = [
        ("count", Self::Count),
        ("per_trip", Self::PerTrip),
        ("errors", Self::Errors),
        ("bytes", Self::Bytes),
        ("device_bytes", Self::DeviceBytes),
        ("total", Self::Total),
        ("mean", Self::Mean),
        ("max", Self::Max),
    ];
}

/// Looks quantities up in one query's figures, or in those of several together.
#[derive(Clone, Copy)]
pub struct Sample<'a> {
    pub summary: &'a Summary,
    pub query: &'a QuerySummary,
}

impl Sample<'_> {
    /// What was seen of the events that an edge of the trace cut. `None` if there were none.
    pub fn cut(&self, events: &Events) -> Option<Latency> {
        let of_calls = |wanted: &dyn Fn(&RowKey) -> bool| {
            let calls = self
                .summary
                .partial_calls
                .iter()
                .map(|partial| &partial.call);
            let mut seen = None::<Latency>;
            for call in calls.filter(|call| !call.is_idle() && wanted(&call.row)) {
                seen.get_or_insert_default().record_in_sum(call.observed_ns);
            }
            seen
        };
        match events {
            Events::Syscalls(syscalls) => of_calls(&|row| syscalls.contains(&row.syscall)),
            Events::Reads => of_calls(&RowKey::reads_relation),
            Events::Temp => of_calls(&RowKey::writes_temp),
            Events::IoUring => of_calls(&|row| row.syscall.0 == "io_uring_enter"),
            Events::Commits => of_calls(&|row| {
                let part = row.wait_event.as_ref().and_then(waits::part_of);
                row.role.0 == Role::CLIENT_BACKEND && part.is_some_and(Part::makes_durable)
            }),
            Events::RoundTrips => self.query.cut_round_trips(),
        }
    }

    /// Whether so much went to unfinished round trips that it would distort a mean of the rest.
    pub fn is_mostly_unfinished(&self) -> bool {
        let measures = &self.query.measures;
        let spent = measures.sum_where(|measure| matches!(measure, Measure::Spent(_)));
        measures.time_ns(Measure::UnfinishedTrip) > spent.latency.total_ns / 4
    }

    fn round_trips(&self) -> Known<u64> {
        self.summary.coverage.require(&[Need::Queries])?;
        Ok(self.query.replies.as_ref()?.round_trips)
    }

    pub(super) fn calls(&self, events: &Events) -> Known<Calls> {
        let (coverage, query) = (&self.summary.coverage, self.query);
        let as_calls = |timing: &Timing| Calls {
            count: timing.count,
            latency: timing.latency.clone(),
            ..Calls::default()
        };
        Ok(match events {
            Events::Syscalls(syscalls) => {
                let scope = &self.summary.header.scope;
                if let Some(Syscall(name)) =
                    syscalls.iter().find(|syscall| !scope.includes(syscall))
                {
                    return Err(format!("{name} was not among the syscalls of -e"));
                }
                query.rows.sum_where(|key| syscalls.contains(&key.syscall))
            }
            Events::RoundTrips => as_calls(&query.budget.as_ref()?.round_trips),
            Events::Commits => as_calls(&query.commits.as_ref()?.waited),
            Events::Reads => query.reads.as_ref()?.all.clone(),
            // It takes no probe to know that a server without io_uring read nothing through it.
            Events::IoUring if !coverage.uses_io_uring && coverage.has(Need::Measures) => {
                Calls::default()
            }
            Events::IoUring => query.io_uring_reads.clone()?,
            Events::Temp => query.temp_writes(coverage)?,
        })
    }

    pub fn value(&self, quantity: &Quantity) -> Known<f64> {
        let budget = self.query.budget.as_ref();
        let time_in = |part: Part| -> Known<u64> {
            let time_ns = budget?.parts_ns.get(part).unwrap_or(0);
            (self.summary.coverage.require(&[Need::Part(part)])).and(Ok(time_ns))
        };
        let value = match quantity {
            Quantity::Budget(None) => budget?.wall_ns,
            Quantity::Budget(Some(part)) => time_in(*part)?,
            Quantity::BudgetShare(part) => {
                let share = ratio(time_in(*part)?, budget?.wall_ns);
                return share.ok_or_else(|| "no query ran".into());
            }
            // Those that the trace's start cut are counted, although they cannot be timed.
            Quantity::Of(Events::RoundTrips, Metric::Count) => self.round_trips()?,
            Quantity::Of(Events::Commits, Metric::Count) => self.query.commits.as_ref()?.count,
            Quantity::Of(events, Metric::PerTrip) => {
                let count = self.value(&Quantity::Of(events.clone(), Metric::Count))?;
                let each = ratio(count as u64, self.round_trips()?);
                return each.ok_or_else(|| "no round trip ended during the trace".into());
            }
            Quantity::Of(events, metric) => self.metric(&self.calls(events)?, *metric)?,
        };
        Ok(value as f64)
    }

    fn metric(&self, calls: &Calls, metric: Metric) -> Known<u64> {
        let none_if_empty = (calls.count == 0).then_some(0);
        let untimed = match calls.latency.timed {
            Timed::Each => "there was none to time",
            _ if calls.summary_ns.is_some() => "a table of strace -c holds no latencies",
            _ => "the log was recorded without -T",
        };
        let (value, otherwise) = match metric {
            Metric::Count | Metric::PerTrip => return Ok(calls.count),
            Metric::Errors => return Ok(calls.errors),
            Metric::Total => (calls.latency.total(), untimed),
            Metric::Bytes if calls.summary_ns.is_some() => {
                (None, "a table of strace -c holds no bytes")
            }
            Metric::Bytes => (calls.bytes.or(none_if_empty), "it has no byte count"),
            Metric::DeviceBytes => {
                self.summary.coverage.require(&[Need::DeviceBytes])?;
                (
                    calls.device_bytes.or(none_if_empty),
                    "only reads and prefetches have device bytes",
                )
            }
            Metric::Mean => (calls.mean_ns(), untimed),
            Metric::Max => (calls.latency.max().filter(|_| calls.count > 0), untimed),
            Metric::Percentile(rank) => {
                let found = calls.latency.quantiles([f64::from(rank) / 100.0]);
                (found.map(|[ns]| ns), untimed)
            }
        };
        value.ok_or_else(|| otherwise.into())
    }
}

impl Quantity {
    pub fn unit(&self) -> Unit {
        match self {
            Self::Of(_, Metric::Count | Metric::PerTrip | Metric::Errors) => Unit::Count,
            Self::Of(_, Metric::Bytes | Metric::DeviceBytes) => Unit::Bytes,
            Self::BudgetShare(_) => Unit::Fraction,
            Self::Of(..) | Self::Budget(_) => Unit::Ns,
        }
    }

    /// Whether it is a sum over calls, so that more calls can only raise it.
    pub fn is_sum(&self) -> bool {
        !matches!(
            self,
            Self::BudgetShare(_)
                | Self::Of(
                    _,
                    Metric::PerTrip | Metric::Mean | Metric::Max | Metric::Percentile(_)
                )
        )
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (events, metric) = match self {
            Self::Budget(None) => return write!(out, "budget.wall"),
            Self::Budget(Some(part)) | Self::BudgetShare(part) => {
                return write!(out, "budget.{}", part.key());
            }
            Self::Of(events, metric) => (events, metric),
        };
        match events {
            Events::Syscalls(syscalls) => {
                let names: Vec<_> = syscalls.iter().map(|syscall| syscall.0.as_str()).collect();
                write!(out, "{}.", names.join("+"))?;
            }
            _ => write!(out, "{}.", name_in(&Events::NAMED, events))?,
        }
        match metric {
            Metric::Percentile(rank) => write!(out, "p{rank}"),
            _ => write!(out, "{}", name_in(&Metric::NAMED, metric)),
        }
    }
}

fn name_in<'a, T: PartialEq>(names: &[(&'a str, T)], wanted: &T) -> &'a str {
    let found = names.iter().find(|(_, value)| value == wanted);
    found.map_or("", |(name, _)| name)
}
