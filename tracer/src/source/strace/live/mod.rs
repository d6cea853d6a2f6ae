//! Runs strace on a server, and reads its output as it comes.

mod child;
mod inspector;
mod lookup;
mod pipe;
mod reader;
mod target;

use std::{
    collections::HashSet,
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};

pub use self::{child::version, target::Target};
use self::{
    child::{Arguments, Strace},
    pipe::OutputPipe,
    reader::{Message, Setup},
};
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
    "Under strace a busy server keeps only a tenth to a fifth of its throughput";

const TIME_TO_ATTACH: Duration = Duration::from_secs(60);
/// How long to wait for a process that strace missed to exit, as a short connection will.
const TIME_TO_EXIT: Duration = Duration::from_millis(300);
/// Far shorter than an idle io worker's default lifetime.
const POOL_CHECK_PERIOD: Duration = Duration::from_secs(1);
const ATTEMPTS: u32 = 5;

pub struct Tracer {
    child: Strace,
    messages: Receiver<Message>,
    reader: JoinHandle<Result<()>>,
    records: Vec<Record>,
    notes: Vec<Record>,
    /// `None` once the trace has begun.
    attached: Option<HashSet<HostPid>>,
    errors: Vec<String>,
    /// The trace ends when all of these have exited: the chosen backends, or else the postmaster.
    awaited: Vec<Handle>,
    /// strace has exited, and all that it wrote has been read.
    is_over: bool,
    /// When only chosen backends are traced: the server, and when to check it for a new io worker.
    pool_check: Option<(Target, Instant)>,
}

impl Tracer {
    pub fn start(
        target: Target,
        options: &Options,
        mut at_last_moment: impl FnMut() -> Result<()>,
    ) -> Result<Self> {
        // Reading a process's memory takes a descriptor for each process.
        process::allow_many_open_files();
        let mut attempts = 1..ATTEMPTS;
        loop {
            at_last_moment()?;
            let pids = target.processes(options);
            ensure!(
                !pids.is_empty(),
                "the chosen backends have exited; take a pid from pg_stat_activity"
            );
            let mut tracer = Self::spawn(&target, options, &pids)?;
            tracer.await_attachment(&pids)?;
            let missed = if options.backends.is_empty() {
                tracer.count_missed(&target, options)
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
            if let Err(reason) = &target.memory {
                tracer.note(
                    format!("Queries come from their clients' messages alone, as {reason}."),
                    false,
                );
            }
            (tracer.attached, tracer.errors) = (None, Vec::new());
            tracer.pool_check = (!options.backends.is_empty()).then(|| (target, Instant::now()));
            return Ok(tracer);
        }
    }

    fn spawn(target: &Target, options: &Options, pids: &[HostPid]) -> Result<Self> {
        let server = target.memory.clone().ok();
        let (pipe, output) = OutputPipe::new(server.is_some())?;
        let arguments = Arguments {
            pids,
            follows_forks: options.backends.is_empty(),
            shows_replies: server.is_none(),
        };
        let why_no_state = target.memory.as_ref().err().map(String::as_str);
        let mut header = pipeline::header(target.info.clone(), options.scope.clone(), why_no_state);
        header.started_ns = clock::unix_ns();
        let (sender, messages) = mpsc::channel();
        let postmaster = target.cluster.postmaster;
        let setup = Setup {
            header,
            postmaster,
            server,
            pipe,
            messages: sender,
        };
        Ok(Self {
            reader: thread::Builder::new().spawn(|| reader::read_output(setup))?,
            child: Strace::spawn(&arguments, output)?,
            messages,
            records: Vec::new(),
            notes: Vec::new(),
            attached: Some(HashSet::new()),
            errors: Vec::new(),
            awaited: match &options.backends[..] {
                [] => Vec::from_iter(Handle::of(postmaster)),
                chosen => chosen.iter().copied().filter_map(Handle::of).collect(),
            },
            is_over: false,
            pool_check: None,
        })
    }

    /// Takes all queued messages, waiting up to `timeout` for the first.
    fn receive(&mut self, mut timeout: Duration) {
        loop {
            match self.messages.recv_timeout(std::mem::take(&mut timeout)) {
                Ok(Message::Attached(pid)) => self
                    .attached
                    .iter_mut()
                    .for_each(|attached| _ = attached.insert(pid)),
                Ok(Message::Error(text)) => self.errors.push(text),
                Ok(Message::Records(records)) => self.records.extend(records),
                Err(error) => return self.is_over = error == RecvTimeoutError::Disconnected,
            }
        }
    }

    fn await_attachment(&mut self, pids: &[HostPid]) -> Result<()> {
        let deadline = Instant::now() + TIME_TO_ATTACH;
        for &pid in pids {
            while !self
                .attached
                .as_ref()
                .is_some_and(|attached| attached.contains(&pid))
                && pid.stat().is_some()
            {
                // Older versions of strace print "..." for the pid, and carry on.
                let refusal = self.errors.iter().find(|error| {
                    error.contains("not permitted")
                        && (error.contains(&format!(" {pid})")) || error.contains("..."))
                });
                if refusal.is_some() || self.is_over || Instant::now() > deadline {
                    let said = refusal.or(self.errors.last()).cloned();
                    self.child.stop();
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

    /// How many processes were forked after we listed them and before strace had attached to the
    /// postmaster.
    fn count_missed(&self, target: &Target, options: &Options) -> usize {
        let mut untraced = target.processes(options);
        let deadline = Instant::now() + TIME_TO_EXIT;
        loop {
            untraced.retain(|pid| pid.tracer().is_none() && pid.stat().is_some());
            if untraced.is_empty() || Instant::now() > deadline {
                return untraced.len();
            }
            thread::sleep(Duration::from_millis(5));
        }
    }

    fn check_pool(&mut self) {
        // After strace has exited every worker looks untraced.
        let has_grown =
            (self.pool_check.as_ref()).is_some_and(|(target, _)| target.has_untraced_io_worker());
        if has_grown && !self.child.has_exited() {
            self.pool_check = None;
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
        self.is_over || !self.awaited.iter().any(Handle::is_running)
    }

    fn cost(&self) -> Cost {
        Cost {
            cpu_ns: self.child.pid().cpu_ns(),
            ..Cost::default()
        }
    }

    fn poll(&mut self) -> Result<Vec<Record>> {
        if let Some((_, due)) = self
            .pool_check
            .as_mut()
            .filter(|check| Instant::now() >= check.1)
        {
            *due = Instant::now() + POOL_CHECK_PERIOD;
            self.check_pool();
        }
        self.receive(Duration::ZERO);
        Ok(std::mem::take(&mut self.records))
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<Record>> {
        self.check_pool();
        let is_any_running = self.awaited.iter().any(Handle::is_running);
        if self.child.has_exited() && is_any_running {
            let said = self
                .errors
                .last()
                .map(|error| format!(" It said \"{error}\"."));
            self.note(
                format!(
                    "strace ended before the trace did, so later calls are missing.{}",
                    said.unwrap_or_default()
                ),
                true,
            );
        }
        self.child.stop();
        while !self.is_over {
            self.receive(Duration::from_secs(1));
        }
        let outcome = self
            .reader
            .join()
            .map_err(|_| anyhow!("the reader of strace's output failed"))?;
        outcome.map_err(|error| anyhow!("cannot read strace's output: {error}"))?;
        Ok([self.records, self.notes].concat())
    }
}
