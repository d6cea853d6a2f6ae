//! Ranks queries by the time that they have used lately.

/// Time that was used this long ago counts half. The short half-life lets a new query rise within a
/// minute. The long one keeps the rank of a query that runs only every few minutes.
const HALF_LIVES_NS: [f64; 2] = [20e9, 300e9];

/// A query takes another's place only if its rate is this many times as high. Without a margin,
/// two equal queries would swap places all the time.
pub const MARGIN: f64 = 2.0;

#[derive(Clone, Copy, Debug, Default)]
pub struct RecentTime {
    /// A moving average for each half-life, as of `used_at_ns`.
    averages: [f64; 2],
    used_at_ns: Option<u64>,
}

impl RecentTime {
    pub fn add(&mut self, time_ns: u64, now_ns: u64) {
        if self.used_at_ns != Some(now_ns) {
            (self.averages, self.used_at_ns) = (self.averages_at(now_ns), Some(now_ns));
        }
        for (average, half_life_ns) in self.averages.iter_mut().zip(HALF_LIVES_NS) {
            *average += time_ns as f64 * std::f64::consts::LN_2 / half_life_ns;
        }
    }

    /// The seconds used in a second, by the higher of the two averages.
    pub fn rate(&self, now_ns: u64) -> f64 {
        let [short, long] = self.averages_at(now_ns);
        short.max(long)
    }

    /// The same by the short average alone, which has nearly forgotten a use after a minute.
    pub fn latest_rate(&self, now_ns: u64) -> f64 {
        self.averages_at(now_ns)[0]
    }

    /// `None` if it has never been used.
    pub fn idle_ns(&self, now_ns: u64) -> Option<u64> {
        Some(now_ns.saturating_sub(self.used_at_ns?))
    }

    fn averages_at(&self, now_ns: u64) -> [f64; 2] {
        let idle_ns = self.idle_ns(now_ns).unwrap_or(0) as f64;
        std::array::from_fn(|index| self.averages[index] * (-idle_ns / HALF_LIVES_NS[index]).exp2())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn a_steady_use_is_its_rate_and_fades_by_half_in_five_minutes() {
        let mut time = RecentTime::default();
        (1..=3600).for_each(|second| time.add(SECOND / 4, second * SECOND));
        assert!((time.rate(3600 * SECOND) - 0.25).abs() < 0.005);
        assert!((time.rate(3900 * SECOND) - 0.125).abs() < 0.001);
    }
}
