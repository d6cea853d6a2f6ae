//! Saves captures into a directory: all the time, or only while something is wrong.

mod allowance;
pub mod condition;
mod waiting;

use std::{path::PathBuf, time::Duration};

use anyhow::Result;
use tokio::signal::unix::{Signal, SignalKind, signal};

use self::condition::Condition;
use super::{ClusterTracer, Signals, ticks};
use crate::{
    aggregate::rotation::{Event, Rotation},
    model::record::Record,
    output,
    source::{Method, Options, Prepared},
};

pub struct Plan {
    pub method: Method,
    pub prepared: Prepared,
    pub rotation: Rotation,
    /// `None` to record all the time.
    pub trigger: Option<Trigger>,
}

pub struct Trigger {
    pub conditions: Vec<Condition>,
    /// How long a trace goes on after the last condition has ended.
    pub after: Duration,
    /// Of the time, from 0 to 1.
    pub most_share: f64,
}

/// Returns at a signal.
pub async fn record(plan: Plan, signals: &mut Signals) -> Result<()> {
    let requests = signal(SignalKind::user_defined1())?;
    let (method, prepared, rotation) = (plan.method, plan.prepared, plan.rotation);
    let mut recording = Recording {
        method,
        rotation,
        requests,
        saved: Vec::new(),
    };
    match plan.trigger {
        Some(trigger) => waiting::run(recording, prepared, &trigger, signals).await,
        None => recording.all_the_time(prepared, signals).await,
    }
}

struct Recording {
    method: Method,
    rotation: Rotation,
    /// SIGUSR1.
    requests: Signal,
    /// The files that have ended since this was last emptied.
    saved: Vec<PathBuf>,
}

impl Recording {
    async fn all_the_time(&mut self, prepared: Prepared, signals: &mut Signals) -> Result<()> {
        let title = prepared.info().title();
        let mut tracer = self.start(prepared)?;
        output::progress(&format!("Tracing {title}, until it is stopped"));
        let (mut ticks, mut wants_new_file) = (ticks(), false);
        loop {
            wants_new_file &= !self.poll(&mut tracer, wants_new_file)?;
            for path in self.saved.drain(..) {
                output::progress(&format!("Saved {}", path.display()));
            }
            tokio::select! {
                () = signals.next() => return self.finish(tracer, None),
                _ = self.requests.recv() => wants_new_file = true,
                _ = ticks.tick() => {}
            }
        }
    }

    fn start(&self, prepared: Prepared) -> Result<ClusterTracer> {
        ClusterTracer::start(self.method, prepared, Options::endless(), || Ok(()))
    }

    /// Returns whether it has begun a new file.
    fn poll(&mut self, tracer: &mut ClusterTracer, wants_new_file: bool) -> Result<bool> {
        let records = tracer.poll()?;
        let is_edge = |record: &&Record| matches!(record, Record::Interval(_) | Record::Header(_));
        let follows_interval = matches!(records.iter().rfind(is_edge), Some(Record::Interval(_)));
        self.push(records);
        let rotates = follows_interval && (wants_new_file || self.rotation.is_due());
        if rotates {
            let (definitions, in_flight) = tracer.ongoing()?;
            self.push(definitions);
            self.rotation.rotate(in_flight);
            self.push(Vec::new());
        }
        Ok(rotates)
    }

    fn finish(&mut self, tracer: ClusterTracer, note: Option<&str>) -> Result<()> {
        let mut records = tracer.finish()?;
        records.extend(note.map(|text| Record::note(text.into())));
        records.push(Record::End);
        self.push(records);
        Ok(())
    }

    fn push(&mut self, records: Vec<Record>) {
        self.rotation.push(records);
        for event in self.rotation.take_events() {
            match event {
                Event::Saved(path) => self.saved.push(path),
                Event::Failed(error) => output::progress(&format!(
                    "Nothing is being saved, but pgstrace keeps trying: {error:#}"
                )),
                Event::Resumed => output::progress("Captures are being saved again."),
            }
        }
    }
}
