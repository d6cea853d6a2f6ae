//! Traces a cluster across crashes and restarts. Each postmaster gets its own stream of records.

use std::time::{Duration, Instant};

use anyhow::Result;
use log::debug;

use super::cost::CostTracker;
use crate::{
    host::clock,
    model::{ongoing::Ongoing, quality::Note, record::Record},
    output::{self, debug_log},
    server::{
        NotUp,
        discovery::Cluster,
        restarts::{RestartWatcher, ServerEvent},
    },
    source::{Method, Options, Prepared, Tracing, sampler::Sampler},
    units,
};

/// Later notes share one wording, so that a server in a crash loop cannot fill the report.
const MOST_NOTES: u32 = 20;

/// An attempt to attach may load the probes, which costs too much to repeat at every poll.
const RETRY_DELAY: Duration = Duration::from_secs(2);

const NOT_TRACED: &str = "The server was started again, but not traced";

/// The trace of one postmaster. It goes on after the postmaster exits, because backends may too.
struct PostmasterTrace {
    tracer: Box<dyn Tracing>,
    cost: CostTracker,
    watcher: RestartWatcher,
    sampler: Option<Sampler>,
}

impl PostmasterTrace {
    fn start(
        prepared: Prepared,
        options: Options,
        mut before_start: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        let watcher = RestartWatcher::new(prepared.cluster());
        let mut sampler = prepared
            .readable_server()
            .and_then(|server| Sampler::new(server, &options.scope));
        let tracer = prepared.start(options, || {
            sampler.iter_mut().for_each(Sampler::begin);
            before_start()
        })?;
        let cost = CostTracker::start(&*tracer);
        Ok(Self {
            tracer,
            cost,
            watcher,
            sampler,
        })
    }

    fn poll(&mut self) -> Result<Vec<Record>> {
        let mut records = self.tracer.poll()?;
        self.sampler.iter_mut().for_each(Sampler::poll);
        if let Some(end) = records
            .iter()
            .rposition(|record| matches!(record, Record::Interval(_)))
        {
            // What was sampled in an interval goes before that interval's end.
            records.splice(
                end..end,
                self.sampler.iter_mut().flat_map(Sampler::take_records),
            );
            records.push(self.cost.read(&*self.tracer));
        }
        Ok(records)
    }

    fn finish(mut self) -> Result<Vec<Record>> {
        let cost = self.cost.read(&*self.tracer);
        self.sampler.iter_mut().for_each(Sampler::poll);
        let mut records = self.tracer.finish()?;
        records.extend(self.sampler.iter_mut().flat_map(Sampler::take_records));
        records.push(cost);
        Ok(records)
    }
}

/// Why a restarted server is not traced yet.
enum Retry {
    /// It is still starting, so the next poll tries again.
    StillStarting,
    Failed {
        error: anyhow::Error,
        retry_at: Instant,
    },
}

pub struct ClusterTracer {
    current: PostmasterTrace,
    method: Method,
    options: Options,
    notes: u32,
    /// Tells the user of a crash or a restart when it happens. The report has a note as well.
    pub announce: fn(&str),
    retry: Option<Retry>,
}

impl ClusterTracer {
    /// `before_start` runs just before calls begin to be counted.
    pub fn start(
        method: Method,
        prepared: Prepared,
        options: Options,
        before_start: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        Ok(Self {
            current: PostmasterTrace::start(prepared, options.clone(), before_start)?,
            method,
            // A restart ends pgstrace's own connection, and another process may then get its pid.
            options: Options {
                ignored: None,
                ..options
            },
            notes: 0,
            announce: output::progress,
            retry: None,
        })
    }

    /// Backends chosen with `-p` do not survive a restart.
    fn follows_restarts(&self) -> bool {
        self.options.backends.is_empty()
    }

    /// Whether the traced postmaster is running.
    pub fn is_server_up(&self) -> bool {
        !self.current.watcher.has_stopped()
    }

    fn awaits_restart(&self) -> bool {
        self.follows_restarts() && !self.is_server_up()
    }

    pub fn has_nothing_left(&self) -> bool {
        self.current.tracer.has_nothing_left() && !self.awaits_restart()
    }

    pub fn poll(&mut self) -> Result<Vec<Record>> {
        let mut records = self.current.poll()?;
        records.extend(self.note_crash_or_stop());
        let is_too_soon =
            matches!(self.retry, Some(Retry::Failed { retry_at, .. }) if Instant::now() < retry_at);
        if !is_too_soon
            && self.follows_restarts()
            && let Some(cluster) = self.current.watcher.restarted_cluster()
        {
            records.extend(self.switch_to(cluster)?);
        }
        Ok(records)
    }

