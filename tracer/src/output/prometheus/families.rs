//! Collects samples by metric, and encodes them as Prometheus's text.

use std::collections::BTreeMap;

use anyhow::Result;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::{analysis::summary::timing::Timing, output::escape};

/// Each metric, without its prefix. Dashboards rely on these names: add freely, never rename.
const HELP: &str = include_str!("help.txt");

type Name = &'static str;

type Labels<'a> = &'a [(&'a str, &'a str)];

/// The powers of two, in nanoseconds, that end a histogram's buckets: 1 us to 17 s. They are edges
/// of the probes' own buckets, so every count is exact.
const EDGES: std::ops::RangeInclusive<u32> = 10..=34;

/// How many of those powers one bucket spans.
#[derive(Clone, Copy)]
pub enum BucketWidth {
    Twofold = 1,
    Fourfold = 2,
}

#[derive(Default)]
pub struct Families(BTreeMap<&'static str, MetricFamily>);

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Families {
    /// `None` makes no series.
    pub fn count(&mut self, name: Name, labels: Labels<'_>, count: impl Into<Option<u64>>) {
        self.counter(name, labels, count.into().map(|count| count as f64));
    }

    pub fn counter(&mut self, name: Name, labels: Labels<'_>, value: Option<f64>) {
        if let Some(value) = value {
            let mut counter = Counter::default();
            counter.set_value(value);
            self.add(name, MetricType::COUNTER, labels)
                .set_counter(counter);
        }
    }

    pub fn gauge(&mut self, name: Name, labels: Labels<'_>, value: u64) {
        self.real_gauge(name, labels, value as f64);
    }

    pub fn real_gauge(&mut self, name: Name, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, MetricType::GAUGE, labels).set_gauge(gauge);
    }

    pub fn histogram(
        &mut self,
        name: Name,
        labels: Labels<'_>,
        calls: &Timing,
        width: BucketWidth,
    ) {
        let bucket = |power: u32| {
            let below = calls
                .latency
                .buckets
                .counts()
                .filter(|(bucket, _)| bucket.upper_ns() <= 1 << power);
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(seconds(1 << power));
            bucket.set_cumulative_count(below.map(|(_, count)| count).sum());
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_sample_count(calls.count);
        histogram.set_sample_sum(seconds(calls.latency.total_ns));
        histogram.set_bucket(EDGES.step_by(width as usize).map(bucket).collect());
        self.add(name, MetricType::HISTOGRAM, labels)
            .set_histogram(histogram);
    }

    fn add(&mut self, name: Name, kind: MetricType, labels: Labels<'_>) -> &mut Metric {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("pgstrace_{name}"));
            let help = HELP
                .lines()
                .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
            family.set_help(help.unwrap_or_default().trim().into());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(escape::line(value));
            pair
        };
        family
            .mut_metric()
            .push_mut(Metric::from_label(labels.iter().map(pair).collect()))
    }

    pub fn encode(self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&Vec::from_iter(self.0.into_values()))?)
    }
}
