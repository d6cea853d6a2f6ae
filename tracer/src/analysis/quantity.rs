//! The named numbers that `check` asserts on and `diff` compares.

use std::fmt;

use serde::Serialize;

use super::explain::{budget::Budget, ratio, reads::Reads};
use crate::{
    aggregate::profile::{NamedOwner, Profile, Query},
    model::{
        calls::{Calls, FileClass, RowKey, Rows},
        latency::Timed,
        measure::{CommitKind, Measure, Measures, Reader},
        part::Part,
        quality::{Instrument, NEEDS_QUERIES},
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
    pub const NAMED: [(&str, Self); 4] = [
        ("round_trips", Self::RoundTrips),
        ("commits", Self::Commits),
        ("reads", Self::Reads),
        ("io_uring", Self::IoUring),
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

/// The calls and measures of one query, or of several.
pub struct Sample<'a> {
    pub profile: &'a Profile,
    pub rows: Rows,
    measures: Measures,
    budget: Budget,
    /// `None` where they could not be seen.
    pub round_trips: Option<u64>,
}

impl<'a> Sample<'a> {
    pub fn of(profile: &'a Profile, queries: &[Query]) -> Self {
        let mut measures = Measures::default();
        queries.iter().for_each(|it| measures.absorb(&it.measures));
        let mut trips = queries.iter().map(|it| it.replies);
        Self {
            profile,
            rows: Rows::merged(queries.iter().map(|it| &it.rows)),
            budget: Budget::of(profile, &measures),
            measures,
            round_trips: trips.try_fold(0u64, |sum, it| Some(sum.saturating_add(it?.round_trips))),
        }
    }

    /// The longest that was seen of the events that an edge of the trace cut.
    pub fn longest_cut_ns(&self, events: &Events) -> Option<u64> {
        let calls = self.profile.partial_calls.iter().map(|it| &it.call);
        let longest = |wanted: &dyn Fn(&RowKey) -> bool| {
            let calls = calls.filter(|it| !it.is_idle() && wanted(&it.row));
            calls.map(|it| it.observed_ns).max()
        };
        match events {
            Events::Syscalls(syscalls) => longest(&|row| syscalls.contains(&row.syscall)),
            Events::Reads => {
                longest(&|row| row.file_class == Some(FileClass::Relation) && row.syscall.reads())
            }
            Events::IoUring => longest(&|row| row.syscall.0 == "io_uring_enter"),
            Events::Commits => longest(&|row| {
                let part = row.wait_event.as_ref().and_then(waits::part_of);
                row.role.0 == Role::CLIENT_BACKEND && part.is_some_and(Part::makes_durable)
            }),
            Events::RoundTrips => {
                let cut = [Measure::EarlyTrip, Measure::UnfinishedTrip];
                let cut = self.measures.sum_where(|it| cut.contains(it));
                Some(cut.latency.max_ns).filter(|&it| it > 0)
            }
        }
    }

    /// Whether it rests on a call in flight at the end of a log, which does not say when it ended.
    pub fn may_outlast_log(&self, quantity: &Quantity) -> bool {
        let mut calls = self.profile.partial_calls.iter();
        self.profile.header.scope.imported
            && match quantity {
                Quantity::Of(events, Metric::Max) => self.longest_cut_ns(events).is_some(),
                Quantity::Of(..) => false,
                _ => calls.any(|it| matches!(it.owner, NamedOwner::Query(_))),
            }
    }

    /// Whether so much went to unfinished round trips that it would distort a mean of the rest.
    pub fn is_mostly_unfinished(&self) -> bool {
        self.measures.time_ns(Measure::UnfinishedTrip) > self.budget.wall_ns / 4
    }

    fn require(&self, instrument: Instrument) -> Result<(), String> {
        self.profile
            .lacks(instrument)
            .map_or(Ok(()), |reason| Err(reason.into()))
    }

    fn trips(&self) -> Result<u64, String> {
        if !self.profile.header.has(Instrument::Queries) {
            return Err(NEEDS_QUERIES.into());
        }
        self.round_trips
            .ok_or_else(|| self.profile.why_trips_are_unseen().into())
    }

    fn calls(&self, events: &Events) -> Result<Calls, String> {
        let (header, measures) = (&self.profile.header, &self.measures);
        if let Events::Syscalls(syscalls) = events {
            return match syscalls.iter().find(|it| !header.scope.includes(it)) {
                Some(Syscall(name)) => Err(format!("{name} was not among the syscalls of -e")),
                None => Ok(self.rows.sum_where(|key| syscalls.contains(&key.syscall))),
            };
        }
        self.require(Instrument::Budgets)?;
        match (events, self.profile.why_reads_are_unseen()) {
            (Events::Reads, Some(reason)) => return Err(reason.into()),
            (Events::IoUring, _) if self.profile.uses_io_uring => {
                self.require(Instrument::IoUring)?
            }
            (Events::Commits, _) => self.require(Instrument::ServerState)?,
            _ => {}
        }
        Ok(match events {
            Events::RoundTrips => self.trips().map(|_| measures.get(Measure::RoundTrip))?,
            Events::Commits => measures.sum_where(|it| {
                matches!(
                    it,
                    Measure::Commit(CommitKind::Leader | CommitKind::Follower)
                )
            }),
            Events::IoUring => measures.reads_where(|it| it.reader == Reader::IoUring),
            _ => Calls {
                device_bytes: Reads::of(self.profile, measures).and_then(|it| it.device_bytes),
                ..measures.reads_where(|_| true)
            },
        })
    }

    /// The error says why it is unknown.
    pub fn value(&self, quantity: &Quantity) -> Result<f64, String> {
        let budget = || {
            self.require(Instrument::Budgets)?;
            self.trips().map(|_| &self.budget)
        };
        let time_in = |part: Part| -> Result<u64, String> {
            let reason = self.profile.why_part_is_unseen(part);
            (budget()?.parts_ns.get(part)).ok_or_else(|| reason.unwrap_or_default().into())
        };
        let value = match quantity {
            Quantity::Budget(None) => budget()?.wall_ns,
            Quantity::Budget(Some(part)) => time_in(*part)?,
            Quantity::BudgetShare(part) => {
                let share = ratio(time_in(*part)?, budget()?.wall_ns);
                return share.ok_or_else(|| "no query ran".into());
            }
            // Those that the trace's start cut are counted, although they cannot be timed.
            Quantity::Of(Events::RoundTrips, Metric::Count) => self.trips()?,
            Quantity::Of(Events::Commits, Metric::Count) => {
                self.require(Instrument::Budgets)?;
                self.require(Instrument::ServerState)?;
                self.measures
                    .sum_where(|it| matches!(it, Measure::Commit(_)))
                    .count
            }
            Quantity::Of(events, Metric::PerTrip) => {
                let count = self.value(&Quantity::Of(events.clone(), Metric::Count))?;
                let each = ratio(count as u64, self.trips()?);
                return each.ok_or_else(|| "no round trip ended during the trace".into());
            }
            Quantity::Of(events, metric) => self.metric(&self.calls(events)?, *metric)?,
        };
        Ok(value as f64)
    }

    fn metric(&self, calls: &Calls, metric: Metric) -> Result<u64, String> {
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
                self.require(Instrument::DeviceBytes)?;
                (
                    calls.device_bytes.or(none_if_empty),
                    "only reads and prefetches have device bytes",
                )
            }
            Metric::Mean => (calls.mean_ns(), untimed),
            Metric::Max => (calls.latency.max().filter(|_| calls.count > 0), untimed),
            Metric::Percentile(rank) => {
                let found = calls.latency.quantiles([f64::from(rank) / 100.0]);
                (found.map(|[it]| it), untimed)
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
                let names: Vec<_> = syscalls.iter().map(|it| it.0.as_str()).collect();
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
    names
        .iter()
        .find(|it| it.1 == *wanted)
        .map_or("", |it| it.0)
}