    /// The calls that are still blocked, after the records that define their queries and processes.
    pub fn ongoing(&mut self) -> Result<(Vec<Record>, Vec<Ongoing>)> {
        let calls = self.current.tracer.ongoing()?;
        Ok((self.current.tracer.definitions()?, calls))
    }

    /// The last records, without `Record::End`, so that the caller can add its own first.
    pub fn finish(mut self) -> Result<Vec<Record>> {
        let mut notes = Vec::from_iter(self.note_crash_or_stop());
        let watcher = &self.current.watcher;
        let missed = match &self.retry {
            _ if !self.awaits_restart() => None,
            Some(Retry::Failed { error, .. }) => Some(format!("{NOT_TRACED}: {error:#}")),
            _ if watcher.restarted_cluster().is_some() => Some(format!("{NOT_TRACED}: the trace ended first.")),
            _ if watcher.has_stayed_down() => None,
            _ => Some("The server may have run again since, unseen: its data directory has changed, moved, or is out of sight.".into()),
        };
        notes.extend(missed.map(|text| {
            Record::Note(Note {
                text,
                incomplete: true,
            })
        }));
        Ok([self.current.finish()?, notes].concat())
    }

    fn note_crash_or_stop(&mut self) -> Option<Record> {
        let event = self.current.watcher.poll()?;
        let when = units::time_of_day(clock::unix_ns());
        let text = match event {
            ServerEvent::RecoveredFromCrash => format!(
                "The server crashed, and started its processes anew at {when}. Its log has the cause."
            ),
            ServerEvent::Stopped => format!("The server stopped at {when}."),
        };
        Some(Record::note(
            self.announce(text, "The server crashed or stopped again."),
        ))
    }

    /// Ends the old postmaster's stream and begins the new one's, if that can be traced yet.
    fn switch_to(&mut self, cluster: Cluster) -> Result<Vec<Record>> {
        let postmaster = cluster.postmaster;
        let (age, began) = (postmaster.age(), Instant::now());
        if self.retry.is_none() {
            debug!("restart: postmaster {postmaster} has taken over, and is traced once it is up");
        }
        let attach = || {
            PostmasterTrace::start(self.method.prepare(cluster)?, self.options.clone(), || {
                Ok(())
            })
        };
        let has_failed_before = matches!(self.retry, Some(Retry::Failed { .. }));
        let next = match debug_log::muted_if(has_failed_before, attach) {
            Ok(next) => next,
            Err(error) if error.is::<NotUp>() => {
                self.retry = Some(Retry::StillStarting);
                return Ok(Vec::new());
            }
            Err(error) => {
                if !has_failed_before {
                    let text = format!("{NOT_TRACED}: {error:#}");
                    (self.announce)(&text);
                    // Later lines can quote the command line, and with it the text of --dsn.
                    let cause = text.lines().next().unwrap_or_default();
                    debug!("restart: trying every {RETRY_DELAY:?}, without logging. {cause}");
                }
                let retry_at = Instant::now() + RETRY_DELAY;
                self.retry = Some(Retry::Failed { error, retry_at });
                return Ok(Vec::new());
            }
        };
        debug!("restart: now tracing postmaster {postmaster}");
        let missed_ns = age.map(|age| (age + began.elapsed()).as_nanos() as u64);
        let missed = missed_ns.map_or("moments".into(), units::duration);
        self.retry = None;
        let mut records = std::mem::replace(&mut self.current, next).finish()?;
        let text = format!(
            "The server was started again, and is traced from {}. All its calls since the stop are missing, such as those of this run's first {missed}.",
            units::time_of_day(clock::unix_ns())
        );
        let text = self.announce(
            text,
            "The server was restarted again, and each time its first calls are missing.",
        );
        // While attempts were failing, whole runs of the server may have gone by.
        let missing = match missed_ns.filter(|_| !has_failed_before) {
            Some(gap_ns) => Record::Gap(gap_ns, text),
            None => Record::Note(Note {
                text,
                incomplete: true,
            }),
        };
        records.extend([missing, Record::End]);
        records.extend(self.current.tracer.poll()?);
        Ok(records)
    }

    /// Returns the text for the report: `text` at first, and `repeated` once there are many.
    fn announce(&mut self, text: String, repeated: &str) -> String {
        (self.announce)(&text);
        self.notes = self.notes.saturating_add(1);
        if self.notes > MOST_NOTES {
            repeated.into()
        } else {
            text
        }
    }
}
