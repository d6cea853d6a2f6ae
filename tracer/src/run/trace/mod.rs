//! Runs a trace from start to end, feeding its records to the capture and to the profile.

mod child;

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::child::Child;
pub use self::child::Workload;
use super::{ClusterTracer, Signals, ticks};
use crate::{
    aggregate::{fold::Fold, profile::Profile},
    capture::CaptureFile,
    model::{measure::RelationPath, record::Record},
    output,
    output::status_line::StatusLine,
    server::dsn::Inquiry,
    source::{Method, Options, Prepared},
};

/// A client can exit before its backend has returned from sending the last reply.
const GRACE: Duration = Duration::from_millis(50);

pub struct Plan {
    pub method: Method,
    pub prepared: Prepared,
    pub options: Options,
    pub duration: Option<Duration>,
    pub workload: Option<Workload>,
    pub capture: Option<CaptureFile>,
    pub inquiry: Option<Inquiry>,
}

pub enum Ending {
    /// The time was up, or the traced processes exited.
    Done,
    Interrupted,
    /// The workload ended with this status, as a shell would give it.
    Workload(u8),
    /// The profile is whole up to here, but the capture is not.
    CaptureFailed(anyhow::Error),
}

struct Sinks {
    fold: Fold,
    capture: Option<CaptureFile>,
    capture_error: Option<anyhow::Error>,
    /// Those that an inquiry is to name.
    files: BTreeSet<RelationPath>,
}

impl Sinks {
    fn accept(&mut self, records: Vec<Record>) -> Result<()> {
        if !records.is_empty() {
            Self::save(&mut self.capture, &mut self.capture_error, |it| {
                it.append(&records)
            });
        }
        self.files
            .extend(records.iter().filter_map(Record::relation_file));
        let goes_on = records.last() != Some(&Record::End);
        records.into_iter().try_for_each(|it| self.fold.push(it))?;
        if let Some(sums) = self.fold.sums().filter(|_| goes_on) {
            Self::save(&mut self.capture, &mut self.capture_error, |it| {
                it.offer_sums(sums)
            });
        }
        Ok(())
    }

    fn save(
        capture: &mut Option<CaptureFile>,
        failure: &mut Option<anyhow::Error>,
        write: impl FnOnce(&mut CaptureFile) -> Result<()>,
    ) {
        if let Some(Err(error)) = capture.as_mut().map(write) {
            (*capture, *failure) = (None, Some(error));
        }
    }
}

pub async fn record(plan: Plan, signals: &mut Signals) -> Result<(Profile, Ending)> {
    let info = plan.prepared.info().clone();
    if let Prepared::Strace(subject) = &plan.prepared {
        subject.require_attachable(&plan.options)?;
        signals.end_on_suspension()?;
        output::progress(&subject.warning(&plan.options));
    }
    let mut inquiry = plan.inquiry;
    let begin_inquiry = || inquiry.as_mut().map_or(Ok(()), Inquiry::begin);
    let mut tracer = ClusterTracer::start(plan.method, plan.prepared, plan.options, begin_inquiry)?;
    let started = Instant::now();
    let deadline = plan.duration.and_then(|it| started.checked_add(it));
    let mut status = StatusLine::announce(&info, plan.duration, plan.workload.is_some());
    let mut child = plan.workload.map(Child::spawn).transpose()?;
    let mut sinks = Sinks {
        fold: Fold::default(),
        capture: plan.capture,
        capture_error: None,
        files: BTreeSet::new(),
    };

    let mut ticks = ticks();
    let mut ending = loop {
        tokio::select! {
            // Ctrl-C reaches the workload too, whose status is then no failure of its own.
            biased;
            () = signals.next() => break Ending::Interrupted,
            Some(status) = async { Some(child.as_mut()?.wait().await) } => {
                tokio::time::sleep(GRACE).await;
                break Ending::Workload(status?);
            }
            () = sleep_until(deadline.unwrap_or(started)), if deadline.is_some() => {
                break Ending::Done;
            }
            _ = ticks.tick() => {}
        }
        sinks.accept(tracer.poll()?)?;
        status.update(started.elapsed(), sinks.fold.progress());
        if sinks.capture_error.is_some() || child.is_none() && tracer.has_nothing_left() {
            break Ending::Done;
        }
    };

    sinks.accept(tracer.finish()?)?;
    let mut last_records = inquiry.map_or(Vec::new(), |it| it.finish(&sinks.files));
    let was_running = match child {
        Some(child) => child.stop().await,
        None => false,
    };
    let remark = match ending {
        Ending::Workload(status @ 1..) => Some(format!("The command failed with status {status}.")),
        _ if was_running => Some("The trace ended first, so the command was stopped.".into()),
        _ => None,
    };
    last_records.extend(remark.map(Record::note));
    last_records.push(Record::End);
    drop(status);
    sinks.accept(last_records)?;
    if let Some(error) = sinks.capture_error {
        ending = Ending::CaptureFailed(error);
    }
    Ok((sinks.fold.finish()?, ending))
}
