//! The things that the probes report with an owner.

use std::ops::Range;

use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey},
    event,
    owner::OwnerKey,
    task::{RoleKey, Task},
};

use crate::model::measure::Measure;

/// Its owner may be a token, or a statement whose text has not arrived yet.
pub enum Observation {
    Cell(CellKey, Cell),
    Slow(Box<event::SlowCall>),
    Single(event::SingleCall),
    InFlight(Box<Task>, u64),
    SlowTrip(Box<event::SlowTrip>),
    /// Time in a call or a round trip that the start or the end of the trace cut through. It was
    /// spent within the span, by the probes' clock.
    Time(OwnerKey, Measure, u64, Range<u64>),
}

impl Observation {
    pub fn role(&self) -> Option<RoleKey> {
        match self {
            Self::Cell(key, _) => Some(key.role),
            Self::Slow(slow) => Some(slow.role),
            Self::Single(call) => Some(call.role),
            Self::InFlight(task, _) => Some(task.role),
            Self::SlowTrip(_) | Self::Time(..) => None,
        }
    }

    pub fn owner_key(&self) -> OwnerKey {
        match self {
            Self::Cell(key, _) => OwnerKey(key.owner_or_task),
            Self::Slow(slow) => slow.call.owner,
            Self::Single(call) => call.owner,
            Self::InFlight(task, _) => task.call.owner,
            Self::SlowTrip(trip) => trip.owner,
            Self::Time(owner_key, ..) => *owner_key,
        }
    }
}
