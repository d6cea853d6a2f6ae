//! How often something happened, and how long it took.

use serde::{Serialize, Serializer, ser::SerializeMap};

use crate::model::{calls::Calls, latency::Latency};

#[derive(Clone, Debug)]
pub struct Timing {
    pub count: u64,
    pub latency: Latency,
}

impl Timing {
    pub fn total_ns(&self) -> u64 {
        self.latency.total_ns
    }

    pub fn mean_ns(&self) -> Option<u64> {
        self.total_ns().checked_div(self.count)
    }

    pub fn p50_ns(&self) -> Option<u64> {
        Some(self.latency.percentiles()?.p50_ns)
    }

    pub fn p99_ns(&self) -> Option<u64> {
        Some(self.latency.percentiles()?.p99_ns)
    }

    pub fn max_ns(&self) -> Option<u64> {
        self.latency.max().filter(|_| self.latency.has_histogram())
    }
}

impl From<Calls> for Timing {
    fn from(Calls { count, latency, .. }: Calls) -> Self {
        Self { count, latency }
    }
}

impl Serialize for Timing {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let (mut keys, percentiles) = (out.serialize_map(None)?, self.latency.percentiles());
        keys.serialize_entry("count", &self.count)?;
        keys.serialize_entry("total_ns", &self.total_ns())?;
        keys.serialize_entry("p50_ns", &percentiles.map(|both| both.p50_ns))?;
        keys.serialize_entry("p99_ns", &percentiles.map(|both| both.p99_ns))?;
        keys.serialize_entry("max_ns", &self.max_ns())?;
        keys.serialize_entry("histogram", &percentiles.map(|_| self.latency.histogram()))?;
        keys.end()
    }
}
