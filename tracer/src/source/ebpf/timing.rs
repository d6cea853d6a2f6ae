//! Has the kernel time the probes, for a twentieth of the trace.
//!
//! While it does, the kernel reads the clock twice in each run of every BPF program on the machine.
//! That costs too much to leave on, so the time is sampled.

use std::{
    os::fd::OwnedFd,
    time::{Duration, Instant},
};

use aya::sys::{Stats, enable_stats};

use super::probes::Probes;
use crate::model::cost::ProbeTime;

/// The pause after a sample is this many times as long as the sample.
const PAUSE_FACTOR: u32 = 19;

/// Shorter than the time between two polls, so a short sample ends at the next poll.
const SHORT_SAMPLE: Duration = Duration::from_millis(20);

/// The kernel patches its own code to turn timing on or off, so a long trace does that seldom.
const LONG_SAMPLE: Duration = Duration::from_secs(1);

/// Samples are short until this much has been timed.
const SHORT_SAMPLES_UNTIL: Duration = Duration::from_millis(500);

/// The first sample waits this long, so that a command that the trace runs has started.
const DELAY: Duration = Duration::from_millis(90);

pub struct Timing {
    due: Instant,
    /// The statistics stay on while the descriptor is open.
    open: Option<(OwnedFd, Instant, ProbeTime)>,
    /// `None` until a sample has been taken, which needs CAP_SYS_ADMIN.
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
            let sample = ProbeTime {
                timed_ns: (now - since).as_nanos() as u64,
                syscalls: after.syscalls.saturating_sub(before.syscalls),
                run_ns: after.run_ns.saturating_sub(before.run_ns),
            };
            // This process made syscalls itself, so none means that the kernel did not count.
            if sample.syscalls > 0 {
                self.sum = Some(sum.plus(sample));
            }
            self.due = now + (now - since).min(LONG_SAMPLE) * PAUSE_FACTOR;
        } else {
            let switch = enable_stats(Stats::RunTime).ok();
            self.open = switch.map(|switch| (switch, Instant::now(), probes.time_so_far()));
            let is_early = Duration::from_nanos(sum.timed_ns) < SHORT_SAMPLES_UNTIL;
            self.due = now
                + match self.open {
                    Some(_) if is_early => SHORT_SAMPLE,
                    _ => LONG_SAMPLE,
                };
        }
    }
}
