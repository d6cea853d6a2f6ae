//! Reads the probes' counts of failures and, under `-v`, their log.

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, MapData},
};
use aya_log::EbpfLogger;
use log::{Level, Log, debug, log_enabled};
use pgstrace_ebpf::abi::counter::{self, Counter, LINES_PER_SECOND};

use super::probes::{Plain, take};
use crate::model::quality::Shortfall;

pub fn are_logged() -> bool {
    log_enabled!(target: "probes", Level::Debug)
}

/// The size of aya-log's ring buffer. The larger holds a few seconds of lines at the highest rate.
pub fn log_bytes() -> u32 {
    if are_logged() { 128 << 10 } else { 4096 }
}

pub struct Failures {
    counters: Array<MapData, Plain<counter::Failures>>,
    logger: Option<EbpfLogger<&'static dyn Log>>,
    /// For each counter, how many suppressed lines the log has been told about.
    suppressed: [u64; Counter::ALL.len()],
}

impl Failures {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            counters: take(ebpf, "COUNTERS")?,
            logger: are_logged().then(|| EbpfLogger::init(ebpf)).transpose()?,
            suppressed: [0; _],
        })
    }

    pub fn flush_log(&mut self) {
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// The counts since the probes were loaded. Also logs how many lines were suppressed lately.
    pub fn totals(&mut self) -> Result<Vec<(Shortfall, u64)>> {
        let mut totals = Vec::new();
        for (counter, suppressed) in Counter::ALL.into_iter().zip(&mut self.suppressed) {
            let Plain(failures) = self.counters.get(&(counter as u32), 0)?;
            if let more @ 1.. = failures.suppressed - *suppressed {
                let message = counter.message();
                debug!(
                    "probes: suppressed {more} more, beyond {LINES_PER_SECOND} a second: {message}"
                );
            }
            *suppressed = failures.suppressed;
            totals.push((shortfall_of(counter), failures.count));
        }
        Ok(totals)
    }
}

fn shortfall_of(counter: Counter) -> Shortfall {
    match counter {
        Counter::CellDropped => Shortfall::CellsDropped,
        Counter::TaskDropped => Shortfall::ProcessesDropped,
        Counter::EventDropped => Shortfall::EventsDropped,
        Counter::SlowCallDropped => Shortfall::SlowCallsDropped,
        Counter::StatusUnreadable => Shortfall::StatusUnreadable,
        Counter::TextUnreadable => Shortfall::TextUnreadable,
        Counter::WaitEventUnreadable => Shortfall::WaitEventUnreadable,
        Counter::FileUnreadable => Shortfall::FileUnreadable,
        Counter::HandleMismatch => Shortfall::HandleMismatch,
        Counter::OwnerUnreadable => Shortfall::OwnerUnreadable,
        Counter::MeasureDropped => Shortfall::MeasuresDropped,
        Counter::IoUringRequestDropped => Shortfall::IoUringRequestsDropped,
        Counter::SingleCallDropped => Shortfall::SingleCallsDropped,
    }
}
