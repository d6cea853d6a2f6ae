//! Reads the probes' counts of failures and, under `-v`, their log.

use std::time::{Duration, Instant};

use anyhow::Result;
use aya::{
    Ebpf,
    maps::{Array, MapData},
};
use aya_log::EbpfLogger;
use log::{Level, Log, debug, log_enabled};
use pgstrace_ebpf::abi::counter::{self, Counter};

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
    reads: Array<MapData, u64>,
    logger: Option<EbpfLogger<&'static dyn Log>>,
    /// For each counter, how many suppressed lines the log has been told about.
    suppressed: [u64; Counter::ALL.len()],
    summarised: Instant,
}

impl Failures {
    pub fn new(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            counters: take(ebpf, "COUNTERS")?,
            reads: take(ebpf, ".data.reads")?,
            logger: are_logged().then(|| EbpfLogger::init(ebpf)).transpose()?,
            suppressed: [0; _],
            summarised: Instant::now(),
        })
    }

    /// Call it many times a second.
    pub fn poll_log(&mut self) -> Result<()> {
        let Some(logger) = &mut self.logger else {
            return Ok(());
        };
        logger.flush();
        if self.summarised.elapsed() >= Duration::from_secs(1) {
            self.log_suppressed()?;
        }
        Ok(())
    }

    /// Logs how many lines the kernel's rate limit has suppressed since the last call.
    pub fn log_suppressed(&mut self) -> Result<()> {
        self.summarised = Instant::now();
        for counter in Counter::ALL {
            let total = self.read(counter)?.suppressed;
            let more = total - std::mem::replace(&mut self.suppressed[counter as usize], total);
            if more > 0 {
                debug!("probes: suppressed {more} more: {}", counter.message());
            }
        }
        Ok(())
    }

    pub fn log_reads(&self) -> Result<()> {
        debug!(
            "probes: reads of the server's memory: {}",
            self.reads.get(&0, 0)?
        );
        Ok(())
    }

    /// The counts since the probes were loaded.
    pub fn totals(&self) -> Result<Vec<(Shortfall, u64)>> {
        let total = |counter| Ok((shortfall_of(counter), self.read(counter)?.count));
        Counter::ALL.into_iter().map(total).collect()
    }

    fn read(&self, counter: Counter) -> Result<counter::Failures> {
        Ok(self.counters.get(&(counter as u32), 0)?.0)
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
        Counter::StatementUncertain => Shortfall::StatementsUncertain,
        Counter::RunSkipped => Shortfall::ProbeRunsMissed,
    }
}
