//! Waits with the probes loaded but not attached, and traces while a condition holds.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::time::sleep;

use super::{Recording, Trigger, allowance::Allowance, condition::first_to_hold};
use crate::{
    aggregate,
    analysis::summary::Summary,
    host::clock,
    model::record::Record,
    output,
    run::{Signals, ticks},
    server::{NotUp, discovery::Cluster, restarts::RestartWatcher, status_array::StatusArray},
    source::{Method, Options, Prepared},
    units,
};

const LOOK_EVERY: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(1);
const TELL_OF_MISS_EVERY: Duration = Duration::from_secs(10);

/// The probes hold the server's settings and disks as they were when they were loaded.
const RELOAD_EVERY: Duration = Duration::from_secs(600);

/// All that belongs to one run of the server.
struct Ready {
    prepared: Prepared,
    statuses: StatusArray,
    watcher: RestartWatcher,
    since: Instant,
}

impl Ready {
    fn new(mut prepared: Prepared) -> Result<Self> {
        let watcher = RestartWatcher::new(prepared.cluster());
        let statuses = prepared.server().and_then(StatusArray::find).context(
            "--when cannot read this server's sessions; see why with `pgstrace doctor`, or leave out --when",
        )?;
        prepared.load(&Options::endless())?;
        let since = Instant::now();
        Ok(Self {
            prepared,
            statuses,
            watcher,
            since,
        })
    }

    /// Waits for as long as the server is down. `None` at a signal.
    async fn again(
        method: Method,
        mut cluster: Cluster,
        mut watcher: RestartWatcher,
        signals: &mut Signals,
    ) -> Option<Self> {
        let mut has_complained = false;
        loop {
            watcher.poll();
            if let Some(restarted) = watcher.restarted_cluster() {
                (watcher, cluster) = (RestartWatcher::new(&restarted), restarted);
            }
            match (!watcher.has_stopped())
                .then(|| method.prepare(cluster.clone()).and_then(Self::new))
            {
                Some(Ok(ready)) => return Some(ready),
                Some(Err(error))
                    if !error.is::<NotUp>() && !std::mem::replace(&mut has_complained, true) =>
                {
                    output::progress(&format!("The server cannot be watched just now: {error:#}"));
                }
                _ => {}
            }
            tokio::select! {
                () = signals.next() => return None,
                () = sleep(RETRY_DELAY) => {}
            }
        }
    }
}

pub async fn run(
    mut recording: Recording,
    prepared: Prepared,
    trigger: &Trigger,
    signals: &mut Signals,
) -> Result<()> {
    let mut allowance = Allowance::new(trigger.most_share, trigger.after);
    let conditions =
        Vec::from_iter(trigger.conditions.iter().map(ToString::to_string)).join(" or ");
    let (mut ready, mut is_news) = (Ready::new(prepared)?, true);
    if trigger.after > allowance.longest_trace() {
        output::progress(&format!(
            "--max-share ends a trace after about {}, which is less than --for.",
            units::duration(allowance.longest_trace().as_nanos() as u64)
        ));
    }
    let (mut looked, mut told_of_miss) = (Instant::now(), None::<Instant>);
    loop {
        if std::mem::take(&mut is_news) {
            output::progress(&format!(
                "Waiting for {conditions} on {}",
                ready.prepared.info().title()
            ));
        }
        let is_requested = tokio::select! {
            () = signals.next() => return Ok(()),
            _ = recording.requests.recv() => true,
            () = sleep(LOOK_EVERY) => false,
        };
        allowance.pass(
            std::mem::replace(&mut looked, Instant::now()).elapsed(),
            false,
        );
        is_news = ready.watcher.poll().is_some();
        if is_news {
            output::progress("The server has stopped or crashed. pgstrace goes on once it is up.");
        }
        let cause = match is_requested {
            _ if is_news => None,
            true => Some("SIGUSR1".into()),
            false if allowance.may_begin() => first_to_hold(&trigger.conditions, &ready.statuses),
            false => {
                if told_of_miss.is_none_or(|at| at.elapsed() >= TELL_OF_MISS_EVERY)
                    && let Some(cause) = first_to_hold(&trigger.conditions, &ready.statuses)
                {
                    told_of_miss = Some(Instant::now());
                    tell_of_miss(&cause, &allowance);
                }
                None
            }
        };
        if cause.is_none() && !is_news && ready.since.elapsed() < RELOAD_EVERY {
            continue;
        }
        let Ready {
            prepared,
            statuses,
            watcher,
            ..
        } = ready;
        let cluster = prepared.cluster().clone();
        if let Some(cause) = cause {
            let mut trace = Trace {
                trigger,
                statuses,
                allowance: &mut allowance,
                is_requested,
            };
            let goes_on = trace.run(&mut recording, prepared, &cause, signals).await?;
            print_first_finding(&mut recording)?;
            if !goes_on {
                return Ok(());
            }
            (looked, is_news) = (Instant::now(), true);
        } else {
            drop(prepared);
        }
        match Ready::again(recording.method, cluster, watcher, signals).await {
            Some(next) => ready = next,
            None => return Ok(()),
        }
    }
}

