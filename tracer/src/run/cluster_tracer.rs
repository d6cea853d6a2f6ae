//! Keeps a trace on its server through crashes and restarts. Each run of the server is one stream.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::meter::Meter;
use crate::{
    host::clock,
    model::{ongoing::Ongoing, quality::Note, record::Record},
    output,
    server::{
        NotUp,
        discovery::Cluster,
        restarts::{Incident, Vigil},
    },
    source::{Method, Options, Prepared, Tracing},
    units,
};

/// A server that crashes again and again would otherwise fill the report with them.
const MOST_NOTES: u32 = 20;

/// A failed attempt may have loaded the probes, which is too dear to repeat at every poll.
const AFTER_FAILURE: Duration = Duration::from_secs(2);

const NOT_TRACED: &str = "The server was started again, but not traced";

/// The trace of one postmaster. It outlasts that, since backends can.
struct Run {
    tracer: Box<dyn Tracing>,
    meter: Meter,
    vigil: Vigil,
}

impl Run {
    fn start(
        prepared: Prepared,
        options: Options,
        at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        let vigil = Vigil::over(prepared.cluster());
        let tracer = prepared.start(options, at_last_moment)?;
        let meter = Meter::start(&*tracer);
        Ok(Self {
            tracer,
            meter,
            vigil,
        })
    }

    fn finish(mut self) -> Result<Vec<Record>> {
        let cost = self.meter.read(&*self.tracer);
        let mut records = self.tracer.finish()?;
        records.push(cost);
        Ok(records)
    }
}

pub struct ClusterTracer {
    run: Run,
    method: Method,
    options: Options,
    notes: u32,
    /// Tells the user at once what the notes will say.
    pub announce: fn(&str),
    /// Why a restarted server is not traced yet, and when to try again.
    obstacle: Option<(anyhow::Error, Instant)>,
}

impl ClusterTracer {
    pub fn start(
        method: Method,
        prepared: Prepared,
        options: Options,
        at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        Ok(Self {
            run: Run::start(prepared, options.clone(), at_last_moment)?,
            method,
            // That connection ends with the server, and its pid may then be another's.
            options: Options {
                ignored: None,
                ..options
            },
            notes: 0,
            announce: output::progress,
            obstacle: None,
        })
    }

    fn follows_restarts(&self) -> bool {
        self.options.backends.is_empty()
    }

    /// Whether the postmaster that it traces is running.
    pub fn is_server_up(&self) -> bool {
        !self.run.vigil.has_stopped()
    }

    pub fn has_nothing_left(&self) -> bool {
        let may_come_back = self.follows_restarts() && !self.is_server_up();
        self.run.tracer.has_nothing_left() && !may_come_back
    }

    fn poll_run(&mut self) -> Result<Vec<Record>> {
        let mut records = self.run.tracer.poll()?;
        if records.iter().any(|it| matches!(it, Record::Interval(_))) {
            records.push(self.run.meter.read(&*self.run.tracer));
        }
        Ok(records)
    }

    pub fn poll(&mut self) -> Result<Vec<Record>> {
        let mut records = self.poll_run()?;
        records.extend(self.incident());
        let is_due = self
            .obstacle
            .as_ref()
            .is_none_or(|it| Instant::now() >= it.1);
        if let Some(cluster) = is_due.then(|| self.successor()).flatten() {
            records.extend(self.move_to(cluster)?);
        }
        Ok(records)
    }

    /// Also returns the records that define their owners.
    pub fn ongoing(&mut self) -> Result<(Vec<Record>, Vec<Ongoing>)> {
        let calls = self.run.tracer.ongoing()?;
        Ok((self.poll_run()?, calls))
    }

    /// It leaves the last stream open.
    pub fn finish(mut self) -> Result<Vec<Record>> {
        let mut notes = Vec::from_iter(self.incident());
        let missed = match &self.obstacle {
            _ if self.is_server_up() || !self.follows_restarts() => None,
            Some((error, _)) if !error.is::<NotUp>() => Some(format!("{NOT_TRACED}: {error:#}")),
            _ if self.successor().is_some() => Some(format!("{NOT_TRACED}: the trace ended first.")),
            _ if self.run.vigil.has_had_no_successor() => None,
            _ => Some("The server may have run again since, unseen: its data directory has changed, moved, or is out of sight.".into()),
        };
        notes.extend(missed.map(|text| {
            Record::Note(Note {
                text,
                incomplete: true,
            })
        }));
        Ok([self.run.finish()?, notes].concat())
    }

    fn successor(&self) -> Option<Cluster> {
        self.follows_restarts()
            .then(|| self.run.vigil.successor())?
    }

    fn incident(&mut self) -> Option<Record> {
        let when = || units::time_of_day(clock::unix_ns());
        let text = match self.run.vigil.look()? {
            Incident::Recovered => format!(
                "The server crashed, and started its processes anew at {}. Its log has the cause.",
                when()
            ),
            Incident::Stopped => format!("The server stopped at {}.", when()),
        };
        Some(self.note(text, false))
    }

    fn move_to(&mut self, cluster: Cluster) -> Result<Vec<Record>> {
        let age = cluster.postmaster.age();
        let began = Instant::now();
        let prepared = self.method.prepare(cluster);
        let next = match prepared.and_then(|it| Run::start(it, self.options.clone(), || Ok(()))) {
            Ok(next) => next,
            Err(error) => {
                let pause = if error.is::<NotUp>() {
                    Duration::ZERO
                } else {
                    AFTER_FAILURE
                };
                let was_said = self.obstacle.as_ref().is_some_and(|it| !it.0.is::<NotUp>());
                if !(error.is::<NotUp>() || was_said) {
                    (self.announce)(&format!("{NOT_TRACED}: {error:#}"));
                }
                self.obstacle = Some((error, Instant::now() + pause));
                return Ok(Vec::new());
            }
        };
        let missed = age.map_or("moments".into(), |it| {
            units::duration((it + began.elapsed()).as_nanos() as u64)
        });
        self.obstacle = None;
        let mut records = std::mem::replace(&mut self.run, next).finish()?;
        let text = format!(
            "The server was started again, and is traced from {}. All its calls since the stop are missing, such as those of this run's first {missed}.",
            units::time_of_day(clock::unix_ns())
        );
        records.extend([self.note(text, true), Record::End]);
        records.extend(self.run.tracer.poll()?);
        Ok(records)
    }

    fn note(&mut self, mut text: String, incomplete: bool) -> Record {
        (self.announce)(&text);
        self.notes = self.notes.saturating_add(1);
        if self.notes > MOST_NOTES {
            text = match incomplete {
                true => {
                    "The server was restarted again, and each time its first calls are missing."
                }
                false => "The server crashed or stopped again.",
            }
            .into();
        }
        Record::Note(Note { text, incomplete })
    }
}
