//! Runs strace on a server, and reads its output as it comes.

mod channel;
mod listener;
mod machine;
mod program;
mod subject;
mod witness;

use std::{
    collections::HashSet,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

use self::{
    channel::Channel,
    listener::{Message, Setup},
    program::{Arguments, Program},
};
pub use self::{program::version, subject::Subject};
use super::pipeline;
use crate::{
    host::{
        clock,
        process::{self, Handle, HostPid},
        ptrace,
    },
    model::{cost::Cost, quality::Note, record::Record},
    source::{Options, Tracing},
};

/// `docs/strace.md` has the measurement.
pub const SLOWDOWN: &str =
    "Under strace a busy server keeps only a sixth to a quarter of its throughput";

const TIME_TO_ATTACH: Duration = Duration::from_secs(60);
/// For a process that slipped by to end by itself, as a short connection does.
const TIME_TO_LEAVE: Duration = Duration::from_millis(300);
/// Far less than the time for which an idle io worker stays, by default.
const BETWEEN_LOOKS_AT_POOL: Duration = Duration::from_secs(1);
const ATTEMPTS: u32 = 5;

pub struct Tracer {
    program: Program,
    messages: Receiver<Message>,
    listener: JoinHandle<Result<()>>,
    records: Vec<Record>,
    notes: Vec<Record>,
    /// `None` once the trace has begun.
    attached: Option<HashSet<HostPid>>,
    complaints: Vec<String>,
    /// Whose exit leaves nothing to trace: the chosen backends, or else the postmaster.
    subjects: Vec<Handle>,
    /// strace has exited, and all that it wrote has been read.
    is_over: bool,
    /// Where forks are not followed: the server, and when to look next for a new io worker.
    pool_watch: Option<(Subject, Instant)>,
}

impl Tracer {
    pub fn start(
        subject: Subject,
        options: &Options,
        mut at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        // Each process's memory takes a descriptor.
        process::allow_many_open_files();
        let mut attempts = 1..ATTEMPTS;
        loop {
            at_last_moment()?;
            let pids = subject.processes(options);
            ensure!(
                !pids.is_empty(),
                "the chosen backends have exited; take a pid from pg_stat_activity"
            );
            let mut tracer = Self::spawn(&subject, options, &pids)?;
            tracer.await_attachment(&pids)?;
            let missed = if options.backends.is_empty() {
                tracer.slipped_by(&subject, options)
            } else {
                0
            };
            if missed > 0 && attempts.next().is_some() {
                continue;
            }
            if missed > 0 {
                tracer.note(
                    format!(
                        "Processes not traced because they began while strace attached: {missed}."
                    ),
                    true,
                );
            }
            if let Err(reason) = &subject.memory {
                tracer.note(
                    format!("Queries come from their clients' messages alone, as {reason}."),
                    false,
                );
            }
            (tracer.attached, tracer.complaints) = (None, Vec::new());
            tracer.pool_watch = (!options.backends.is_empty()).then(|| (subject, Instant::now()));
            return Ok(tracer);
        }
    }

    fn spawn(subject: &Subject, options: &Options, pids: &[HostPid]) -> Result<Self> {
        let server = subject.memory.clone().ok();
        let (channel, output) = Channel::new(server.is_some())?;
        let arguments = Arguments {
            pids,
            follows_forks: options.backends.is_empty(),
            shows_replies: server.is_none(),
        };
        let why_no_state = subject.memory.as_ref().err().map(String::as_str);
        let mut header =
            pipeline::header(subject.info.clone(), options.scope.clone(), why_no_state);
        header.started_ns = clock::unix_ns();
        let (sender, messages) = mpsc::channel();
        let postmaster = subject.cluster.postmaster;
        let setup = Setup {
            header,
            postmaster,
            server,
            channel,
            messages: sender,
        };
        Ok(Self {
            listener: thread::Builder::new().spawn(|| listener::listen(setup))?,
            program: Program::spawn(&arguments, output)?,
            messages,
            records: Vec::new(),
            notes: Vec::new(),
            attached: Some(HashSet::new()),
            complaints: Vec::new(),
            subjects: match &options.backends[..] {
                [] => Vec::from_iter(Handle::of(postmaster)),
                chosen => chosen.iter().copied().filter_map(Handle::of).collect(),
            },
            is_over: false,
            pool_watch: None,
        })
    }

    /// Takes all messages that have come, after waiting this long for the first.
    fn receive(&mut self, mut patience: Duration) {
        loop {
            match self.messages.recv_timeout(std::mem::take(&mut patience)) {
                Ok(Message::Attached(pid)) => {
                    self.attached.iter_mut().for_each(|it| _ = it.insert(pid))
                }
                Ok(Message::Complaint(text)) => self.complaints.push(text),
                Ok(Message::Records(records)) => self.records.extend(records),
                Err(error) => return self.is_over = error == RecvTimeoutError::Disconnected,
            }
        }
    }

    fn await_attachment(&mut self, pids: &[HostPid]) -> Result<()> {
        let deadline = Instant::now() + TIME_TO_ATTACH;
        for &pid in pids {
            while !self.attached.as_ref().is_some_and(|it| it.contains(&pid))
                && pid.stat().is_some()
            {
                // Older versions do not name the process, and go on with the others.
                let refusal = self.complaints.iter().find(|it| {
                    it.contains("not permitted")
                        && (it.contains(&format!(" {pid})")) || it.contains("..."))
                });
                if refusal.is_some() || self.is_over || Instant::now() > deadline {
                    let said = refusal.or(self.complaints.last()).cloned();
                    self.program.stop();
                    return Err(ptrace::explain_refusal(
                        pid,
                        said.as_deref().unwrap_or("it gave no reason"),
                    ));
                }
                self.receive(Duration::from_millis(5));
            }
        }
        Ok(())
    }

    /// How many processes were forked after the listing and before strace had the postmaster.
    fn slipped_by(&self, subject: &Subject, options: &Options) -> usize {
        let mut untraced = subject.processes(options);
        let deadline = Instant::now() + TIME_TO_LEAVE;
        loop {
            untraced.retain(|it| it.tracer().is_none() && it.stat().is_some());
            if untraced.is_empty() || Instant::now() > deadline {
                return untraced.len();
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn look_at_pool(&mut self) {
        // Once strace has let go, no worker is traced.
        let has_grown = (self.pool_watch.as_ref()).is_some_and(|it| it.0.has_untraced_io_worker());
        if has_grown && !self.program.has_exited() {
            self.pool_watch = None;
            let text = "An io worker that started during the trace was not traced, so reads are \
                        missing. Trace the whole cluster; or, from 19, fix the pool's size with \
                        io_min_workers.";
            self.note(text.into(), true);
        }
    }

    fn note(&mut self, text: String, incomplete: bool) {
        self.notes.push(Record::Note(Note { text, incomplete }));
    }
}

impl Tracing for Tracer {
    fn has_nothing_left(&self) -> bool {
        self.is_over || !self.subjects.iter().any(Handle::is_running)
    }

    fn cost(&self) -> Cost {
        Cost {
            cpu_ns: self.program.pid().cpu_ns(),
            ..Cost::default()
        }
    }

    fn poll(&mut self) -> Result<Vec<Record>> {
        if let Some((_, due)) = self.pool_watch.as_mut().filter(|it| Instant::now() >= it.1) {
            *due = Instant::now() + BETWEEN_LOOKS_AT_POOL;
            self.look_at_pool();
        }
        self.receive(Duration::ZERO);
        Ok(std::mem::take(&mut self.records))
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<Record>> {
        self.look_at_pool();
        let has_subjects = self.subjects.iter().any(Handle::is_running);
        if self.program.has_exited() && has_subjects {
            let said = self
                .complaints
                .last()
                .map(|it| format!(" It said \"{it}\"."));
            self.note(
                format!(
                    "strace ended before the trace did, so later calls are missing.{}",
                    said.unwrap_or_default()
                ),
                true,
            );
        }
        self.program.stop();
        while !self.is_over {
            self.receive(Duration::from_secs(1));
        }
        let listened = self
            .listener
            .join()
            .map_err(|_| anyhow!("the reader of strace's output failed"))?;
        listened.map_err(|error| anyhow!("cannot read strace's output: {error}"))?;
        Ok([self.records, self.notes].concat())
    }
}
