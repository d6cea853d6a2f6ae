//! Collects samples by metric, and encodes them as Prometheus's text.

use std::collections::BTreeMap;

use anyhow::Result;
use prometheus::{
    TextEncoder,
    proto::{Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType},
};

use crate::{model::calls::Calls, output::escape};

/// A name without its prefix, and its help.
pub type Name = (&'static str, &'static str);

pub type Labels<'a> = &'a [(&'a str, &'a str)];

/// The powers of two, in nanoseconds, that end a histogram's buckets: 1 us to 17 s. They are edges
/// of the probes' own buckets, so every count is exact.
const EDGES: std::ops::RangeInclusive<u32> = 10..=34;

/// How many of those powers one bucket spans.
#[derive(Clone, Copy)]
pub enum Grain {
    Fine = 1,
    Coarse = 2,
}

#[derive(Default)]
pub struct Families(BTreeMap<&'static str, MetricFamily>);

pub fn seconds(ns: u64) -> f64 {
    ns as f64 / 1e9
}

impl Families {
    pub fn counter(&mut self, name: Name, labels: Labels<'_>, value: f64) {
        let mut counter = Counter::default();
        counter.set_value(value);
        self.add(name, MetricType::COUNTER, labels, |it| {
            it.set_counter(counter)
        });
    }

    pub fn gauge(&mut self, name: Name, labels: Labels<'_>, value: f64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        self.add(name, MetricType::GAUGE, labels, |it| it.set_gauge(gauge));
    }

    pub fn histogram(&mut self, name: Name, labels: Labels<'_>, calls: &Calls, grain: Grain) {
        let bucket = |power: u32| {
            let below = calls
                .latency
                .buckets
                .counts()
                .filter(|it| it.0.upper_ns() <= 1 << power);
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(seconds(1 << power));
            bucket.set_cumulative_count(below.map(|it| it.1).sum());
            bucket
        };
        let mut histogram = Histogram::default();
        histogram.set_sample_count(calls.count);
        histogram.set_sample_sum(seconds(calls.latency.total_ns));
        histogram.set_bucket(EDGES.step_by(grain as usize).map(bucket).collect());
        self.add(name, MetricType::HISTOGRAM, labels, |it| {
            it.set_histogram(histogram)
        });
    }

    fn add(
        &mut self,
        (name, help): Name,
        kind: MetricType,
        labels: Labels<'_>,
        fill: impl FnOnce(&mut Metric),
    ) {
        let family = self.0.entry(name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("pgstrace_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family
        });
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(escape::line(value));
            pair
        };
        let mut metric = Metric::from_label(labels.iter().map(pair).collect());
        fill(&mut metric);
        family.mut_metric().push(metric);
    }

    pub fn encode(self) -> Result<String> {
        Ok(TextEncoder::new().encode_to_string(&Vec::from_iter(self.0.into_values()))?)
    }
}
