//! Runs a trace from start to end, feeding its records to the capture and to the profile.

mod child;

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep_until};

use self::child::Child;
pub use self::child::Workload;
use super::{ClusterTracer, Signals, ticks};
use crate::{
    aggregate::{profile::Profile, recorder::Recorder},
    capture::CaptureFile,
    model::{client::ClientFilter, record::Record},
    output::{self, status_line::StatusLine},
    server::dsn::DsnSession,
    source::{Method, Options, Prepared},
};

/// The trace goes on this long after the command exits, because a backend may still be inside the
/// call that sent the last reply.
const LAST_REPLY_DELAY: Duration = Duration::from_millis(50);

pub struct Plan {
    pub method: Method,
    pub prepared: Prepared,
    pub options: Options,
    pub duration: Option<Duration>,
    pub workload: Option<Workload>,
    pub capture: Option<CaptureFile>,
    pub dsn: Option<DsnSession>,
    /// It narrows the profile, and not the capture.
    pub clients: ClientFilter,
}

pub enum Ending {
    /// The time was up, or the traced processes exited.
    Done,
    Interrupted,
    /// The workload ended with this status, as a shell would give it.
    Workload(u8),
    /// Writing the capture failed. The profile is complete up to that moment.
    CaptureFailed(anyhow::Error),
}

pub async fn record(plan: Plan, signals: &mut Signals) -> Result<(Profile, Ending)> {
    let info = plan.prepared.info().clone();
    if let Prepared::Strace(subject) = &plan.prepared {
        subject.require_attachable(&plan.options)?;
        signals.end_on_suspension()?;
        output::progress(&subject.warning(&plan.options));
    }
    let mut dsn = plan.dsn;
    let read_counters = || {
        dsn.as_mut()
            .map_or(Ok(()), DsnSession::read_starting_counters)
    };
    let mut tracer = ClusterTracer::start(plan.method, plan.prepared, plan.options, read_counters)?;
    let started = Instant::now();
    let deadline = plan
        .duration
        .and_then(|duration| started.checked_add(duration));
    let mut status = StatusLine::announce(&info, plan.duration, plan.workload.is_some());
    let mut child = plan.workload.map(Child::spawn).transpose()?;
    let mut recorder = Recorder::new(plan.capture);

    let mut ticks = ticks();
    let mut ending = loop {
        tokio::select! {
            // Signals come first: Ctrl-C also kills the workload, which is not a failure.
            biased;
            () = signals.next() => break Ending::Interrupted,
            Some(status) = async { Some(child.as_mut()?.wait().await) } => {
                tokio::time::sleep(LAST_REPLY_DELAY).await;
                break Ending::Workload(status?);
            }
            () = sleep_until(deadline.unwrap_or(started)), if deadline.is_some() => {
                break Ending::Done;
            }
            _ = ticks.tick() => {}
        }
        recorder.push(tracer.poll()?)?;
        status.update(started.elapsed(), recorder.fold.progress());
        if recorder.capture.is_err() || child.is_none() && tracer.has_nothing_left() {
            break Ending::Done;
        }
    };

    recorder.push(tracer.finish()?)?;
    let mut last_records = dsn.map_or(Vec::new(), |session| {
        let locked = recorder.fold.lock_waits().relations().collect();
        session.finish(&recorder.relation_files, &locked)
    });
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
    recorder.push(last_records)?;
    if let Err(error) = recorder.capture {
        ending = Ending::CaptureFailed(error);
    }
    Ok((recorder.fold.finish_for(&plan.clients)?, ending))
}
