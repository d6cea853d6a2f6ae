//! How often something happened, and how long it took.

use serde::Serialize;

use crate::model::{calls::Calls, latency::Latency};

#[derive(Clone, Debug, Serialize)]
pub struct Timing {
    pub count: u64,
    pub total_ns: u64,
    pub p50_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    histogram: Option<Vec<(u64, u64)>>,
    #[serde(skip)]
    pub latency: Latency,
}

impl Timing {
    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns.checked_div(self.count)
    }
}

impl From<Calls> for Timing {
    fn from(Calls { count, latency, .. }: Calls) -> Self {
        let percentiles = latency.percentiles();
        Self {
            count,
            total_ns: latency.total_ns,
            p50_ns: percentiles.map(|it| it.p50_ns),
            p99_ns: percentiles.map(|it| it.p99_ns),
            max_ns: percentiles.map(|_| latency.max_ns),
            histogram: percentiles.map(|_| latency.histogram()),
            latency,
        }
    }
}
