//! What the probes report for a charge.

use pgstrace_ebpf::abi::{
    cell::{Cell, CellKey},
    event,
    owner::OwnerKey,
    task::{RoleKey, Task},
};

use crate::model::measure::Measure;

/// Calls that the probes have charged, perhaps to something that is not named yet.
pub enum Item {
    Cell(CellKey, Cell),
    Slow(Box<event::SlowCall>),
    Single(event::SingleCall),
    InFlight(Box<Task>, u64),
    SlowTrip(Box<event::SlowTrip>),
    /// Time that an edge of the trace cut off from any whole call.
    Time(OwnerKey, Measure, u64),
}

impl Item {
    pub fn role(&self) -> Option<RoleKey> {
        match self {
            Self::Cell(key, _) => Some(key.role),
            Self::Slow(slow) => Some(slow.role),
            Self::Single(call) => Some(call.role),
            Self::InFlight(task, _) => Some(task.role),
            Self::SlowTrip(_) | Self::Time(..) => None,
        }
    }

    pub fn charge(&self) -> OwnerKey {
        match self {
            Self::Cell(key, _) => OwnerKey(key.subject),
            Self::Slow(slow) => slow.call.charge,
            Self::Single(call) => call.charge,
            Self::InFlight(task, _) => task.call.charge,
            Self::SlowTrip(trip) => trip.charge,
            Self::Time(charge, ..) => *charge,
        }
    }
}