/// Otherwise an incident without a capture would read as a quiet night.
fn tell_of_miss(cause: &str, allowance: &Allowance) {
    output::progress(&format!(
        "Not traced at {}: {cause}. --max-share is used up, and allows the next trace in {}.",
        units::time_of_day(clock::unix_ns()),
        units::duration(allowance.time_to_wait().as_nanos() as u64)
    ));
}

struct Trace<'a> {
    trigger: &'a Trigger,
    statuses: StatusArray,
    allowance: &'a mut Allowance,
    /// Someone asked for it, so it lasts for `--for` whatever the allowance.
    is_requested: bool,
}

impl Trace<'_> {
    /// Returns false if a signal has ended it.
    async fn run(
        &mut self,
        recording: &mut Recording,
        prepared: Prepared,
        cause: &str,
        signals: &mut Signals,
    ) -> Result<bool> {
        let (triggered, when) = (Instant::now(), units::time_of_day(clock::unix_ns()));
        let mut tracer = match recording.start(prepared) {
            Ok(tracer) => tracer,
            Err(error) => {
                output::progress(&format!(
                    "Set off by {cause}, but the trace did not start: {error:#}"
                ));
                return Ok(true);
            }
        };
        let delay = units::duration(triggered.elapsed().as_nanos() as u64);
        let note = format!("Set off at {when} by {cause}. Tracing began {delay} later.");
        output::progress(&note);
        recording.poll(&mut tracer, false)?;
        recording.push(vec![Record::note(note)]);

        let (mut ticks, mut held, mut looked) = (ticks(), Instant::now(), Instant::now());
        let mut requested = self.is_requested.then_some(held);
        let (goes_on, note) = loop {
            tokio::select! {
                () = signals.next() => break (false, None),
                _ = recording.requests.recv() => (held, requested) = (Instant::now(), Some(Instant::now())),
                _ = ticks.tick() => {}
            }
            recording.poll(&mut tracer, false)?;
            if looked.elapsed() >= LOOK_EVERY {
                self.allowance.pass(
                    std::mem::replace(&mut looked, Instant::now()).elapsed(),
                    true,
                );
                if first_to_hold(&self.trigger.conditions, &self.statuses).is_some() {
                    held = looked;
                }
            }
            if held.elapsed() >= self.trigger.after {
                break (true, None);
            }
            if self.allowance.is_used_up()
                && requested.is_none_or(|at| at.elapsed() >= self.trigger.after)
            {
                break (
                    true,
                    Some("The trace ended early, as it had used up --max-share."),
                );
            }
        };
        note.inspect(|note| output::progress(note));
        recording.finish(tracer, note)?;
        Ok(goes_on)
    }
}

fn print_first_finding(recording: &mut Recording) -> Result<()> {
    let mut saved = std::mem::take(&mut recording.saved);
    // --keep may have deleted the start of a long trace.
    saved.retain(|path| path.exists());
    if saved.is_empty() {
        return Ok(());
    }
    match aggregate::read(&saved) {
        Ok(profile) => {
            output::print_first_finding(&saved, &Summary::of(profile, Default::default()))
        }
        Err(error) => {
            output::progress(&format!("{error:#}"));
            Ok(())
        }
    }
}
