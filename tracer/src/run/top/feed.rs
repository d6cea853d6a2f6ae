//! A live trace, as reports on its last seconds.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use pgstrace_user::UnixUser;

use crate::{
    aggregate::{
        fold::Fold,
        window::{LONGEST_NS, Window},
    },
    analysis::summary::Summary,
    capture::CaptureFile,
    host::clock,
    model::record::Record,
    output::tui::Origin,
    run::ClusterTracer,
    units,
};

/// The first is the default.
const LENGTHS: [Duration; 3] = [
    Duration::from_secs(10),
    Duration::from_nanos(LONGEST_NS),
    Duration::from_secs(1),
];

pub struct Feed {
    tracer: ClusterTracer,
    window: Window,
    length: usize,
    /// What the latest report was made of.
    shown: Vec<Record>,
}

impl Feed {
    pub fn new(mut tracer: ClusterTracer) -> Self {
        // The screen has its notes, and nothing else may write there.
        tracer.announce = |_| {};
        Self {
            tracer,
            window: Window::default(),
            length: 0,
            shown: Vec::new(),
        }
    }

    pub fn origin(&self) -> Origin {
        Origin::Live {
            is_server_up: self.tracer.is_server_up(),
        }
    }

    pub fn next_window(&mut self) -> Duration {
        self.length = (self.length + 1) % LENGTHS.len();
        LENGTHS[self.length]
    }

    /// Returns whether an interval has ended.
    pub fn poll(&mut self) -> Result<bool> {
        let records = self.tracer.poll()?;
        let has_interval = records
            .iter()
            .any(|record| matches!(record, Record::Interval(_)));
        records
            .into_iter()
            .for_each(|record| self.window.push(record));
        Ok(has_interval)
    }

    pub fn summary(&mut self) -> Result<Summary> {
        let (records, ongoing) = self.tracer.ongoing()?;
        records
            .into_iter()
            .for_each(|record| self.window.push(record));
        self.shown = self
            .window
            .last(LENGTHS[self.length].as_nanos() as u64, ongoing);
        let mut fold = Fold::default();
        self.shown
            .iter()
            .try_for_each(|record| fold.push(record.clone()))?;
        Ok(Summary::of(fold.finish()?, Default::default()))
    }

    /// Returns the file's name.
    pub fn save(&self) -> Result<String> {
        let time = units::timestamp(clock::unix_ns())[..19]
            .replace(['-', ':'], "")
            .replace('T', "-");
        let name = format!("top-{time}.pgstrace");
        ensure!(
            !Path::new(&name).exists(),
            "{name} exists already; try again in a second"
        );
        let mut records = self.shown.clone();
        records.retain(
            |record| !matches!(record, Record::Partial(call) if call.row.syscall.is_none()),
        );
        CaptureFile::create(name.as_ref(), UnixUser::behind_sudo().as_ref())?.append(&records)?;
        Ok(name)
    }
}
