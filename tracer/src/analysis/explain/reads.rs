//! A query's reads of tables and indexes, on equal terms under every `io_method`.

use serde::Serialize;

use super::{ratio, timing::Timing, total};
use crate::{
    aggregate::profile::Profile,
    model::{
        measure::{BLOCK_BYTES, Measure, Measures, ReadSettings, Reader},
        quality::Instrument,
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
    pub device_bytes: Option<u64>,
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
}

impl Reads {
    /// `None` where some reads cannot be seen.
    pub fn of(profile: &Profile, measures: &Measures) -> Option<Self> {
        if !profile.sees_every_read() {
            return None;
        }
        let all = measures.reads_where(|_| true);
        let by = |reader: Reader| measures.reads_where(|it| it.reader == reader).into();
        let fetching = measures.sum_where(|it| {
            matches!(
                it,
                Measure::Read(_) | Measure::Advice(_) | Measure::IoUringDevice
            )
        });
        let (mut depths, mut settings) = (Vec::new(), Vec::new());
        for (measure, calls) in &measures.0 {
            match measure {
                Measure::InFlight(depth) => depths.push((*depth, calls.count)),
                Measure::ReadSettings(it) => settings.push(*it),
                _ => {}
            }
        }
        let weighted = depths.iter().map(|it| it.1.saturating_mul(it.0.into()));
        Some(Self {
            count: all.count,
            bytes: all.amount(),
            device_bytes: (profile.has(Instrument::DeviceBytes))
                .then(|| fetching.device_bytes.unwrap_or(0)),
            blocks_per_read: ratio(all.amount(), all.count.saturating_mul(BLOCK_BYTES)),
            sequential_fraction: ratio(measures.reads_where(|it| it.adjacent).count, all.count),
            by_backend: by(Reader::Backend),
            by_workers: by(Reader::Worker),
            by_io_uring: by(Reader::IoUring),
            in_flight_mean: ratio(total(weighted), total(depths.iter().map(|it| it.1))),
            in_flight_max: depths.last().map(|it| it.0),
            settings,
        })
    }

    /// Bytes from storage for each byte that was asked for.
    pub fn device_ratio(&self) -> Option<f64> {
        ratio(self.device_bytes?, self.bytes)
    }

    pub fn is_cached(&self) -> Option<bool> {
        Some(self.device_ratio()? <= CACHED)
    }

    pub fn is_sequential(&self) -> bool {
        self.sequential_fraction.is_some_and(|it| it >= 0.5)
    }

    /// The highest value that any of its backends had.
    pub fn highest(&self, setting: impl Fn(&ReadSettings) -> Option<u16>) -> Option<u16> {
        self.settings.iter().filter_map(setting).max()
    }
}
