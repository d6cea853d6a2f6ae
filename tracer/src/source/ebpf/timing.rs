//! Has the kernel time the probes, for a twentieth of the trace.
//!
//! Its timing reads the clock twice in each run of every BPF program on the machine, which is too
//! dear to leave on.

use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use aya::sys::{Stats, enable_stats};

use super::probes::Probes;
use crate::model::cost::ProbeTime;

/// A moment is followed by this many times its length without timing.
const REST: u32 = 19;

/// Less than the time between two polls, which is what such a moment lasts.
const SHORT_MOMENT: Duration = Duration::from_millis(20);

/// The kernel patches its own code at each switch, so a long trace switches seldom.
const LONG_MOMENT: Duration = Duration::from_secs(1);

/// Moments are short until this much has been timed.
const ENOUGH_TO_GO_ON: Duration = Duration::from_millis(500);

/// By then a command that the trace runs is under way.
const DELAY: Duration = Duration::from_millis(90);

pub struct Timing {
    due: Instant,
    /// The statistics stay on while the descriptor is open.
    open: Option<(OwnedFd, Instant, ProbeTime)>,
    /// `None` until a moment has been timed, which takes CAP_SYS_ADMIN.
    pub sum: Option<ProbeTime>,
}

impl Timing {
    pub fn new() -> Self {
        Self {
            due: Instant::now() + DELAY,
            open: None,
            sum: None,
        }
    }

    pub fn poll(&mut self, probes: &Probes) {
        let now = Instant::now();
        if now < self.due {
            return;
        }
        let sum = self.sum.unwrap_or_default();
        if let Some((_switch, since, before)) = self.open.take() {
            let after = probes.time_so_far();
            let moment = ProbeTime {
                timed_ns: (now - since).as_nanos() as u64,
                syscalls: after.syscalls.saturating_sub(before.syscalls),
                run_ns: after.run_ns.saturating_sub(before.run_ns),
            };
            // This process made syscalls itself, so none means that the kernel did not count.
            if moment.syscalls > 0 {
                self.sum = Some(sum.plus(moment));
            }
            self.due = now + (now - since).min(LONG_MOMENT) * REST;
        } else {
            let switch = enable_stats(Stats::RunTime).ok();
            self.open = switch.map(|it| (it, Instant::now(), probes.time_so_far()));
            let is_early = Duration::from_nanos(sum.timed_ns) < ENOUGH_TO_GO_ON;
            self.due = now
                + match self.open {
                    Some(_) if is_early => SHORT_MOMENT,
                    _ => LONG_MOMENT,
                };
        }
    }
}
