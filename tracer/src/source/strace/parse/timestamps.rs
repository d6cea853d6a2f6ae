//! Converts the time fields of lines to nanoseconds on one scale.

use crate::{model::record::Clock, source::strace::syntax::line::Stamp};

const HOUR_NS: u64 = 3_600_000_000_000;
pub const DAY_NS: u64 = 24 * HOUR_NS;

/// If the time of day goes back by more than a change from summer time would, it is a new day.
const LONGEST_STEP_BACK_NS: u64 = 2 * HOUR_NS;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timestamp {
    pub ns: u64,
    pub clock: Clock,
    pub is_precise: bool,
}

#[derive(Clone, Default)]
pub struct Timestamps {
    /// The clock of the first time field. Fields on another clock are rejected.
    clock: Option<Clock>,
    latest_ns: u64,
    /// When the latest line's call began.
    latest_start_ns: u64,
}

impl Timestamps {
    pub fn latest_ns(&self) -> u64 {
        self.latest_ns
    }

    /// How long after the latest line a call began. Negative if it ended before that line began.
    pub fn distance_ns(&self, stamp: Stamp, (before_ns, after_ns): (u64, u64)) -> Option<i64> {
        self.clock?;
        let ns = self.clone().place(stamp, after_ns)?.ns;
        let later_ns = ns.saturating_sub(before_ns).saturating_sub(self.latest_ns);
        let earlier_ns = self.latest_start_ns.saturating_sub(ns + after_ns);
        Some(later_ns.cast_signed() - earlier_ns.cast_signed())
    }

    /// When a line's call began. Lines are ordered by when their calls ended, `lasted_ns` later.
    pub fn place(&mut self, stamp: Stamp, lasted_ns: u64) -> Option<Timestamp> {
        let (clock, time) = match stamp {
            Stamp::Unix(time) => (Clock::Unix, time),
            Stamp::OfDay(time) => (Clock::TimeOfDay, time),
            Stamp::SincePrevious(time) | Stamp::SinceStart(time) => (Clock::Elapsed, time),
        };
        let is_first = self.clock.is_none();
        if *self.clock.get_or_insert(clock) != clock {
            return None;
        }
        let ns = match stamp {
            Stamp::Unix(_) | Stamp::SinceStart(_) => time.ns,
            // Start on day 1, so that a call from before the previous midnight is not negative.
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
        self.latest_start_ns = ns;
        self.latest_ns = if matches!(stamp, Stamp::SincePrevious(_)) {
            ns
        } else {
            ns + lasted_ns
        };
        Some(Timestamp {
            ns,
            clock,
            is_precise: time.is_precise,
        })
    }
}
