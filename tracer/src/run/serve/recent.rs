//! Keeps up to date the findings of the last minute, and the calls that have not returned.

use std::time::{Duration, Instant};

use anyhow::Result;

use crate::{
    aggregate::{
        fold::Fold,
        window::{LONGEST_NS, Window},
    },
    analysis::summary::{
        Summary,
        metrics::{FindingMetric, Recent, SessionsInCall},
    },
    model::record::Record,
    run::ClusterTracer,
};

/// The pause after a summary, as a multiple of the time that it took. It bounds their CPU time.
const PAUSE: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub struct RecentWatcher {
    window: Window,
    due: Instant,
    pub latest: Recent,
}

impl RecentWatcher {
    pub fn new() -> Self {
        Self {
            window: Window::default(),
            due: Instant::now(),
            latest: Recent::default(),
        }
    }

    /// Polls the tracer, and returns its records.
    pub fn poll(&mut self, tracer: &mut ClusterTracer) -> Result<Vec<Record>> {
        let mut records = tracer.poll()?;
        let began = Instant::now();
        let mut ongoing = None;
        if records
            .iter()
            .any(|record| matches!(record, Record::Interval(_)))
        {
            let (definitions, calls) = tracer.ongoing()?;
            records.extend(definitions);
            self.latest.in_calls = SessionsInCall::by_wait_event(&calls);
            ongoing = Some(calls).filter(|_| began >= self.due);
        }
        records
            .iter()
            .for_each(|record| self.window.push(record.clone()));
        if let Some(ongoing) = ongoing {
            let mut fold = Fold::default();
            (self.window.last(LONGEST_NS, ongoing).into_iter())
                .try_for_each(|record| fold.push(record))?;
            self.latest.findings =
                FindingMetric::all(&Summary::of(fold.finish()?, Default::default()));
            self.due = began + (began.elapsed() * PAUSE).min(LONGEST_PAUSE);
        }
        Ok(records)
    }
}
