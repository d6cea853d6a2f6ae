//! Turns the stamps on lines into times on one scale.

use crate::{model::record::Clock, source::strace::syntax::line::Stamp};

const HOUR_NS: u64 = 3_600_000_000_000;
pub const DAY_NS: u64 = 24 * HOUR_NS;

/// A step back by more than the end of summer time is a new day.
const LONGEST_STEP_BACK_NS: u64 = 2 * HOUR_NS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Moment {
    pub ns: u64,
    pub clock: Clock,
    pub is_precise: bool,
}

#[derive(Default)]
pub struct Timekeeper {
    /// The first stamp's. One of another kind cannot be placed.
    clock: Option<Clock>,
    latest_ns: u64,
}

impl Timekeeper {
    pub fn latest_ns(&self) -> u64 {
        self.latest_ns
    }

    /// When a line began. It was finished `lasted_ns` later, and lines are in that order.
    pub fn place(&mut self, stamp: Stamp, lasted_ns: u64) -> Option<Moment> {
        let (clock, time) = match stamp {
            Stamp::Unix(time) => (Clock::Unix, time),
            Stamp::OfDay(time) => (Clock::TimeOfDay, time),
            Stamp::SincePrevious(time) => (Clock::Elapsed, time),
        };
        let is_first = self.clock.is_none();
        if *self.clock.get_or_insert(clock) != clock {
            return None;
        }
        let ns = match stamp {
            Stamp::Unix(_) => time.ns,
            // From the second day, so that a call from before midnight has a place.
            Stamp::OfDay(_) if is_first => DAY_NS + time.ns,
            Stamp::OfDay(_) => {
                let earliest_ns = self.latest_ns.saturating_sub(LONGEST_STEP_BACK_NS);
                time.ns
                    + earliest_ns
                        .saturating_sub(time.ns + lasted_ns)
                        .div_ceil(DAY_NS)
                        * DAY_NS
            }
            Stamp::SincePrevious(_) => self.latest_ns + time.ns,
        };
        // Far from overflow, so that times can be added and given a sign.
        if ns + lasted_ns >= 1 << 62 {
            return None;
        }
        self.latest_ns = if clock == Clock::Elapsed {
            ns
        } else {
            ns + lasted_ns
        };
        Some(Moment {
            ns,
            clock,
            is_precise: time.is_precise,
        })
    }
}
