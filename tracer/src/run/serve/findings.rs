//! Keeps the findings of the last minute up to date.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    aggregate::{
        fold::Fold,
        window::{LONGEST_NS, Window},
    },
    analysis::summary::{Summary, metrics::FindingMetric},
    model::record::Record,
    run::ClusterTracer,
};

/// The pause after a summary, as a multiple of the time that it took. It bounds their CPU time.
const PAUSE: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct RecentFindings {
    window: Window,
    due: Instant,
    pub latest: Vec<FindingMetric>,
}

impl RecentFindings {
    pub fn new() -> Self {
        Self {
            window: Window::default(),
            due: Instant::now(),
            latest: Vec::new(),
        }
    }

    /// Polls the tracer, and returns its records.
    pub fn poll(&mut self, tracer: &mut ClusterTracer) -> Result<Vec<Record>> {
        let mut records = tracer.poll()?;
        let began = Instant::now();
        let mut ongoing = None;
        if began >= self.due
            && records
                .iter()
                .any(|record| matches!(record, Record::Interval(_)))
        {
            let (definitions, calls) = tracer.ongoing()?;
            records.extend(definitions);
            ongoing = Some(calls);
        }
        records
            .iter()
            .for_each(|record| self.window.push(record.clone()));
        if let Some(ongoing) = ongoing {
            let mut fold = Fold::default();
            (self.window.last(LONGEST_NS, ongoing).into_iter())
                .try_for_each(|record| fold.push(record))?;
            self.latest = FindingMetric::all(&Summary::of(fold.finish()?, Default::default()));
            self.due = began + (began.elapsed() * PAUSE).min(LONGEST_PAUSE);
        }
        Ok(records)
    }
}
