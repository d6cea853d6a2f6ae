//! How long calls took: an exact sum and maximum, and a histogram for percentiles.

use pgstrace_ebpf::rules::bucket;
use serde::{Deserialize, Serialize};

use super::histogram::{Bucket, Histogram};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latency {
    pub total_ns: u64,
    pub max_ns: u64,
    /// Empty where no histogram was kept.
    pub buckets: Histogram,
    #[serde(default)]
    pub timed: Timed,
}

/// How much is known of some calls' durations. A sum knows as little as any of its terms.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Timed {
    #[default]
    Each,
    OnlyInTotal,
    Not,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Percentiles {
    pub p50_ns: u64,
    pub p99_ns: u64,
}

impl Latency {
    pub fn total(&self) -> Option<u64> {
        (self.timed <= Timed::OnlyInTotal).then_some(self.total_ns)
    }

    pub fn max(&self) -> Option<u64> {
        (self.timed == Timed::Each).then_some(self.max_ns)
    }

    pub fn has_histogram(&self) -> bool {
        self.timed == Timed::Each && self.buckets.counts().next().is_some()
    }

    /// Adds one call's duration to the sum, the maximum and the histogram.
    pub fn record(&mut self, ns: u64) {
        self.record_in_sum(ns);
        self.buckets.add(Bucket(bucket::index_of(ns)), 1);
    }

    pub fn record_in_sum(&mut self, ns: u64) {
        self.total_ns = self.total_ns.saturating_add(ns);
        self.max_ns = self.max_ns.max(ns);
    }

    pub fn add(&mut self, other: &Self) {
        self.timed = self.timed.max(other.timed);
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.max_ns = self.max_ns.max(other.max_ns);
        for (bucket, count) in other.buckets.counts() {
            self.buckets.add(bucket, count);
        }
    }

    /// Each bucket in use, as its exclusive upper bound and its count.
    pub fn histogram(&self) -> Vec<(u64, u64)> {
        self.buckets
            .counts()
            .map(|(bucket, count)| (bucket.upper_ns(), count))
            .collect()
    }

    pub fn percentiles(&self) -> Option<Percentiles> {
        let [p50_ns, p99_ns] = self.quantiles([0.5, 0.99])?;
        Some(Percentiles { p50_ns, p99_ns })
    }

    /// Each call stands at the middle of its bucket, except the slowest, which is known exactly.
    pub fn quantiles<const N: usize>(&self, quantiles: [f64; N]) -> Option<[u64; N]> {
        let (last, _) = self.max().and(self.buckets.counts().next_back())?;
        let mut histogram = hdrhistogram::Histogram::<u64>::new(2).ok()?;
        for (bucket, count) in self.buckets.counts() {
            let middle = bucket.lower_ns().midpoint(bucket.upper_ns());
            let others = count.saturating_sub((bucket == last).into());
            histogram.record_n(middle.min(self.max_ns), others).ok()?;
        }
        histogram.record(self.max_ns).ok()?;
        Some(quantiles.map(|rank| histogram.value_at_quantile(rank).min(self.max_ns)))
    }
}

#[cfg(test)]
impl Latency {
    pub fn of(durations: impl IntoIterator<Item = u64>) -> Self {
        let mut latency = Self::default();
        durations.into_iter().for_each(|ns| latency.record(ns));
        latency
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_single_call_is_exact_and_none_is_unknown() {
        let single = Latency::of([1_234_567]).percentiles().unwrap();
        assert_eq!((single.p50_ns, single.p99_ns), (1_234_567, 1_234_567));
        assert_eq!(Latency::default().percentiles(), None);
    }

    proptest! {
        #![proptest_config(crate::fuzzing::seeded())]

        #[test]
        fn percentiles_are_close_to_the_true_ones(
            mut durations in prop::collection::vec(1_000u64..600_000_000_000, 1..300)
        ) {
            let measured = Latency::of(durations.clone()).percentiles().unwrap();
            durations.sort_unstable();
            for (quantile, got) in [(0.5, measured.p50_ns), (0.99, measured.p99_ns)] {
                let rank = (quantile * durations.len() as f64).ceil() as usize;
                let ratio = got as f64 / durations[rank - 1] as f64;
                prop_assert!((0.93..1.075).contains(&ratio), "{ratio}");
            }
        }
    }
}
