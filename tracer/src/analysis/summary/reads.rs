//! A query's reads of tables and indexes, on equal terms under every `io_method`.

use serde::Serialize;

use super::timing::Timing;
use crate::{
    analysis::{
        coverage::{Coverage, Known, Need, or_null},
        ratio, total,
    },
    model::{
        calls::Calls,
        measure::{BLOCK_BYTES, Measure, Measures, ReadSettings, Reader},
        part::Part,
    },
};

/// A setting that is kept in blocks, as `SET` would take it.
pub fn blocks_as_size(blocks: u16) -> String {
    format!("{}kB", u64::from(blocks) * BLOCK_BYTES / 1024)
}

/// Up to this share of the bytes may come from storage in what counts as cached.
const CACHED: f64 = 0.01;

#[derive(Serialize)]
pub struct Reads {
    pub count: u64,
    pub bytes: u64,
    /// What storage supplied for these reads and for their prefetching, read-ahead included.
    #[serde(serialize_with = "or_null")]
    pub device_bytes: Known<u64>,
    pub blocks_per_read: Option<f64>,
    /// The share that bordered on a recent read.
    pub sequential_fraction: Option<f64>,
    pub by_backend: Timing,
    pub by_workers: Timing,
    pub by_io_uring: Timing,
    /// Asynchronous reads in progress for one process, as each of them began.
    pub in_flight_mean: Option<f64>,
    pub in_flight_max: Option<u8>,
    /// Each combination that its backends had.
    pub settings: Vec<ReadSettings>,
    #[serde(skip)]
    pub all: Calls,
    /// The calls that submitted reads to io_uring, and those that waited for reads.
    #[serde(skip)]
    pub submits_and_waits: [Timing; 2],
}

impl Reads {
    pub fn of(coverage: &Coverage, measures: &Measures) -> Known<Self> {
        coverage.require(&[Need::Measures, Need::EveryRead])?;
        let all = measures.reads_where(|_| true);
        let fetching = measures.sum_where(|measure| {
            matches!(
                measure,
                Measure::Read(_) | Measure::Advice(_) | Measure::IoUringDevice
            )
        });
        let device_bytes =
            (coverage.require(&[Need::DeviceBytes])).map(|()| fetching.device_bytes.unwrap_or(0));
        let (mut depths, mut settings) = (Vec::new(), Vec::new());
        for (measure, calls) in &measures.0 {
            match measure {
                Measure::InFlight(depth) => depths.push((*depth, calls.count)),
                Measure::ReadSettings(values) => settings.push(*values),
                _ => {}
            }
        }
        let weighted = depths
            .iter()
            .map(|&(depth, reads)| reads.saturating_mul(depth.into()));
        Ok(Self {
            count: all.count,
            bytes: all.amount(),
            blocks_per_read: ratio(all.amount(), all.count.saturating_mul(BLOCK_BYTES)),
            sequential_fraction: ratio(measures.reads_where(|kind| kind.adjacent).count, all.count),
            by_backend: measures.reads_by(Reader::Backend).into(),
            by_workers: measures.reads_by(Reader::Worker).into(),
            by_io_uring: measures.reads_by(Reader::IoUring).into(),
            in_flight_mean: ratio(
                total(weighted),
                total(depths.iter().map(|&(_, reads)| reads)),
            ),
            in_flight_max: depths.last().map(|&(depth, _)| depth),
            submits_and_waits: [Part::IoSubmit, Part::IoWait]
                .map(|part| measures.in_parts(&[part]).into()),
            all: Calls {
                device_bytes: device_bytes.clone().ok(),
                ..all
            },
            device_bytes,
            settings,
        })
    }

    /// Bytes from storage for each byte that was asked for.
    pub fn device_ratio(&self) -> Option<f64> {
        ratio(self.all.device_bytes?, self.bytes)
    }

    pub fn is_cached(&self) -> Option<bool> {
        Some(self.device_ratio()? <= CACHED)
    }

    pub fn is_sequential(&self) -> bool {
        self.sequential_fraction >= Some(0.5)
    }

    /// The highest value that any of its backends had.
    pub fn highest(&self, setting: impl Fn(&ReadSettings) -> Option<u16>) -> Option<u16> {
        self.settings.iter().filter_map(setting).max()
    }
}
