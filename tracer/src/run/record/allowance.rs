//! Limits the share of the time in which `record --when` traces.

use std::time::Duration;

/// Unused time is saved up for this long, so that one incident can have more than the share.
const PERIOD: Duration = Duration::from_secs(3600);

pub struct Allowance {
    share: f64,
    seconds: f64,
    /// What it takes to begin a trace, so that a condition that stays true gives no flood of short ones.
    least_seconds: f64,
}

impl Allowance {
    pub fn new(share: f64, shortest_trace: Duration) -> Self {
        let seconds = share * PERIOD.as_secs_f64();
        let least_seconds = shortest_trace.as_secs_f64().min(seconds);
        Self {
            share,
            seconds,
            least_seconds,
        }
    }

    pub fn pass(&mut self, time: Duration, was_tracing: bool) {
        let change = time.as_secs_f64() * (self.share - f64::from(u8::from(was_tracing)));
        self.seconds = (self.seconds + change).min(self.share * PERIOD.as_secs_f64());
    }

    pub fn may_begin(&self) -> bool {
        self.seconds >= self.least_seconds
    }

    pub fn time_to_wait(&self) -> Duration {
        to_duration((self.least_seconds - self.seconds).max(0.0) / self.share)
    }

    /// A trace earns its share too, while it lasts.
    pub fn longest_trace(&self) -> Duration {
        to_duration(self.share * PERIOD.as_secs_f64() / (1.0 - self.share))
    }

    pub fn is_used_up(&self) -> bool {
        self.seconds <= 0.0
    }
}

fn to_duration(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_foretells_when_a_trace_must_end_and_when_the_next_may_begin() {
        let mut allowance = Allowance::new(0.25, Duration::from_secs(30));
        assert_eq!(allowance.longest_trace(), Duration::from_secs(1200));
        allowance.pass(allowance.longest_trace(), true);
        assert!(allowance.is_used_up());
        assert_eq!(allowance.time_to_wait(), Duration::from_secs(120));
        allowance.pass(allowance.time_to_wait(), false);
        assert!(allowance.may_begin());
        assert_eq!(Allowance::new(1.0, PERIOD).longest_trace(), Duration::MAX);
    }

    #[test]
    fn a_condition_that_always_holds_is_traced_for_its_share_of_a_day() {
        let (mut allowance, mut is_tracing) = (Allowance::new(0.1, Duration::from_secs(30)), false);
        let (mut traced, mut traces) = (0, 0);
        for _ in 0..86_400 {
            let was_tracing = is_tracing;
            is_tracing = if is_tracing {
                !allowance.is_used_up()
            } else {
                allowance.may_begin()
            };
            allowance.pass(Duration::from_secs(1), is_tracing);
            (traced, traces) = (
                traced + u32::from(is_tracing),
                traces + u32::from(is_tracing && !was_tracing),
            );
        }
        assert!(
            (8_640..=8_640 + 361).contains(&traced) && traces < 8_640 / 30,
            "{traced} {traces}"
        );
    }
}
